//! Payloads that go from one GPU to another.

use bluebell::Access;

use super::zero_copy::{LOAD, MIB, STORE, Store};
use super::*;
use crate::device_memory::Gpu;

#[test]
fn requests_and_replies_of_any_size_go_from_device_to_device() {
    // Without the right to READ it, device memory goes through the host's.
    for access in [Access::REMOTE_READ, Access::LOCAL] {
        let hosts = Hosts::new();
        let Store { client, mut server, near, far } = hosts.store();
        let (ours, theirs) = (Gpu::new(2 * MIB), Gpu::new(2 * MIB));
        let Some(memory) = ours.register(&near, 0, 2 * MIB, access) else { return };
        let mut our_pool = memory.into_pool(MIB).unwrap();
        let mut their_pool =
            theirs.register(&far, 0, 2 * MIB, access).unwrap().into_pool(MIB).unwrap();

        for len in [MIB, 0, 7, 5000, 300_000] {
            let (mut source, bytes) = (
                until(|| {
                    serve_one(&mut server);
                    let _ = client.poll();
                    our_pool.take()
                }),
                pattern(len, len),
            );
            source.set_len(len).unwrap();
            ours.store(source.offset(), &bytes);
            let mut call = client.call_from_device(STORE, (&7, source), LONG).unwrap();
            let (head, unread) = until(|| {
                let _ = client.poll();
                server.try_request()?.accept_head(STORE)
            });
            assert_eq!((head, unread.len()), (7, len));
            unread.read_into_device(their_pool.take().unwrap()).unwrap();
            let ((_, stored), responder) = until(|| {
                let _ = client.poll();
                server.try_request()?.accept_filled_device(STORE)
            });
            assert!(
                theirs.load(stored.offset(), stored.len()) == bytes,
                "{len} bytes to the server"
            );
            responder.reply(&1).unwrap();
            assert_eq!(until(|| call.try_take()), Ok(1));

            let sink = until(|| {
                let _ = client.poll();
                our_pool.take()
            });
            ours.store(sink.offset(), &vec![0; len]);
            let mut reading = client.call(LOAD, &0, LONG).unwrap().read_into_device(sink);
            let (_, responder) = until(|| server.try_request()?.accept(LOAD));
            responder.reply_from_device((&9, stored)).unwrap();
            let (head, loaded) = until(|| {
                serve_one(&mut server);
                reading.try_take()
            })
            .unwrap();
            assert!(
                head == 9 && ours.load(loaded.offset(), loaded.len()) == bytes,
                "{len} bytes back"
            );
            if len == MIB && access == Access::REMOTE_READ {
                assert_eq!(client.stats().bytes_copied + server.stats().bytes_copied, 0);
            }
        }
    }
}
