//! The end that starts every operation and holds the clock.

use std::time::{Duration, Instant};

use anyhow::Context;
use bluebell::{DeviceClock, Worker};
use hdrhistogram::Histogram;

use super::Local;
use super::bench::{Bench, Watch};
use super::control::{Control, GREETING_TIMEOUT, Message, STEP_TIMEOUT, VERSION};
use super::open::Opener;
use super::plan::{Case, MAX_SIZE, Plan, Round};
use super::print::Printer;
use super::results::{End, Latency, Point, Rate, Setup};
use super::summary::Summary;

/// Rounds grow until one is long enough, but a very short one is a poor guide to the next.
const MAX_GROWTH: f64 = 32.0;

pub fn run(
    local: &Local,
    control: &mut Control,
    plan: &Plan,
    one_host: bool,
    json: bool,
) -> anyhow::Result<(Setup, Vec<Point>)> {
    let end = End::of(&local.device);
    control.send(&Message::BluebellPerf { version: VERSION })?;
    control.send(&Message::Propose { plan: plan.clone(), heartbeats: !one_host })?;
    let (listener, heartbeats) =
        control.expect(if one_host { STEP_TIMEOUT } else { GREETING_TIMEOUT }, |message| {
            match message {
                Message::Welcome { end, heartbeats } => Some((end, heartbeats)),
                _ => None,
            }
        })?;
    if heartbeats {
        control.start_heartbeats();
    }
    let setup = Setup {
        client: end,
        listener,
        one_host,
        checked: plan.check,
        timestamps: local.clock.is_some(),
    };

    let worker = local.device.worker()?;
    let cases = plan.cases();
    let mut printer = Printer::start(&setup, json, cases.len())?;
    let (mut points, mut notes) = (Vec::new(), Vec::new());
    for case in cases {
        printer.begin(case)?;
        let opener = Opener { worker: &worker, local, control, case, offer: None };
        match opener.open().context(case)? {
            Ok(mut bench) => {
                let measured = Meter::new(&mut *bench, &worker, control, plan, case)
                    .measure(local.clock.as_ref());
                let point = control.settle(measured.context(case))?;
                control.send(&Message::Close)?;
                printer.point(&point)?;
                points.push(point);
                notes.extend(bench.note());
            }
            Err(reason) => printer.skipped(case, &reason)?,
        }
    }
    control.send(&Message::Bye)?;
    anyhow::ensure!(!points.is_empty(), "every case was skipped, so nothing was measured");
    notes.dedup();
    printer.finish(&Summary::of(&points), &notes)?;
    Ok((setup, points))
}

struct Meter<'a> {
    bench: &'a mut dyn Bench,
    watch: Watch<'a>,
    plan: &'a Plan,
    case: Case,
    clock: Option<&'a DeviceClock>,
    /// Of the last latency round.
    round_trips: Histogram<u64>,
}

impl<'a> Meter<'a> {
    fn new(
        bench: &'a mut dyn Bench,
        worker: &'a Worker,
        control: &'a mut Control,
        plan: &'a Plan,
        case: Case,
    ) -> Self {
        let watch = Watch { worker, control, stall: Watch::stall_for(case.size) };
        // Three digits, from a nanosecond to any wait that the watch allows.
        let round_trips = Histogram::new_with_bounds(1, 1 << 42, 3).expect("the bounds are valid");
        Self { bench, watch, plan, case, clock: None, round_trips }
    }

    fn measure(mut self, clock: Option<&'a DeviceClock>) -> anyhow::Result<Point> {
        self.clock = clock;
        let Case { model, size, .. } = self.case;
        self.figure(None)?;
        let latency = Latency::new(model, &self.round_trips);
        let batches = self.plan.batches();
        let rate = |batch| {
            self.figure(Some(batch)).map(|(count, elapsed)| Rate::new(size, batch, count, elapsed))
        };
        let rates = batches.into_iter().map(rate).collect::<anyhow::Result<_>>()?;
        Ok(Point { model, size, latency, rates })
    }

    /// Warms up, and then runs the round that counts. Gives its operations and its time.
    fn figure(&mut self, batch: Option<usize>) -> anyhow::Result<(u64, Duration)> {
        if let Some(count) = self.plan.iterations {
            self.round(Round { count: count.div_ceil(10), batch })?;
            return Ok((count, self.round(Round { count, batch })?));
        }
        let budget = Duration::from_millis(self.plan.milliseconds());
        // At least one whole batch, unless that is more than the largest message.
        let mut count = batch.unwrap_or(1).min(MAX_SIZE / self.case.size) as u64;
        self.round(Round { count: 1, batch })?;
        loop {
            let elapsed = self.round(Round { count, batch })?;
            if elapsed >= budget / 2 {
                return Ok((count, elapsed));
            }
            count = (count as f64 * budget.div_duration_f64(elapsed).min(MAX_GROWTH)) as u64;
        }
    }

    fn round(&mut self, round: Round) -> anyhow::Result<Duration> {
        self.bench.arm(round)?;
        self.round_trips.reset();
        self.watch.control.send(&Message::Start(round))?;
        self.watch
            .control
            .expect(STEP_TIMEOUT, |message| matches!(message, Message::Ready).then_some(()))?;

        let began = Instant::now();
        if let Some(batch) = round.batch {
            self.bench.stream(round.count, batch, &mut self.watch)?;
        } else if let Some(clock) = self.clock {
            let mut last = clock.now()?;
            for index in 0..round.count {
                self.bench.ping(index, &mut self.watch)?;
                let now = self.bench.timestamp().context("a completion had no timestamp")?;
                self.round_trips.saturating_record(clock.between(last, now).as_nanos() as u64);
                last = now;
            }
        } else {
            // One reading of the clock ends a sample and starts the next.
            let mut last = began;
            for index in 0..round.count {
                self.bench.ping(index, &mut self.watch)?;
                let now = Instant::now();
                self.round_trips.saturating_record((now - last).as_nanos() as u64);
                last = now;
            }
        }
        let elapsed = began.elapsed();

        self.watch.control.send(&Message::Finished)?;
        self.watch
            .control
            .expect(STEP_TIMEOUT, |message| matches!(message, Message::Verified).then_some(()))?;
        self.bench.verify(round)?;
        Ok(elapsed)
    }
}
