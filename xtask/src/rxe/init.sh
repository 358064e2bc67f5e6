#!/busybox sh
# A guest's first process. It mounts the host's files, adds a Soft-RoCE device and starts the agent.
# The kernel's command line gives `number`, 1 or 2.
set -e
/busybox mkdir /bin /host /setup
/busybox --install -s /bin
export PATH=/bin:/sbin:/usr/bin:/usr/sbin

for module in /modules/*; do
    # Some are accelerators for a CPU that this guest does not have.
    insmod "$module" || true
done

nine_p="trans=virtio,version=9p2000.L,msize=512000"
mount -t 9p -o "$nine_p,cache=mmap" root /host
mount -t 9p -o "$nine_p,ro" setup /setup
# The host does not change /usr meanwhile, and caching it makes programs start far sooner.
mount -t 9p -o "$nine_p,cache=loose,ro" usr /host/usr
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
mkdir /host/dev/shm /host/dev/pts
mount -t tmpfs tmpfs /host/dev/shm
mount -t devpts devpts /host/dev/pts
mount -t tmpfs tmpfs /host/run

hostname "guest$number"
ip link set lo up
ip link set eth0 mtu 9000 up
ip address add "10.77.0.$number/24" dev eth0
chroot /host /usr/bin/env rdma link add rxe0 type rxe netdev eth0
chmod a+rw /host/dev/infiniband/*
ulimit -l unlimited
ulimit -n 65536
exec chroot /host "$(cat /setup/agent)" guest agent
