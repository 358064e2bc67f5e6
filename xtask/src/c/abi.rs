//! The C header, and the lines that stand for it in the API record.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, anyhow, ensure};

use crate::workspace::root;

const HEADER: &str = "capi/include/bluebell.h";
pub const VERSION_SCRIPT: &str = "capi/package/bluebell.map";

/// Fails unless the header is what cbindgen makes of the sources. With `record`, first makes it so.
pub fn check_header(record: bool) -> Result<()> {
    let config = cbindgen::Config::from_file(root().join("capi/cbindgen.toml"));
    let builder = cbindgen::Builder::new().with_config(config.map_err(|error| anyhow!(error))?);
    let mut wanted = Vec::new();
    builder.with_src(root().join("capi/src/lib.rs")).generate()?.write(&mut wanted);
    if record {
        fs::write(root().join(HEADER), &wanted)?;
    }
    ensure!(fs::read(root().join(HEADER))? == wanted, "{HEADER} is out of date; pass --record");
    Ok(())
}

/// Each exported function, with its version.
pub fn symbols() -> Result<Vec<(String, String)>> {
    let (mut symbols, mut version) = (Vec::new(), "");
    let script = fs::read_to_string(root().join(VERSION_SCRIPT))?;
    for line in script.lines().map(str::trim) {
        if let Some(name) = line.strip_suffix(" {") {
            version = name;
        } else if line.starts_with("bluebell_") {
            symbols.push((line.trim_end_matches(';').into(), version.into()));
        }
    }
    Ok(symbols)
}

/// All that a compiled program depends on: constants, fields in their order, prototypes and versions.
pub fn listing() -> Result<BTreeSet<String>> {
    let read = |file| fs::read_to_string(root().join(file));
    let layout = read("capi/include/bluebell_layout.h")?;
    let (layout, _) =
        layout.split_once("__extension__").context("bluebell_layout.h has changed")?;
    let (mut lines, symbols) = (declarations(&(read(HEADER)? + layout)), symbols()?);

    let name = |line: &String| Some(line.split_once('(')?.0.rsplit([' ', '*']).next()?.to_owned());
    let is_function = |line: &&String| !line.starts_with("struct ") || !line.contains(": ");
    let declared: BTreeSet<_> = lines.iter().filter(is_function).filter_map(name).collect();
    let exported: BTreeSet<_> = symbols.iter().map(|(name, _)| name.clone()).collect();
    let unlike = Vec::from_iter(declared.symmetric_difference(&exported));
    ensure!(unlike.is_empty(), "{HEADER} and {VERSION_SCRIPT} differ in {unlike:?}");

    lines.extend(symbols.iter().map(|(name, version)| format!("symbol {name}@{version}")));
    Ok(lines)
}

/// Reads a header in the form that cbindgen writes.
fn declarations(header: &str) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    let (mut statement, mut inside) = (String::new(), None);
    for line in header.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["#define", name, value] | [name, "=", value] => {
                lines.insert(format!("const {name} = {}", value.trim_end_matches(',')));
            }
            ["typedef", "struct", name, "{"] => inside = Some((name, 0)),
            ["}" | "};", ..] => inside = None,
            [":" | "{" | "enum" | "extern", ..] | [""] => {}
            _ if line.starts_with('#') => {}
            _ => statement = format!("{statement} {line}"),
        }
        if let Some(whole) = statement.trim().strip_suffix(';') {
            lines.insert(match &mut inside {
                Some((name, fields)) => {
                    *fields += 1;
                    format!("struct {name}, field {fields}: {whole}")
                }
                None => whole.into(),
            });
            statement.clear();
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_field_changes_its_line_and_a_comment_does_not() {
        let header = "#define A 1\ntypedef struct s {\n  // One.\n  int a;\n  int b;\n} s;\nint f(int a,\n  int b);";
        let lines = [
            "const A = 1",
            "int f(int a, int b)",
            "struct s, field 1: int a",
            "struct s, field 2: int b",
        ];
        assert_eq!(Vec::from_iter(declarations(header)), lines);
        assert_eq!(declarations(&header.replace("One", "Two")), declarations(header));
        assert!(!declarations(&header.replace("  int a;\n", "")).contains(lines[3]));
    }
}
