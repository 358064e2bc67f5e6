//! What idle connections and an idle listener cost, counted by stepping through the instructions.
#![allow(unsafe_code)]

use std::arch::asm;
use std::cell::Cell;
use std::{mem, ptr};

use bluebell::connect::Listener;
use bluebell::mailbox::{FanIn, Mailbox};
use bluebell::sim::Simulator;

use crate::support::{ECHO, LONG, answer, client, mailboxes, server, workers};

#[derive(Clone, Copy, Debug)]
struct Work {
    instructions: u64,
    system_calls: u64,
}

thread_local! {
    static WORK: Cell<Work> = const { Cell::new(Work { instructions: 0, system_calls: 0 }) };
}

/// The work that this thread does in `run`. With the trap flag set, the CPU raises `SIGTRAP` after
/// each instruction, so the count is exact however busy the machine is.
fn count(run: impl FnOnce()) -> Work {
    extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        // SAFETY: the kernel passes the interrupted context, whose RIP is at readable code. An
        // instruction that starts with 0x0f has a second byte.
        let is_syscall = unsafe {
            let next = (*context).uc_mcontext.gregs[libc::REG_RIP as usize] as *const u8;
            next.read() == 0x0f && next.add(1).read() == 0x05
        };
        let Work { instructions, system_calls } = WORK.get();
        let system_calls = system_calls + u64::from(is_syscall);
        WORK.set(Work { instructions: instructions + 1, system_calls });
    }

    struct Stepping;
    impl Drop for Stepping {
        fn drop(&mut self) {
            // SAFETY: it clears the trap flag, and leaves the stack as it was.
            unsafe { asm!("pushfq", "btr qword ptr [rsp], 8", "popfq") };
        }
    }

    WORK.set(Work { instructions: 0, system_calls: 0 });
    // SAFETY: all zeros is a valid `sigaction`. The handler, which is in place before the trap flag
    // is set, touches only a thread-local that needs no initialisation.
    let stepping = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut()), 0);
        asm!("pushfq", "bts qword ptr [rsp], 8", "popfq");
        Stepping
    };
    run();
    drop(stepping);
    WORK.get()
}

/// The median of what `round` counts, which leaves out the rounds in which a timer was due.
fn typical(round: impl FnMut(u64) -> Work) -> u64 {
    let mut counts: Vec<_> = (0..5).map(round).map(|work| work.instructions).collect();
    counts.sort_unstable();
    counts[2]
}

fn assert_flat(instructions_beside: impl Fn(usize) -> u64) {
    let [few, many] = [10, 300].map(instructions_beside);
    assert!(few > 0 && many <= few * 6 / 5, "{few} instructions beside 10, and {many} beside 300");
}

#[test]
fn a_call_costs_a_server_no_more_beside_many_idle_clients() {
    assert_flat(|idle| {
        let sim = Simulator::stepped(1);
        let [near, hub] = workers(&sim);
        let mut server = server();
        let clients: Vec<_> = (0..=idle).map(|_| client(&near, &hub, &mut server)).collect();
        assert_eq!(answer(&mut server), 0);
        typical(|number| {
            let call = clients[idle].call(ECHO, &number, LONG).unwrap();
            sim.settle();
            let work = count(|| assert_eq!(answer(&mut server), 1));
            assert_eq!(call.wait(), Ok(number));
            work
        })
    });
}

#[test]
fn a_message_costs_a_fan_in_no_more_beside_many_idle_members() {
    assert_flat(|idle| {
        let sim = Simulator::stepped(1);
        let [near, hub] = workers(&sim);
        let (mut senders, ours): (Vec<_>, Vec<_>) =
            (0..=idle).map(|_| mailboxes(&near, &hub)).unzip();
        let mut members = FanIn::new(&hub);
        ours.into_iter().for_each(|mailbox| _ = members.insert(mailbox));
        assert_eq!(members.try_recv(), Ok(None));
        typical(|number| {
            senders[idle].try_send(&number).unwrap();
            sim.settle();
            let mut receive = || members.try_recv().unwrap().map(|(_, number)| number);
            count(|| assert_eq!([receive(), receive()], [Some(number), None]))
        })
    });
}

#[test]
fn an_idle_listener_seldom_enters_the_kernel() {
    assert_eq!(count(|| _ = std::os::unix::process::parent_id()).system_calls, 1);

    let sim = Simulator::stepped(1);
    let [worker] = workers(&sim);
    let mut listener = Listener::<Mailbox<u64>>::bind(&worker, "127.0.0.1:0").unwrap();
    // The clock stands still, so the worker's check of its descriptors is due once at most.
    let work = count(|| (0..50).for_each(|_| assert!(listener.try_accept().unwrap().is_none())));
    assert!(work.system_calls <= 5, "{work:?} in 50 calls");
}
