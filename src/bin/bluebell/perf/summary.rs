//! Which model wins at which size, and where bulk transfers level off.

use std::collections::BTreeSet;

use serde::Serialize;

use super::plan::Model;
use super::results::Point;

/// A winner keeps its place until it is beaten by more than this, which is within the noise of a run.
const TIE: f64 = 0.05;
/// A model has levelled off once it reaches this much of its best throughput.
const LEVEL: f64 = 0.9;

/// A run of sizes that one model wins.
#[derive(Debug, PartialEq, Serialize)]
pub struct Lead {
    pub model: Model,
    pub from_size: usize,
    pub to_size: usize,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Plateau {
    pub model: Model,
    /// `None` if throughput was still rising at the largest size.
    pub levels_off_at: Option<usize>,
    pub peak_size: usize,
    pub peak_bytes_per_second: f64,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub lowest_latency: Vec<Lead>,
    pub highest_rate: Vec<Lead>,
    pub bulk: Vec<Plateau>,
}

impl Summary {
    /// `points` are in order of size within each model.
    pub fn of(points: &[Point]) -> Self {
        // Atomics carry no data of the caller's, so they do not compete.
        let points: Vec<_> = points.iter().filter(|point| !point.model.is_atomic()).collect();
        Self {
            lowest_latency: leads(&points, |point| 1.0 / point.latency.p50_ns.max(1) as f64),
            highest_rate: leads(&points, Point::throughput),
            bulk: points.chunk_by(|a, b| a.model == b.model).filter_map(plateau).collect(),
        }
    }
}

fn leads(points: &[&Point], merit: impl Fn(&Point) -> f64) -> Vec<Lead> {
    let mut leads: Vec<Lead> = Vec::new();
    for size in points.iter().map(|point| point.size).collect::<BTreeSet<_>>() {
        let holder = leads.last().map(|lead| lead.model);
        let score = |point: &Point| {
            merit(point) * if Some(point.model) == holder { 1.0 + TIE } else { 1.0 }
        };
        let rivals = points.iter().filter(|point| point.size == size);
        let Some(winner) = rivals.max_by(|a, b| score(a).total_cmp(&score(b))) else { continue };
        match leads.last_mut() {
            Some(lead) if lead.model == winner.model => lead.to_size = size,
            _ => leads.push(Lead { model: winner.model, from_size: size, to_size: size }),
        }
    }
    leads
}

fn plateau(points: &[&Point]) -> Option<Plateau> {
    let [_, .., largest] = points else { return None };
    let peak = points.iter().max_by(|a, b| a.throughput().total_cmp(&b.throughput()))?;
    let level = points.iter().find(|point| point.throughput() >= LEVEL * peak.throughput())?;
    Some(Plateau {
        model: peak.model,
        levels_off_at: (level.size < largest.size).then_some(level.size),
        peak_size: peak.size,
        peak_bytes_per_second: peak.throughput(),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::results::{Latency, Rate};
    use super::*;

    /// Points at sizes 1, 10, 100 and 1000, from their latencies and throughputs.
    fn curve(model: Model, figures: [(u64, u64); 4]) -> Vec<Point> {
        let point = |(size, (p50_ns, bytes)): (usize, (u64, u64))| {
            let latency =
                Latency { one_way: true, samples: 1, p50_ns, p99_ns: 0, p999_ns: 0, max_ns: 0 };
            let rates = [1, bytes / size as u64]
                .map(|count| Rate::new(size, 1, count, Duration::from_secs(1)));
            Point { model, size, latency, rates: rates.to_vec() }
        };
        [1, 10, 100, 1000].into_iter().zip(figures).map(point).collect()
    }

    #[test]
    fn it_names_the_winners_and_the_plateaus() {
        let write = curve(Model::Write, [(100, 50), (103, 500), (200, 9_500), (900, 10_000)]);
        let send = curve(Model::Send, [(120, 40), (100, 400), (150, 4_000), (800, 40_000)]);
        let atomic = curve(Model::FetchAdd, [(1, 1_000_000); 4]);
        let summary = Summary::of(&[write, send, atomic].concat());

        let lead = |model, from_size, to_size| Lead { model, from_size, to_size };
        assert_eq!(
            summary.lowest_latency,
            [lead(Model::Write, 1, 10), lead(Model::Send, 100, 1000)]
        );
        assert_eq!(
            summary.highest_rate,
            [lead(Model::Write, 1, 100), lead(Model::Send, 1000, 1000)]
        );
        let levels: Vec<_> = summary
            .bulk
            .iter()
            .map(|bulk| (bulk.levels_off_at, bulk.peak_bytes_per_second))
            .collect();
        assert_eq!(levels, [(Some(100), 10_000.0), (None, 40_000.0)]);
    }
}
