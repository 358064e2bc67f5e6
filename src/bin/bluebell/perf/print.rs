//! Prints figures as they are measured, as a table or as JSON lines.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::plan::{Case, Model};
use super::results::{Point, Setup, frequency, throughput, time};
use super::summary::{Lead, Summary};
use crate::output::{self, DOUBTFUL, HEADING};
use crate::rig::Rig;

pub struct Printer<'a> {
    setup: &'a Setup,
    json: bool,
    /// Draws only if standard error is a terminal.
    progress: ProgressBar,
    model: Option<Model>,
    last_skip: Option<String>,
}

/// A JSON line, which says by itself what it was measured on.
#[derive(Serialize)]
struct Line<'a, T> {
    kind: &'static str,
    rig: Rig,
    path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<Model>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<usize>,
    #[serde(flatten)]
    body: T,
}

impl<'a> Printer<'a> {
    pub fn start(setup: &'a Setup, json: bool, cases: usize) -> anyhow::Result<Self> {
        let progress = ProgressBar::new(cases as u64)
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
        let printer = Self { setup, json, progress, model: None, last_skip: None };
        if json {
            printer.line("setup", None, setup)?;
        } else {
            printer.text(&format!(
                "{HEADING}{}{HEADING:#}\n{}",
                setup.title(),
                printer.caveat()
            ))?;
        }
        Ok(printer)
    }

    pub fn begin(&mut self, case: Case) -> io::Result<()> {
        self.progress.inc(u64::from(self.model.is_some()));
        self.progress.set_message(case.to_string());
        if self.model.replace(case.model) == Some(case.model) || self.json {
            return Ok(());
        }
        self.last_skip = None;
        let latency = if case.model.is_one_way() { "half a round trip" } else { "a round trip" };
        let titles = columns([
            "size",
            "p50",
            "p99",
            "p99.9",
            "max",
            "samples",
            "batch",
            "operations",
            "throughput",
        ]);
        self.text(&format!(
            "\n{HEADING}{}{HEADING:#} (latency is {latency})\n{titles}\n",
            case.model
        ))
    }

    pub fn point(&self, point: &Point) -> io::Result<()> {
        let Point { model, size, latency, rates } = point;
        if self.json {
            self.line("latency", Some((*model, *size)), latency)?;
            return rates
                .iter()
                .try_for_each(|rate| self.line("rate", Some((*model, *size)), rate));
        }
        let [p50, p99, p999, max] =
            [latency.p50_ns, latency.p99_ns, latency.p999_ns, latency.max_ns]
                .map(|ns| time(ns as f64));
        let mut left =
            [output::size(*size as u64), p50, p99, p999, max, latency.samples.to_string()];
        let label = self.setup.rig().label().map(|label| format!("  {label}")).unwrap_or_default();
        rates.iter().try_for_each(|rate| {
            let right = [
                rate.batch.to_string(),
                frequency(rate.operations_per_second),
                throughput(rate.bytes_per_second),
            ];
            self.text(&format!(
                "{}{label}\n",
                columns(std::mem::take(&mut left).into_iter().chain(right))
            ))
        })
    }

    pub fn skipped(&mut self, case: Case, reason: &str) -> io::Result<()> {
        if self.json {
            return self.line(
                "skipped",
                Some((case.model, case.size)),
                serde_json::json!({ "reason": reason }),
            );
        }
        let repeated = self.last_skip.replace(reason.to_owned()).as_deref() == Some(reason);
        let reason =
            if repeated { "as above".into() } else { output::wrap(&output::printable(reason), 20) };
        self.text(&format!("{}  skipped: {reason}\n", columns([output::size(case.size as u64)])))
    }

    pub fn finish(self, summary: &Summary, notes: &[&str]) -> io::Result<()> {
        self.progress.finish_and_clear();
        if self.json {
            let mut body = serde_json::to_value(summary)?;
            body["notes"] = notes.into();
            return self.line("summary", None, body);
        }
        let size = |bytes: usize| output::size(bytes as u64);
        let mut text = format!("\n{HEADING}Summary{HEADING:#}\n{}", self.caveat());
        for (title, leads) in [
            ("Lowest median latency", &summary.lowest_latency),
            ("Highest rate", &summary.highest_rate),
        ] {
            if !leads.is_empty() {
                text += &format!("{title}\n");
            }
            for &Lead { model, from_size, to_size } in leads {
                let to = if to_size > from_size {
                    format!(" to {}", size(to_size))
                } else {
                    String::new()
                };
                text += &format!("  {model:20} at {}{to}\n", size(from_size));
            }
        }
        if !summary.bulk.is_empty() {
            text += "Bulk transfers\n";
        }
        for plateau in &summary.bulk {
            let level = plateau
                .levels_off_at
                .map_or("still rising".into(), |at| format!("levels off at {}", size(at)));
            let peak = throughput(plateau.peak_bytes_per_second);
            text += &format!(
                "  {:20} {level}; its best is {peak} at {}\n",
                plateau.model,
                size(plateau.peak_size)
            );
        }
        text.extend(notes.iter().map(|note| output::wrap(note, 0) + "\n"));
        self.text(&text)
    }

    fn caveat(&self) -> String {
        self.setup
            .rig()
            .caveat()
            .map(|caveat| format!("{DOUBTFUL}{caveat}{DOUBTFUL:#}\n"))
            .unwrap_or_default()
    }

    fn text(&self, text: &str) -> io::Result<()> {
        self.progress.suspend(|| output::stdout().write_all(text.as_bytes()))
    }

    fn line(
        &self,
        kind: &'static str,
        case: Option<(Model, usize)>,
        body: impl Serialize,
    ) -> io::Result<()> {
        let (model, size) = case.unzip();
        let line =
            Line { kind, rig: self.setup.rig(), path: &self.setup.client.path, model, size, body };
        self.progress.suspend(|| output::json_line(&mut output::stdout(), &line))
    }
}

fn columns(cells: impl IntoIterator<Item: AsRef<str>>) -> String {
    const WIDTHS: [usize; 9] = [9, 9, 9, 9, 9, 9, 7, 12, 12];
    cells
        .into_iter()
        .zip(WIDTHS)
        .map(|(cell, width)| format!("{:>width$}", cell.as_ref()))
        .collect()
}
