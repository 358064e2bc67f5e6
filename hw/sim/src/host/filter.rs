//! Which system calls we pause, and what each one asks.
//!
//! A paused call costs two context switches, and a signal can interrupt it before we have picked
//! it up, so the filter pauses as few as it can. It sees integers but not paths. The device is
//! therefore always opened under a descriptor number from a small reserved range, and calls on
//! other descriptors never leave the kernel.

use std::ops::Range;

use libc::{c_long, sock_filter};

use super::ip::INTERFACE_REQUESTS;
use super::os;
use super::seccomp::Call;

/// `RDMA_VERBS_IOCTL` in Linux's `rdma_user_ioctl_cmds.h`.
const VERBS_IOCTL: u32 = 0xc018_1b01;

/// `AUDIT_ARCH_*` of this build. All of these are 64-bit and little-endian.
const ARCHITECTURE: Option<u32> = if cfg!(all(target_arch = "x86_64", target_pointer_width = "64"))
{
    Some(0xc000_003e)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xc000_00b7)
} else {
    None
};

/// Calls that only x86_64 has, beside their `*at` successors.
const OPEN: c_long = if cfg!(target_arch = "x86_64") { 2 } else { -1 };
const STAT: c_long = if cfg!(target_arch = "x86_64") { 4 } else { -2 };
const ACCESS: c_long = if cfg!(target_arch = "x86_64") { 21 } else { -3 };

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

/// The descriptor numbers that the device is opened under: high, but usable with `select`.
pub(super) fn reserved_descriptors() -> Range<u32> {
    let end = os::descriptor_limit().min(libc::FD_SETSIZE as u64) as u32;
    end - end / 8..end
}

/// What a paused call wants.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Stat { path: u64, status: u64 },
    Access { path: u64 },
    Open { path: u64, close_on_exec: bool },
    OnDescriptor(u32, Operation),
    Unmap(Unmap),
    Socket(SocketCall),
}

/// A call that may take away pages that are registered.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unmap {
    Pages { address: u64, len: u64 },
    Resize { address: u64, len: u64, new_len: u64, may_move: bool, target: Option<u64> },
}

/// A call whose answer depends on the host's network interfaces.
#[derive(Clone, Copy, Debug)]
pub(super) enum SocketCall {
    AskInterface { request: u32, data: u64 },
    Bind { fd: u32, address: u64, len: u32 },
    Connect { fd: u32, address: u64, len: u32 },
    Name { fd: u32, of_peer: bool, address: u64, len_address: u64 },
    Accept { fd: u32, address: u64, len_address: u64, flags: u32 },
    OpenNetlink { flags: i32 },
    Send { fd: u32, bytes: u64, len: u64 },
    SendMessage { fd: u32, header: u64 },
    ReceiveMessage { fd: u32, header: u64, flags: u32 },
}

impl SocketCall {
    fn of(call: &Call) -> Option<Self> {
        let [a, b, c, d, ..] = call.args;
        let accept = |flags| Self::Accept { fd: a as u32, address: b, len_address: c, flags };
        let name = |of_peer| Self::Name { fd: a as u32, of_peer, address: b, len_address: c };
        Some(match call.number {
            libc::SYS_ioctl if b as u32 != VERBS_IOCTL => {
                Self::AskInterface { request: b as u32, data: c }
            }
            libc::SYS_bind => Self::Bind { fd: a as u32, address: b, len: c as u32 },
            libc::SYS_connect => Self::Connect { fd: a as u32, address: b, len: c as u32 },
            libc::SYS_getsockname => name(false),
            libc::SYS_getpeername => name(true),
            libc::SYS_accept => accept(0),
            libc::SYS_accept4 => accept(d as u32),
            libc::SYS_socket => Self::OpenNetlink { flags: b as i32 },
            libc::SYS_sendto => Self::Send { fd: a as u32, bytes: b, len: c },
            libc::SYS_sendmsg => Self::SendMessage { fd: a as u32, header: b },
            libc::SYS_recvmsg => Self::ReceiveMessage { fd: a as u32, header: b, flags: c as u32 },
            _ => return None,
        })
    }
}

/// What a paused call does to a descriptor that may be the device.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Stat { status: u64 },
    Duplicate { lowest: u32, close_on_exec: bool },
    Write { bytes: u64, len: u64 },
    Ioctl { header: u64 },
    Map { len: u64, shared: bool, offset: u64 },
}

impl Request {
    pub(super) fn of(call: &Call, reserved: &Range<u32>) -> Option<Self> {
        if let Some(call) = SocketCall::of(call) {
            return Some(Self::Socket(call));
        }
        let [a, b, c, d, e, f] = call.args;
        let has = |flag: i32| d as i32 & flag != 0;
        let open =
            |path, flags| Self::Open { path, close_on_exec: flags as i32 & libc::O_CLOEXEC != 0 };
        let on = |operation| Self::OnDescriptor(a as u32, operation);
        Some(match call.number {
            STAT => Self::Stat { path: a, status: b },
            libc::SYS_newfstatat if a as i32 == libc::AT_FDCWD => Self::Stat { path: b, status: c },
            libc::SYS_newfstatat => on(Operation::Stat { status: c }),
            libc::SYS_fstat => on(Operation::Stat { status: b }),
            ACCESS => Self::Access { path: a },
            libc::SYS_faccessat => Self::Access { path: b },
            OPEN => open(a, b),
            libc::SYS_openat => open(b, c),
            libc::SYS_dup => on(Operation::Duplicate { lowest: 0, close_on_exec: false }),
            libc::SYS_fcntl => on(Operation::Duplicate {
                lowest: c as u32,
                close_on_exec: b as i32 == libc::F_DUPFD_CLOEXEC,
            }),
            libc::SYS_write => on(Operation::Write { bytes: b, len: c }),
            libc::SYS_ioctl => on(Operation::Ioctl { header: c }),
            libc::SYS_mmap if !has(libc::MAP_ANONYMOUS) && reserved.contains(&(e as u32)) => {
                Self::OnDescriptor(
                    e as u32,
                    Operation::Map { len: b, shared: has(libc::MAP_SHARED), offset: f },
                )
            }
            libc::SYS_mmap | libc::SYS_munmap => Self::Unmap(Unmap::Pages { address: a, len: b }),
            libc::SYS_mremap => Self::Unmap(Unmap::Resize {
                address: a,
                len: b,
                new_len: c,
                may_move: has(libc::MREMAP_MAYMOVE),
                target: has(libc::MREMAP_FIXED).then_some(e),
            }),
            _ => return None,
        })
    }
}

/// A condition on the low half of the argument with the given position.
enum Test {
    Is(u32, i32),
    Masked(u32, i32, i32),
    Reserved(u32),
}

/// The filter, or `None` on an architecture that we do not know. It leaves sockets alone unless
/// the host has network interfaces of its own.
pub(super) fn program(reserved: &Range<u32>, has_interfaces: bool) -> Option<Vec<sock_filter>> {
    use Test::{Is, Masked, Reserved};
    let read_write = |flags| Masked(flags, libc::O_ACCMODE | libc::O_CREAT, libc::O_RDWR);
    let paused: [(c_long, &[Test]); 17] = [
        (libc::SYS_ioctl, &[Is(1, VERBS_IOCTL as i32)]),
        (libc::SYS_write, &[Reserved(0)]),
        (libc::SYS_mmap, &[Reserved(4), Masked(3, libc::MAP_ANONYMOUS, 0)]),
        (libc::SYS_fstat, &[Reserved(0)]),
        (libc::SYS_newfstatat, &[Reserved(0), Is(3, libc::AT_EMPTY_PATH)]),
        (libc::SYS_dup, &[Reserved(0)]),
        (libc::SYS_fcntl, &[Reserved(0), Is(1, libc::F_DUPFD)]),
        (libc::SYS_fcntl, &[Reserved(0), Is(1, libc::F_DUPFD_CLOEXEC)]),
        // libibverbs drops a device whose node it cannot `stat`; UCX also asks `access`.
        (STAT, &[]),
        (libc::SYS_newfstatat, &[Is(0, libc::AT_FDCWD), Is(3, 0)]),
        (ACCESS, &[Is(1, libc::R_OK | libc::W_OK)]),
        (libc::SYS_faccessat, &[Is(2, libc::R_OK | libc::W_OK)]),
        (OPEN, &[read_write(1)]),
        (libc::SYS_openat, &[read_write(2)]),
        (libc::SYS_munmap, &[]),
        (libc::SYS_mremap, &[]),
        (
            libc::SYS_mmap,
            &[Masked(3, libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE, libc::MAP_FIXED)],
        ),
    ];
    let sockets: [(c_long, &[Test]); 10] = [
        (libc::SYS_bind, &[]),
        (libc::SYS_connect, &[]),
        (libc::SYS_accept, &[]),
        (libc::SYS_accept4, &[]),
        (libc::SYS_getsockname, &[]),
        (libc::SYS_getpeername, &[]),
        (libc::SYS_socket, &[Is(0, libc::AF_NETLINK), Is(2, libc::NETLINK_ROUTE)]),
        (libc::SYS_sendto, &[Reserved(0)]),
        (libc::SYS_sendmsg, &[Reserved(0)]),
        (libc::SYS_recvmsg, &[Reserved(0)]),
    ];
    let questions = INTERFACE_REQUESTS.map(|request| [Is(1, request as i32)]);
    let questions = questions.iter().map(|tests| (libc::SYS_ioctl, &tests[..]));
    let paused =
        paused.into_iter().chain(sockets.into_iter().chain(questions).filter(|_| has_interfaces));
    let mut program =
        vec![load(ARCH), jump(libc::BPF_JEQ, ARCHITECTURE?, 1, 0), finish(libc::SECCOMP_RET_ALLOW)];
    for (number, tests) in paused.filter(|(number, _)| *number >= 0) {
        program.extend(rule(number, tests, reserved, libc::SECCOMP_RET_USER_NOTIF));
    }
    // libibverbs lists the host's devices over netlink, and reads sysfs only if that fails.
    let netlink = [Is(0, libc::AF_NETLINK), Is(2, libc::NETLINK_RDMA)];
    let absent = libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32;
    program.extend(rule(libc::SYS_socket, &netlink, reserved, absent));
    program.push(finish(libc::SECCOMP_RET_ALLOW));
    Some(program)
}

/// Ends with `verdict` if the call is `number` and passes every test, and else falls through.
fn rule(number: c_long, tests: &[Test], reserved: &Range<u32>, verdict: u32) -> Vec<sock_filter> {
    /// Stands for the distance to the end of the rule until that is known.
    const MISS: u8 = u8::MAX;
    let argument = |position: u32| load(ARGS + 8 * position);
    let equals = |value: i32| jump(libc::BPF_JEQ, value as u32, 0, MISS);
    let mut code = vec![load(NUMBER), equals(number as i32)];
    for test in tests {
        match *test {
            Test::Is(position, value) => code.extend([argument(position), equals(value)]),
            Test::Masked(position, mask, value) => code.extend([
                argument(position),
                instruction(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, mask as u32),
                equals(value),
            ]),
            Test::Reserved(position) => code.extend([
                argument(position),
                jump(libc::BPF_JGE, reserved.start, 0, MISS),
                jump(libc::BPF_JGE, reserved.end, MISS, 0),
            ]),
        }
    }
    code.push(finish(verdict));
    for (following, instruction) in code.iter_mut().rev().enumerate() {
        for target in [&mut instruction.jt, &mut instruction.jf] {
            if *target == MISS {
                *target = following as u8;
            }
        }
    }
    code
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn jump(comparison: u32, value: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..instruction(libc::BPF_JMP | comparison | libc::BPF_K, value) }
}

fn finish(verdict: u32) -> sock_filter {
    instruction(libc::BPF_RET | libc::BPF_K, verdict)
}
