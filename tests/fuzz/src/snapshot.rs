//! What a publisher leaves in its memory, through the real subscriber.
//!
//! A read succeeds exactly when the memory holds a sealed value no older than the last one read.

use std::time::Duration;

use bluebell::snapshot::{SnapshotError, Subscriber, SubscriberOptions};
use bluebell_layouts::Layout;
use bluebell_layouts::snapshot::{BUSY, Seal, SnapshotKeys, checksum};

use crate::forger::{Forger, on_a_card};
use crate::{Input, Tally};

type Value = [u8; 21];

pub fn run(input: &mut Input<'_>) -> Tally {
    on_a_card(|sim, worker| {
        let mut forger = Forger::new(sim, worker, size_of::<Seal>() + size_of::<Value>());
        let (remote, identity) = (forger.memory.remote(), input.any());
        let keys =
            SnapshotKeys { address: remote.address(), identity, key: remote.key(), reserved: 0 };
        let options = SubscriberOptions::new().attempts(2);
        let (mut victim, _) =
            forger.connect::<Subscriber<Value>, SnapshotKeys>(&options, keys.bytes());
        let (mut newest, mut tally) = (0u64, Tally::default());
        while !input.is_empty() {
            let (version, value) = (input.near(newest.wrapping_add(1)), input.any::<Value>());
            let seal = Seal { version, checksum: checksum(identity, version, &value) };
            let mut bytes = [seal.bytes(), &value].concat();
            input.spoil(&mut bytes);
            bytes.resize(forger.memory.len(), 0);
            forger.memory.write(0, &bytes).unwrap();

            let (seal, value) = Seal::split_from(&bytes).unwrap();
            let is_whole = checksum(identity, seal.version, value) == seal.checksum;
            let outcome = victim.read(worker.now() + Duration::from_secs(1));
            let outcome = outcome.map(|snapshot| (snapshot.version, snapshot.value.to_vec()));
            if is_whole && seal.version != BUSY && seal.version >= newest {
                assert_eq!(outcome, Ok((seal.version, value.to_vec())));
                (newest, tally.accepted) = (seal.version, tally.accepted + 1);
            } else {
                assert!(matches!(outcome, Err(SnapshotError::Busy { .. })), "{outcome:?}");
                tally.refused += 1;
            }
        }
        tally
    })
}
