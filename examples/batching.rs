//! Reads ten adjacent 100-byte blocks three ways. Batching saves doorbells; only merging saves
//! requests on the wire.

use std::time::Duration;

use anyhow::{Result, ensure};
use bluebell::connect::{self, Connection, Endpoint};
use bluebell::sim::Simulator;
use bluebell::{Access, Batch, PostError, op};

const BLOCKS: usize = 10;
const BLOCK: usize = 100;

pub(crate) fn main() -> Result<()> {
    let worker = Simulator::new().device()?.worker()?;
    let (mut client, server) = connect::pair::<Connection, Connection>(&worker, &worker)?;

    let contents: Vec<u8> = (0..BLOCKS * BLOCK).map(|byte| (byte % 251) as u8).collect();
    let blocks =
        server.domain().adopt(contents.clone(), Access::REMOTE_READ).map_err(|it| it.error)?;

    println!("{:<12} {:>9} {:>9}", "", "doorbells", "requests");
    for (way, expected) in [("one by one", (10, 10)), ("batched", (1, 10)), ("merged", (1, 1))] {
        let landing = client.domain().region(contents.len(), Access::empty())?;
        let (local, remote) = (landing.span(), blocks.remote());
        let spans = (0..BLOCKS).map(|block| {
            Ok((local.slice(block * BLOCK, BLOCK)?, remote.slice(block * BLOCK, BLOCK)?))
        });
        let spans = spans.collect::<Result<Vec<_>, PostError>>()?;
        let reads = || spans.iter().map(|&(target, source)| op::read(target, source));
        // Work completes in order, so one completion covers all ten.
        let fill = |batch: &mut Batch| {
            batch.extend(reads())?;
            batch.signal(0)
        };

        let before = client.stats();
        match way {
            "batched" => client.batch(fill)?,
            "merged" => client.merging_batch(fill)?,
            _ => {
                for (number, read) in (1..).zip(reads()) {
                    client.post(if number == BLOCKS { read.signaled(0) } else { read })?;
                }
            }
        }
        let cost = client.stats() - before;

        let deadline = worker.now() + Duration::from_secs(60);
        while client.poll_send().map(|completion| completion.result()).transpose()?.is_none() {
            ensure!(worker.now() < deadline, "the READs did not complete");
            worker.relax();
        }
        println!("{way:<12} {:>9} {:>9}", cost.doorbells, cost.requests);
        ensure!(landing.into_vec() == contents, "the blocks arrived damaged");
        ensure!((cost.doorbells, cost.requests) == expected, "expected {expected:?}");
    }
    Ok(())
}
