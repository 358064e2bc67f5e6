//! Types, bounds and signatures, written much as Rust writes them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::rustdoc::{Crate, list, text, variant};

/// The crates that an API may name. A new major version of either breaks it.
const PUBLIC_DEPENDENCIES: [&str; 2] = ["bitflags", "zerocopy"];

/// Each public item's path, by where it is defined.
pub type Names<'a> = BTreeMap<Vec<&'a str>, String>;

pub struct Printer<'a> {
    pub source: &'a Crate,
    pub names: &'a Names<'a>,
    pub faults: &'a RefCell<BTreeSet<String>>,
}

impl Printer<'_> {
    /// What a user calls the type or trait, if a user can name it.
    pub fn name(&self, path: &Value) -> Option<String> {
        let definition = self.source.definition(&path["id"]);
        match definition[..] {
            // Where the standard library defines an item changes from release to release.
            ["core" | "alloc" | "std", .., name] => Some(name.into()),
            [owner, .., name] if PUBLIC_DEPENDENCIES.contains(&owner) => {
                Some(format!("{owner}::{name}"))
            }
            _ => self.names.get(&definition).cloned(),
        }
    }

    pub fn path(&self, path: &Value) -> String {
        let name = self.name(path).unwrap_or_else(|| {
            self.fault(format!("`{}` appears in it but is not exported", text(&path["path"])))
        });
        name + &self.arguments(&path["args"])
    }

    pub fn type_(&self, type_: &Value) -> String {
        let (kind, it) = variant(type_);
        match kind {
            "resolved_path" => self.path(it),
            "generic" | "primitive" => text(it).into(),
            "tuple" => format!("({})", self.types(it)),
            "slice" => format!("[{}]", self.type_(it)),
            "array" => format!("[{}; {}]", self.type_(&it["type"]), text(&it["len"])),
            "impl_trait" => format!("impl {}", self.bounds(it)),
            "raw_pointer" => {
                let access = if it["is_mutable"] == true { "mut" } else { "const" };
                format!("*{access} {}", self.type_(&it["type"]))
            }
            "borrowed_ref" => {
                let lifetime = around("", text(&it["lifetime"]), " ");
                format!("&{lifetime}{}{}", when(&it["is_mutable"], "mut "), self.type_(&it["type"]))
            }
            "dyn_trait" => {
                format!("dyn {}", joined(&it["traits"], " + ", |it| self.path(&it["trait"])))
            }
            "qualified_path" => {
                if !it["trait"].is_null() {
                    // For its complaint alone: an associated type needs a trait that users can see.
                    self.path(&it["trait"]);
                }
                let (owner, arguments) =
                    (self.type_(&it["self_type"]), self.arguments(&it["args"]));
                format!("{owner}::{}{arguments}", text(&it["name"]))
            }
            _ => self.unknown(type_),
        }
    }

    /// Without the parameters' names, which no caller depends on.
    pub fn function(&self, function: &Value) -> String {
        let (header, signature) = (&function["header"], &function["sig"]);
        let qualifiers = [("is_const", "const "), ("is_async", "async "), ("is_unsafe", "unsafe ")]
            .map(|(flag, word)| when(&header[flag], word))
            .concat();
        let inputs = joined(&signature["inputs"], ", ", |input| match self.type_(&input[1]) {
            receiver if input[0] == "self" => receiver.replace("Self", "self"),
            other => other,
        });
        let (parameters, clause) = self.generics(&function["generics"]);
        format!(
            "{qualifiers}fn{parameters}({inputs}){}{clause}",
            self.after(" -> ", &signature["output"])
        )
    }

    /// `prefix` and the type, if there is one.
    pub fn after(&self, prefix: &str, type_: &Value) -> String {
        if type_.is_null() { String::new() } else { format!("{prefix}{}", self.type_(type_)) }
    }

    /// The parameters in their angle brackets, and the `where` clause.
    pub fn generics(&self, generics: &Value) -> (String, String) {
        let parameters = joined(&generics["params"], ", ", |parameter| {
            let (name, (kind, it)) = (text(&parameter["name"]), variant(&parameter["kind"]));
            match kind {
                "lifetime" => format!("{name}{}", around(": ", &words(&it["outlives"], " + "), "")),
                "type" if it["is_synthetic"] == true => String::new(),
                "type" => {
                    let bounds = around(": ", &self.bounds(&it["bounds"]), "");
                    format!("{name}{bounds}{}", self.after(" = ", &it["default"]))
                }
                _ => format!("const {name}: {}", self.type_(&it["type"])),
            }
        });
        let clause =
            joined(&generics["where_predicates"], ", ", |predicate| match variant(predicate) {
                ("bound_predicate", it) => {
                    format!("{}: {}", self.type_(&it["type"]), self.bounds(&it["bounds"]))
                }
                ("lifetime_predicate", it) => {
                    format!("{}: {}", text(&it["lifetime"]), words(&it["outlives"], " + "))
                }
                _ => self.unknown(predicate),
            });
        (around("<", &parameters, ">"), around(" where ", &clause, ""))
    }

    pub fn bounds(&self, bounds: &Value) -> String {
        joined(bounds, " + ", |bound| self.bound(bound))
    }

    /// A supertrait that users cannot name is how a trait is sealed.
    pub fn supertraits(&self, bounds: &Value) -> String {
        joined(bounds, " + ", |bound| match variant(bound) {
            ("trait_bound", it) if self.name(&it["trait"]).is_none() => "(sealed)".into(),
            _ => self.bound(bound),
        })
    }

    fn bound(&self, bound: &Value) -> String {
        match variant(bound) {
            ("trait_bound", it) if it["modifier"] == "maybe" => "?Sized".into(),
            ("trait_bound", it) => self.path(&it["trait"]),
            ("outlives", lifetime) => text(lifetime).into(),
            ("use", captured) => {
                format!("use<{}>", joined(captured, ", ", |it| text(variant(it).1).into()))
            }
            _ => self.unknown(bound),
        }
    }

    fn types(&self, types: &Value) -> String {
        joined(types, ", ", |type_| self.type_(type_))
    }

    fn arguments(&self, arguments: &Value) -> String {
        let (kind, it) = variant(arguments);
        if kind == "parenthesized" {
            return format!("({}){}", self.types(&it["inputs"]), self.after(" -> ", &it["output"]));
        }
        let plain = joined(&it["args"], ", ", |argument| match variant(argument) {
            ("lifetime", lifetime) => text(lifetime).into(),
            ("type", type_) => self.type_(type_),
            ("const", constant) => text(&constant["expr"]).into(),
            _ => self.unknown(argument),
        });
        let named = joined(&it["constraints"], ", ", |it| match variant(&it["binding"]) {
            ("equality", term) => format!("{} = {}", text(&it["name"]), self.type_(&term["type"])),
            (_, bounds) => format!("{}: {}", text(&it["name"]), self.bounds(bounds)),
        });
        around("<", format!("{plain}, {named}").trim_matches([',', ' ']), ">")
    }

    pub fn unknown(&self, value: &Value) -> String {
        self.fault(format!("xtask/src/api cannot print a `{}` yet", variant(value).0))
    }

    pub fn fault(&self, fault: String) -> String {
        self.faults.borrow_mut().insert(fault);
        "?".into()
    }
}

/// What `print` makes of each of `values`, leaving out what is empty.
pub fn joined(values: &Value, separator: &str, print: impl Fn(&Value) -> String) -> String {
    let parts = list(values).iter().map(print).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(separator)
}

/// Nothing, if `middle` is empty.
pub fn around(before: &str, middle: &str, after: &str) -> String {
    if middle.is_empty() { String::new() } else { format!("{before}{middle}{after}") }
}

pub fn when<'a>(flag: &Value, word: &'a str) -> &'a str {
    if *flag == true { word } else { "" }
}

fn words(values: &Value, separator: &str) -> String {
    joined(values, separator, |word| text(word).into())
}
