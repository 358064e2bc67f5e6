//! What connections pin, and the options that change it.

use bluebell::connect::{self, ConnectOptions, Endpoint};
use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions, Records};
use bluebell::rpc::{Connection, RpcOptions};
use bluebell::sim::CardOptions;
use bluebell::snapshot::Publisher;
use bluebell::{MemoryOptions, QueueOptions};

use crate::heap::live_bytes;
use crate::support::{BYTES, Site, TIMEOUT, WORDS, new_server, pattern, serve};

const KIB: u64 = 1024;

/// What the server's card pins for one more client, which then makes a call.
fn pinned_for<'w>(site: &'w Site, link: &ConnectOptions<'w>, options: &RpcOptions) -> u64 {
    let (mut server, before) = (new_server(), site.objects().locked_bytes);
    let client = site.join_with(&mut server, [link; 2], options);
    let mut call = client.call(WORDS, &[7; 4], TIMEOUT).unwrap();
    let reply = site.until(|| {
        serve(&mut server);
        call.try_take()
    });
    let pinned = site.objects().locked_bytes - before;
    assert_eq!((reply, server.pinned_bytes() as u64), (Ok([7; 4]), pinned));
    pinned
}

#[test]
fn a_server_pins_little_for_a_client_and_says_how_much() {
    let (site, link) = (Site::new(&CardOptions::new()), ConnectOptions::new());
    let pinned = |options| pinned_for(&site, &link, &options) / KIB;
    let (default, few, many) = (RpcOptions::new(), RpcOptions::new().calls(8), crowd());
    assert_eq!([default, few, many].map(pinned), [144, 68, 28]);
    assert!(pinned(RpcOptions::new().calls(1024)) > pinned(RpcOptions::new()));
    for arrival in [Arrival::Stamped, Arrival::Checksummed] {
        let options = RpcOptions::new().arrival(arrival).vouch_for_order(true);
        assert!(pinned(options) <= 256, "{arrival:?}");
    }
}

#[test]
fn a_shared_receive_queue_is_charged_to_no_client() {
    let site = Site::new(&CardOptions::new());
    let domain = site.far.device().domain().unwrap();
    let receives = site.far.shared_receive_queue(&domain, 1024, 1).unwrap();
    let shared = ConnectOptions::new().queue(QueueOptions::new().shared_receive_queue(&receives));
    let (mut server, links) = (new_server(), [&ConnectOptions::new(), &shared]);
    let _first = site.join_with(&mut server, links, &RpcOptions::new());
    let (said, locked) = (server.pinned_bytes(), site.objects().locked_bytes);
    let _second = site.join_with(&mut server, links, &RpcOptions::new());
    assert!((server.pinned_bytes() - said) as u64 <= site.objects().locked_bytes - locked);
}

/// The manual's settings for many clients.
fn crowd() -> RpcOptions {
    RpcOptions::new().calls(8).ring_bytes(2048)
}

#[test]
fn one_worker_serves_ten_thousand_clients() {
    const CLIENTS: u64 = 10_000;
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let clients: Vec<_> = (0..CLIENTS).map(|_| site.join(&mut server, &crowd())).collect();
    let mut calls: Vec<_> = (0..CLIENTS)
        .zip(&clients)
        .map(|(n, client)| (n, client.call(WORDS, &[n; 4], TIMEOUT).unwrap()))
        .collect();
    site.until(|| {
        serve(&mut server);
        calls.retain_mut(|(n, call)| {
            call.try_take().inspect(|it| assert_eq!(*it, Ok([*n; 4]))).is_none()
        });
        calls.is_empty().then_some(())
    });
    let pinned = site.objects().locked_bytes / CLIENTS;
    assert!(pinned <= 48 * KIB, "{pinned} bytes pinned for each");

    // What the server frees is all that it had, and the simulator's own records besides.
    let before = live_bytes();
    drop(server);
    let heap = (before - live_bytes()) as u64 / CLIENTS;
    assert_eq!(site.objects().queue_pairs, 0);
    assert!(pinned + heap <= 64 * KIB, "{pinned} pinned and {heap} on the heap for each");
}

#[test]
fn queue_sizes_are_honoured_and_none_stops_a_connection() {
    let site = Site::new(&CardOptions::new());
    let pinned = |queue| pinned_for(&site, &ConnectOptions::new().queue(queue), &RpcOptions::new());
    let (new, default) = (QueueOptions::new, pinned(QueueOptions::new()));
    assert!(pinned(new().send_depth(14)) < default);
    assert!(pinned(new().max_inline(8)) < default);
    assert!(pinned(new().send_depth(1000)) > default);
    assert!(pinned(new().receive_depth(4096)) > default);
    assert_eq!(pinned(new().receive_depth(1)), default, "it is only a minimum");
    for odd in [0, 1, usize::MAX] {
        pinned(new().send_depth(odd).receive_depth(odd).max_inline(odd));
    }
}

#[test]
fn a_block_with_its_header_travels_eagerly() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let (client, block) = (site.join(&mut server, &RpcOptions::new()), pattern(1, 4096 + 256));
    let mut calls: Vec<_> = (0..24).map(|_| client.call(BYTES, &block, TIMEOUT).unwrap()).collect();
    for call in &mut calls {
        let reply = site.until(|| {
            serve(&mut server);
            call.try_take()
        });
        assert!(reply.as_ref() == Ok(&block));
    }
    assert_eq!((client.stats().bytes_pulled, server.stats().bytes_pulled), (0, 0));
}

#[test]
fn mailboxes_and_publishers_say_what_they_pin() {
    fn check<'w, E: Endpoint<'w>>(site: &'w Site, options: &E::Options) {
        let (link, before) = (ConnectOptions::new(), site.objects().locked_bytes);
        let (_near, far): (E, E) =
            connect::pair_with((&site.near, &link, options), (&site.far, &link, options)).unwrap();
        assert_eq!(far.pinned_bytes() as u64, site.objects().locked_bytes - before);
        assert!(far.pinned_bytes() as u64 <= 256 * KIB, "{}", far.pinned_bytes());
    }
    let site = Site::new(&CardOptions::new());
    check::<Mailbox<u64>>(&site, &MailboxOptions::new());
    check::<Mailbox<[u8; 1000]>>(&site, &MailboxOptions::new().slots(8));
    check::<Records>(&site, &MailboxOptions::new().ring_bytes(16 << 10));

    let (domain, before) = (site.far.device().domain().unwrap(), site.objects().locked_bytes);
    let publisher = Publisher::new(&domain, &[0u8; 5000]).unwrap();
    assert_eq!(publisher.pinned_bytes() as u64, site.objects().locked_bytes - before);
}

#[test]
fn a_polled_mailbox_has_no_receives_of_its_own() {
    let (site, link) = (Site::new(&CardOptions::new()), ConnectOptions::new());
    let depths = [Arrival::Immediate, Arrival::Checksummed].map(|arrival| {
        let options = MailboxOptions::new().arrival(arrival).slots(64);
        let (near, _far): (Mailbox<u64>, Mailbox<u64>) =
            connect::pair_with((&site.near, &link, &options), (&site.far, &link, &options))
                .unwrap();
        near.queue_pair().limits().receive_depth
    });
    assert!(depths[0] >= 64 && depths[1] <= 1, "{depths:?}");
}

/// Hosts differ in whether they have huge pages to give, and either outcome shows that a ring asked.
#[test]
fn rings_take_huge_pages_if_asked_to() {
    fn pinned<'w, E: Endpoint<'w>>(site: &'w Site, options: &E::Options) -> Result<usize, String> {
        let link = ConnectOptions::new();
        let ends =
            connect::pair_with::<E, E>((&site.near, &link, options), (&site.far, &link, options));
        ends.map(|(near, _)| near.pinned_bytes()).map_err(|error| error.to_string())
    }
    let site = Site::new(&CardOptions::new());
    let domain = site.far.device().domain().unwrap();
    let memory = MemoryOptions::new().huge_pages(true).near_device(true);
    let publisher = Publisher::new_with(&domain, &0u64, memory);
    for outcome in [
        publisher.map(|it| it.pinned_bytes()).map_err(|error| error.to_string()),
        pinned::<Mailbox<u64>>(&site, &MailboxOptions::new().memory(memory)),
        pinned::<Records>(&site, &MailboxOptions::new().memory(memory)),
        pinned::<Connection>(&site, &RpcOptions::new().memory(memory)),
    ] {
        match outcome {
            Ok(bytes) => assert!(bytes >= 2 << 20),
            Err(refusal) => assert!(refusal.contains("huge pages"), "{refusal}"),
        }
    }
}
