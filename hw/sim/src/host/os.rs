//! The system calls that the standard library does not wrap.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::time::Duration;

use libc::{c_int, pid_t};
use rustix::event::{self, EventfdFlags, PollFd, PollFlags};
use rustix::fs::{self, MemfdFlags, OFlags, SealFlags, inotify};
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit};

use crate::{UAR_WORDS, UarPage};

/// Turns the C convention for failure into an error.
pub(super) fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The path that opens one of our own descriptors afresh.
pub(super) fn path_of(fd: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

pub(super) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

pub(super) fn user_id() -> u32 {
    process::geteuid().as_raw()
}

/// The effective user of the process that connected, or listened at, a Unix socket's other end.
pub(super) fn peer_user_id(socket: BorrowedFd<'_>) -> io::Result<u32> {
    // Not by rustix, whose `Pid` cannot hold the 0 that stands for a process of another namespace.
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (value, mut len) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `peer` is as large as `len` says, and any bytes are valid for it.
    checked(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len)
    })?;
    Ok(peer.uid)
}

/// A sparse file in memory that nobody can resize.
pub(super) fn fixed_size_memory_file(len: u64) -> io::Result<File> {
    let file = fs::memfd_create(c"uverbs", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file.into())
}

/// A non-blocking event counter, for one thread to wake another.
pub(super) fn event_counter() -> io::Result<File> {
    Ok(event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into())
}

/// A non-blocking inotify instance.
pub(super) fn file_watcher() -> io::Result<File> {
    Ok(inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?.into())
}

/// Makes `watcher` readable once any other opening of `file` has lost its last user, and
/// returns the number by which `watcher` will name it.
pub(super) fn watch_for_close(watcher: &File, file: &File) -> io::Result<i32> {
    let once_closed = inotify::WatchFlags::CLOSE_WRITE | inotify::WatchFlags::ONESHOT;
    Ok(inotify::add_watch(watcher, path_of(file), once_closed)?)
}

pub(super) fn set_nonblocking(fd: &OwnedFd) -> io::Result<()> {
    Ok(fs::fcntl_setfl(fd, OFlags::NONBLOCK)?)
}

/// Waits until one of `fds` is readable or closed, and returns each one's `POLL*` bits.
pub(super) fn poll<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> [i16; N] {
    let states = poll_all(fds, timeout);
    std::array::from_fn(|index| states[index])
}

/// As [`poll`], for any number.
pub(super) fn poll_all<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Vec<i16> {
    let mut fds =
        Vec::from_iter(fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    // An interruption leaves no bit set, as the timeout does.
    let _ = event::poll(&mut fds, timeout.and_then(|time| time.try_into().ok()).as_ref());
    fds.iter().map(|fd| fd.revents().bits() as i16).collect()
}

/// Asks that this thread, and those it starts, get a core as soon as they wake, even from programs
/// that spin on every core. It claims no greater share, so it takes no privilege.
pub(super) fn wake_promptly() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    const TIMER_SLACK_NS: libc::c_ulong = 1000;
    // `struct sched_attr`, whose fourth word is the time slice from Linux 6.12 on.
    let mut attributes = [0_u64; 6];
    // SAFETY: the kernel is told the size of `attributes`, and the other arguments are integers.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, TIMER_SLACK_NS);
        if libc::syscall(
            libc::SYS_sched_getattr,
            0,
            &raw mut attributes,
            size_of_val(&attributes),
            0,
        ) == 0
        {
            attributes[3] = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}

/// A copy of another process's descriptor.
pub(super) fn copy_descriptor(process: u32, fd: u32) -> io::Result<OwnedFd> {
    // The number is the program's, and rustix panics at a negative one.
    let fd = c_int::try_from(fd).map_err(|_| rustix::io::Errno::BADF)?;
    let process = Pid::from_raw(process as pid_t).ok_or(io::ErrorKind::InvalidInput)?;
    let process = process::pidfd_open(process, PidfdFlags::empty())?;
    Ok(process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?)
}

/// The first 4 KiB of a page of a file, shared with whoever else maps it.
#[derive(Debug)]
pub(super) struct SharedPage(AtomicPtr<[AtomicU64; UAR_WORDS]>);

impl SharedPage {
    /// `file` must come from [`fixed_size_memory_file`] and have such a page.
    pub(super) fn map(file: &File, page: u64) -> io::Result<Self> {
        let (len, offset) = (UAR_WORDS * 8, (page * page_size()) as libc::off_t);
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        match unsafe {
            libc::mmap(ptr::null_mut(), len, rights, libc::MAP_SHARED, file.as_raw_fd(), offset)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self(AtomicPtr::new(address.cast()))),
        }
    }
}

impl UarPage for SharedPage {
    fn words(&self) -> &[AtomicU64; UAR_WORDS] {
        // SAFETY: the mapping is aligned and lives as long as `self`, its file cannot shrink, and
        // atomics tolerate the other process's stores.
        unsafe { &*self.0.load(Ordering::Relaxed) }
    }
}

impl Drop for SharedPage {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.0.get_mut().cast(), UAR_WORDS * 8) };
    }
}

/// Copies from another process, honouring its page protections, and returns how much there was.
pub(super) fn read_process(pid: pid_t, address: u64, bytes: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
    // SAFETY: the kernel writes only within `bytes`, and checks the remote range itself.
    unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) }.max(0) as usize
}

pub(super) const MOST_PARTS: usize = libc::UIO_MAXIOV as usize;

/// Copies to another process, honouring its page protections, and returns how much fitted.
/// The kernel makes one copy for each of `parts`, in turn, and takes at most [`MOST_PARTS`].
pub(super) fn write_process(pid: pid_t, address: u64, parts: &[IoSlice<'_>]) -> usize {
    let len = parts.iter().map(|part| part.len()).sum();
    let (local, count) = (parts.as_ptr().cast::<libc::iovec>(), parts.len() as _);
    let remote = libc::iovec { iov_base: address as _, iov_len: len };
    // SAFETY: an `IoSlice` is guaranteed to be an `iovec`, and the kernel only reads what they
    // borrow. Callers name a process that asked for the write.
    unsafe { libc::process_vm_writev(pid, local, count, &remote, 1, 0) }.max(0) as usize
}

/// The end of the mapping at `address`, if that can be read, and written too if that is asked.
/// `maps` is a process's `/proc/PID/maps`.
pub(super) fn end_of_mapping(maps: &File, address: u64, writable: bool) -> io::Result<u64> {
    /// Linux's `fs.h`, where `struct procmap_query` starts with its size, the rights that are
    /// wanted, the address, and the mapping's start and end.
    const PROCMAP_QUERY: u32 = 0xc068_6611;
    let mut query = [0_u64; 13];
    let size = size_of_val(&query) as u64;
    query[..3].copy_from_slice(&[size, 1 | u64::from(writable) << 1, address]);
    // SAFETY: `query` is as large as it says, and the pointers in it are null.
    checked(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) })?;
    Ok(query[4])
}

/// What `stat` writes for a character device that everybody may use.
pub(super) fn character_device_status(major: u32, minor: u32) -> [u8; size_of::<libc::stat>()] {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    let fields = status.as_mut_ptr();
    // SAFETY: the fields lie within `status`. Every byte of it, padding included, was zeroed, and
    // writing single fields leaves the others so.
    unsafe {
        (*fields).st_mode = libc::S_IFCHR | 0o666;
        (*fields).st_nlink = 1;
        (*fields).st_rdev = libc::makedev(major, minor);
        (*fields).st_blksize = 4096;
        fields.cast::<[u8; size_of::<libc::stat>()]>().read()
    }
}

pub(super) fn descriptor_limit() -> u64 {
    process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// We hold descriptors on behalf of every program, so one program's limit is too low for us.
pub(super) fn raise_descriptor_limit() {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Makes orphaned descendants our children, so that we can still reach their memory and end them.
pub(super) fn adopt_orphans() -> io::Result<()> {
    // SAFETY: neither call takes a pointer, and the default action runs no code of ours.
    unsafe {
        // An inherited SIG_IGN would discard the command's exit status.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        checked(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong)).map(drop)
    }
}

/// Makes `command` nobody's child, in a session of its own, so that it outlives this process and
/// its terminal's signals. The child that `spawn` returns has exited already.
pub(super) fn detach(command: &mut Command) {
    // SAFETY: the closure makes only async-signal-safe calls, which take integers.
    unsafe {
        command.pre_exec(|| match checked(libc::fork())? {
            0 => checked(libc::setsid()).map(drop),
            _ => libc::_exit(0),
        })
    };
}

/// Has every descriptor but the standard three closed when `command` starts. A pipe that a
/// long-lived process inherited would keep its reader waiting.
pub(super) fn withhold_descriptors(command: &mut Command) -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<c_int> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // SAFETY: the closure makes only an async-signal-safe call, which takes integers.
    unsafe {
        command.pre_exec(move || {
            for &fd in open.iter().filter(|fd| **fd > libc::STDERR_FILENO) {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    };
    Ok(())
}

/// The index of one of this namespace's network interfaces.
pub(super) fn interface_index(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a C string that outlives the call.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|index| *index != 0)
}

pub(super) fn send_signal(pid: pid_t, signal: c_int) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

/// Collects one ended child. Fails when there are no children at all.
pub(super) fn reap() -> io::Result<Option<(pid_t, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let pid = checked(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) })?;
    Ok((pid != 0).then(|| (pid, ExitStatus::from_raw(status))))
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `set` is valid for writes, and all zeroes is a valid set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Ends this process by `signal`, without a core dump. Returns if that signal ends no process.
pub(super) fn die_by(signal: c_int) {
    // SAFETY: the set outlives the call, the rest take integers, and no handler of ours runs.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set([signal]), ptr::null_mut());
        libc::raise(signal);
    }
}

/// Signals that this thread, and those it starts, take by asking instead of by handler.
pub(super) struct HeldSignals {
    held: libc::sigset_t,
    previous: libc::sigset_t,
}

impl HeldSignals {
    pub(super) fn hold(signals: impl IntoIterator<Item = c_int>) -> Self {
        let (held, mut previous) = (signal_set(signals), signal_set([]));
        // SAFETY: both sets outlive the call.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut previous) };
        Self { held, previous }
    }

    /// Waits for a signal, and returns its number and `si_code`.
    pub(super) fn wait(&self) -> Option<(c_int, c_int)> {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: `info` is valid for the write, and all zeroes is a valid value of it.
        unsafe {
            let signal = checked(libc::sigwaitinfo(&self.held, info.as_mut_ptr())).ok()?;
            Some((signal, info.assume_init().si_code))
        }
    }

    /// Gives `command` the signal mask that we started with, and has it killed if we are.
    pub(super) fn prepare(&self, command: &mut Command) {
        let previous = self.previous;
        // SAFETY: the closure makes two async-signal-safe calls on data that it owns.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                checked(libc::sigprocmask(libc::SIG_SETMASK, &previous, ptr::null_mut())).map(drop)
            })
        };
    }
}
