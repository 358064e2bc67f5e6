//! The mailbox under the C library, whose layouts are known only at run time, against typed peers.

use bluebell::dynamic::DynamicMailbox;
use bluebell::layout::{Description, Layout};
use bluebell::mailbox::{Arrival, Mailbox, MailboxError, MailboxOptions, Records};

use crate::support::Hosts;

mod old {
    bluebell::layout! { pub struct Quote { pub price: u64 } }
}

mod new {
    bluebell::layout! { pub struct Quote { pub price: u64, #[since(2, default = 5)] pub size: u64 } }
}

fn of<T: Layout>(options: &MailboxOptions) -> (MailboxOptions, Option<[Description; 2]>) {
    (options.clone(), Some([T::DESCRIPTION; 2]))
}

#[test]
fn a_short_message_takes_the_short_path_unless_it_is_checksummed() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival);
        let (mut dynamic, mut typed): (DynamicMailbox, Mailbox<u64>) =
            hosts.connect(&of::<u64>(&options), &options).unwrap();
        assert_eq!(dynamic.short_sizes(), [Some(8); 2]);
        assert!(format!("{dynamic:?}").starts_with("DynamicMailbox"));
        let mut message = [0; 8];
        for number in 0..3_u64 {
            assert!(!dynamic.try_recv_short(&mut message));
            dynamic.try_send_short(&number.to_le_bytes()).unwrap();
            assert_eq!(typed.recv(hosts.deadline()), Ok(number));
            typed.try_send(&!number).unwrap();
            hosts.sim.settle();
            assert_eq!(dynamic.try_recv_short(&mut message), arrival != Arrival::Checksummed);
            if arrival == Arrival::Checksummed {
                assert_eq!(dynamic.try_recv(&mut message), Ok(Some((0, 8))));
            }
            assert_eq!(u64::from_le_bytes(message), !number);
        }
        assert_eq!(dynamic.try_send(0, &[0; 7]), Err(MailboxError::TooLong { len: 7, max: 8 }));
        assert_eq!(dynamic.try_send(1, &[0; 8]), Err(MailboxError::UnknownKind { tag: 1 }));
    }
}

#[test]
fn records_of_every_length_up_to_the_longest_go_both_ways() {
    let (hosts, options) = (Hosts::new(), MailboxOptions::new().max_record(100));
    let (mut dynamic, mut records): (DynamicMailbox, Records) =
        hosts.connect(&(options.clone(), None), &options).unwrap();
    let (bytes, mut buffer) = (Vec::from_iter(0..=100), [0; 100]);
    for len in 0..=100 {
        dynamic.send(0, &bytes[..len], hosts.deadline().into()).unwrap();
        assert_eq!(records.recv(hosts.deadline()), Ok(&bytes[..len]));
        records.try_send(&bytes[1..=len]).unwrap();
        assert_eq!(dynamic.recv(&mut buffer, hosts.deadline().into()), Ok((0, len)));
        assert_eq!(buffer[..len], bytes[1..=len]);
    }
    assert_eq!(dynamic.try_send(0, &bytes), Err(MailboxError::TooLong { len: 101, max: 100 }));
    assert_eq!(dynamic.try_send(1, &[]), Err(MailboxError::UnknownKind { tag: 1 }));
}

#[test]
fn a_newer_layout_reaches_an_older_peer_as_it_does_from_a_typed_mailbox() {
    let (hosts, options) = (Hosts::new(), MailboxOptions::new());
    let (sent, back) = (new::Quote { price: 1, size: 2 }, new::Quote { price: 1, size: 5 });
    let echo = |older: &mut Mailbox<old::Quote>| {
        let quote = older.recv(hosts.deadline()).unwrap();
        older.try_send(&quote).unwrap();
    };

    let (mut typed, mut older): (Mailbox<new::Quote>, _) =
        hosts.connect(&options, &options).unwrap();
    typed.try_send(&sent).unwrap();
    echo(&mut older);
    assert_eq!(typed.recv(hosts.deadline()), Ok(back));

    let (mut dynamic, mut older): (DynamicMailbox, _) =
        hosts.connect(&of::<new::Quote>(&options), &options).unwrap();
    assert_eq!(dynamic.short_sizes(), [None; 2]);
    dynamic.try_send(0, sent.bytes()).unwrap();
    echo(&mut older);
    let (mut buffer, deadline) = ([0; 16], hosts.deadline().into());
    assert_eq!(
        dynamic.recv(&mut buffer[..15], deadline),
        Err(MailboxError::BufferTooSmall { len: 16 })
    );
    assert_eq!(dynamic.recv(&mut buffer, deadline), Ok((0, 16)));
    assert_eq!(buffer, back.bytes());
}
