//! The lines with which drivers announce a dump.

use bluebell_mlx5::explain::Transport::{self, Connected, Ethernet};

/// What the rows after a header hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Cqe,
    Wqe,
    CompletionRing,
    SendRing,
    ReceiveRing,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub content: Content,
    pub transport: Transport,
    /// The dump's length, where the header states it.
    pub len: Option<usize>,
    /// False for what may be the tail of a damaged header.
    pub certain: bool,
}

/// The words of a header; what must also be on the line for it to be certain; and what follows.
const PATTERNS: &[(&str, &str, Content, Transport)] = &[
    // libmlx5: `cq.c`, `mlx5_parse_cqe`, and `qp.c`, `dump_wqe`.
    ("with error:", "mlx5: ", Content::Cqe, Connected),
    ("dump wqe at", "", Content::Wqe, Connected),
    // Linux's mlx5_ib, old and new: `cq.c`, `dump_cqe`.
    ("dump error cqe", "", Content::Cqe, Connected),
    ("wc error:", "dump_cqe", Content::Cqe, Connected),
    // Linux's mlx5e: `mlx5e_dump_error_cqe` and `mlx5_wq_cyc_wqe_dump`.
    ("error cqe on cqn", ", ci", Content::Cqe, Ethernet),
    ("wqe dump:", "", Content::Wqe, Ethernet),
    // DPDK, old and new: `mlx5_tx_error_cqe_handle` dumps whole rings to a file.
    ("error cqe: at", "", Content::Cqe, Ethernet),
    ("error cq: at", "", Content::CompletionRing, Ethernet),
    ("error sq: at", "", Content::SendRing, Ethernet),
    ("error rq: at", "", Content::ReceiveRing, Ethernet),
];

/// Each header on a line, in order, with the positions where its words start and end.
pub fn find_all(line: &str) -> Vec<(usize, usize, Header)> {
    let mut headers = Vec::new();
    if !line.contains("error") && !line.contains("wqe") {
        return headers;
    }
    for &(words, confirmation, content, transport) in PATTERNS {
        let certain = line.contains(words) && line.contains(confirmation);
        for (start, _) in line.match_indices(words) {
            let end = start + words.len();
            // UCX and others follow the same words with a message, perhaps between another process's rows.
            if !certain && !line[end..].trim_start().is_empty() {
                continue;
            }
            let len = if transport == Ethernet { stated_len(&line[end..]) } else { None };
            headers.push((start, end, Header { content, transport, len, certain }));
        }
    }
    headers.sort_by_key(|&(start, ..)| start);
    headers
}

/// Reads `len: 64` or `len=64` from the rest of a header. A length that is not whole entries was cut short.
fn stated_len(rest: &str) -> Option<usize> {
    let (_, number) = rest[..rest.len().min(80)].split_once(", len")?;
    let mut digits =
        number.trim_start_matches([':', '=', ' ']).split(|c: char| !c.is_ascii_digit());
    digits.next()?.parse().ok().filter(|len| *len > 0 && len % 64 == 0)
}
