//! The rows of the C library.

use anyhow::Result;

use super::soft_roce::lab;
use super::{Bench, Row};
use crate::c::programs::Built;

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("c, exports", |bench| built(bench)?.export_only_the_api()),
        Row::new("c, tests", |bench| built(bench)?.pass_their_tests()),
        Row::new("c, changed layouts", |bench| {
            built(bench)?.refuse_changed_layouts(&bench.artifacts)
        }),
        Row::new("c, with a Rust peer", |bench| {
            built(bench)?.trade_on_the_simulator(&bench.artifacts)
        }),
        Row::new("c, with a Rust peer on rxe", |bench| {
            built(bench)?.trade_between_guests(&bench.artifacts, lab(bench)?)
        }),
    ]
}

fn built(bench: &Bench) -> Result<&Built> {
    if let Some(built) = bench.c.get() {
        return Ok(built);
    }
    let built = Built::new()?;
    Ok(bench.c.get_or_init(|| built))
}
