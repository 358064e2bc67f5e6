//! Plots latency and throughput against size, on logarithmic axes.

use std::fmt;

use super::plan::Model;
use super::results::{Point, Setup, throughput, time};
use crate::output;

const WIDTH: f64 = 1080.0;
const HEIGHT: f64 = 535.0;
const PANEL_WIDTH: f64 = 430.0;
const PANEL_TOP: f64 = 90.0;
const PANEL_HEIGHT: f64 = 320.0;
const MAX_TICKS: usize = 8;
const LEGEND_COLUMNS: usize = 4;

pub struct Plot<'a> {
    pub setup: &'a Setup,
    pub points: &'a [Point],
}

struct Panel {
    left: f64,
    title: &'static str,
    value: fn(&Point) -> f64,
    label: fn(f64) -> String,
}

/// Okabe and Ito's colours, which the colour-blind can tell apart. Models of one family differ by their dashes.
fn pen(model: Model) -> (&'static str, &'static str) {
    match model {
        Model::Write => ("#0072b2", "none"),
        Model::WriteImm => ("#56b4e9", "6 3"),
        Model::Read => ("#009e73", "none"),
        Model::Send => ("#d55e00", "none"),
        Model::FetchAdd => ("#666666", "none"),
        Model::CompareSwap => ("#aaaaaa", "none"),
        Model::MailboxImmediate => ("#cc79a7", "none"),
        Model::MailboxStamped => ("#e69f00", "6 3"),
        Model::MailboxChecksummed => ("#cc79a7", "2 3"),
        Model::Rpc => ("#000000", "none"),
    }
}

/// Whole powers of `base` that span some values.
struct Axis {
    base: f64,
    low: i32,
    high: i32,
}

impl Axis {
    fn spanning(base: f64, values: impl Iterator<Item = f64> + Clone) -> Self {
        let powers = values.map(|value| value.max(1.0).log2() / base.log2());
        let low = powers.clone().fold(f64::MAX, f64::min).floor() as i32;
        Self {
            base,
            low,
            high: (powers.fold(0.0, f64::max).ceil() as i32).max(low.saturating_add(1)),
        }
    }

    /// From 0 at the low end to 1 at the high.
    fn place(&self, value: f64) -> f64 {
        (value.max(1.0).log(self.base) - f64::from(self.low)) / f64::from(self.high - self.low)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let step = ((self.high - self.low) as usize).div_ceil(MAX_TICKS);
        (self.low..=self.high).step_by(step.max(1)).map(|power| self.base.powi(power))
    }
}

impl Plot<'_> {
    fn curves(&self) -> impl Iterator<Item = &[Point]> {
        self.points.chunk_by(|a, b| a.model == b.model)
    }

    fn panel(
        &self,
        f: &mut fmt::Formatter<'_>,
        Panel { left, title, value, label }: Panel,
    ) -> fmt::Result {
        let sizes = Axis::spanning(2.0, self.points.iter().map(|point| point.size as f64));
        let values = Axis::spanning(10.0, self.points.iter().map(value));
        let (right, bottom) = (left + PANEL_WIDTH, PANEL_TOP + PANEL_HEIGHT);
        let x = |size: f64| left + sizes.place(size) * PANEL_WIDTH;
        let y = |value: f64| bottom - values.place(value) * PANEL_HEIGHT;

        let rig = self.setup.rig().label().map(|label| format!(" ({label})")).unwrap_or_default();
        writeln!(
            f,
            r#"<text x="{left}" y="{}" font-weight="bold">{title}{rig}</text>"#,
            PANEL_TOP - 12.0
        )?;
        for size in sizes.ticks() {
            let (x, text) = (x(size), output::size(size as u64));
            writeln!(f, r##"<path d="M{x:.1} {PANEL_TOP}V{bottom}" stroke="#e4e4e4"/>"##)?;
            writeln!(
                f,
                r#"<text x="{x:.1}" y="{}" text-anchor="middle">{text}</text>"#,
                bottom + 18.0
            )?;
        }
        for value in values.ticks() {
            let (y, text) = (y(value), label(value).replace(".00 ", " ").replace(".0 ", " "));
            writeln!(f, r##"<path d="M{left} {y:.1}H{right}" stroke="#e4e4e4"/>"##)?;
            writeln!(
                f,
                r#"<text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#,
                left - 8.0,
                y + 4.0
            )?;
        }
        writeln!(
            f,
            r##"<path d="M{left} {PANEL_TOP}V{bottom}H{right}" fill="none" stroke="#555"/>"##
        )?;
        for curve in self.curves() {
            let places: Vec<_> =
                curve.iter().map(|point| (x(point.size as f64), y(value(point)))).collect();
            line(f, curve[0].model, &places)?;
        }
        Ok(())
    }
}

fn line(f: &mut fmt::Formatter<'_>, model: Model, places: &[(f64, f64)]) -> fmt::Result {
    let (colour, dashes) = pen(model);
    let path: Vec<_> = places.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    let path = path.join(" ");
    writeln!(
        f,
        r#"<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.8" stroke-dasharray="{dashes}"/>"#
    )?;
    places.iter().try_for_each(|(x, y)| {
        writeln!(f, r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.6" fill="{colour}"/>"#)
    })
}

impl fmt::Display for Plot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title =
            self.setup.title().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#
        )?;
        writeln!(f, r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#)?;
        writeln!(f, r#"<text x="80" y="28" font-size="17" font-weight="bold">{title}</text>"#)?;
        if let Some(caveat) = self.setup.rig().caveat() {
            writeln!(f, r##"<text x="80" y="49" font-size="14" fill="#b00020">{caveat}</text>"##)?;
        }
        let latency = |point: &Point| point.latency.p50_ns as f64;
        self.panel(
            f,
            Panel { left: 80.0, title: "Median latency by size", value: latency, label: time },
        )?;
        let title = "Throughput by size, at the best batch";
        self.panel(f, Panel { left: 615.0, title, value: Point::throughput, label: throughput })?;
        for (index, curve) in self.curves().enumerate() {
            let model = curve[0].model;
            let x = 80.0 + (index % LEGEND_COLUMNS) as f64 * 245.0;
            let y = 465.0 + (index / LEGEND_COLUMNS) as f64 * 24.0;
            line(f, model, &[(x, y), (x + 28.0, y)])?;
            let span = if model.is_one_way() { "" } else { " (round trip)" };
            writeln!(f, r#"<text x="{}" y="{}">{model}{span}</text>"#, x + 36.0, y + 4.0)?;
        }
        writeln!(f, "</svg>")
    }
}
