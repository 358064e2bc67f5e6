// libmlx5's side of the differential test. It is C so that only rdma-core's own headers stand
// between a request and libmlx5. reference.rs declares the same structures.
#include "../../benches/stand_in/stand_in.h"
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

enum { MAX_SEGMENTS = 20 };

struct options {
  uint32_t send_depth, receive_depth, max_segments, max_inline;
  bool shares_receives, is_datagram;
};

// One work request, with verbs' own opcodes and flags. A window's key is `remote_key`. Its bind has the
// next key in `immediate`, the rights in `swap`, and the memory as its one segment.
struct request {
  uint64_t id, remote_address, compare_or_add, swap;
  uint32_t opcode, flags, immediate, remote_key, segment_count;
  struct ibv_sge segments[MAX_SEGMENTS];
};

struct completion {
  uint64_t id;
  uint32_t status, vendor_error, length, immediate;
  bool has_immediate;
  uint32_t opcode, source_qp, source_lid;
  bool has_global_header;
  uint64_t timestamp;
};

// Where the next datagrams go.
static struct ibv_ah *destination;

struct ibv_qp *reference_open(const struct options *options) {
  static struct ibv_context *context;
  if (!context) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    REQUIRE(devices && devices[0] && (context = ibv_open_device(devices[0])));
  }
  // A thread domain, as ours has, gives it a register that nothing has rung yet.
  struct ibv_parent_domain_init_attr domains = {.pd = ibv_alloc_pd(context),
                                                .td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0})};
  REQUIRE(domains.pd && domains.td);
  struct ibv_qp_init_attr_ex verbs = {
      .send_cq = ibv_create_cq(context, options->send_depth, NULL, NULL, 0),
      .recv_cq = ibv_create_cq(context, options->receive_depth, NULL, NULL, 0),
      .qp_type = options->is_datagram ? IBV_QPT_UD : IBV_QPT_RC,
      .pd = ibv_alloc_parent_domain(context, &domains),
      .cap = {options->send_depth, options->receive_depth, options->max_segments, options->max_segments,
              options->max_inline},
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .send_ops_flags =
          options->is_datagram ? IBV_QP_EX_WITH_SEND : IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
  };
  if (options->is_datagram) {
    struct ibv_cq_init_attr_ex stamped = {.cqe = options->receive_depth,
                                          .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    verbs.recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &stamped));
  }
  REQUIRE(verbs.send_cq && verbs.recv_cq && verbs.pd);
  if (options->shares_receives) {
    struct ibv_srq_init_attr shared = {.attr = {options->receive_depth, options->max_segments}};
    verbs.srq = ibv_create_srq(domains.pd, &shared);
    REQUIRE(verbs.srq);
  }
  struct mlx5dv_qp_init_attr mlx5 = {
      .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
      .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
  };
  struct ibv_qp *qp = mlx5dv_create_qp(context, &verbs, &mlx5);
  REQUIRE(qp);
  for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
    REQUIRE(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
  return qp;
}

// Posts the requests as one list, which libmlx5 rings in once.
void reference_post(struct ibv_qp *qp, struct request *requests, size_t count) {
  struct ibv_send_wr list[count], *refused;
  struct ibv_mw windows[count];
  struct ibv_mr regions[count];
  for (size_t i = 0; i < count; i++) {
    struct request *request = &requests[i];
    list[i] = (struct ibv_send_wr){
        .wr_id = request->id,
        .next = i + 1 < count ? &list[i + 1] : NULL,
        .sg_list = request->segments,
        .num_sge = request->segment_count,
        .opcode = request->opcode,
        .send_flags = request->flags,
        .imm_data = htobe32(request->immediate),
    };
    if (qp->qp_type == IBV_QPT_UD) {
      list[i].wr.ud.ah = destination;
      list[i].wr.ud.remote_qpn = request->remote_address;
      list[i].wr.ud.remote_qkey = request->remote_key;
    } else if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      list[i].wr.atomic.remote_addr = request->remote_address;
      list[i].wr.atomic.compare_add = request->compare_or_add;
      list[i].wr.atomic.swap = request->swap;
      list[i].wr.atomic.rkey = request->remote_key;
    } else if (request->opcode == IBV_WR_LOCAL_INV) {
      list[i].invalidate_rkey = request->remote_key;
    } else if (request->opcode == IBV_WR_BIND_MW) {
      const struct ibv_sge *memory = request->segments;
      windows[i] = (struct ibv_mw){.rkey = request->remote_key, .type = IBV_MW_TYPE_2};
      regions[i] = (struct ibv_mr){.lkey = memory->lkey};
      list[i].num_sge = list[i].imm_data = 0;
      list[i].bind_mw.mw = &windows[i];
      list[i].bind_mw.rkey = request->immediate;
      list[i].bind_mw.bind_info = (struct ibv_mw_bind_info){&regions[i], memory->addr, memory->length, request->swap};
    } else {
      list[i].wr.rdma.remote_addr = request->remote_address;
      list[i].wr.rdma.rkey = request->remote_key;
    }
  }
  REQUIRE(!ibv_post_send(qp, list, &refused));
}

void reference_post_receive(struct ibv_qp *qp, struct request *request) {
  struct ibv_recv_wr *refused, receive = {
      .wr_id = request->id, .sg_list = request->segments, .num_sge = request->segment_count};
  REQUIRE(!(qp->srq ? ibv_post_srq_recv(qp->srq, &receive, &refused) : ibv_post_recv(qp, &receive, &refused)));
}

// With a `gid`, the datagrams have a global header.
void reference_aim(struct ibv_qp *qp, uint16_t lid, uint8_t service_level, const union ibv_gid *gid) {
  struct ibv_ah_attr path = {.dlid = lid, .sl = service_level, .port_num = 1, .is_global = gid != NULL};
  if (gid)
    path.grh = (struct ibv_global_route){.dgid = *gid, .hop_limit = 9, .traffic_class = 106, .flow_label = 0xabcde};
  REQUIRE(!destination || !ibv_destroy_ah(destination));
  REQUIRE(destination = ibv_create_ah(qp->pd, &path));
}

uint64_t reference_nanos(struct mlx5dv_clock_info *info, uint64_t cycles) { return mlx5dv_ts_to_ns(info, cycles); }

static bool poll_datagram(struct ibv_cq_ex *cq, struct completion *completion) {
  if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
    return false;
  unsigned flags = ibv_wc_read_wc_flags(cq);
  *completion = (struct completion){
      .id = cq->wr_id,
      .status = cq->status,
      .length = ibv_wc_read_byte_len(cq),
      .immediate = be32toh(ibv_wc_read_imm_data(cq)),
      .has_immediate = flags & IBV_WC_WITH_IMM,
      .source_qp = ibv_wc_read_src_qp(cq),
      .source_lid = ibv_wc_read_slid(cq),
      .has_global_header = flags & IBV_WC_GRH,
      .timestamp = ibv_wc_read_completion_ts(cq),
  };
  ibv_end_poll(cq);
  return true;
}

bool reference_poll(struct ibv_qp *qp, bool receives, struct completion *completion) {
  if (receives && qp->qp_type == IBV_QPT_UD)
    return poll_datagram((struct ibv_cq_ex *)qp->recv_cq, completion);
  struct ibv_wc wc = {0};
  int found = ibv_poll_cq(receives ? qp->recv_cq : qp->send_cq, 1, &wc);
  REQUIRE(found >= 0);
  *completion = (struct completion){wc.wr_id,    wc.status,            wc.vendor_err,
                                    wc.byte_len, be32toh(wc.imm_data), wc.wc_flags & IBV_WC_WITH_IMM,
                                    wc.opcode};
  return found;
}
