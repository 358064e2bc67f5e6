//! Prints an entry. Only decoded numbers and our own words are printed, never text from the log.

use std::fmt;

use bluebell_mlx5::explain::{self, Field, Value};
use serde_json::{Map, json};

use super::dump::{Entry, Shape, as_error};
use crate::output::{BAD, HEADING, wrap};

const NAME_WIDTH: usize = 24;
const VALUE_WIDTH: usize = 18;
const BYTES_PER_LINE: usize = 32;

fn fields(entry: &Entry) -> Vec<Field<'_>> {
    let mut fields = Vec::new();
    let visit = |field| fields.push(field);
    match (entry.shape, entry.bytes.first_chunk()) {
        (Shape::Cqe, Some(cqe)) => explain::cqe(cqe, entry.transport, visit),
        // An entry is whole, so it is never refused as truncated.
        _ => explain::wqe(&entry.bytes, entry.transport, visit).unwrap_or_default(),
    }
    fields
}

pub fn json(entry: &Entry) -> Map<String, serde_json::Value> {
    let kind = if entry.shape == Shape::Cqe { "cqe" } else { "wqe" };
    let mut object =
        Map::from_iter([("kind".into(), kind.into()), ("line".into(), entry.line.into())]);
    let mut segments = Vec::new();
    let mut inline = None;
    for Field { name, value, .. } in fields(entry) {
        match value {
            Value::Segment(segment) => segments.push(
                json!({ "addr": segment.address.get(), "len": segment.byte_count.get(), "lkey": segment.key.get() }),
            ),
            Value::Bytes(_) if name == "inline" => inline.get_or_insert_with(String::new).push_str(&value.to_string()),
            Value::Count(number) | Value::Hex(number) => drop(object.insert(name.into(), number.into())),
            Value::Flag(set) => drop(object.insert(name.into(), set.into())),
            _ => drop(object.insert(name.into(), value.to_string().into())),
        }
    }
    if entry.shape == Shape::Wqe {
        // An empty payload looks the same whether it was posted inline or not, so it is given as both.
        let has_segments = !segments.is_empty();
        if has_segments || inline.is_none() {
            object.insert("segments".into(), segments.into());
        }
        if !has_segments || inline.is_some() {
            object.insert("inline".into(), inline.unwrap_or_default().into());
        }
    } else if let Some(error) = as_error(&entry.bytes) {
        object.insert("error".into(), error.syndrome.name().into());
        object.insert("causes".into(), explain::causes(error.syndrome).into());
        object.insert("vendor_note".into(), explain::vendor_note(error.vendor_syndrome).into());
    }
    object.insert(kind.into(), Value::Bytes(&entry.bytes).to_string().into());
    object
}

/// An entry as a table for people.
pub struct Text<'a>(pub &'a Entry);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(entry) = self;
        let error = as_error(&entry.bytes).filter(|_| entry.shape == Shape::Cqe);
        write!(f, "{HEADING}line {}:{HEADING:#} ", entry.line)?;
        match (entry.shape, error) {
            (_, Some(error)) => writeln!(
                f,
                "error CQE, {BAD}{}{BAD:#}",
                error.syndrome.name().unwrap_or("unknown syndrome")
            )?,
            (Shape::Cqe, None) => writeln!(f, "CQE")?,
            (Shape::Wqe, None) => writeln!(f, "send WQE, {} bytes", entry.bytes.len())?,
        }
        for Field { name, value, meaning, .. } in fields(entry) {
            let mut lines = match value {
                Value::Bytes(bytes) => bytes
                    .chunks(BYTES_PER_LINE)
                    .map(|line| Value::Bytes(line).to_string())
                    .collect(),
                Value::Hex(number) if name == "qpn" => vec![format!("{value} ({number})")],
                _ => vec![value.to_string()],
            }
            .into_iter();
            // Long data goes below its meaning.
            let is_long = matches!(value, Value::Bytes(bytes) if 2 * bytes.len() > VALUE_WIDTH);
            let first = if is_long && !meaning.is_empty() { None } else { lines.next() }
                .unwrap_or_default();
            let meaning = wrap(meaning, 2 + NAME_WIDTH + VALUE_WIDTH + 2);
            writeln!(
                f,
                "{}",
                format!("  {name:NAME_WIDTH$}{first:VALUE_WIDTH$}  {meaning}").trim_end()
            )?;
            lines.try_for_each(|line| writeln!(f, "  {:NAME_WIDTH$}{line}", ""))?;
        }
        match error {
            Some(error) => {
                let causes = wrap(explain::causes(error.syndrome), 2 + NAME_WIDTH);
                writeln!(f, "  {HEADING}{:NAME_WIDTH$}{HEADING:#}{causes}", "usual causes")
            }
            None => Ok(()),
        }
    }
}
