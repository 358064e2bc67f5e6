//! What zero-copy calls cost, and how pulls share a connection.

use bluebell::QueueOptions;
use bluebell::connect::ConnectOptions;
use bluebell::rpc::{Method, RpcOptions, Server};
use bluebell::sim::{CardOptions, Grain};

use crate::heap::without_allocating;
use crate::support::{BYTES, READ, Site, TIMEOUT, new_server, pattern, serve};

const SWAP: Method<(u64, [u8]), (u64, [u8])> = Method::new(9);
const MIB: usize = 1 << 20;

#[test]
fn a_warm_call_copies_allocates_and_registers_nothing() {
    let (site, mut server) = (Site::new(&CardOptions::new()), Server::new());
    let client = site.join(server.serve_head_first(SWAP), &RpcOptions::new());
    let mut near = client.domain().pool(2, MIB).unwrap();
    let mut far = server.clients()[0].domain().pool(1, MIB).unwrap();
    let mut swap = |round: u64, measure: fn(&mut dyn FnMut())| {
        let mut source = near.take().unwrap();
        source.set_len(MIB).unwrap();
        source.fill(round as u8);
        let (mut source, mut reading, mut reply) = (Some(source), None, None);
        site.until(|| {
            measure(&mut || {
                if let Some(source) = source.take() {
                    let call = client.call_from(SWAP, (&round, source), TIMEOUT).unwrap();
                    reading = Some(call.read_into(near.take().unwrap()));
                }
                if let Some(mut request) = server.try_request() {
                    if let Some((_, unread)) = request.accept_head(SWAP) {
                        unread.read_into(far.take().unwrap()).unwrap();
                    } else if let Some(((head, bytes), responder)) = request.accept_filled(SWAP) {
                        responder.reply_from((&head, bytes)).unwrap();
                    }
                }
                reply = reply.take().or_else(|| reading.as_mut()?.try_take());
            });
            let stats = server.stats();
            reply.as_ref().filter(|_| stats.bytes_released == stats.bytes_exposed).map(drop)
        });
        let (head, bytes) = reply.unwrap().unwrap();
        assert!(head == round && bytes.len() == MIB && bytes.iter().all(|it| *it == round as u8));
    };
    swap(0, |step| step());
    // The next call that makes any object on either card would fail.
    site.simulator.fail_set_up(0, 12);
    (1..300).for_each(|round| swap(round, |step| without_allocating(step)));
    assert!(site.simulator.cancel_set_up_failure(), "something was registered");
    assert_eq!(client.stats().bytes_copied + server.stats().bytes_copied, 0);
}

#[test]
fn short_pulls_overtake_a_long_one() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let client = site.join(&mut server, &RpcOptions::new());
    let mut long = client.call(READ, &[0, 64 * MIB as u64], TIMEOUT).unwrap();
    for len in [5000, 100_000, MIB] {
        let mut calls = [1, 2].map(|seed| client.call(READ, &[seed, len as u64], TIMEOUT).unwrap());
        for (call, seed) in calls.iter_mut().zip(1..) {
            let reply = site.until(|| {
                serve(&mut server);
                call.try_take()
            });
            assert!(reply == Ok(pattern(seed, len)));
        }
    }
    assert!(client.stats().bytes_pulled < 16 * MIB as u64 && long.try_take().is_none());
    assert!(long.wait() == Ok(pattern(0, 64 * MIB)));
}

#[test]
fn a_buffer_stays_out_of_its_pool_while_a_read_may_land_in_it() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    for drops_client in [false, true] {
        let client = site.join(&mut server, &RpcOptions::new());
        let mut pool = client.domain().pool(1, 8192).unwrap();
        let call = client.call(READ, &[1, 8192], TIMEOUT).unwrap();
        let mut reading = call.read_into(pool.take().unwrap());
        site.simulator.settle();
        serve(&mut server);
        site.simulator.settle();
        site.simulator.hold(Grain::Line);
        assert!(reading.try_take().is_none() && !site.simulator.pieces().is_empty());
        drop(reading);
        assert!(pool.take().is_none());

        let client = (!drops_client).then_some(client);
        let early = pool.take().map(|buffer| (buffer.to_vec(), buffer));
        site.simulator.release();
        site.simulator.settle();
        match (client, early) {
            (Some(client), None) => drop(site.until(|| client.poll().ok().and(pool.take()))),
            (None, Some((bytes, buffer))) => assert!(*buffer == *bytes),
            (_, early) => panic!("dropped: {drops_client}, returned: {}", early.is_some()),
        }
    }
}

#[test]
fn clients_share_a_domain_and_a_receive_queue() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let domain = site.far.device().domain().unwrap();
    let receives = site.far.shared_receive_queue(&domain, 1024, 1).unwrap();
    let shared = ConnectOptions::new().queue(QueueOptions::new().shared_receive_queue(&receives));
    let links = [&ConnectOptions::new(), &shared];
    let clients = [(); 3].map(|()| site.join_with(&mut server, links, &RpcOptions::new()));
    for len in [0, 4000, 300_000].repeat(100) {
        let request = pattern(len, len);
        for mut call in clients.each_ref().map(|it| it.call(BYTES, &request, TIMEOUT).unwrap()) {
            let reply = site.until(|| {
                serve(&mut server);
                call.try_take()
            });
            assert!(reply.as_ref() == Ok(&request));
        }
    }
    assert_eq!(site.objects().domains, 1);
}

#[test]
fn a_device_without_windows_copies_and_shares_no_domain() {
    let (site, mut server) = (Site::new(&CardOptions::new().windows(false)), new_server());
    let client = site.join(&mut server, &RpcOptions::new());
    let call = client.call(READ, &[0; 2], TIMEOUT).unwrap();
    let mut buffer = server.clients()[0].domain().pool(1, MIB).unwrap().take().unwrap();
    buffer.set_len(MIB).unwrap();
    buffer.fill(3);
    server.wait_request(TIMEOUT).unwrap().accept(READ).unwrap().1.reply_from(buffer).unwrap();
    assert!(call.wait() == Ok(vec![3; MIB]));
    assert_eq!(server.stats().bytes_copied, MIB as u64);

    let (own, options) = (ConnectOptions::new(), RpcOptions::new());
    let shared = own.clone().domain(&site.far.device().domain().unwrap());
    let refusal = bluebell::connect::pair_with::<
        bluebell::rpc::Connection,
        bluebell::rpc::Connection,
    >((&site.near, &own, &options), (&site.far, &shared, &options));
    assert!(refusal.unwrap_err().to_string().contains("no memory windows"));
}
