//! What a client of a shared domain can reach with the keys that it has seen or stolen.

use super::*;
use crate::{Buffer, Domain};

const LEN: usize = 1000;

/// The server's end is in `domain`.
fn join<'w>(worker: &'w Worker, domain: &Domain, server: &mut Server<'w>) -> Forger<'w> {
    let (link, options) =
        (ConnectOptions::new().keepalive(None), RpcOptions::new().eager_limit(EAGER));
    let shared = link.clone().domain(domain);
    let (near, far): (Connection, Connection) =
        connect::pair_with((worker, &link, &options), (worker, &shared, &options)).unwrap();
    server.add(far);
    Forger(near)
}

/// Has the server answer a call, from `lent` or by a copy, and gives where the reply can be read.
fn offered(
    server: &mut Server<'_>,
    client: &mut Forger<'_>,
    tag: u64,
    lent: Option<Buffer>,
) -> RemoteSpan {
    client.send(tag, Label::unpack(BYTES.label()), &[]);
    let (_, responder) = server.wait_request(LONG).unwrap().accept(BYTES).unwrap();
    match lent {
        Some(buffer) => responder.reply_from(buffer).unwrap(),
        None => responder.reply(&[7; LEN]).unwrap(),
    }
    let (offer, _) = Offer::split_from(&client.receive().1).unwrap();
    RemoteSpan::new(offer.address, LEN, offer.key)
}

#[test]
fn a_reply_can_be_read_by_its_caller_during_its_call_and_in_no_other_way() {
    #[derive(Clone, Copy, Debug)]
    enum Theft {
        AnothersKey,
        AfterTheCall,
        AfterTheNextCall,
        PastTheEnd,
        ThePoolsKey,
        Write,
    }
    use Theft::*;
    let worker = worker();
    let domain = worker.device().domain().unwrap();
    let mut pool = domain.pool(2, LEN).unwrap();
    for theft in [AnothersKey, AfterTheCall, AfterTheNextCall, PastTheEnd, ThePoolsKey, Write] {
        for is_lent in [true, false] {
            let mut server = Server::new();
            let [mut owner, mut other] =
                [(); 2].map(|()| join(&worker, &domain, server.serve(BYTES)));
            let mut buffer = || {
                let mut buffer = pool.take().unwrap();
                buffer.set_len(LEN).unwrap();
                buffer.fill(7);
                buffer
            };
            let of_pool = buffer().remote();
            let remote = offered(&mut server, &mut owner, FIRST_TAG, is_lent.then(&mut buffer));
            assert_eq!(owner.read(remote), Ok([7; LEN].to_vec()));
            if let AfterTheCall | AfterTheNextCall = theft {
                owner.send(FIRST_TAG, Label::of(kind::REPLY_RELEASED), &[]);
                assert!(server.wait_request(LONG).is_none());
            }
            if let AfterTheNextCall = theft {
                offered(&mut server, &mut owner, 2 * FIRST_TAG, is_lent.then(&mut buffer));
            }
            let outcome = match theft {
                AnothersKey => other.read(remote).map(drop),
                AfterTheCall | AfterTheNextCall => owner.read(remote).map(drop),
                PastTheEnd => {
                    owner.read(RemoteSpan::new(remote.address() + 1, LEN, remote.key())).map(drop)
                }
                ThePoolsKey => owner.read(of_pool).map(drop),
                Write => owner.write(remote),
            };
            assert_eq!(outcome, Err(Cause::RemoteAccess), "{theft:?}, lent: {is_lent}");
        }
    }
}

#[test]
fn no_client_can_write_anothers_ring_or_control_page() {
    let worker = worker();
    let domain = worker.device().domain().unwrap();
    for opening in 0..2 {
        let mut server = Server::new();
        let [mut owner, mut other] = [(); 2].map(|()| join(&worker, &domain, &mut server));
        let remote = server.clients()[0].session.borrow().wire.channel.openings()[opening];
        assert_eq!(other.write(remote), Err(Cause::RemoteAccess));
        assert_eq!(owner.write(remote), Ok(()));
    }
}
