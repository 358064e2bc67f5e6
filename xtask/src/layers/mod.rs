//! `cargo xtask layers`: the library's modules use only those below them.

mod imports;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use self::imports::{Import, Library};
use crate::workspace;

/// The library's top-level modules, lowest first. Those of one layer may use each other, but not in
/// a cycle.
const LAYERS: &[&[&str]] = &[
    &["types", "layout", "os", "stats"],
    &["provider"],
    &["device"],
    &["memory"],
    &["work"],
    &["backend"],
    &["queue"],
    &["worker"],
    &["transport"],
    &["connect"],
    &["mailbox", "snapshot"],
    &["rpc", "broadcast", "resumable"],
    &["dynamic"],
    // On top, since the library never picks the simulator by itself.
    &["sim"],
];

pub fn check() -> Result<()> {
    let source = workspace::root().join("src");
    let library = Library::read(&|file: &Path| fs::read_to_string(source.join(file)).ok())?;
    let faults = faults(&library);
    ensure!(faults.is_empty(), "the layers are out of order.\n{}", faults.join("\n"));
    let (imports, modules) = (library.imports.len(), library.modules.len());
    println!("None of the {imports} imports between {modules} modules runs upwards.");
    Ok(())
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn faults(library: &Library) -> Vec<String> {
    let unknown = library.modules.iter().filter(|module| layer(module).is_none());
    let mut faults: Vec<_> = unknown
        .map(|module| format!("src/lib.rs: `{module}` has no layer in xtask/src/layers/mod.rs"))
        .collect();

    let mut sideways = BTreeMap::<&str, BTreeSet<&str>>::new();
    for Import { from, to, .. } in &library.imports {
        if let Some(to) = to.as_ref().filter(|to| layer(to) == layer(from)) {
            sideways.entry(from).or_default().insert(to);
        }
    }
    for Import { place, path, from, to } in &library.imports {
        let Some(to) = to else {
            faults.push(format!("{place}: `{path}` names no one module; import items by name"));
            continue;
        };
        let Some((ours, theirs)) = layer(from).zip(layer(to)) else { continue };
        if theirs > ours {
            faults.push(format!("{place}: `{path}` is in `{to}`, which is above `{from}`"));
        } else if theirs == ours && reaches(&sideways, to, from) {
            faults.push(format!("{place}: `{path}` is in `{to}`, which itself uses `{from}`"));
        }
    }
    faults
}

fn reaches(uses: &BTreeMap<&str, BTreeSet<&str>>, start: &str, goal: &str) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
    while let Some(module) = next.pop() {
        if seen.insert(module) {
            next.extend(uses.get(module).into_iter().flatten());
        }
    }
    seen.contains(goal)
}
