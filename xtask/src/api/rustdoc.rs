//! Getting rustdoc's description of the crates, as JSON.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::install::Unavailable;
use crate::workspace::{self, cargo};

/// The version of rustdoc's unstable format that this module's readers understand.
const FORMAT: u64 = 57;

/// Those whose items can appear in a promised API.
const DESCRIBED: [&str; 4] = ["bluebell", "bluebell_layouts", "bluebell_mlx5", "bluebell_sim"];

/// Only rustdoc gets the variable. Build scripts watch it, and would rebuild every dependency.
const WRAPPER: &str = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec \"$REAL_RUSTDOC\" \"$@\"\n";

/// Descriptions by crate name.
pub type Crates = BTreeMap<&'static str, Crate>;

pub struct Crate(Value);

impl Crate {
    pub fn root(&self) -> &Value {
        self.item(&self.0["root"])
    }

    /// Null if the item is private, hidden or another crate's.
    pub fn item(&self, id: &Value) -> &Value {
        &self.0["index"][id.to_string()]
    }

    /// The visible items among `ids`.
    pub fn items<'a>(&'a self, ids: &'a Value) -> impl Iterator<Item = &'a Value> {
        list(ids).iter().map(|id| self.item(id)).filter(|item| !item.is_null())
    }

    /// Where an item is defined, which unlike its id is the same in every crate's description.
    pub fn definition(&self, id: &Value) -> Vec<&str> {
        list(&self.0["paths"][id.to_string()]["path"]).iter().map(text).collect()
    }

    /// The item of this crate that is defined there.
    pub fn defined_at(&self, definition: &[&str]) -> Option<&Value> {
        let mut items = self.0["index"].as_object()?.values();
        items.find(|item| self.definition(&item["id"]) == definition)
    }
}

pub fn describe_workspace() -> Result<Crates> {
    let wrapper = workspace::target().join("rustdoc-json");
    fs::write(&wrapper, WRAPPER)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    // The whole workspace, so that the dependencies are those that `cargo doc` has checked already.
    workspace::run(
        cargo()
            .args([
                "doc",
                "--quiet",
                "--workspace",
                "--lib",
                "--no-deps",
                "--features=bluebell/sim",
            ])
            .env("REAL_RUSTDOC", env::var_os("RUSTDOC").unwrap_or_else(|| "rustdoc".into()))
            .env("RUSTDOC", wrapper)
            .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json"),
    )?;
    DESCRIBED.into_iter().map(|name| Ok((name, read(name)?))).collect()
}

fn read(name: &str) -> Result<Crate> {
    let path = workspace::target().join(format!("doc/{name}.json"));
    let json = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let json: Value = serde_json::from_slice(&json)?;
    let found = &json["format_version"];
    if *found != FORMAT {
        let reason = format!("needs rustdoc's JSON format {FORMAT}, as in Rust 1.95, not {found}");
        return Err(Unavailable { reason, required_in_ci: false }.into());
    }
    Ok(Crate(json))
}

/// The name and the content of an enum's variant.
pub fn variant(value: &Value) -> (&str, &Value) {
    let tagged = value.as_object().and_then(|object| object.iter().next());
    tagged.map_or((text(value), &Value::Null), |(name, content)| (name, content))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
