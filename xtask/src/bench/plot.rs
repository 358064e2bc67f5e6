//! Bars for the three WRITE shapes: instructions on the left, time on the right.

use std::fmt::{Error, Write};

use super::Row;
use super::programs::WRITE_SHAPES;

const DRIVERS: [&str; 5] = ["ibv_post_send", "ibv_wr", "ucx", "minimal-c", "bluebell"];
const LABELS_WIDTH: usize = 190;
const PANEL_WIDTH: usize = 320;
/// The part of a panel that its longest bar takes; the rest is for the figure.
const BAR_SHARE: f64 = 0.82;
const LINE_HEIGHT: usize = 20;

pub fn svg(rows: &[Row]) -> Result<String, Error> {
    let find = |shape, driver| rows.iter().find(|row| row.shape == shape && row.driver == driver);
    let groups: [Vec<&Row>; 3] =
        WRITE_SHAPES.map(|shape| DRIVERS.iter().filter_map(|&each| find(shape, each)).collect());
    type Figure = fn(&Row) -> f64;
    let panels: [(&str, usize, Figure); 2] = [
        ("Instructions per operation", 0, |row| row.instructions as f64),
        ("CPU nanoseconds per operation", 1, |row| row.ns.unwrap_or_default()),
    ];

    let mut body = String::new();
    let left = |panel| LABELS_WIDTH + panel * PANEL_WIDTH;
    let mut y = LINE_HEIGHT + 4;
    for (panel, (title, ..)) in panels.iter().enumerate() {
        writeln!(body, r#"<text x="{}" y="{y}" font-weight="bold">{title}</text>"#, left(panel))?;
    }
    for (shape, group) in WRITE_SHAPES.iter().zip(&groups) {
        y += LINE_HEIGHT * 3 / 2;
        writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{shape}</text>"#)?;
        for row in group {
            let (x, driver) = (LABELS_WIDTH - 8, &row.driver);
            let colour = if driver == "bluebell" { "#3b5bdb" } else { "#adb5bd" };
            writeln!(body, r#"<text x="{x}" y="{y}" text-anchor="end">{driver}</text>"#)?;
            for (panel, &(_, decimals, figure)) in panels.iter().enumerate() {
                let most = groups.iter().flatten().map(|row| figure(row)).fold(1.0, f64::max);
                let (x, top, value) = (left(panel), y - 12, figure(row));
                let width = (value / most * BAR_SHARE * PANEL_WIDTH as f64) as usize;
                writeln!(
                    body,
                    r#"<rect x="{x}" y="{top}" width="{width}" height="15" fill="{colour}"/>"#
                )?;
                writeln!(body, r#"<text x="{}" y="{y}">{value:.decimals$}</text>"#, x + width + 6)?;
            }
            y += LINE_HEIGHT;
        }
        y -= LINE_HEIGHT / 2;
    }
    let (width, height) = (left(panels.len()), y + LINE_HEIGHT / 2);
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    ))
}
