//! Forged pieces, and forged requests for them.

use bluebell_layouts::rpc::whose;

use super::*;

const LEN: u32 = 1000;

fn piece(offset: u32) -> Label {
    Label { subject: whose::REPLY, value: offset, ..Label::of(kind::PIECE) }
}

fn want(offset: u32) -> Label {
    Label { subject: whose::REQUEST, value: offset, ..Label::of(kind::WANT) }
}

#[test]
fn pieces_have_to_be_asked_for_in_order_and_within_the_length() {
    type Pieces<'a> = &'a [(Label, usize)];
    let cases: [(u8, Pieces<'_>, Result<usize, Violation>); 7] = [
        (flag::IN_PIECES, &[(piece(0), 600), (piece(600), 400)], Ok(1000)),
        (flag::IN_PIECES, &[(piece(1), 10)], Err(Violation::State)),
        (flag::IN_PIECES, &[(piece(0), 10), (piece(0), 10)], Err(Violation::State)),
        (flag::IN_PIECES, &[(piece(0), 0)], Err(Violation::Length)),
        (flag::IN_PIECES, &[(piece(0), 600), (piece(600), 401)], Err(Violation::Length)),
        (flag::IN_PIECES, &[(Label { subject: 3, ..piece(0) }, 1)], Err(Violation::Label)),
        (0, &[(piece(0), 10)], Err(Violation::State)),
    ];
    let worker = worker();
    for (number, (flags, pieces, outcome)) in cases.into_iter().enumerate() {
        let (client, mut forger) = pair(&worker);
        let call = client.call(BYTES, &[], LONG).unwrap();
        let _source = forger.offer(Label { flags, ..Label::of(kind::REPLY) });
        while flags != 0 && forger.next_label().kind != kind::WANT {}
        pieces.iter().for_each(|&(label, len)| forger.send(FIRST_TAG, label, &[1; 1000][..len]));
        let reply = call.wait().map(|reply| reply.len());
        assert_eq!(reply, outcome.map_err(RpcError::Protocol), "case {number}");
    }
}

#[test]
fn pieces_can_be_asked_for_once_and_only_of_what_is_offered() {
    let large = &[7; LEN as usize][..];
    let cases: [(&[u8], &[Label], Violation); 5] = [
        (&[], &[want(0)], Violation::State),
        (large, &[want(LEN)], Violation::State),
        (large, &[want(0), want(0)], Violation::State),
        (large, &[Label { subject: 0, ..want(0) }], Violation::Label),
        (large, &[Label { subject: whose::REPLY, ..want(0) }], Violation::State),
    ];
    let worker = worker();
    for (number, (request, wants, violation)) in cases.into_iter().enumerate() {
        let (client, mut forger) = pair(&worker);
        let call = client.call(BYTES, request, LONG).unwrap();
        wants.iter().for_each(|&label| forger.send(FIRST_TAG, label, &[]));
        assert_eq!(call.wait(), Err(RpcError::Protocol(violation)), "case {number}");
    }
}

#[test]
fn a_request_that_is_still_held_cannot_be_answered() {
    let worker = worker();
    let (client, mut forger) = pair_with(&worker, &RpcOptions::new());
    let mut calls = [(); 10].map(|()| client.call(BYTES, &[1; 4000], LONG).unwrap());
    forger.send(calls[9].tag().unwrap(), Label::of(kind::REPLY), &[]);
    until(worker.state(), || client.poll().ok().filter(|()| client.stats().stale_duplicate == 1));
    assert_eq!(calls[9].try_take(), None);
}

#[test]
fn a_request_that_is_answered_in_mid_transfer_stops_only_its_own_pieces() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let [first, second] = [1, 2].map(|byte| client.call(BYTES, &[byte; 20_000], LONG).unwrap());
    let tags = [first.tag().unwrap(), second.tag().unwrap()];
    tags.iter().for_each(|&tag| forger.send(tag, want(0), &[]));
    forger.send(tags[0], Label::of(kind::REPLY), &[]);
    assert_eq!(first.wait(), Ok(Vec::new()));
    let mut arrived = 0;
    while arrived < 20_000 {
        let (header, body) = forger.receive();
        let is_piece = Label::unpack(header.label).kind == kind::PIECE;
        arrived += if is_piece && header.tag == tags[1] { body.len() } else { 0 };
    }
    assert_eq!(client.poll(), Ok(()));
}
