//! Finds every path by which one of the library's top-level modules names another.
//!
//! It follows `mod` items from `lib.rs`, and leaves out what is compiled only for tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{Span, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, ItemMod, Meta, Token, UseTree};

/// Gives a file's text, by its path under `src`.
type Files<'a> = dyn Fn(&Path) -> Option<String> + 'a;

/// The segments of a path from the crate's root.
type Absolute = Vec<String>;

/// A path that leaves its top-level module.
#[derive(Debug)]
pub struct Import {
    /// The file and line.
    pub place: String,
    pub path: String,
    pub from: String,
    /// `None` if it leads to no one module, as `crate::*` does.
    pub to: Option<String>,
}

#[derive(Debug)]
pub struct Library {
    /// The top-level modules.
    pub modules: BTreeSet<String>,
    pub imports: Vec<Import>,
}

impl Library {
    pub fn read(files: &Files<'_>) -> Result<Self> {
        let items = parse(files, Path::new("lib.rs"))?.context("there is no src/lib.rs")?.items;
        let mut root = Root::default();
        root.declare(&items, &[]);

        let mut found = Vec::new();
        for module in modules(&items).filter(|module| module.content.is_none()) {
            Walk::module(files, Path::new("lib.rs"), &[], module, &mut found)?;
        }
        let imports = found.into_iter().map(|Mention { place, from, path }| Import {
            to: root.owner(&path),
            path: [&["crate".into()], &*path].concat().join("::"),
            place,
            from,
        });
        let imports = imports.filter(|import| import.to.as_ref() != Some(&import.from)).collect();
        Ok(Self { modules: root.modules, imports })
    }
}

fn parse(files: &Files<'_>, file: &Path) -> Result<Option<syn::File>> {
    let parsed = files(file).map(|text| syn::parse_file(&text)).transpose();
    parsed.with_context(|| format!("cannot parse src/{}", file.display()))
}

fn modules(items: &[Item]) -> impl Iterator<Item = &ItemMod> {
    items.iter().filter_map(|item| match item {
        Item::Mod(module) if !is_for_tests(&module.attrs) => Some(module),
        _ => None,
    })
}

/// What `lib.rs` declares. A module that is written out there is taken for a list of re-exports.
#[derive(Default)]
struct Root {
    modules: BTreeSet<String>,
    /// What each re-exported name, or the module that holds a glob, stands for.
    exports: BTreeMap<Absolute, Absolute>,
}

impl Root {
    fn declare(&mut self, items: &[Item], within: &[String]) {
        for module in modules(items) {
            let path = [within, &[module.ident.to_string()]].concat();
            match &module.content {
                Some((_, items)) => self.declare(items, &path),
                None => drop(self.modules.insert(path.join("::"))),
            }
        }
        for item in items {
            let Item::Use(item) = item else { continue };
            for Leaf { name, path, .. } in leaves(&item.tree, &[]) {
                let name = [within, name.as_slice()].concat();
                self.exports.insert(name, absolute(within, &path).unwrap_or(path));
            }
        }
    }

    /// The top-level module that `path` leads into.
    fn owner(&self, path: &[String]) -> Option<String> {
        let mut path = path.to_vec();
        // Each turn takes another re-export, so this many end any chain.
        for _ in 0..=self.exports.len() {
            if self.modules.contains(path.first()?) {
                return path.into_iter().next();
            }
            let (target, rest) = (1..=path.len())
                .rev()
                .find_map(|len| Some((self.exports.get(&path[..len])?, &path[len..])))?;
            path = [target, rest].concat();
        }
        None
    }
}

/// One path of a `use` item.
struct Leaf {
    /// The name that it gets, which a glob does not have.
    name: Option<String>,
    path: Vec<String>,
    span: Span,
}

fn leaves(tree: &UseTree, prefix: &[String]) -> Vec<Leaf> {
    let extend = |ident: &Ident| match ident == "self" && !prefix.is_empty() {
        true => prefix.to_vec(),
        false => [prefix, &[ident.to_string()]].concat(),
    };
    let leaf = |name, path, span| vec![Leaf { name, path, span }];
    match tree {
        UseTree::Path(step) => leaves(&step.tree, &extend(&step.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|tree| leaves(tree, prefix)).collect(),
        UseTree::Name(name) => {
            let path = extend(&name.ident);
            leaf(path.last().cloned(), path, name.ident.span())
        }
        UseTree::Rename(to) => {
            leaf(Some(to.rename.to_string()), extend(&to.ident), to.ident.span())
        }
        UseTree::Glob(glob) => leaf(None, prefix.to_vec(), glob.star_token.span),
    }
}

/// Where `path` leads from `module`. Any that starts with another word than `crate`, `self` or
/// `super` stays inside the module, or goes through a `use` item of its own.
fn absolute(module: &[String], path: &[String]) -> Option<Absolute> {
    path.first().filter(|first| matches!(first.as_str(), "crate" | "self" | "super"))?;
    let mut reached = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => reached.clear(),
            "super" => drop(reached.pop()),
            "self" => {}
            _ => reached.push(segment.clone()),
        }
    }
    Some(reached)
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    fn needs_tests(condition: &Meta) -> bool {
        let Meta::List(list) = condition else {
            return condition.path().is_ident("test") || condition.path().is_ident("doctest");
        };
        let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
        parts.is_ok_and(|parts| match list.path.get_ident() {
            Some(word) if word == "cfg" || word == "all" => parts.iter().any(needs_tests),
            Some(word) if word == "any" => parts.iter().all(needs_tests),
            _ => false,
        })
    }
    attributes
        .iter()
        .any(|attribute| attribute.path().is_ident("cfg") && needs_tests(&attribute.meta))
}

/// A path as it was found, before `lib.rs` has said whose it is.
struct Mention {
    place: String,
    from: String,
    path: Absolute,
}

/// A visit to the items of one module.
struct Walk<'a, 'ast> {
    file: &'a Path,
    module: &'a [String],
    found: &'a mut Vec<Mention>,
    children: Vec<&'ast ItemMod>,
}

impl Walk<'_, '_> {
    /// Walks `item`, which the module `parent` declares in `file`, and the modules inside it.
    fn module(
        files: &Files<'_>,
        file: &Path,
        parent: &[String],
        item: &ItemMod,
        found: &mut Vec<Mention>,
    ) -> Result<()> {
        let module = [parent, &[item.ident.to_string()]].concat();
        let (own_file, parsed);
        let (file, items) = match &item.content {
            Some((_, items)) => (file, items),
            None => {
                let directory: PathBuf = module.iter().collect();
                let flat = directory.with_extension("rs");
                own_file = if files(&flat).is_some() { flat } else { directory.join("mod.rs") };
                parsed = parse(files, &own_file)?
                    .with_context(|| format!("no file holds the module {}", module.join("::")))?;
                (&*own_file, &parsed.items)
            }
        };
        let mut walk = Walk { file, module: &module, found, children: Vec::new() };
        items.iter().for_each(|item| walk.visit_item(item));
        let children = walk.children;
        children.into_iter().try_for_each(|child| Self::module(files, file, &module, child, found))
    }

    fn note(&mut self, path: &[String], span: Span) {
        if let Some(path) = absolute(self.module, path) {
            let place = format!("src/{}:{}", self.file.display(), span.start().line);
            self.found.push(Mention { place, from: self.module[0].clone(), path });
        }
    }

    fn note_tree(&mut self, tree: &UseTree) {
        leaves(tree, &[]).iter().for_each(|leaf| self.note(&leaf.path, leaf.span));
    }

    /// The paths in a macro's or an attribute's tokens, which `syn` leaves unparsed.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let Some(first) = rest.first() {
            let len = path_len(rest);
            if let TokenTree::Group(group) = first {
                self.scan(group.stream());
            } else if len > 1 {
                // As a `use` tree, so that `crate::{A, B}` is understood as well.
                let tree = syn::parse2::<UseTree>(rest[..len].iter().cloned().collect());
                tree.iter().for_each(|tree| self.note_tree(tree));
            }
            rest = &rest[len.max(1)..];
        }
    }
}

/// How many tokens at the front of `tokens` make a path.
fn path_len(tokens: &[TokenTree]) -> usize {
    let is =
        |token: &TokenTree, mark| matches!(token, TokenTree::Punct(it) if it.as_char() == mark);
    let [TokenTree::Ident(_), rest @ ..] = tokens else { return 0 };
    let steps = rest.as_chunks().0.iter().take_while(|[one, two, next]| {
        is(one, ':') && is(two, ':') && (is(next, '*') || !matches!(next, TokenTree::Punct(_)))
    });
    1 + 3 * steps.count()
}

impl<'ast> Visit<'ast> for Walk<'_, 'ast> {
    fn visit_item(&mut self, item: &'ast Item) {
        let attributes = match item {
            Item::Const(item) => &*item.attrs,
            Item::Enum(item) => &item.attrs,
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Macro(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Static(item) => &item.attrs,
            Item::Struct(item) => &item.attrs,
            Item::Trait(item) => &item.attrs,
            Item::Type(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &'ast ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &'ast ItemMod) {
        self.children.push(module);
    }

    /// `pub(crate)` and its like import nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.note_tree(&item.tree);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        // A lone `self` is a method's receiver.
        if path.segments.len() > 1 {
            let segments: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
            self.note(&segments, path.segments[0].ident.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &'ast TokenStream) {
        self.scan(tokens.clone());
    }
}
