//! Writes seeded pairs of versions, each with what its ends should receive, or `None` if it should be refused.

mod model;

use std::path::Path;
use std::{env, fs};

use fastrand::Rng;

use model::Layout;

const LAYOUTS: u64 = 48;
const SETS: u64 = 12;

/// An older version and a newer. Either may have gained fields.
fn versions(random: &mut Rng, is_breaking: bool) -> [Layout; 2] {
    let mut older = Layout::new(random);
    (0..random.u8(..3)).for_each(|_| older.evolve(random));
    let mut newer = older.clone();
    (0..random.u8(1..3)).for_each(|_| newer.evolve(random));
    if is_breaking {
        newer.break_from(&mut older, random);
    }
    [older, newer]
}

fn layout(seed: u64) -> String {
    let is_breaking = seed % 2 == 1;
    let [old, new] = versions(&mut Rng::with_seed(seed), is_breaking);
    let side = |own: &Layout, other, module| {
        format!("({}, {})", own.value_from(own, module), own.value_from(other, module))
    };
    let (modules, sides) = (
        old.module("old") + &new.module("new"),
        [side(&old, &new, "old"), side(&new, &old, "new")],
    );
    format!(
        "#[test] fn layout_{seed}() {{ {modules} check_layouts({is_breaking}, {}, {}); }}\n",
        sides[0], sides[1]
    )
}

/// Two kinds that both have, one that only the older has, and one that only the newer has.
fn set(seed: u64) -> String {
    let random = &mut Rng::with_seed(!seed);
    let (is_retagged, is_changed) = (seed % 6 == 1, seed % 6 > 3);
    let kinds = [versions(random, false), versions(random, is_changed)];
    let (mut items, mut sides) = (String::new(), Vec::new());
    for (own, set) in ["Old", "New"].into_iter().enumerate() {
        let second_tag = if is_retagged { 20 + own } else { 2 };
        let mut samples = format!("({set}::Own{own}(1), None),");
        for (kind, versions) in ["A", "B"].into_iter().zip(&kinds) {
            let (module, layout) = (format!("{kind}{own}").to_lowercase(), &versions[own]);
            let [sent, received] =
                [layout, &versions[1 - own]].map(|sender| layout.value_from(sender, &module));
            items += &layout.module(&module);
            samples += &format!("({set}::{kind}({sent}), Some({set}::{kind}({received}))),");
        }
        let only_tag = 10 + own;
        items += &format!(
            "bluebell::layout! {{ enum {set} {{ A(a{own}::Message) = 1, B(b{own}::Message) = {second_tag}, Own{own}(u8) = {only_tag} }} }}"
        );
        sides.push(format!("({set}::DESCRIPTION, &[{samples}])"));
    }
    format!(
        "#[test] fn set_{seed}() {{ {items} check_messages({}, {}); }}\n",
        is_retagged || is_changed,
        sides.join(",")
    )
}

fn main() {
    let tests: String = (0..LAYOUTS).map(layout).chain((0..SETS).map(set)).collect();
    let directory = env::var_os("OUT_DIR").expect("cargo names the directory");
    fs::write(Path::new(&directory).join("pairs.rs"), tests).expect("it can be written");
    println!("cargo::rerun-if-changed=generate");
}
