//! The temporary directory that `SYSFS_PATH` points at.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use tempfile::TempDir;

use super::identity::BOARD_ID;
use super::os;

const PREFIX: &str = "bluebell-sim-";

#[derive(Debug)]
pub(super) struct Tree {
    root: TempDir,
    /// Held for as long as the tree is in use.
    _lock: File,
}

impl Tree {
    pub(super) fn create() -> io::Result<Self> {
        let parent = path::absolute(std::env::temp_dir())?;
        remove_abandoned(&parent);
        let root = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::open(root.path())?;
        // Where the file system has no locks, nobody can take the tree for abandoned either.
        let _ = lock.lock();
        File::create(root.path().join(BOARD_ID))?;
        Ok(Self { root, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.root.path()
    }

    /// The directory, without its lock.
    pub(super) fn open(&self) -> io::Result<File> {
        File::open(self.path())
    }
}

/// Removes the trees of earlier runs that were killed outright. A tree is locked before it is marked.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == os::user_id())
            && entry.path().join(BOARD_ID).exists();
        if is_ours && File::open(entry.path()).is_ok_and(|tree| tree.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
