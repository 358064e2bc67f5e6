//! `bluebell decode` on whole dumps, however they were pasted.

use serde_json::{Value, json};

use crate::logs::*;
use crate::support::run_with_input;

#[track_caller]
fn assert_fields(object: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&object[name], value, "{name} in {object}");
    }
}

#[test]
fn an_error_cqe_is_given_field_by_field() {
    let log = format!("starting\n{}", libmlx5(0x1_2345).join("\n"));
    let expected = json!({
        "kind": "cqe", "line": 2, "side": "requester", "syndrome": 0x13, "vendor_syndrome": 0x88, "qpn": 0x1_2345,
        "wqe_counter": 0x1abc, "wqe_op": "write", "user_index": 0x45, "error": "remote access error",
    });
    assert_fields(&decode(&log).objects()[0], expected);

    let text = run_with_input(&["decode"], &log).stdout;
    for words in [
        "line 2: error CQE, remote access error",
        "0x12345 (74565)",
        "usual causes",
        "not covered by the rkey",
    ] {
        assert!(text.contains(words), "{words:?} is not in\n{text}");
    }
}

#[test]
fn a_responder_error_with_an_unknown_syndrome_keeps_its_codes() {
    let mut cqe = error_cqe(9);
    (cqe[55], cqe[63]) = (0x7b, 0xe1);
    let outcome = decode(headed(LIBMLX5_HEADER, word_rows(&cqe)).join("\n"));
    assert_fields(
        &outcome.objects()[0],
        json!({ "side": "responder", "syndrome": 0x7b, "error": null, "wqe_op": null }),
    );
}

#[test]
fn every_wqe_that_libmlx5_wrote_decodes_to_what_was_posted() {
    let vectors = include_str!("../../hw/mlx5/tests/libmlx5-send.jsonl").lines();
    let vectors: Vec<Value> = vectors.map(|line| serde_json::from_str(line).unwrap()).collect();
    let input: Vec<_> = vectors.iter().map(|vector| vector["wqe"].as_str().unwrap()).collect();
    let outcome = run_with_input(&["decode", "--wqe", "--json"], input.join("\n"));
    assert_eq!((outcome.objects().len(), outcome.status), (700, 0), "{}", outcome.stderr);
    for (decoded, mut posted) in outcome.objects().iter().zip(vectors) {
        // A WQE does not show its ring or its doorbell, and libmlx5 leaves out empty segments.
        posted
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["ring_wqebbs", "doorbell", "half"].contains(&name.as_str()));
        if let Some(Value::Array(segments)) = posted.get_mut("segments") {
            segments.retain(|segment| segment["len"] != 0);
        }
        assert_fields(decoded, posted);
    }
}

#[test]
fn every_driver_is_read_behind_every_prefix_with_or_without_its_header() {
    let prefixes: [fn(usize) -> String; 14] = [
        |_| String::new(),
        |_| "> > ".into(),
        |_| "[1,12]<stderr>:".into(),
        |_| "  10: ".into(),
        |_| "[40] ".into(),
        |line| format!("[ 5968.51945{line}] "),
        |line| format!("[Mon Jun 19 11:17:2{line} 2017] "),
        |line| format!("Dec 0{line} 10:00:5{line} db-3 kernel: "),
        |line| format!("2024-02-1{line}T23:59:59.0{line}+00:00 cafe job[812]: "),
        |line| format!("job.log:12{line}:"),
        |line| format!("    4{line}\t"),
        |line| format!("4,90{line},1234567{line},-;"),
        |line| format!("2024013{line} "),
        |line| if line < 2 { "[Jun19 11:17] ".into() } else { format!("[  +0.00000{line}] ") },
    ];
    for prefix in prefixes {
        for first_line in [0, 1] {
            let dumps = every_driver(7).into_iter();
            let lines = dumps.flat_map(|dump| dump.into_iter().enumerate().skip(first_line));
            let log: String =
                lines.map(|(index, line)| format!("{}{line}\n", prefix(index))).collect();
            assert_decodes(&log, &[7; 6]);
        }
    }
}

#[test]
fn what_grep_puts_before_a_match_and_its_context_names_nobody() {
    for file in ["", "job.log", "logs/slurm-41.out", "job.o4411", "/var/log/messages"] {
        for (matching, first_line) in [(0, 0), (4, 0), (4, 1)] {
            let mark = |index: usize, number: usize| {
                let separator = if index == matching { ':' } else { '-' };
                let mark = format!("{file}{separator}{number}{separator}");
                mark.trim_start_matches(separator).to_owned()
            };
            for dump in every_driver(7) {
                let lines = dump.iter().enumerate().skip(first_line);
                let log: String = lines
                    .map(|(index, line)| format!("{}{line}\n", mark(index, 98 + index)))
                    .collect();
                assert_decodes(&log, &[7]);
            }
            let lines = (first_line..5).flat_map(|index| [(index, 1), (index, 2)]).zip(98..);
            let lines = lines.map(|((index, rank), number)| {
                format!("{}{rank}: {}\n", mark(index, number), libmlx5(rank)[index])
            });
            assert_decodes(&lines.collect::<String>(), &[1, 2]);
        }
    }
}

#[test]
fn a_prefix_that_counts_lines_does_not_part_a_header_from_its_rows() {
    let prefixes: [fn(usize) -> String; 5] = [
        |line| format!("{line}: "),
        |line| format!("stderr-{line}-"),
        |line| format!("[{line}] "),
        |line| format!("seq={line} msg="),
        |line| format!("{{\"__CURSOR\":\"s=7f;i={line:x}\",\"MESSAGE\":\""),
    ];
    for prefix in prefixes {
        let lines = every_driver(7).concat().into_iter().zip(118..);
        let log: String =
            lines.map(|(line, number)| format!("{}{line}\n", prefix(number))).collect();
        assert_decodes(&log, &[7; 6]);
    }
}

#[test]
fn rows_may_be_parted_by_anything_or_by_no_line_break_at_all() {
    for parting in [
        "\n\n",
        "\n>\n",
        "\nstep 12 of 40, loss 0.25\n",
        " ",
        "#012",
        "\\n",
        "<br>\n",
        "\nsend completion with error: flushed\n",
    ] {
        assert_decodes(&every_driver(7).concat().join(parting), &[7; 6]);
    }
}

#[test]
fn other_output_may_be_glued_to_a_row() {
    for glued in [
        "[1496344648.549828] [host:14872:0] failed",
        "1496344648.5",
        "benchmark done",
        " 12 packets",
        "\\n\"}",
    ] {
        let log: String =
            every_driver(7).iter().map(|dump| format!("{}{glued}\n", dump.join("\n"))).collect();
        assert_decodes(&log, &[7; 6]);
    }
    let mut dump = libmlx5(7);
    dump[2].insert_str(0, "step done");
    assert_decodes(&dump.join("\n"), &[7]);
    assert_decodes(&format!("{}{}", libmlx5(7).join("\n"), libmlx5(8).join("\n")), &[7, 8]);
}

#[test]
fn a_damaged_header_does_no_harm() {
    for header in [
        "mlx5: node7: got compl",
        "etion with error:",
        "mlx5: mlx5: node7: node8: got completion with error",
    ] {
        assert_decodes(&headed(header, word_rows(&error_cqe(7))).join("\n"), &[7]);
    }
}

#[test]
fn rows_that_mail_wrapped_are_put_together() {
    for (dump, tail) in [(&every_driver(7)[3], 9), (&libmlx5(7), 9), (&libmlx5(7), 27)] {
        let wrap = |row: &String| {
            format!("> [ 12.5] {}\n>    {}\n", &row[..row.len() - tail], &row[row.len() - tail..])
        };
        assert_decodes(&dump[1..].iter().map(wrap).collect::<String>(), &[7]);
    }
}

#[test]
fn a_row_may_be_wrapped_inside_a_group() {
    for dump in &every_driver(7)[..5] {
        let inside =
            |at: &usize| dump[4].as_bytes()[at - 1..=*at].iter().all(u8::is_ascii_hexdigit);
        let columns: Vec<_> = (dump[4].len() - 34..dump[4].len()).filter(inside).collect();
        for prefix in ["", "[  812.004211] "] {
            let wrap = |row: &String, at| format!("{prefix}{}\n{}\n", &row[..at], &row[at..]);
            let rows = |at| dump[1..].iter().map(|row| wrap(row, at)).collect::<String>();
            let log = columns.iter().map(|at| format!("{prefix}{}\n{}", dump[0], rows(*at)));
            assert_decodes(&log.collect::<String>(), &vec![7; columns.len()]);
        }
    }
}

#[test]
fn rows_that_syslog_folded_are_unfolded() {
    let rows = word_rows(&error_cqe(0x100));
    for fold in [
        format!("db job: message repeated 2 times: [ {}]", rows[0]),
        "db last message repeated 2 times".into(),
    ] {
        assert_decodes(
            &format!("db job: {LIBMLX5_HEADER}\ndb job: {}\n{fold}\ndb job: {}", rows[0], rows[3]),
            &[0x100],
        );
    }
}

#[test]
fn the_dumps_of_several_ranks_are_untangled() {
    let prefixes: [fn(u32) -> String; 4] = [
        |rank| format!("[1,{rank}]<stderr>:"),
        |rank| format!("{rank}: "),
        |rank| format!("[{rank}] "),
        |rank| format!("Jun  1 10:00:0{rank} node{rank} job: "),
    ];
    for prefix in prefixes {
        for first_line in [0, 1] {
            let lines = (first_line..5)
                .flat_map(|line| [1, 2, 3].map(|rank| prefix(rank) + &libmlx5(rank)[line]));
            assert_decodes(&lines.collect::<Vec<_>>().join("\n"), &[1, 2, 3]);
        }
    }
}

#[test]
fn bare_hex_is_read_in_any_grouping() {
    let cqe = error_cqe(7);
    let c_array = cqe.map(|byte| format!("{byte:#04x}")).join(", ");
    let lines_of =
        |len, width| cqe.chunks(len).map(|line| groups(line, width) + "\n").collect::<String>();
    let forms = [
        hex(&cqe),
        format!("0x{}", hex(&cqe)),
        format!("cqe={}", hex(&cqe)),
        hex(&[[0; 64], cqe].concat()),
        c_array,
    ];
    let groupings = [(64, 1), (64, 4), (16, 16), (32, 32), (16, 8), (16, 2), (8, 1), (4, 4)];
    for log in forms.into_iter().chain(groupings.map(|(len, width)| lines_of(len, width))) {
        assert_decodes(&log, &[7]);
    }
}

#[test]
fn a_pasted_successful_cqe_is_explained() {
    let mut cqe = [0; 64];
    cqe[36..40].copy_from_slice(&0xfeed_u32.to_be_bytes());
    (cqe[47], cqe[59], cqe[61], cqe[63]) = (200, 5, 9, 0x31);
    let expected = json!({ "side": "responder", "imm": 0xfeed, "byte_count": 200, "qpn": 5, "wqe_counter": 9, "syndrome": null });
    assert_fields(&decode(hex(&cqe)).objects()[0], expected);
}

/// A send of 18 inline header bytes and one segment, at counter 0x1abc of queue 7, padded to two blocks.
fn ethernet_wqe() -> Vec<u8> {
    let mut wqe = unhex(
        "001abc0a 00000704 00000008 00000000  00000000 c0000000 00000000 0012a1a2
         a3a4a5a6 b1b2b3b4 b5b68100 00050800  0000002e 00000900 00000001 00002000"
            .replace('\n', "")
            .as_str(),
    );
    wqe.resize(128, 0);
    wqe
}

fn ethernet_fields() -> Value {
    json!({
        "kind": "wqe", "op": "send", "producer": 0x1abc, "checksum_flags": 0xc0,
        "inline_headers": "a1a2a3a4a5a6b1b2b3b4b5b6810000050800",
        "segments": [{ "addr": 0x1_0000_2000_u64, "len": 46, "lkey": 0x900 }],
    })
}

#[test]
fn the_wqe_after_an_mlx5e_error_is_read_as_ethernet_even_without_its_header() {
    for header in
        ["WQE DUMP: WQ size 1024 WQ cur size 0, WQE index 0x2bc, len: 128", "MP: WQ size 1024"]
    {
        let outcome = decode(
            [every_driver(7)[4].clone(), headed(header, byte_rows(&ethernet_wqe()))]
                .concat()
                .join("\n"),
        );
        assert_eq!((outcome.objects().len(), outcome.stderr.as_str()), (2, ""));
        assert_fields(&outcome.objects()[1], ethernet_fields());
    }
}

#[test]
fn dpdk_rings_yield_the_error_and_the_wqe_that_failed() {
    let mut success = error_cqe(7);
    success[63] = 0;
    let mut sends = vec![0; 8 * 64];
    sends[4 * 64..6 * 64].copy_from_slice(&ethernet_wqe());
    let log = [
        dpdk("CQ", &[success, error_cqe(7), [0xf0; 64]].concat()),
        dpdk("SQ", &sends),
        dpdk("RQ", &[0; 128]),
    ];
    let outcome = decode(log.concat().join("\n"));
    assert_eq!((outcome.objects().len(), outcome.stderr.as_str()), (2, ""));
    assert_fields(&outcome.objects()[0], json!({ "line": 6, "syndrome": 0x13 }));
    assert_fields(&outcome.objects()[1], ethernet_fields());
}

#[test]
fn a_broken_wqe_is_decoded_as_far_as_it_goes() {
    let inline_too_long = "0000000a 00000702 00000000 00000000 80000040 01020304 05060708 090a0b0c";
    let no_remote_segment = "00000008 00000701 00000000 00000000";
    let outcome =
        run_with_input(&["decode", "--wqe"], format!("{inline_too_long}\n{no_remote_segment}"));
    assert!(outcome.stdout.contains("inline data runs past"), "{outcome:?}");
    assert!(outcome.stdout.contains("leaves out a segment"), "{outcome:?}");
}
