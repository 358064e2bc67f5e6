//! Sending a datagram. The receiver stands for another host, and is not measured.

use anyhow::Result;
use bluebell::layout::Layout;
use bluebell::ud::DatagramOptions;
use bluebell::{Inline, op};

use crate::harness::Harness;
use crate::message::Message;

/// As `DATAGRAM_BURST` in benches/peers/peer.h.
const BURST: u64 = 64;

pub fn send(harness: &mut Harness) -> Result<()> {
    let (worker, domain) = (harness.worker()?, harness.device.domain()?);
    let options = DatagramOptions::new().send_depth(256).max_inline(size_of::<Message>());
    let (mut sender, mut receiver) =
        (worker.datagram_queue(&domain, &options)?, worker.datagram_queue(&domain, &options)?);
    let destination = sender.destination(&receiver.address())?;

    let (stand_in, mut next) = (harness.stand_in, Message::numbered(0));
    harness.run_messages(|mut count| {
        let mut last = next;
        let mut deliver = |burst| {
            stand_in.carry_all();
            for _ in 0..burst {
                let datagram = receiver.try_recv().expect("it is up").expect("it has arrived");
                last.bytes_mut().copy_from_slice(&datagram);
            }
        };
        while count > 0 {
            let burst = count.min(BURST);
            for _ in 1..burst {
                next.send_by(|message| {
                    sender.post(&destination, op::send(Inline(message.bytes()))).is_ok()
                })
                .then_some(())
                .expect("there is room");
            }
            next.send_by(|message| {
                sender.post(&destination, op::send(Inline(message.bytes())).signaled(0)).is_ok()
            })
            .then_some(())
            .expect("there is room");
            stand_in.execute_loop(&mut deliver, burst);
            sender.poll_send().expect("it has completed").result().expect("it succeeded");
            count -= burst;
        }
        last
    })
}
