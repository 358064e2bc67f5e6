//! The results as a table, for the terminal and for docs/performance.md.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use super::programs::Programs;
use super::{Row, plot};
use crate::workspace::{output, root};

/// The page's tables: the name in its markers, and how the shapes that it holds begin.
const SECTIONS: [(&str, &[&str]); 10] = [
    ("queues", &["inline", "signaled", "batch", "receive"]),
    ("datagrams", &["datagram"]),
    ("mailboxes", &["mailbox"]),
    ("broadcast", &["broadcast"]),
    ("rpc", &["rpc"]),
    ("peers", &["peers"]),
    ("idle", &["idle"]),
    ("clients", &["clients"]),
    ("zero-copy", &["zero-copy"]),
    ("sizes", &["bulk"]),
];

const PLOT: &str = "![Instructions and nanoseconds per operation](performance.svg)\n";

/// What was measured, and on what.
pub fn machine(programs: &Programs) -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let line = cpus.lines().find(|line| line.starts_with(name));
        line.and_then(|line| line.split_once(": ")).map_or("unknown", |(_, value)| value)
    };
    let rust = output(Command::new("rustc").arg("--version"))?;
    let gcc = output(Command::new("gcc").arg("-dumpfullversion"))?;
    Ok(format!(
        "CPU: {} (family {}, model {}){}.\nRust {}, gcc {}, libmlx5 from rdma-core {}, UCX {}.",
        field("model name"),
        field("cpu family"),
        field("model\t"),
        if field("flags").contains("hypervisor") { ", in a virtual machine" } else { "" },
        rust.split(' ').nth(1).unwrap_or("unknown"),
        gcc.trim(),
        programs.libmlx5_version,
        programs.ucx_version.as_deref().unwrap_or("not run"),
    ))
}

/// A Markdown table with a line for each row, and only the columns that have a figure.
pub fn table(rows: &[Row]) -> String {
    type Cell = fn(&Row) -> Option<String>;
    let columns: [(&str, Cell); 5] = [
        ("Shape", |row| Some(row.shape.clone())),
        ("Driver", |row| Some(row.driver.clone())),
        ("Instructions", |row| Some(row.instructions.to_string())),
        ("ns", |row| row.ns.map(|ns| format!("{ns:.1}"))),
        ("KiB per peer", |row| row.bytes_per_peer.map(|bytes| (bytes / 1024).to_string())),
    ];
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for (index, (title, cell)) in columns.into_iter().enumerate() {
        let Some(longest) = rows.iter().filter_map(cell).map(|text| text.len()).max() else {
            continue;
        };
        let (width, is_figure) = (longest.max(title.len()), index >= 2);
        let rule = format!("{}{}", "-".repeat(width - 1), if is_figure { ':' } else { '-' });
        let cells = rows.iter().map(|row| cell(row).unwrap_or_default());
        for (line, text) in lines.iter_mut().zip([title.into(), rule].into_iter().chain(cells)) {
            *line +=
                &if is_figure { format!(" {text:>width$} |") } else { format!(" {text:width$} |") };
        }
    }
    lines.join("\n") + "\n"
}

pub fn write_docs(rows: &[Row], machine: &str) -> Result<()> {
    let path = root().join("docs/performance.md");
    let mut page = replace(&fs::read_to_string(&path)?, "machine", &format!("{machine}\n"))?;
    for (name, shapes) in SECTIONS {
        let belongs = |row: &&Row| shapes.iter().any(|shape| row.shape.starts_with(shape));
        let section: Vec<Row> = rows.iter().filter(belongs).cloned().collect();
        if !section.is_empty() {
            page = replace(&page, name, &table(&section))?;
        }
    }
    fs::write(&path, replace(&page, "plot", PLOT)?)?;
    Ok(fs::write(path.with_extension("svg"), plot::svg(rows)?)?)
}

/// Replaces what lies between `<!-- NAME -->` and `<!-- /NAME -->`.
fn replace(page: &str, name: &str, text: &str) -> Result<String> {
    let (open, close) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let missing = || format!("docs/performance.md has no markers for `{name}`");
    let (before, rest) = page.split_once(&open).with_context(missing)?;
    let (_, after) = rest.split_once(&close).with_context(missing)?;
    Ok(format!("{before}{open}{text}{close}{after}"))
}
