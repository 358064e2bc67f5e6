//! A read of any size, from the server's buffer into the client's. Both ends are counted.

use anyhow::{Result, ensure};
use bluebell::rpc::{Client, Connection, Method, RpcOptions, Server};

use crate::harness::{self, Harness, PATIENCE};

const READ: Method<u64, (u64, [u8])> = Method::new(1);

pub fn read(harness: &mut Harness, bytes: usize) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let connection = harness::connect_options();
    let (calling, serving): (Connection, Connection) =
        harness.connect((&near, &connection), (&far, &connection), &RpcOptions::new())?;
    let (client, mut server) = (Client::new(calling), Server::new());
    let mut source = server.serve(READ).add(serving).domain().pool(1, bytes)?;
    let mut sink = client.domain().pool(1, bytes)?;
    let payload: Vec<u8> =
        (0..if harness.is_check() { bytes } else { 0 }).map(|index| (index % 251) as u8).collect();
    let mut block = source.take();
    block.iter_mut().for_each(|block| block[..payload.len()].copy_from_slice(&payload));

    let (stand_in, deadline) = (harness.stand_in, near.now() + PATIENCE);
    let mut read = |count| {
        for number in 0..count {
            let call = client.call(READ, &number, deadline).expect("a slot is free");
            let mut reading = call.read_into(sink.take().expect("it has come back"));
            stand_in.execute();
            let mut request = server.try_request().expect("it has arrived");
            let (number, responder) = request.accept(READ).expect("it is a read");
            responder.reply_from((&number, block.take().expect("it is back"))).expect("it goes");
            let reply = (0..bytes).find_map(|_| {
                stand_in.execute();
                reading.try_take()
            });
            let (head, landed) = reply.expect("it ends").expect("the call succeeded");
            assert!(head == number && landed.len() == bytes && landed.starts_with(&payload));
            block = (0..bytes).find_map(|_| {
                stand_in.execute();
                assert!(server.try_request().is_none());
                source.take()
            });
        }
    };
    // The first makes the window and the tables that the others reuse.
    read(1);
    harness.run(&mut read)?;
    ensure!(client.stats().bytes_copied + server.stats().bytes_copied == 0, "bytes were copied");
    Ok(())
}
