//! Logs, through the sources of `bluebell decode`.
//!
//! An entry is whole and prints no control character. A WQE's hex decodes to itself. What is found
//! does not depend on how the reads were cut, and nothing before it can hide a whole dump or
//! message. A report prints no control character either, and a log with no letters has none.

#[path = "../../../src/bin/bluebell/decode/assembler.rs"]
mod assembler;
#[path = "../../../src/bin/bluebell/decode/command.rs"]
mod command;
#[path = "../../../src/bin/bluebell/decode/dump.rs"]
mod dump;
#[path = "../../../src/bin/bluebell/decode/finder.rs"]
mod finder;
#[path = "../../../src/bin/bluebell/decode/header.rs"]
mod header;
#[path = "../../../src/bin/bluebell/decode/lines.rs"]
mod lines;
#[path = "../../../src/bin/bluebell/decode/message/mod.rs"]
mod message;
#[path = "../../../src/bin/bluebell/decode/render.rs"]
mod render;
#[path = "../../../src/bin/bluebell/decode/report.rs"]
mod report;
#[path = "../../../src/bin/bluebell/decode/ring.rs"]
mod ring;
#[path = "../../../src/bin/bluebell/decode/row.rs"]
mod row;
#[path = "../../../src/bin/bluebell/decode/scanner.rs"]
mod scanner;
#[path = "../../../src/bin/bluebell/decode/source.rs"]
mod source;
#[path = "../../../src/bin/bluebell/decode/status.rs"]
mod status;
#[path = "../../../src/bin/bluebell/decode/summary.rs"]
mod summary;

use std::io::Read;

use self::dump::{CQE_BYTES, Entry, Found, MAX_WQE_BYTES, Shape};
use self::finder::{Finder, Finding};
use self::report::{Error, Report};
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

/// `#` is for a number.
const MESSAGES: [&str; 16] = [
    "[n7:812:0:#] ib_mlx5_log.c:179  Remote access error on mlx5_2:1/IB (synd 0x# vend 0x# hw_synd 0/0)",
    "[n7:812:0:#] ib_mlx5_log.c:179  RC QP 0x# wqe[#]: SEND",
    "n7:812:# NCCL WARN NET/IB: Got CQE with error (devIndex=0, wr_id=7, qp_num=#)",
    "n7:812:# NET/IB : Got completion from peer ::1<#> with error #, opcode 4, len 9, vendor err # hca irdma#",
    " Failed status #: qp_num # wr_id 2 syndrom 0x#",
    "error polling LP CQ with status RETRY EXCEEDED ERROR status number # for wr_id 1 vendor error #",
    "The InfiniBand retry count between two MPI processes",
    "RECV for CQE 0x# failed with status general error (#)",
    "rpcrdma: Send: WR flushed (#/0x#)",
    "syndrome 0x#, vendor syndrome 0x#",
    "status=# vendor_err=# IBV_WC_FATAL_ERR",
    "ALLOC_XRCD(0x#) op_mod(0x0) failed, status bad parameter(0x#), syndrome (0x#)",
    "cmd[#]: NOP(0x#) Async, timeout. Will cause a leak of a command resource",
    "command 0x# failed: fw status = 0x#",
    "mlx5dv_devx_obj_create(#) failed, syndrome #",
    "DevX INIT2RTR(UMR QP 0x#) failed, syndrome 0x#",
];
const LAST_MESSAGE: &str = "[1] Failed status 11: qp_num 987654 wr_id 0 syndrom 0x89";

/// A program's message, perhaps wrapped.
fn message(input: &mut Input<'_>) -> Vec<u8> {
    let mut text = input.pick(&MESSAGES).to_owned();
    while text.contains('#') {
        text = text.replacen('#', &input.near(12).to_string(), 1);
    }
    if input.flag() {
        text.insert(input.below(text.len()), '\n');
    }
    (text + input.pick(&["\n", " "])).into()
}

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
        let mut piece = match input.below(11) {
            0 | 1 => {
                let len = input.below(64);
                input.bytes(len).to_vec()
            }
            2 => input.pick(&PHRASES).into(),
            3 => format!("{}\n", input.pick(&HEADERS)).into(),
            4 => input.pick(&HEADERS).into(),
            8.. => message(input),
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

fn scan(log: impl Read, bare_is_wqe: bool) -> Vec<Finding> {
    let (mut lines, mut finder) = (lines::Lines::new(log), Finder::new(bare_is_wqe));
    let mut found = Vec::new();
    while let Some((number, text)) = lines.next().unwrap() {
        assert!(text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()), "{text:?}");
        finder.line(number, text);
        // As if a live log fell silent here.
        if text.ends_with('!') {
            finder.pause();
            finder.pause();
        }
        found.extend(std::iter::from_fn(|| finder.take()));
    }
    finder.finish();
    found.extend(std::iter::from_fn(|| finder.take()));
    found
}

fn entries(found: &[Finding]) -> Vec<(u64, &[u8])> {
    let entries = found.iter().filter_map(|found| match found {
        Finding::Dump(Found::Entry(entry)) => Some((entry.line, &entry.bytes[..])),
        _ => None,
    });
    entries.collect()
}

fn reports(found: &[Finding]) -> Vec<&Report> {
    let reports = found.iter().filter_map(|found| match found {
        Finding::Report(report) => Some(report),
        Finding::Dump(_) => None,
    });
    reports.collect()
}

pub fn run(input: &mut Input<'_>) -> Tally {
    let (bare_is_wqe, cut) = (input.rarely(), input.rarely().then(|| input.any::<u16>()));
    let mut log = log(input);
    let last = [&[7; 8], &error_cqe()[8..]].concat();
    log.extend(format!("\nthe end\n{}\n{}", HEADERS[0], rows(&last, 4, false)).bytes());
    log.extend(LAST_MESSAGE.bytes());

    let found = scan(&log[..], bare_is_wqe);
    let is_utf16 = log.starts_with(&[0xff, 0xfe]) || log.starts_with(&[0xfe, 0xff]);
    let show = || String::from_utf8_lossy(&log);
    assert!(is_utf16 || entries(&found).iter().any(|entry| entry.1 == last), "{}", show());
    let is_last = |report: &&Report| {
        matches!(report.error, Error::Completion(it)
            if (it.status.number(), it.vendor_syndrome, it.qpn) == (11, Some(0x89), Some(987_654)))
    };
    assert!(is_utf16 || reports(&found).last().is_some_and(is_last), "{}", show());
    if let Some(cut) = cut {
        let (first, second) = log.split_at(usize::from(cut) % log.len());
        let again = scan(first.chain(second), bare_is_wqe);
        assert_eq!((entries(&again), reports(&again)), (entries(&found), reports(&found)));
        let numbers: Vec<_> = log.iter().copied().filter(|it| !it.is_ascii_alphabetic()).collect();
        assert!(reports(&scan(&numbers[..], false)).is_empty(), "{}", show());
    }

    let (mut tally, mut summary) = (Tally::default(), summary::Summary::default());
    for found in &found {
        let line = match found {
            Finding::Dump(found) => found.line(),
            Finding::Report(report) => report.line,
        };
        assert!((1..=log.len() as u64).contains(&line));
        match found {
            // The last ones are always the same, and printing is most of the work.
            Finding::Dump(Found::Entry(entry)) if entry.bytes == last => {}
            Finding::Report(report) if is_last(&report) => {}
            Finding::Dump(Found::Entry(entry)) => {
                check(entry);
                summary.add_entry(entry);
                tally.accepted += 1;
            }
            Finding::Report(report) => {
                assert_eq!(render::report_json(report)["line"], line);
                assert_plain(render::ReportText(report));
                summary.add_report(report);
                assert!(!summary.add_report(report) && summary.is_needed());
                tally.accepted += 1;
            }
            Finding::Dump(Found::Damaged { reason, .. }) => {
                assert!(!reason.contains(char::is_control), "{reason:?}");
                tally.refused += 1;
            }
            Finding::Dump(Found::NoRows { .. }) => tally.refused += 1,
        }
    }
    assert_plain(summary);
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
    assert_plain(render::Text(entry));
}

fn assert_plain(text: impl std::fmt::Display) {
    let styles = [format!("{BAD}"), format!("{HEADING}"), format!("{BAD:#}"), "\n".into()];
    let text = text.to_string();
    let plain = styles.iter().fold(text, |text, style| text.replace(style, ""));
    assert!(!plain.bytes().any(|byte| byte.is_ascii_control()), "{plain:?}");
}

#[test]
fn a_dump_may_span_the_first_line_feed_after_lone_carriage_returns() {
    let log = format!("\r\r\rdump error cqe\n{}", rows(&[0; 16], 4, false));
    let found = scan(log.as_bytes(), false);
    assert!(
        matches!(&found[..], [Finding::Dump(Found::Damaged { reason, .. })] if reason.contains("16 of 64"))
    );
}
