//! Reads `/sys`, where any file may be missing or closed to us.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// An attribute is at most a page.
const MAX_ATTRIBUTE: u64 = 4096;

/// A directory in `/sys`, or in a copy of it.
#[derive(Clone, Debug)]
pub struct Node(PathBuf);

impl Node {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// The name of what the node links to, such as a PCI address.
    pub fn target_name(&self) -> Option<String> {
        Some(fs::read_link(&self.0).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    /// The names in the directory, sorted.
    pub fn children(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.0.join(name)).ok()?.take(MAX_ATTRIBUTE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(name)?).trim().to_owned())
    }

    /// A hexadecimal attribute, as in `0x7fff` or `0c42:a103:0001:0002`.
    pub fn hex(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(&self.text(name)?.trim_start_matches("0x").replace(':', ""), 16).ok()
    }

    /// The number that an attribute starts with, as in `16.0 GT/s PCIe` or `4: ACTIVE`.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.split([' ', ':']).next()?.parse().ok()
    }
}
