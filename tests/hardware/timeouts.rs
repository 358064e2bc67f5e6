//! How long a card really waits for an acknowledgement.

use std::time::{Duration, Instant};

use bluebell::DataPath::Direct;
use bluebell::route::RouteOptions;
use bluebell::{Cause, QueueOptions, RemoteSpan, op};

use crate::end;

/// Firmware may raise a short timeout, and the specification allows four times what was asked, so
/// the times are only reported. A card that gives up early fails.
#[test]
#[ignore = "needs the hardware rig"]
fn ack_timeout() {
    end::both([Direct; 2], 1, |end| {
        let (worker, domain) = (end.device.worker().unwrap(), end.device.domain().unwrap());
        for code in [8, 12, 16] {
            let asked = Duration::from_nanos(4096 << code);
            let route = RouteOptions::new().ack_timeout(asked).retries(1);
            let mut queue = worker.queue_pair(&domain, &QueueOptions::new().route(route)).unwrap();
            end.connect(&mut queue);
            // A queue pair that has failed answers nothing.
            if !end.leads {
                queue.abort().unwrap();
            }
            end.meet();
            if end.leads {
                let start = Instant::now();
                queue.post(op::write((), RemoteSpan::EMPTY).signaled(0)).unwrap();
                let outcome = end.wait(&worker, "the timeout", || queue.poll_send()).result();
                let taken = start.elapsed();
                assert_eq!(outcome.unwrap_err().cause(), Cause::RetriesExceeded);
                println!("ack_timeout {asked:.1?} with one retry: gave up after {taken:.1?}");
                assert!(taken >= asked, "the card gave up before its timeout");
            }
            end.meet();
        }
    });
}
