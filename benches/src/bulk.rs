//! One transfer of any size, which the library splits and pipelines.

use anyhow::{Result, ensure};
use bluebell::bulk::Transfer;
use bluebell::{Access, QueueOptions};

use crate::harness::Harness;

pub fn write(harness: &mut Harness, bytes: usize) -> Result<()> {
    let (worker, domain) = (harness.worker()?, harness.device.domain()?);
    let mut queue_pair = worker.queue_pair(&domain, &QueueOptions::new())?;
    queue_pair.connect(&queue_pair.address())?;
    let source = domain.region(bytes, Access::empty())?;
    let target = domain.region(bytes, Access::REMOTE_WRITE)?;
    let payload: Vec<u8> =
        (0..if harness.is_check() { bytes } else { 0 }).map(|index| (index % 251) as u8).collect();
    source.write(0, &payload)?;

    harness.run(&mut |count| {
        for _ in 0..count {
            let mut transfer = Transfer::write(source.span(), target.remote()).expect("it fits");
            let ended = (0..bytes).any(|_| {
                harness.stand_in.execute();
                transfer.poll(&mut queue_pair).expect("the queue pair is up")
            });
            assert!(ended);
        }
    })?;

    let mut arrived = vec![0; payload.len()];
    target.read(0, &mut arrived)?;
    ensure!(arrived == payload, "the transfer did not arrive whole");
    Ok(())
}
