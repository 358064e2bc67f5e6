// What libibverbs and libc find on a described host, and what they hear when it changes.
#include "rig.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>

static const char *ip(int family, const void *address) {
  static char text[INET6_ADDRSTRLEN];
  return inet_ntop(family, address, text, sizeof text);
}

static void list_port(struct ibv_context *context, int number) {
  struct ibv_port_attr port;
  CHECK(!ibv_query_port(context, number, &port));
  printf("  port %d: %s, link %d, mtu %d, lid %d, sm %d, grh %d, %d slots, pkeys", number,
         ibv_port_state_str(port.state), port.link_layer, 128 << port.active_mtu, port.lid,
         port.sm_lid, port.flags & IBV_QPF_GRH_REQUIRED, port.gid_tbl_len);
  for (int index = 0; index < port.pkey_tbl_len; index++) {
    __be16 key;
    CHECK(!ibv_query_pkey(context, number, index, &key));
    printf(" %x", ntohs(key));
  }
  puts("");
  struct ibv_pd *pd = ibv_alloc_pd(context);
  for (int index = 0; index < port.gid_tbl_len; index++) {
    struct ibv_gid_entry entry;
    int error = ibv_query_gid_ex(context, number, index, &entry, 0);
    if (error && error != ENODATA)
      printf("    gid %d: unreadable\n", index);
    if (error)
      continue;
    struct ibv_ah_attr self = {.grh = {.dgid = entry.gid, .sgid_index = index, .hop_limit = 1},
                               .is_global = 1,
                               .port_num = number};
    const char *name = if_indextoname(entry.ndev_ifindex, (char[IF_NAMESIZE]){0});
    printf("    gid %d: %s, type %d, on %s, %s\n", index, ip(AF_INET6, &entry.gid), entry.gid_type,
           name ? name : "nothing here", ibv_create_ah(pd, &self) ? "usable" : "unusable");
  }
}

static void devices(void) {
  for (struct ibv_device **device = ibv_get_device_list(NULL); *device; device++) {
    struct ibv_context *context = ibv_open_device(*device);
    struct ibv_device_attr attr;
    CHECK(context && !ibv_query_device(context, &attr));
    struct end end = {.cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0)};
    struct ibv_qp_init_attr wanted = qp_request(&end);
    bool has_rc = ibv_create_qp(ibv_alloc_pd(context), &wanted);
    CHECK(has_rc || errno == EOPNOTSUPP);
    struct ibv_gid_entry table[16];
    ssize_t gids = ibv_query_gid_table(context, table, COUNT(table), 0);
    printf("%s: guid %016lx, transport %d, rc %d, gids %zd\n", (*device)->name,
           be64toh(ibv_get_device_guid(*device)), (*device)->transport_type, has_rc,
           gids < 0 ? -1 : gids);
    for (int port = 1; port <= attr.phys_port_cnt; port++)
      list_port(context, port);
  }
}

static void interfaces(void) {
  struct ifaddrs *all;
  CHECK(!getifaddrs(&all));
  for (struct ifaddrs *it = all; it; it = it->ifa_next) {
    int family = it->ifa_addr->sa_family, offset = family == AF_INET ? 4 : 8;
    if (family == AF_PACKET)
      continue;
    printf("%s (%u): %s", it->ifa_name, if_nametoindex(it->ifa_name),
           ip(family, (char *)it->ifa_addr + offset));
    printf(" / %s\n", ip(family, (char *)it->ifa_netmask + offset));
  }
}

static void denied(void) {
  int count;
  CHECK(ibv_get_device_list(&count) && count == 1);
  CHECK(open("/dev/infiniband/uverbs0", O_RDWR) < 0 && errno == EACCES);
  // libibverbs tries this next.
  CHECK(open("/dev/char/231:192", O_RDWR) < 0 && errno == EACCES);
}

// For each line of input, prints the events since the last, the port's state and a WRITE's fate.
static void watch(void) {
  struct end end = open_end((struct options){0});
  int descriptor = end.context->async_fd;
  puts("ready");
  while (getchar() == '\n') {
    struct ibv_async_event event;
    while (readable(descriptor, 0) && !ibv_get_async_event(end.context, &event)) {
      printf("%s; ", ibv_event_type_str(event.event_type));
      ibv_ack_async_event(&event);
    }
    struct ibv_port_attr port;
    int error = ibv_query_port(end.context, 1, &port), count;
    if (error) {
      CHECK(error == EIO && ibv_destroy_qp(end.qp) == EIO && readable(end.channel->fd, 0));
      CHECK(ibv_get_device_list(&count));
      printf("%d devices\n", count);
      continue;
    }
    char state[32];
    CHECK(ibv_read_sysfs_file(end.context->device->ibdev_path, "ports/1/state", state, 32) > 0);
    CHECK(atoi(state) == (int)port.state);

    // To the host's second device, and so across the link.
    struct options impatient = {.impatient = true};
    struct end near = open_end(impatient), far = open_end((struct options){.device = 1});
    connect_end(&near, address_of(&far));
    connect_end(&far, address_of(&near));
    struct ibv_sge local = span(&near, 0, 8);
    struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &local, &far, 0);
    post(&near, &wr);
    printf("%s, %s\n", state, ibv_wc_status_str(completion(&near).status));
    close_pair(&(struct pair){near, far});
  }
}

int main(int argc, char **argv) {
  const struct test tests[] = {
      {"devices", devices}, {"interfaces", interfaces}, {"denied", denied}, {"watch", watch}};
  return run_tests(tests, COUNT(tests), argc, argv);
}
