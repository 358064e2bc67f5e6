//! The methods under the C library, whose layouts are known only at run time, against typed peers.

use bluebell::dynamic::DynamicMethod;
use bluebell::layout::Layout;
use bluebell::rpc::{Method, RpcError, RpcOptions, Server};
use bluebell::sim::CardOptions;

use crate::support::{Site, TIMEOUT, pattern};

const TYPED: Method<(u64, [u8]), u32> = Method::new(4);

fn dynamic() -> DynamicMethod {
    DynamicMethod::new(4, [(Some(u64::DESCRIPTION), true), (Some(u32::DESCRIPTION), false)])
}

#[test]
fn it_calls_a_typed_server() {
    let (site, mut server, method) = (Site::new(&CardOptions::new()), Server::new(), dynamic());
    let client = site.join(server.serve(TYPED), &method.declare_in(RpcOptions::new()));
    let (mut store, deadline) = (Vec::new(), TIMEOUT.into());
    assert_eq!(method.call(&client, (&[0; 7], &[]), deadline).err(), Some(RpcError::WrongType));
    for len in [0, 100, 50_000] {
        let mut call = method.call(&client, (7_u64.bytes(), &pattern(1, len)), deadline).unwrap();
        assert_eq!(method.take(&mut call, false, &mut store), None);
        let mut request = server.wait_request(TIMEOUT).unwrap();
        let ((head, bytes), responder) = request.accept(TYPED).unwrap();
        assert!(head == 7 && *bytes == *pattern(1, len));
        responder.reply(&9).unwrap();
        assert_eq!(method.take(&mut call, true, &mut store), Some(Ok((9_u32.bytes(), &[][..]))));
    }
}

#[test]
fn it_serves_a_typed_client_and_keeps_its_responder_after_a_wrong_reply() {
    let (site, mut server, method) = (Site::new(&CardOptions::new()), Server::new(), dynamic());
    let (client, mut store) =
        (site.join(server.serve(method.served()), &RpcOptions::new()), Vec::new());
    for len in [0, 100, 50_000] {
        let call = client.call(TYPED, (&7, &pattern(1, len)), TIMEOUT).unwrap();
        let mut request = server.wait_request(TIMEOUT).unwrap();
        let (opened, responder) = method.accept(&mut request, &mut store).unwrap();
        assert!(opened == (7_u64.bytes(), &pattern(1, len)));
        let mut responder = Some(responder);
        for wrong in [(&[0; 3][..], &[][..]), (&[0; 4], &[0])] {
            assert_eq!(method.reply(&mut responder, wrong), Err(RpcError::WrongType));
        }
        assert_eq!(method.reply(&mut responder, (9_u32.bytes(), &[])), Ok(()));
        assert_eq!(method.reply(&mut responder, (9_u32.bytes(), &[])), Err(RpcError::Ended));
        assert_eq!(call.wait(), Ok(9));
    }
}
