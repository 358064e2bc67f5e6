//! A file that is tried before a run and written after it, so that a failed run changes nothing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::Context;

pub struct Destination<'a> {
    path: &'a Path,
    /// Kept open, since closing a pipe would end its reader.
    existing: Option<File>,
}

impl<'a> Destination<'a> {
    pub fn check(path: &'a Path) -> anyhow::Result<Self> {
        let existing = match File::create_new(path) {
            Ok(_) => fs::remove_file(path).map(|()| None),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                File::options().create(true).write(true).truncate(false).open(path).map(Some)
            }
            Err(error) => Err(error),
        };
        Ok(Self { path, existing: existing.with_context(|| format!("cannot write {path:?}"))? })
    }

    pub fn write(self, text: &str) -> anyhow::Result<()> {
        let Self { path, existing } = self;
        let replace = |mut file: File| -> io::Result<()> {
            // Only a regular file can be truncated.
            let _ = file.set_len(0);
            file.write_all(text.as_bytes())
        };
        let file = existing.map_or_else(|| File::create(path), Ok);
        file.and_then(replace).with_context(|| format!("cannot write {path:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_changes_until_there_is_something_to_write() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("plot.svg");
        for (before, after) in
            [(None, "the first, and longer"), (Some("the first, and longer"), "new")]
        {
            let destination = Destination::check(&path).unwrap();
            assert_eq!(fs::read_to_string(&path).ok().as_deref(), before);
            destination.write(after).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), after);
        }
        assert!(Destination::check(&path.join("below-a-file.svg")).is_err());
    }
}
