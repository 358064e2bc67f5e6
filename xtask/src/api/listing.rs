//! A crate's API as lines, each of which is one promise and starts with the path that it is about.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

use super::rustdoc::{Crate, Crates, list, text, variant};
use super::syntax::{Names, Printer, around, joined, when};

/// The traits that the compiler implements by itself and that are promised.
const AUTO_TRAITS: [&str; 2] = ["Send", "Sync"];

/// What derives implement besides the traits that they are named for.
const BY_PRODUCTS: [&str; 6] = [
    "StructuralPartialEq",
    "TrivialClone",
    "bitflags::PublicFlags",
    "zerocopy::FromZeros",
    "zerocopy::HasField",
    "zerocopy::TryFromBytes",
];

pub struct Listing {
    pub lines: BTreeSet<String>,
    /// What no API should have, whether it is recorded or not.
    pub faults: BTreeSet<String>,
}

/// An item under one of its public paths.
struct Export<'a> {
    path: String,
    item: &'a Value,
    source: &'a Crate,
}

impl Listing {
    pub fn of(name: &str, crates: &Crates) -> Result<Self> {
        let mut exports = Vec::new();
        collect(crates, &crates[name], crates[name].root(), "", &mut exports)?;
        let (mut names, faults) = (Names::new(), RefCell::new(BTreeSet::new()));
        for Export { path, item, source } in &exports {
            if variant(&item["inner"]).0 != "macro"
                && let Some(other) = names.insert(source.definition(&item["id"]), path.clone())
                && other != *path
            {
                faults.borrow_mut().insert(format!("`{path}` is exported as `{other}` too"));
            }
        }
        let mut lines = BTreeSet::new();
        for Export { path, item, source } in &exports {
            let printer = Printer { source, names: &names, faults: &faults };
            Lister { printer, lines: &mut lines }.item(path, item, "");
        }
        Ok(Self { lines, faults: faults.into_inner() })
    }
}

/// Walks a module, following re-exports into the other crates.
fn collect<'a>(
    crates: &'a Crates,
    home: &'a Crate,
    module: &'a Value,
    prefix: &str,
    exports: &mut Vec<Export<'a>>,
) -> Result<()> {
    for item in home.items(&module["inner"]["module"]["items"]) {
        let (name, item, source) = match variant(&item["inner"]) {
            ("use", it) => {
                let definition = home.definition(&it["id"]);
                let source = definition.first().and_then(|owner| crates.get(owner));
                let found =
                    source.and_then(|source| Some((source.defined_at(&definition)?, source)));
                let (item, source) = found
                    .filter(|_| it["is_glob"] == false)
                    .with_context(|| format!("cannot follow the re-export of {}", it["source"]))?;
                (&it["name"], item, source)
            }
            _ => (&item["name"], item, home),
        };
        let path = format!("{prefix}{}", text(name));
        if variant(&item["inner"]).0 == "module" {
            collect(crates, source, item, &format!("{path}::"), exports)?;
        }
        exports.push(Export { path, item, source });
    }
    Ok(())
}

struct Lister<'a> {
    printer: Printer<'a>,
    lines: &'a mut BTreeSet<String>,
}

impl Lister<'_> {
    /// Lists `item` and all that belongs to it. `note` ends its line.
    fn item(&mut self, path: &str, item: &Value, note: &str) {
        let (printer, (kind, it)) = (&self.printer, variant(&item["inner"]));
        let (parameters, clause) = printer.generics(&it["generics"]);
        let is_open = list(&item["attrs"]).contains(&"non_exhaustive".into());
        let what = match kind {
            "module" | "macro" => kind.into(),
            "function" => printer.function(it),
            "constant" | "assoc_const" => format!("const {}", printer.type_(&it["type"])),
            "struct_field" => format!("field {}", printer.type_(it)),
            "assoc_type" | "type_alias" => {
                let bounds = around(": ", &printer.bounds(&it["bounds"]), "");
                format!("type{parameters}{bounds}{}{clause}", printer.after(" = ", &it["type"]))
            }
            "struct" | "variant" => {
                format!("{kind}{parameters}{}{clause}", self.shape(it, is_open))
            }
            // Adding a variant to an exhaustive enum breaks programs, so it has to change a line.
            "enum" => {
                format!("enum{parameters} {{{}}}{clause}", self.members(&it["variants"], is_open))
            }
            "trait" => {
                let bounds = around(": ", &printer.supertraits(&it["bounds"]), "");
                let required = joined(&it["items"], ", ", |id| {
                    let item = printer.source.item(id);
                    if is_required(item) { text(&item["name"]).into() } else { String::new() }
                });
                let safety = when(&it["is_unsafe"], "unsafe ");
                format!("{safety}trait{parameters}{bounds}{clause} {{{required}}}")
            }
            _ => printer.unknown(&item["inner"]),
        };
        self.lines.insert(format!("{path} {what}{note}"));

        let source = self.printer.source;
        let members = if kind == "trait" { &it["items"] } else { &it["variants"] };
        for member in source.items(members).chain(source.items(fields(it))) {
            self.item(&format!("{path}::{}", text(&member["name"])), member, "");
        }
        for block in source.items(&it["impls"]).chain(source.items(&it["implementations"])) {
            self.implementation(path, &block["inner"]["impl"], kind == "trait");
        }
        let is_debug = |block: &Value| {
            self.printer.name(&block["inner"]["impl"]["trait"]).is_some_and(|name| name == "Debug")
        };
        if matches!(kind, "struct" | "enum") && !source.items(&it["impls"]).any(is_debug) {
            self.printer.fault(format!("`{path}` does not implement Debug"));
        }
    }

    fn shape(&self, it: &Value, is_open: bool) -> String {
        let (kind, content) = variant(&it["kind"]);
        let is_partly_private =
            content["has_stripped_fields"] == true || list(content).iter().any(Value::is_null);
        let members = self.members(fields(it), is_open || is_partly_private);
        match kind {
            _ if members.is_empty() && content.is_null() => members,
            "tuple" if members != ".." => format!(" ({members})"),
            _ => format!(" {{{members}}}"),
        }
    }

    /// All the names if a program may rely on there being no others.
    fn members(&self, ids: &Value, is_open: bool) -> String {
        if is_open {
            return "..".into();
        }
        joined(ids, ", ", |id| text(&self.printer.source.item(id)["name"]).into())
    }

    fn implementation(&mut self, path: &str, block: &Value, of_trait: bool) {
        let (printer, source) = (&self.printer, self.printer.source);
        if !block["blanket_impl"].is_null() {
            return;
        }
        let trait_ = &block["trait"];
        let name = printer.name(trait_).unwrap_or_default();
        let is_promised = match block["is_synthetic"] == true {
            true => AUTO_TRAITS.contains(&name.as_str()),
            false => !name.is_empty() && !BY_PRODUCTS.contains(&name.as_str()),
        };
        // The API's own types list their traits themselves.
        let is_listed = of_trait && !block["for"]["resolved_path"].is_null();
        if is_listed || (!trait_.is_null() && !is_promised) {
            return;
        }
        // A conversion between two of the API's types is listed once, under its target.
        let owner = printer.name(&block["for"]["resolved_path"]);
        if !of_trait
            && owner.is_some_and(|owner| {
                owner != path && printer.names.values().any(|name| *name == owner)
            })
        {
            return;
        }
        let (parameters, clause) = printer.generics(&block["generics"]);
        let target = printer.type_(&block["for"]);
        let is_plain = parameters.is_empty() && target == path;
        if trait_.is_null() {
            let header = format!(" in impl{parameters} {target}{clause}");
            for member in source.items(&block["items"]) {
                let note = if is_plain { "" } else { &header };
                self.item(&format!("{path}::{}", text(&member["name"])), member, note);
            }
            return;
        }
        // Those of the dependencies' traits are the dependencies' own affair.
        let is_foreign = name.starts_with("zerocopy::") || name.starts_with("bitflags::");
        let types = joined(&block["items"], ", ", |id| match source.item(id) {
            item if is_foreign || item["inner"]["assoc_type"].is_null() => String::new(),
            item => {
                let value = printer.after(" = ", &item["inner"]["assoc_type"]["type"]);
                format!("{}{value}", text(&item["name"]))
            }
        });
        let trait_ = format!("{}{}", when(&block["is_negative"], "!"), printer.path(trait_));
        let target = if is_plain { String::new() } else { format!(" for {target}{clause}") };
        let types = around(" {", &types, "}");
        self.lines.insert(format!("{path} impl{parameters} {trait_}{target}{types}"));
    }
}

/// The ids of a struct's or a variant's fields.
fn fields(it: &Value) -> &Value {
    match variant(&it["kind"]) {
        ("tuple", fields) => fields,
        (_, content) => &content["fields"],
    }
}

/// Whether every implementation of its trait has to supply the item.
fn is_required(item: &Value) -> bool {
    match variant(&item["inner"]) {
        ("function", it) => it["has_body"] == false,
        ("assoc_const", it) => it["value"].is_null(),
        (kind, _) => kind == "assoc_type",
    }
}
