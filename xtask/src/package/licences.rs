//! Checks that no dependency asks more of a user than our own licences do.

use anyhow::{Context, Result, ensure};
use spdx::{Expression, ParseMode};

use crate::workspace::{cargo, output};

/// Each asks only that its notice be kept.
const PERMISSIVE: [&str; 6] =
    ["Apache-2.0", "BSD-3-Clause", "BSL-1.0", "MIT", "Unicode-3.0", "Zlib"];

pub fn check() -> Result<()> {
    let mut tree = cargo();
    tree.args(["tree", "--package=bluebell", "--all-features", "--edges=normal,build"]);
    let listing = output(tree.args(["--prefix=none", "--format={p}|{l}|"]))?;
    for line in listing.lines() {
        let mut fields = line.split('|');
        let (package, licence) =
            fields.next().zip(fields.next()).context("cargo named no licence")?;
        ensure!(is_permissive(licence), "{package} is licensed under {licence:?}");
    }
    Ok(())
}

fn is_permissive(licence: &str) -> bool {
    // Lax, since older crates write "MIT/Apache-2.0".
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression
            .evaluate(|term| term.license.id().is_some_and(|id| PERMISSIVE.contains(&id.name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_licence_passes_only_if_its_permissive_terms_are_enough() {
        for licence in ["MIT", "MIT/Apache-2.0", "GPL-2.0 OR MIT", "(MIT OR Unlicense) AND Zlib"] {
            assert!(is_permissive(licence), "{licence}");
        }
        for licence in ["", "GPL-3.0", "MIT AND LGPL-2.1", "see the file"] {
            assert!(!is_permissive(licence), "{licence}");
        }
    }
}
