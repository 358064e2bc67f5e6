//! Many connections with default options, whose completion queues the worker shares out by itself.

use bluebell::QueueOptions;
use bluebell::connect::Endpoint;
use bluebell::mailbox::MailboxError;
use bluebell::sim::{CardOptions, Simulator};

use crate::support::{LONG, mailboxes, workers};

#[test]
fn connections_that_nobody_polls_or_that_fail_hold_up_no_other() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let mut pairs: Vec<_> = (0..40).map(|_| mailboxes(&near, &far)).collect();
    let (mut sender, mut receiver) = pairs.pop().unwrap();
    for (_, receiver) in pairs.iter_mut().step_by(3) {
        receiver.abort();
    }
    // Every ring fills, and so does every promise of room in a completion queue.
    let sent: Vec<u64> = (pairs.iter_mut())
        .map(|(sender, _)| (0..).take_while(|n| sender.try_send(n).is_ok()).count() as u64)
        .collect();

    for number in 0..1000 {
        sender.send(&number, LONG).unwrap();
        assert_eq!(receiver.recv(LONG), Ok(number));
    }
    for (index, ((_, receiver), sent)) in pairs.iter_mut().zip(sent).enumerate() {
        if index % 3 == 0 {
            assert!(matches!(receiver.try_recv(), Err(MailboxError::Disconnected(_))));
        } else {
            assert_eq!(sent, 64);
            (0..sent).for_each(|number| assert_eq!(receiver.try_recv(), Ok(Some(number))));
        }
    }
    assert_eq!(sim.take_findings(), []);
}

#[test]
fn a_new_connection_gets_none_of_the_completions_that_a_dropped_one_left() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let _others: Vec<_> = (0..8).map(|_| mailboxes(&near, &far)).collect();
    for round in 0..50 {
        let (mut sender, mut receiver) = mailboxes(&near, &far);
        assert_eq!(receiver.try_recv(), Ok(None));
        sender.try_send(&round).unwrap();
        assert_eq!(receiver.recv(LONG), Ok(round));
        (0..20).for_each(|_| sender.try_send(&u64::MAX).unwrap());
        sim.settle();
    }
    assert_eq!(sim.take_findings(), []);
}

#[test]
fn sharing_completion_queues_costs_next_to_no_locked_memory() {
    for mebibytes in [2, 4, 8, 16] {
        // A worker's first four queue pairs have completion queues of their own.
        let [unshared, shared] = [4, usize::MAX].map(|on_each_worker| {
            let card = Simulator::stepped(1).add_card(&CardOptions::new().memlock(mebibytes << 20));
            let device = card.unwrap().open().unwrap();
            let workers: Vec<_> = (0..50).map(|_| device.worker().unwrap()).collect();
            let (domain, options) = (device.domain().unwrap(), QueueOptions::new());
            let make =
                |made: usize| workers[made / on_each_worker].queue_pair(&domain, &options).ok();
            Vec::from_iter((0..).map_while(make)).len()
        });
        assert!(100 * shared >= 97 * unshared, "{shared} against {unshared} in {mebibytes} MiB");
    }
}
