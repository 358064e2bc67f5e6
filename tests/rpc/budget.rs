//! A server that has little memory to pin, and clients that all want it.

use std::collections::VecDeque;
use std::iter;
use std::time::Duration;

use bluebell::rpc::{Call, Client, RpcOptions, Server};
use bluebell::sim::CardOptions;
use bluebell::{Access, Worker};

use crate::heap::live_bytes;
use crate::support::{BYTES, READ, Site, TIMEOUT, WORDS, new_server, pattern, serve};

const MIB: usize = 1 << 20;

fn stock_host() -> Site {
    Site::new(&CardOptions::new().memlock(8 << 20))
}

fn read<'w>(client: &Client<'w>, len: usize) -> Call<'w, [u8]> {
    client.call(READ, &[len as u64 % 7, len as u64], TIMEOUT).unwrap()
}

/// Whether a `read` has ended, as it must with its pattern.
fn has_ended(call: &mut Call<'_, [u8]>, len: usize) -> bool {
    call.try_take().inspect(|it| assert!(*it.as_ref().unwrap() == pattern(len % 7, len))).is_some()
}

fn finish(site: &Site, server: &mut Server<'_>, mut call: Call<'_, [u8]>, len: usize) {
    site.until(|| {
        serve(server);
        has_ended(&mut call, len).then_some(())
    });
}

#[test]
fn the_stock_limit_serves_32_clients_deep_reads_and_a_reply_larger_than_itself() {
    let (site, mut server) = (stock_host(), new_server());
    let clients: Vec<_> = (0..32).map(|_| site.join(&mut server, &RpcOptions::new())).collect();
    let (idle, heap) = (server.pinned_bytes(), live_bytes());
    let deep = iter::repeat_n(&clients[0], 126);
    let mut calls: Vec<_> = clients.iter().chain(deep).map(|client| read(client, MIB)).collect();
    site.until(|| {
        serve(&mut server);
        calls.retain_mut(|call| !has_ended(call, MIB));
        assert!(server.pinned_bytes() <= idle + 2 * MIB);
        assert!(live_bytes() - heap < 16 * MIB as isize, "replies pile up on the heap");
        calls.is_empty().then_some(())
    });
    assert!(server.stats().budget_stalls > 0);

    finish(&site, &mut server, read(&clients[1], 20 * MIB), 20 * MIB);
    let request = pattern(0, 20 * MIB);
    let mut echo = clients[2].call(BYTES, &request, TIMEOUT).unwrap();
    let reply = site.until(|| {
        serve(&mut server);
        echo.try_take()
    });
    assert!(reply == Ok(request));
}

#[test]
fn replies_that_were_kept_and_are_given_at_once_all_arrive() {
    let (site, mut server) = (stock_host(), new_server());
    let client = site.join(&mut server, &RpcOptions::new());
    let calls = [(); 16].map(|()| read(&client, MIB));
    let kept = [(); 16].map(|()| server.wait_request(TIMEOUT).unwrap().accept(READ).unwrap().1);
    kept.into_iter().for_each(|responder| responder.reply(&pattern(MIB % 7, MIB)).unwrap());
    calls.into_iter().for_each(|call| finish(&site, &mut server, call, MIB));
}

#[test]
fn clients_share_the_budget_evenly_whatever_their_depth() {
    const LEN: usize = 256 << 10;
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    server.memory_budget(2 * LEN);
    let clients =
        [100, 100, 10, 10].map(|depth| (site.join(&mut server, &RpcOptions::new()), depth));
    let (mut calls, mut served) = ([const { VecDeque::new() }; 4], [0; 4]);
    site.until(|| {
        serve(&mut server);
        for (((client, depth), calls), served) in clients.iter().zip(&mut calls).zip(&mut served) {
            *served += usize::from(calls.pop_front_if(|call| has_ended(call, LEN)).is_some());
            calls.extend(iter::repeat_with(|| read(client, LEN)).take(depth - calls.len()));
        }
        (served.iter().sum::<usize>() >= 200).then_some(())
    });
    assert!(served.iter().all(|served| (40..=60).contains(served)), "{served:?}");
}

#[test]
fn one_clients_unread_replies_leave_half_of_the_budget_to_the_others() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    server.memory_budget(4 * MIB);
    let client = site.join(&mut server, &RpcOptions::new());
    let (_calls, idle) = ([(); 16].map(|()| read(&client, MIB / 2)), server.pinned_bytes());
    site.simulator.settle();
    serve(&mut server);
    assert_eq!(server.pinned_bytes() - idle, 2 * MIB);
}

#[test]
fn frozen_clients_that_hold_the_whole_budget_delay_the_others_only_briefly() {
    let (site, mut server) = (stock_host(), new_server());
    let frozen: Worker = site.simulator.device().unwrap().worker().unwrap();
    let link = bluebell::connect::ConnectOptions::new().keepalive(None);
    let options = RpcOptions::new();
    let mut hoarders = Vec::new();
    for _ in 0..3 {
        let (near, far): (bluebell::rpc::Connection, bluebell::rpc::Connection) =
            bluebell::connect::pair_with((&frozen, &link, &options), (&site.far, &link, &options))
                .unwrap();
        server.add(far);
        let client = Client::new(near);
        hoarders.extend([(); 20].map(|()| read(&client, MIB)));
    }
    site.simulator.settle();
    serve(&mut server);

    let (client, start) = (site.join(&mut server, &options), site.simulator.now());
    let mut small = client.call(WORDS, &[1; 4], TIMEOUT).unwrap();
    site.simulator.settle();
    serve(&mut server);
    site.simulator.settle();
    assert_eq!(small.try_take(), Some(Ok([1; 4])), "a small reply needs no room");
    (0..4).for_each(|_| finish(&site, &mut server, read(&client, MIB), MIB));
    assert!(site.simulator.now() - start < Duration::from_secs(1));

    hoarders.into_iter().for_each(|call| finish(&site, &mut server, call, MIB));
}

#[test]
fn spare_memory_is_reused_and_then_given_back_while_the_server_sleeps() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let client = site.join(&mut server, &RpcOptions::new());
    let idle = site.objects();
    for _ in 0..5 {
        finish(&site, &mut server, read(&client, MIB), MIB);
        assert!(server.wait_request(Duration::from_millis(300)).is_none());
        assert_eq!(site.objects().locked_bytes, idle.locked_bytes + MIB as u64);
    }
    assert!(server.wait_request(Duration::from_secs(2)).is_none());
    assert_eq!(site.objects(), idle);
}

#[test]
fn an_idle_client_gives_up_its_spare_memory_to_a_busy_one() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    server.memory_budget(MIB);
    let [idle, busy] = [(); 2].map(|()| site.join(&mut server, &RpcOptions::new()));
    finish(&site, &mut server, read(&idle, MIB), MIB);
    for _ in 0..5 {
        assert!(server.wait_request(Duration::from_millis(110)).is_none());
        finish(&site, &mut server, read(&busy, MIB), MIB);
    }
    assert_eq!(server.stats().bytes_in_pieces, MIB as u64, "only the first found no memory");
}

#[test]
fn an_end_that_can_pin_nothing_more_sends_and_receives_in_pieces() {
    let (site, mut server) = (stock_host(), new_server());
    let client = site.join(&mut server, &RpcOptions::new());
    let domain = site.far.device().domain().unwrap();
    let _hoard: Vec<_> = [1 << 20, 1 << 16, 1 << 12]
        .into_iter()
        .flat_map(|len| {
            iter::repeat(&domain).map_while(move |it| it.region(len, Access::LOCAL).ok())
        })
        .collect();
    for len in [4353, 100_000, MIB + 1] {
        let request = pattern(len, len);
        let mut echo = client.call(BYTES, &request, TIMEOUT).unwrap();
        let reply = site.until(|| {
            serve(&mut server);
            echo.try_take()
        });
        assert!(reply == Ok(request));
    }
    let all = 4353 + 100_000 + MIB as u64 + 1;
    assert_eq!((client.stats().bytes_in_pieces, server.stats().bytes_in_pieces), (all, all));
}

#[test]
fn a_client_that_goes_in_mid_transfer_leaves_the_budget_whole() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    server.memory_budget(MIB);
    let stayer = site.join(&mut server, &RpcOptions::new());
    let idle = site.objects();
    for len in [MIB / 2, 4 * MIB].repeat(5) {
        let leaver = site.join(&mut server, &RpcOptions::new());
        let calls = [read(&leaver, len), leaver.call(BYTES, &pattern(0, len), TIMEOUT).unwrap()];
        site.simulator.settle();
        serve(&mut server);
        leaver.abort();
        drop(calls);
        site.until(|| {
            (server.try_request().is_none() && server.clients().len() == 1).then_some(())
        });
        assert_eq!(site.objects(), idle);
    }
    let before = server.stats();
    finish(&site, &mut server, read(&stayer, MIB), MIB);
    let after = server.stats();
    assert_eq!(
        (after.budget_stalls, after.bytes_in_pieces),
        (before.budget_stalls, before.bytes_in_pieces)
    );
}
