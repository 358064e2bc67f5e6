//! The two ends of `tests/scenarios/librdmacm.sh`, each in a Soft-RoCE guest of its own.

use crate::support::PATIENCE;
use bluebell::connect::{Carrier, ConnectOptions, Disconnected, Endpoint, Listener, cm};
use bluebell::mailbox::{Mailbox, MailboxOptions};
use bluebell::ud::DatagramOptions;
use bluebell::{Inline, op};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 77, 0, 1));

fn options<'w>() -> ConnectOptions<'w> {
    let keyed = ConnectOptions::new().pre_shared_key(b"the scenario's own key");
    keyed.carrier(Carrier::RdmaCm).timeout(PATIENCE).keepalive(Some(PATIENCE))
}

fn listener_address() -> SocketAddr {
    SocketAddr::new(std::env::var("A").unwrap().parse().unwrap(), 7473)
}

#[test]
#[ignore = "a part in tests/scenarios/librdmacm.sh"]
fn member() {
    let device = cm::device_for(listener_address(), PATIENCE).unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let mut queue = worker.datagram_queue(&domain, &DatagramOptions::new()).unwrap();
    queue.join(GROUP, PATIENCE).unwrap();
    let mut listener =
        Listener::bind_with(&worker, listener_address(), &options(), &MailboxOptions::new())
            .unwrap();
    println!("listening");
    let mut control: Mailbox<u64, u64> = listener.accept(PATIENCE).unwrap();
    for number in 0..100 {
        let datagram = queue.recv(PATIENCE).unwrap().expect("nothing came");
        assert_eq!(*datagram, [number; 100]);
        let sender = datagram.sender();
        assert_eq!(sender.gid().ip().to_string(), std::env::var("B").unwrap());
        let back = queue.destination(&sender).unwrap();
        queue.post(&back, op::send(Inline(&[number]))).unwrap();
    }
    assert_eq!(control.recv(PATIENCE), Ok(100));
    assert_eq!(control.recv(PATIENCE), Err(Disconnected::Closed.into()));
}

#[test]
#[ignore = "a part in tests/scenarios/librdmacm.sh"]
fn sender() {
    let device = cm::device_for(listener_address(), PATIENCE).unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let mut control = Mailbox::<u64, u64>::connect_with(
        &worker,
        listener_address(),
        &options(),
        &MailboxOptions::new(),
    )
    .unwrap();
    let mut queue = worker.datagram_queue(&domain, &DatagramOptions::new()).unwrap();
    let to_group = queue.join_as_sender(GROUP, PATIENCE).unwrap();
    for number in 0..100 {
        queue.post(&to_group, op::send(Inline(&[number; 100]))).unwrap();
        assert_eq!(*queue.recv(PATIENCE).unwrap().expect("nothing came"), [number]);
    }
    control.send(&100, PATIENCE).unwrap();
    control.close(PATIENCE).unwrap();
}
