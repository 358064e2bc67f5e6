//! The copy of the checkout that holds the mutants.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::sample::Mutant;
use super::weave::{Woven, weave};
use crate::workspace::{self, output, root};

const CRATE_ROOTS: [&str; 2] = ["src/lib.rs", "hw/mlx5/src/lib.rs"];
const FEATURES: &str = "#![feature(core_intrinsics, const_eval_select)] #![allow(warnings)]";

pub struct Tree {
    pub path: PathBuf,
}

/// Some bytes of a file that an error speaks of.
#[derive(Deserialize)]
struct Blame {
    file_name: String,
    byte_start: usize,
    is_primary: bool,
}

impl Tree {
    pub fn copy() -> Result<Self> {
        let tree = Self { path: workspace::target().join("mutants/tree") };
        let mut list = Command::new("git");
        list.args(["ls-files", "--cached", "--others", "--exclude-standard"]).current_dir(root());
        let (files, copied) = (output(&mut list)?, tree.path.with_file_name("copied.txt"));
        for file in fs::read_to_string(&copied).unwrap_or_default().lines() {
            if !root().join(file).exists() && tree.path.join(file).exists() {
                fs::remove_file(tree.path.join(file))?;
            }
        }
        for file in files.lines().filter(|file| root().join(file).exists()) {
            let mut text = fs::read_to_string(root().join(file))?;
            if CRATE_ROOTS.contains(&file) {
                text = [FEATURES, &text, include_str!("switch.rs")].concat();
            }
            tree.write(file, &text)?;
        }
        fs::write(copied, files)?;
        Ok(tree)
    }

    /// A file that is the same is left alone, so that Cargo does not build it again.
    fn write(&self, file: &str, text: &str) -> Result<()> {
        let path = self.path.join(file);
        if !fs::read_to_string(&path).is_ok_and(|old| old == text) {
            fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
            fs::write(path, text)?;
        }
        Ok(())
    }

    pub fn cargo(&self) -> Command {
        let mut cargo = workspace::cargo();
        cargo.current_dir(&self.path).env("CARGO_TARGET_DIR", self.path.join("target"));
        cargo.env("RUSTC_BOOTSTRAP", "bluebell,bluebell_mlx5");
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
    }

    /// Weaves in the mutants that compile, and gives those.
    pub fn weave<'a>(&self, sample: &'a [Mutant]) -> Result<Vec<&'a Mutant>> {
        let mut files = BTreeMap::<&str, Vec<&Mutant>>::new();
        sample.iter().for_each(|mutant| files.entry(&mutant.file).or_default().push(mutant));
        loop {
            let mut woven = BTreeMap::<&str, Woven>::new();
            for (&file, mutants) in &mut files {
                let new = weave(&fs::read_to_string(root().join(file))?, mutants)?;
                mutants.retain(|mutant| new.places.iter().any(|(id, _)| *id == mutant.id));
                self.write(file, &new.text)?;
                woven.insert(file, new);
            }
            let errors = self.check()?;
            if errors.is_empty() {
                return Ok(files.into_values().flatten().collect());
            }
            let culprit = |blame: &Blame| {
                let places = woven.get(blame.file_name.as_str())?.places.iter();
                let around = places.filter(|(_, place)| place.contains(&blame.byte_start));
                around.min_by_key(|(_, place)| place.len()).map(|(id, _)| *id)
            };
            // A match that has lost an arm is blamed at its head.
            let next_arm = |blame: &Blame| {
                let file = blame.file_name.as_str();
                let is_arm =
                    |id| files[file].iter().any(|it| it.id == id && it.genre == "MatchArm");
                let mut places = woven.get(file)?.places.iter();
                places
                    .find(|(id, place)| place.start > blame.byte_start && is_arm(*id))
                    .map(|(id, _)| *id)
            };
            let culprits = errors.iter().filter_map(|blames| {
                blames.iter().find_map(culprit).or_else(|| next_arm(blames.first()?))
            });
            let culprits: Vec<usize> = culprits.collect();
            ensure!(!culprits.is_empty(), "{} does not compile", self.path.display());
            files.values_mut().for_each(|them| them.retain(|it| !culprits.contains(&it.id)));
        }
    }

    /// What each error of the compiler's speaks of, the main place first.
    fn check(&self) -> Result<Vec<Vec<Blame>>> {
        #[derive(Deserialize)]
        struct Line {
            message: Message,
        }
        #[derive(Deserialize)]
        struct Message {
            level: String,
            spans: Vec<Blame>,
        }

        let check = ["check", "--lib", "--package=bluebell", "--features=sim,tracing"];
        let printed = self.cargo().args(check).arg("--message-format=json").output()?.stdout;
        let lines = printed.split(|&byte| byte == b'\n');
        let messages = lines.filter_map(|line| serde_json::from_slice::<Line>(line).ok());
        let errors = messages.map(|line| line.message).filter(|it| it.level == "error");
        let mut errors: Vec<_> = errors.map(|error| error.spans).collect();
        errors.iter_mut().for_each(|blames| blames.sort_by_key(|blame| !blame.is_primary));
        Ok(errors)
    }

    fn caught(&self) -> PathBuf {
        self.path.with_file_name("caught.txt")
    }

    pub fn caught_before(&self) -> Vec<String> {
        fs::read_to_string(self.caught()).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn remember_caught(&self, keys: &[String]) -> Result<()> {
        Ok(fs::write(self.caught(), keys.join("\n"))?)
    }
}
