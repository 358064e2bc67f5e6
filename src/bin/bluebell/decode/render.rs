//! Lays out an entry or a report. No text from the log is printed, except a command's name.

use std::fmt;

use bluebell_mlx5::explain::{self, Field, Value};
use serde_json::{Map, json};

use super::dump::{Entry, Shape, as_error};
use super::report::{Completion, Driver, Error, Report};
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
            row(f, name, &first, meaning)?;
            lines.try_for_each(|line| writeln!(f, "  {:NAME_WIDTH$}{line}", ""))?;
        }
        error.map_or(Ok(()), |error| causes(f, explain::causes(error.syndrome)))
    }
}

pub fn report_json(report: &Report) -> serde_json::Value {
    match &report.error {
        Error::Completion(completion) => json!({
            "kind": "status",
            "line": report.line,
            "status": completion.status.number(),
            "vendor_syndrome": completion.vendor_syndrome,
            "qpn": completion.qpn,
            "driver": completion.driver.name(),
            "count": report.count,
            "name": format!("IBV_WC_{}", completion.status.name()),
            "error": completion.status.text(),
            "causes": completion.status.causes(),
            "vendor_note": completion.vendor_note(),
        }),
        Error::Command(command) => json!({
            "kind": "command",
            "line": report.line,
            "command": command.name,
            "command_opcode": command.opcode,
            "command_status": command.status,
            "command_syndrome": command.syndrome,
            "count": report.count,
            "error": command.error(),
            "causes": command.causes(),
        }),
    }
}

/// An error in a few words.
pub fn title(error: &Error) -> String {
    match error {
        Error::Completion(completion) => completion.status.text().into(),
        Error::Command(command) => {
            let name = command.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
            let error = command.error().map(|error| format!(": {error}")).unwrap_or_default();
            format!("firmware command{name} failed{error}")
        }
    }
}

/// A report as a table for people.
pub struct ReportText<'a>(pub &'a Report);

impl fmt::Display for ReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Report { line, error, .. }) = self;
        writeln!(f, "{HEADING}line {line}:{HEADING:#} {BAD}{}{BAD:#}", title(error))?;
        let mut code = |name, code: Option<u32>, meaning: &str| {
            code.map_or(Ok(()), |code| row(f, name, &format!("{code:#04x} ({code})"), meaning))
        };
        match error {
            Error::Completion(completion) => {
                let status = completion.status;
                code("status", Some(status.number().into()), &format!("IBV_WC_{}", status.name()))?;
                code("vendor_syndrome", completion.vendor_syndrome, &vendor_meaning(completion))?;
                code("qpn", completion.qpn, "the queue's number")?;
                causes(f, status.causes())
            }
            Error::Command(command) => {
                let errno = command.errno().map(|errno| format!("the program sees {errno}"));
                code("command_opcode", command.opcode, "")?;
                code("command_status", command.status, &errno.unwrap_or_default())?;
                code("command_syndrome", command.syndrome, "for the vendor's support")?;
                causes(f, command.causes())
            }
        }
    }
}

fn vendor_meaning(completion: &Completion) -> String {
    completion.vendor_note().unwrap_or_else(|| match completion.driver {
        Driver::MLX5 | Driver::Unnamed => "not publicly documented".into(),
        Driver::Named(name) => format!("{name}'s own code, which is not explained here"),
        Driver::Several => "not explained, since the log names several kinds of card".into(),
    })
}

fn row(f: &mut fmt::Formatter<'_>, name: &str, value: &str, meaning: &str) -> fmt::Result {
    let meaning = wrap(meaning, 2 + NAME_WIDTH + VALUE_WIDTH + 2);
    writeln!(f, "{}", format!("  {name:NAME_WIDTH$}{value:VALUE_WIDTH$}  {meaning}").trim_end())
}

fn causes(f: &mut fmt::Formatter<'_>, causes: &str) -> fmt::Result {
    let causes = wrap(causes, 2 + NAME_WIDTH);
    writeln!(f, "  {HEADING}{:NAME_WIDTH$}{HEADING:#}{causes}", "usual causes")
}
