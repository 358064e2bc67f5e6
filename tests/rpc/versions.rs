//! Methods whose layouts have gained fields.

use bluebell::connect::{self, ConnectError, ConnectOptions};
use bluebell::rpc::{Client, Connection, Method, RpcError, RpcOptions, Server, StreamMethod};
use bluebell::sim::CardOptions;

use crate::heap::without_allocating;
use crate::support::{Site, TIMEOUT, pattern};

/// One release of a program: its methods, a server that echoes, and a client that uses each of them.
macro_rules! release {
    ($name:ident { $($field:tt)* }) => {
        mod $name {
            use super::*;

            bluebell::layout! { pub struct Head { $($field)* } }
            pub const PLAIN: Method<Head, Head> = Method::new(0);
            pub const WITH_BYTES: Method<(Head, [u8]), (Head, [u8])> = Method::new(1);
            pub const HEAD_FIRST: Method<(Head, [u8]), (Head, [u8])> = Method::new(2);
            pub const FEED: StreamMethod<Head, Head> = StreamMethod::new(3);

            pub fn options() -> RpcOptions {
                RpcOptions::new().stream_method(FEED).method(HEAD_FIRST).method(PLAIN).method(WITH_BYTES)
            }

            pub fn server<'w>() -> Server<'w> {
                let mut server = Server::new();
                server.serve(PLAIN).serve(WITH_BYTES).serve(FEED).serve_head_first(HEAD_FIRST);
                server
            }

            pub fn serve(server: &mut Server<'_>, expected: Head) {
                let Some(mut request) = server.try_request() else { return };
                let head = if let Some((head, responder)) = request.accept(PLAIN) {
                    responder.detach().reply(&head);
                    head
                } else if let Some(((head, bytes), responder)) = request.accept(WITH_BYTES) {
                    responder.reply((&head, &bytes)).unwrap();
                    head
                } else if let Some((head, mut responder)) = request.accept_stream(FEED) {
                    responder.try_send(&head).and_then(|()| responder.finish()).unwrap();
                    head
                } else if let Some((head, unread)) = request.accept_head(HEAD_FIRST) {
                    let mut pool = unread.responder().client().domain().pool(1, 1 << 16).unwrap();
                    unread.read_into(pool.take().unwrap()).unwrap();
                    head
                } else {
                    let ((head, bytes), responder) = request.accept_filled(HEAD_FIRST).unwrap();
                    responder.reply_from((&head, bytes)).unwrap();
                    head
                };
                assert_eq!(head, expected);
            }

            pub fn call(site: &Site, client: &Client<'_>, [sent, expected]: [Head; 2], mut serve: impl FnMut()) {
                let mut call = client.call(PLAIN, &sent, TIMEOUT).unwrap();
                assert_eq!(site.until(|| { serve(); call.try_take() }), Ok(expected));
                let mut stream = client.stream(FEED, &sent, TIMEOUT).unwrap();
                site.until(|| { serve(); (stream.try_next() == Some(Ok(expected)).into()).then_some(()) });
                for len in [0, 100, 4340, 50_000] {
                    let bytes = pattern(len, len);
                    let mut call = client.call(WITH_BYTES, (&sent, &bytes), TIMEOUT).unwrap();
                    assert!(site.until(|| { serve(); call.try_take() }) == Ok((expected, bytes.clone())));

                    let mut pool = client.domain().pool(2, 1 << 16).unwrap();
                    let mut source = pool.take().unwrap();
                    source.set_len(len).unwrap();
                    source.copy_from_slice(&bytes);
                    let call = client.call_from(HEAD_FIRST, (&sent, source), TIMEOUT).unwrap().head_first();
                    assert_eq!(site.until(|| { serve(); call.try_head() }), Ok((expected, len)));
                    let (head, landed) = call.read_into(pool.take().unwrap()).wait().unwrap();
                    assert!(head == expected && *landed == *bytes);
                }
            }
        }
    };
}

release!(old { pub id: u64, pub spare: [u8; 8] });
release!(new {
    pub id: u64,
    #[since(2, within = spare, default = 5)]
    pub flags: u64,
    #[since(2, default = 6)]
    pub epoch: u64,
});

const OLD: old::Head = old::Head { id: 1, spare: [0; 8] };
const NEW: new::Head = new::Head { id: 1, flags: 2, epoch: 3 };
const DEFAULTED: new::Head = new::Head { id: 1, flags: 5, epoch: 6 };

fn connect<'w>(
    site: &'w Site,
    server: &mut Server<'w>,
    [near, far]: [RpcOptions; 2],
) -> Result<Client<'w>, ConnectError> {
    let link = ConnectOptions::new().keepalive(None);
    let (near, far): (Connection, Connection) =
        connect::pair_with((&site.near, &link, &near), (&site.far, &link, &far))?;
    server.add(far);
    Ok(Client::new(near))
}

#[test]
fn old_and_new_ends_call_each_other_whether_or_not_the_old_has_declared_anything() {
    let site = Site::new(&CardOptions::new());
    for olds in [old::options, RpcOptions::new] {
        let mut server = old::server();
        let client = connect(&site, &mut server, [new::options(), olds()]).unwrap();
        assert_eq!(
            (client.request_version(new::PLAIN), client.reply_version(new::FEED)),
            (Some(1), Some(1))
        );
        new::call(&site, &client, [NEW, DEFAULTED], || old::serve(&mut server, OLD));
        // Only the two large payloads that were not in buffers.
        assert!(server.stats().bytes_copied < 3 * 50_000);

        let mut server = new::server();
        let client = connect(&site, &mut server, [olds(), new::options()]).unwrap();
        old::call(&site, &client, [OLD; 2], || new::serve(&mut server, DEFAULTED));
    }
    let mut server = new::server();
    let client = connect(&site, &mut server, [new::options(), new::options()]).unwrap();
    assert_eq!(client.request_version(new::PLAIN), Some(2));
    new::call(&site, &client, [NEW; 2], || new::serve(&mut server, NEW));
}

#[test]
fn a_call_in_an_older_version_allocates_nothing() {
    let (site, mut server) = (Site::new(&CardOptions::new()), old::server());
    let client = connect(&site, &mut server, [new::options(), old::options()]).unwrap();
    let mut call = without_allocating(|| client.call(new::PLAIN, &NEW, TIMEOUT).unwrap());
    site.simulator.settle();
    without_allocating(|| {
        server.try_request().unwrap().accept(old::PLAIN).unwrap().1.reply(&OLD).unwrap()
    });
    site.simulator.settle();
    assert_eq!(without_allocating(|| call.try_take()), Some(Ok(DEFAULTED)));
}

#[test]
fn a_method_that_is_not_declared_never_loses_a_field() {
    let (site, mut server) = (Site::new(&CardOptions::new()), old::server());
    let client = connect(&site, &mut server, [RpcOptions::new(), old::options()]).unwrap();
    assert_eq!(client.request_version(new::PLAIN), None);
    let mut call = client.call(new::PLAIN, &NEW, TIMEOUT).unwrap();
    let outcome = site.until(|| {
        old::serve(&mut server, OLD);
        call.try_take()
    });
    assert_eq!(outcome, Err(RpcError::WrongType));
}

#[test]
fn an_incompatible_method_fails_the_connection_with_its_field() {
    bluebell::layout! { struct Other { id: i64, spare: [u8; 8] } }
    let site = Site::new(&CardOptions::new());
    let other = RpcOptions::new().method(Method::<old::Head, Other>::new(0));
    let error =
        connect(&site, &mut Server::new(), [other, new::options()]).unwrap_err().to_string();
    let detail = "in the reply of method 0, field `id` is u64 for this end and i64 for the peer";
    assert!(error.ends_with(detail), "{error}");
}
