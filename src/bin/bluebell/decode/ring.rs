//! DPDK dumps whole rings. Of those, the error CQEs and the WQE that failed are worth explaining.

use bluebell_mlx5::explain::Transport;
use bluebell_mlx5::wqe::BLOCK_BYTES;

use super::dump::{CQE_BYTES, Found, MAX_WQE_BYTES, as_error};
use super::header::{Content, Header};
use super::row::{ROW_BYTES, Row};

#[derive(Debug)]
pub enum Ring {
    Completions {
        line: u64,
        entry: Vec<u8>,
    },
    Sends(FailedSend),
    /// A receive ring, or a send ring in which nothing is known to have failed.
    Skipped,
}

#[derive(Debug)]
pub struct FailedSend {
    start: usize,
    ring_len: usize,
    position: usize,
    line: u64,
    wqe: Vec<u8>,
    /// The ring's first bytes, where a WQE continues if it crosses the end.
    ring_start: Vec<u8>,
}

impl Ring {
    pub fn new(header: &Header, failed_wqe: Option<u16>) -> Option<Self> {
        Some(match (header.content, header.len.zip(failed_wqe)) {
            (Content::Cqe | Content::Wqe, _) => return None,
            (Content::CompletionRing, _) => Self::Completions { line: 0, entry: Vec::new() },
            (Content::SendRing, Some((ring_len, counter))) => {
                let start = usize::from(counter) * BLOCK_BYTES % ring_len;
                Self::Sends(FailedSend {
                    start,
                    ring_len,
                    position: 0,
                    line: 0,
                    wqe: Vec::new(),
                    ring_start: Vec::new(),
                })
            }
            _ => Self::Skipped,
        })
    }

    pub fn push(&mut self, row_line: u64, row: &Row) -> Option<Found> {
        match self {
            Self::Completions { line, entry } => {
                if entry.len() % CQE_BYTES == 0 {
                    entry.clear();
                    *line = row_line;
                }
                entry.extend(row);
                as_error(entry).map(|_| Found::cqe(*line, entry, Transport::Ethernet))
            }
            Self::Sends(failed) => failed.push(row_line, row),
            Self::Skipped => None,
        }
    }
}

impl FailedSend {
    fn push(&mut self, line: u64, row: &Row) -> Option<Found> {
        if self.position == self.start {
            self.line = line;
        }
        if self.position < MAX_WQE_BYTES {
            self.ring_start.extend(row);
        }
        if (self.start..self.start + MAX_WQE_BYTES).contains(&self.position) {
            self.wqe.extend(row);
        }
        self.position += ROW_BYTES;
        (self.position == self.ring_len).then(|| {
            self.wqe.append(&mut self.ring_start);
            Found::wqe(self.line, &self.wqe, Transport::Ethernet)
        })
    }
}
