//! Callgrind's count for each instruction, and a listing of them to tune from.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;

use anyhow::Result;

use crate::disassembly::listing;
use crate::workspace::output;

/// Executions by object file and address.
#[derive(Debug, Default)]
pub struct Profile(BTreeMap<String, BTreeMap<u64, u64>>);

impl Profile {
    /// The callgrind options that give the form which `parse` reads.
    pub const FORMAT: [&str; 4] =
        ["--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"];

    pub fn parse(text: &str) -> Self {
        let mut profile = Self::default();
        let mut object = "";
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if let Some(name) = line.strip_prefix("ob=") {
                object = name;
            } else if line.starts_with("calls=") {
                // The next line repeats the callee's cost.
                lines.next();
            } else if let Some((address, count)) = cost(line) {
                *profile.0.entry(object.into()).or_default().entry(address).or_default() += count;
            }
        }
        profile
    }

    pub fn total(&self) -> u64 {
        self.0.values().flat_map(BTreeMap::values).sum()
    }

    /// Each function's instructions with their executions per operation, leaving out rare ones.
    pub fn listing(&self, operations: u64) -> Result<String> {
        const RARE: f64 = 0.005;
        let mut text = String::new();
        for (object, counts) in &self.0 {
            let share = |address| *counts.get(&address).unwrap_or(&0) as f64 / operations as f64;
            if counts.keys().all(|&address| share(address) < RARE) {
                continue;
            }
            let mut objdump = Command::new("objdump");
            objdump.args(listing::OPTIONS).args(listing::INTEL_SYNTAX).arg(object);
            for function in listing::parse(&output(&mut objdump)?) {
                let sum: f64 = function.code.iter().map(|each| share(each.address)).sum();
                if sum >= RARE {
                    writeln!(text, "{sum:8.2} in {}", function.name)?;
                }
                for each in function.code.iter().filter(|each| share(each.address) >= RARE) {
                    writeln!(text, "{:12.2} {each}", share(each.address))?;
                }
            }
        }
        Ok(text)
    }
}

fn cost(line: &str) -> Option<(u64, u64)> {
    let (address, count) = line.strip_prefix("0x")?.split_once(' ')?;
    Some((u64::from_str_radix(address, 16).ok()?, count.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callee_is_counted_once() {
        let output = "ob=/a\nfn=f\n0x10 5\ncob=/b\ncfn=g\ncalls=5 0x20\n0x14 70\n0x18 5\n\
                      ob=/b\nfn=g\n0x20 70\ntotals: 80\n";
        assert_eq!(Profile::parse(output).total(), 80);
    }
}
