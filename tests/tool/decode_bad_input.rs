//! `bluebell decode` on logs that are oddly saved, cut off, empty, huge or hostile.

use std::io::{Read, Write};

use crate::logs::*;
use crate::support::{Outcome, run_with_input, tool};

#[test]
fn how_a_log_was_saved_makes_no_difference() {
    let log = format!("r\u{e9}sultat \u{4e0a}\n{}\n", every_driver(0xabc).concat().join("\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let coloured = |escape: &str| {
        log.replace("0000", &format!("{escape}[01;31m{escape}[K0000{escape}[m")).into_bytes()
    };
    let stray = |byte: u8| if byte == b'8' { vec![0xff, byte, 0xc3] } else { vec![byte] };
    let forms = [
        log.replace('\n', "\r\n").into_bytes(),
        log.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{log}").into_bytes(),
        utf16(&format!("\u{feff}{log}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{}", log.replace('\n', "\r\n")), u16::to_be_bytes),
        utf16(&log.replace('\u{4e0a}', ""), u16::to_le_bytes),
        log.to_uppercase().into_bytes(),
        log.replace(' ', "\u{a0}").into_bytes(),
        log.replace(' ', "\t").into_bytes(),
        log.replace(' ', "&nbsp;").into_bytes(),
        coloured("\x1b"),
        coloured("^["),
        coloured("#033"),
        log.bytes().flat_map(stray).collect(),
    ];
    let expected = decode(&log);
    assert_eq!(expected.objects().len(), 6);
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(decode(form), expected, "form {index}");
    }
}

#[test]
fn a_cut_off_dump_is_reported_and_never_joined_to_the_next() {
    for (cut, next) in every_driver(1).iter().zip(every_driver(2)) {
        for (rows, next_first_line) in [(0, 0), (1, 0), (2, 0), (3, 0), (1, 1), (2, 1), (3, 1)] {
            for broken_row in ["", &cut[rows + 1][..22]] {
                let log = [
                    "start",
                    &cut[..=rows].join("\n"),
                    broken_row,
                    &next[next_first_line..].join("\n"),
                ]
                .join("\n");
                let outcome = decode(&log);
                assert_eq!(entries(&outcome), [hex(&error_cqe(2))], "\n{log}");
                let message = format!(
                    "bluebell: line 2: this CQE dump is cut off: it has {} of 64 bytes\n",
                    rows * 16
                );
                assert_eq!((outcome.stderr, outcome.status), (message, 1), "\n{log}");
            }
        }
    }
}

#[test]
fn a_dump_that_lacks_any_row_or_digit_is_not_guessed_at() {
    for dump in every_driver(1) {
        let without_row = (1..5).map(|row| [&dump[..row], &dump[row + 1..]].concat().join("\n"));
        let whole = dump.join("\n");
        let last_digit = whole.to_lowercase().rfind("d2").unwrap() + 1;
        for log in without_row.chain([
            whole[..last_digit].to_owned(),
            dump[2..].join("\n"),
            dump[1..4].join("\n"),
        ]) {
            let outcome = decode(&log);
            assert_eq!((outcome.stdout.as_str(), outcome.status), ("", 1), "\n{log}");
            assert!(
                outcome.stderr.starts_with("bluebell: line 1: this CQE dump is cut off"),
                "{outcome:?}\n{log}"
            );
        }
    }
}

#[test]
fn two_cut_off_dumps_do_not_make_one() {
    let rows = word_rows(&error_cqe(1));
    let other_rank = format!("1: {}\n1: {}\n2: {}\n2: {}", rows[0], rows[1], rows[2], rows[3]);
    let after_header = [&libmlx5(1)[..3], &libmlx5(2)[..1], &rows[2..]].concat().join("\n");
    let both_heads = [&libmlx5(1)[..3], &rows[..2]].concat().join("\n");
    let bare = format!("{}\n{}", &hex(&error_cqe(1))[..100], &hex(&error_cqe(1))[..28 + 64]);
    for log in [other_rank, after_header, both_heads, bare] {
        let outcome = decode(&log);
        assert_eq!((outcome.stdout.as_str(), outcome.status), ("", 1), "\n{log}");
        assert!(
            outcome.stderr.contains("line 1: ") && outcome.stderr.contains("cut off"),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_bad_wqe_line_is_reported_and_the_others_are_decoded() {
    let wqe = "0000000800123402000000080000000000007f00000010000000abcd00000000";
    let lines =
        [wqe, &wqe[..40], &wqe[..41], &wqe.replace("7f", "7g"), &wqe.repeat(3), "# a remark", wqe];
    let outcome = run_with_input(&["decode", "--wqe", "--json"], lines.join("\n"));
    assert_eq!((entries(&outcome), outcome.status), (vec![wqe.to_owned(); 2], 1));
    let complaints: Vec<_> = outcome.stderr.lines().map(|line| &line[10..16]).collect();
    assert_eq!(complaints, ["line 2", "line 3", "line 4", "line 5"]);
    assert!(decode(wqe.repeat(2)).stderr.contains("pass --wqe"));
}

#[test]
fn a_log_without_a_dump_says_so() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = || std::array::from_fn::<u8, 64, _>(|_| random.u8(..));
    let mut log = String::from(
        "NCCL WARN Call to ibv_reg_mr failed with error 12\n  HeaderLog: 00000000 00000000 00000000 00000000\n",
    );
    for _ in 0..200 {
        log += &format!("{}  file.tar\n{}\n", hex(&noise()), byte_rows(&noise()).join("\n"));
    }
    for log in ["", &log] {
        let stderr = "bluebell: no CQE or WQE dump found in standard input, and no failed completion or firmware command\n".into();
        assert_eq!(decode(log), Outcome { status: 1, stdout: String::new(), stderr });
    }
}

#[test]
fn a_missing_file_is_named_without_its_control_characters() {
    let outcome = run_with_input(&["decode", "no\x1b[2Jsuch.log"], "");
    assert_eq!(outcome.status, 2);
    assert!(outcome.stderr.contains("cannot open \"no\\u{1b}[2Jsuch.log\""), "{outcome:?}");
}

#[test]
fn mangled_logs_never_crash_it_or_reach_the_terminal() {
    let mut random = fastrand::Rng::with_seed(2);
    let rings = [
        dpdk("CQ", &error_cqe(7)),
        dpdk("SQ", &[7; 128]),
        headed("dump wqe at 0x10", word_rows(&[3; 64])),
    ];
    let sample = [every_driver(7).concat(), rings.concat()].concat().join("\n").into_bytes();
    let mut log = Vec::new();
    for _ in 0..1000 {
        let mut copy = sample.clone();
        for _ in 0..20 {
            let at = random.usize(..copy.len());
            let removed = at..copy.len().min(at + random.usize(..12));
            let inserted = *random
                .choice(&[
                    "",
                    "\n",
                    " ",
                    "0x",
                    ": ",
                    "\x1b]0;title\x07",
                    "\x1b[",
                    "\u{9b}",
                    "^[[",
                    " | ",
                ])
                .unwrap();
            copy.splice(removed, inserted.bytes());
        }
        log.extend(copy);
    }
    for args in [&["decode"][..], &["decode", "--wqe", "--json"]] {
        let outcome = run_with_input(args, &log);
        assert_eq!(
            outcome.status,
            1,
            "{:?}",
            outcome.stderr.lines().rev().take(3).collect::<Vec<_>>()
        );
        assert!(outcome.stdout.len() > 10_000);
        assert!((outcome.stdout + &outcome.stderr).chars().all(|c| c == '\n' || !c.is_control()));
    }
}

#[test]
fn an_endless_line_is_streamed_and_a_dump_at_its_end_is_found() {
    let mut child = tool(&["decode", "--json"]).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mebibyte = "progress".repeat(1 << 17);
    (0..72).for_each(|_| stdin.write_all(mebibyte.as_bytes()).unwrap());
    let peak_kib = peak_kib(&child);
    stdin.write_all(libmlx5(7).join(" ").as_bytes()).unwrap();
    drop(stdin);
    assert_eq!(entries(&Outcome::of(child)), [hex(&error_cqe(7))]);
    assert!(peak_kib < 64 * 1024, "{peak_kib} KiB");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, (libmlx5(7).join("\n") + "\n").repeat(5000)).unwrap();
    for format in [&[][..], &["--json"]] {
        let mut child = tool(&["decode"]).args(format).arg(log.path()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let outcome = Outcome::of(child);
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    }
}
