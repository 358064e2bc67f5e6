//! Logs, through the sources of `bluebell decode`.
//!
//! An entry is whole and prints no control character. A WQE's hex decodes to itself. What is found
//! does not depend on how the reads were cut, and nothing before it can hide a whole dump.

#[path = "../../../src/bin/bluebell/decode/assembler.rs"]
mod assembler;
#[path = "../../../src/bin/bluebell/decode/dump.rs"]
mod dump;
#[path = "../../../src/bin/bluebell/decode/header.rs"]
mod header;
#[path = "../../../src/bin/bluebell/decode/lines.rs"]
mod lines;
#[path = "../../../src/bin/bluebell/decode/render.rs"]
mod render;
#[path = "../../../src/bin/bluebell/decode/ring.rs"]
mod ring;
#[path = "../../../src/bin/bluebell/decode/row.rs"]
mod row;
#[path = "../../../src/bin/bluebell/decode/scanner.rs"]
mod scanner;
#[path = "../../../src/bin/bluebell/decode/source.rs"]
mod source;

use std::io::Read;

use self::dump::{CQE_BYTES, Entry, Found, MAX_WQE_BYTES, Shape};
use crate::output::{BAD, HEADING};
use crate::{Input, Tally};

const HEADERS: [&str; 10] = [
    "mlx5: node7: got completion with error:",
    "mlx5_1:dump_cqe:262:(pid 0): dump error cqe",
    "infiniband mlx5_1: dump_cqe:277:(pid 0): WC error: 10, Message: remote access error",
    "mlx5_core 0000:17:00.0 eth4: Error cqe on cqn 0x12, ci 0x3, qn 0x4321, opcode 0xd",
    "MLX5 Error CQE: at [0x7f0000c0e000], len=64",
    "MLX5 Error CQ: at [0x7f0000c0e000], len=128",
    "MLX5 Error SQ: at [0x7f0000c0e000], len=128",
    "MLX5 Error RQ: at [0x7f0000c0e000], len=",
    "dump wqe at 0x10",
    "WQE DUMP: WQ size 1024 WQ cur size 0, WQE index 0x1, len: 64",
];

const PHRASES: [&str; 12] = [
    "message repeated 2 times: [ ",
    "last message repeated ",
    "Dec 25 08:00:01 node7 kernel: ",
    "[1,7]<stderr>: ",
    "[  812.004211] ",
    "cqe_dump: ",
    "\x1b[01;31m",
    "^[[0m",
    "#033[K#012",
    " | ................",
    "00000000 ",
    "\n",
];

/// A WRITE that failed with a remote access error.
fn error_cqe() -> Vec<u8> {
    let tail = [0x88, 0x13, 0x08, 0, 0x12, 0x34, 0, 1, 0x5e, 0xd2];
    [&[0; CQE_BYTES - 10][..], &tail].concat()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(digit).collect()
}

fn digit(value: u8) -> char {
    char::from_digit(value.into(), 16).unwrap()
}

fn rows(bytes: &[u8], width: usize, has_offsets: bool) -> String {
    let rows = bytes.chunks(16).enumerate().map(|(index, row)| {
        let offset = if has_offsets { format!("{:08x}: ", index * 16) } else { String::new() };
        offset + &row.chunks(width).map(hex).collect::<Vec<_>>().join(" ") + "\n"
    });
    rows.collect()
}

/// Drivers' words and rows, mixed with any bytes at all.
fn log(input: &mut Input<'_>) -> Vec<u8> {
    let mut log = Vec::new();
    while !input.is_empty() {
        let mut piece = match input.below(8) {
            0 | 1 => {
                let len = input.below(64);
                input.bytes(len).to_vec()
            }
            2 => input.pick(&PHRASES).into(),
            3 => format!("{}\n", input.pick(&HEADERS)).into(),
            4 => input.pick(&HEADERS).into(),
            choice => {
                let mut bytes = if choice == 5 { error_cqe() } else { vec![0; 64] };
                if choice > 5 {
                    // A WQE's opcode and size, or a CQE's opcode.
                    (bytes[3], bytes[7], bytes[63]) =
                        (input.any(), input.below(6) as u8, input.any());
                }
                input.spoil(&mut bytes);
                match input.below(4) {
                    0 => rows(&bytes, 4, false),
                    1 => rows(&bytes, 1, true),
                    2 => hex(&bytes) + "\n",
                    _ => rows(&bytes, 1 << input.below(4), input.flag()),
                }
                .into()
            }
        };
        input.spoil(&mut piece);
        log.append(&mut piece);
    }
    log
}

fn scan(log: impl Read, bare_is_wqe: bool) -> Vec<Found> {
    let (mut lines, mut scanner) = (lines::Lines::new(log), scanner::Scanner::new(bare_is_wqe));
    let mut found = Vec::new();
    while let Some((number, text)) = lines.next().unwrap() {
        assert!(text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()), "{text:?}");
        found.extend(scanner.line(number, text));
    }
    found.extend(scanner.finish());
    found
}

fn entries(found: &[Found]) -> Vec<(u64, &[u8])> {
    let entries = found.iter().filter_map(|found| match found {
        Found::Entry(entry) => Some((entry.line, &entry.bytes[..])),
        Found::Damaged { .. } => None,
    });
    entries.collect()
}

pub fn run(input: &mut Input<'_>) -> Tally {
    let (bare_is_wqe, cut) = (input.rarely(), input.rarely().then(|| input.any::<u16>()));
    let mut log = log(input);
    let last = [&[7; 8], &error_cqe()[8..]].concat();
    log.extend(format!("\nthe end\n{}\n{}", HEADERS[0], rows(&last, 4, false)).bytes());

    let found = scan(&log[..], bare_is_wqe);
    let is_utf16 = log.starts_with(&[0xff, 0xfe]) || log.starts_with(&[0xfe, 0xff]);
    let show = || String::from_utf8_lossy(&log);
    assert!(is_utf16 || entries(&found).iter().any(|entry| entry.1 == last), "{}", show());
    if let Some(cut) = cut {
        let (first, second) = log.split_at(usize::from(cut) % log.len());
        assert_eq!(entries(&scan(first.chain(second), bare_is_wqe)), entries(&found));
    }

    let mut tally = Tally::default();
    for found in &found {
        let (Found::Entry(Entry { line, .. }) | Found::Damaged { line, .. }) = found;
        assert!((1..=log.len() as u64).contains(line));
        match found {
            Found::Entry(entry) => {
                // The last one is always the same, and printing is most of the work.
                if entry.bytes != last {
                    check(entry);
                    tally.accepted += 1;
                }
            }
            Found::Damaged { reason, .. } => {
                assert!(!reason.contains(char::is_control), "{reason:?}");
                tally.refused += 1;
            }
        }
    }
    tally
}

fn check(entry: &Entry) {
    let digits = hex(&entry.bytes);
    let kind = match entry.shape {
        Shape::Cqe => {
            assert_eq!(entry.bytes.len(), CQE_BYTES);
            "cqe"
        }
        Shape::Wqe => {
            assert!(entry.bytes.len() <= MAX_WQE_BYTES);
            assert_eq!(entries(&scan(digits.as_bytes(), true)), [(1, &entry.bytes[..])]);
            "wqe"
        }
    };
    assert_eq!(render::json(entry)[kind], digits);
    let styles = [format!("{BAD}"), format!("{HEADING}"), format!("{BAD:#}"), "\n".into()];
    let text = render::Text(entry).to_string();
    let plain = styles.iter().fold(text, |text, style| text.replace(style, ""));
    assert!(!plain.bytes().any(|byte| byte.is_ascii_control()), "{plain:?}");
}

#[test]
fn a_dump_may_span_the_first_line_feed_after_lone_carriage_returns() {
    let log = format!("\r\r\rdump error cqe\n{}", rows(&[0; 16], 4, false));
    let found = scan(log.as_bytes(), false);
    assert!(matches!(&found[..], [Found::Damaged { reason, .. }] if reason.contains("16 of 64")));
}
