//! What was measured, and on what.

use std::time::Duration;

use bluebell::Device;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::plan::Model;
use crate::output;
use crate::rig::Rig;

/// One end of the link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub device: String,
    pub path: String,
    pub rig: Rig,
}

impl End {
    pub fn of(device: &Device) -> Self {
        Self {
            device: device.info().name.clone(),
            path: device.path().to_string(),
            rig: Rig::of(device),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Setup {
    pub client: End,
    pub listener: End,
    pub one_host: bool,
    pub checked: bool,
    pub timestamps: bool,
}

impl Setup {
    pub fn rig(&self) -> Rig {
        self.client.rig.max(self.listener.rig)
    }

    pub fn title(&self) -> String {
        let describe = |end: &End| format!("{} ({} path)", end.device, end.path);
        let peer = if self.one_host {
            "itself".into()
        } else {
            format!("the peer's {}", describe(&self.listener))
        };
        let checked = if self.checked { ", checking the data" } else { "" };
        let timed = if self.timestamps { ", timed by the device" } else { "" };
        output::printable(&format!("{} to {peer}{checked}{timed}", describe(&self.client)))
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub one_way: bool,
    pub samples: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
}

impl Latency {
    pub fn new(model: Model, round_trips: &Histogram<u64>) -> Self {
        let one_way = model.is_one_way();
        let at = |quantile| round_trips.value_at_quantile(quantile) / if one_way { 2 } else { 1 };
        Self {
            one_way,
            samples: round_trips.len(),
            p50_ns: at(0.5),
            p99_ns: at(0.99),
            p999_ns: at(0.999),
            max_ns: at(1.0),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    pub batch: usize,
    pub operations: u64,
    pub operations_per_second: f64,
    pub bytes_per_second: f64,
}

impl Rate {
    pub fn new(size: usize, batch: usize, operations: u64, elapsed: Duration) -> Self {
        let operations_per_second = operations as f64 / elapsed.as_secs_f64().max(1e-9);
        Self {
            batch,
            operations,
            operations_per_second,
            bytes_per_second: operations_per_second * size as f64,
        }
    }
}

/// All the figures of one model at one size.
#[derive(Clone, Debug)]
pub struct Point {
    pub model: Model,
    pub size: usize,
    pub latency: Latency,
    pub rates: Vec<Rate>,
}

impl Point {
    /// Bytes a second at the best batch size.
    pub fn throughput(&self) -> f64 {
        self.rates.iter().map(|rate| rate.bytes_per_second).fold(0.0, f64::max)
    }
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, [" ns", " us", " ms", " s"])
}

pub fn throughput(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, [" B/s", " kB/s", " MB/s", " GB/s"])
}

pub fn frequency(per_second: f64) -> String {
    scaled(per_second, [" /s", " k/s", " M/s", " G/s"])
}

/// Three significant digits, in the unit that suits.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", units[unit])
}
