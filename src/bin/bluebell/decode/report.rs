//! An error that a log gives in words and numbers, with no dump.

use bluebell_mlx5::explain;

use super::command::Command;
use super::status::Status;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub line: u64,
    /// More than one where syslog folded repeats.
    pub count: u32,
    pub error: Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    Completion(Completion),
    Command(Command),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub status: Status,
    pub vendor_syndrome: Option<u32>,
    pub qpn: Option<u32>,
    pub driver: Driver,
}

/// Whose card a piece of a log speaks of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Driver {
    #[default]
    Unnamed,
    Named(&'static str),
    Several,
}

impl Driver {
    pub const MLX5: Self = Self::Named("mlx5");

    pub fn add(&mut self, other: Self) {
        if other != Self::Unnamed && other != *self {
            *self = if *self == Self::Unnamed { other } else { Self::Several };
        }
    }

    pub fn name(self) -> Option<&'static str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

impl Completion {
    /// What is known of the vendor's code. Each vendor has its own, and only mlx5's are known.
    pub fn vendor_note(&self) -> Option<String> {
        let note = explain::vendor_note(self.vendor_syndrome?.try_into().ok()?)?;
        match self.driver {
            Driver::MLX5 => Some(note.into()),
            Driver::Unnamed => Some(format!("if the card is a ConnectX: {note}")),
            _ => None,
        }
    }
}
