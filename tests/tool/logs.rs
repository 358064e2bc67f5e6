//! Prints made-up entries as each driver would.

use serde_json::Value;

use crate::support::{Outcome, run_with_input};

pub const LIBMLX5_HEADER: &str = "mlx5: node7: got completion with error:";

/// A WRITE that failed with a remote access error, at WQE counter 0x1abc.
pub fn error_cqe(qpn: u32) -> [u8; 64] {
    let mut cqe = [0; 64];
    cqe[35] = qpn as u8;
    cqe[54..57].copy_from_slice(&[0x88, 0x13, 0x08]);
    cqe[57..60].copy_from_slice(&qpn.to_be_bytes()[1..]);
    cqe[60..].copy_from_slice(&[0x1a, 0xbc, 0x5e, 0xd2]);
    cqe
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unhex(digits: &str) -> Vec<u8> {
    let digits = digits.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

pub fn groups(bytes: &[u8], width: usize) -> String {
    bytes.chunks(width).map(hex).collect::<Vec<_>>().join(" ")
}

/// Rows as libmlx5 and old kernels print them.
pub fn word_rows(bytes: &[u8]) -> Vec<String> {
    bytes.chunks(16).map(|row| groups(row, 4)).collect()
}

/// Rows as the kernel's `print_hex_dump` prints them.
pub fn byte_rows(bytes: &[u8]) -> Vec<String> {
    bytes
        .chunks(16)
        .enumerate()
        .map(|(index, row)| format!("{:08x}: {}", index * 16, groups(row, 1)))
        .collect()
}

/// A dump as DPDK's `rte_hexdump` prints it.
pub fn dpdk(title: &str, bytes: &[u8]) -> Vec<String> {
    let text = |row: &[u8]| -> String {
        row.iter().map(|&b| if b.is_ascii_graphic() { b as char } else { '.' }).collect()
    };
    let rows = byte_rows(bytes).into_iter().zip(bytes.chunks(16));
    let rows = rows.map(|(hex, row)| format!("{} | {}", hex.to_uppercase(), text(row))).collect();
    headed(&format!("MLX5 Error {title}: at [0x7f0000c0e000], len={}", bytes.len()), rows)
}

pub fn headed(header: &str, mut rows: Vec<String>) -> Vec<String> {
    rows.insert(0, header.to_owned());
    rows
}

pub fn libmlx5(qpn: u32) -> Vec<String> {
    headed(LIBMLX5_HEADER, word_rows(&error_cqe(qpn)))
}

/// The same CQE from every driver.
pub fn every_driver(qpn: u32) -> Vec<Vec<String>> {
    let cqe = error_cqe(qpn);
    let labelled = byte_rows(&cqe).iter().map(|row| format!("cqe_dump: {row}")).collect();
    vec![
        libmlx5(qpn),
        headed("mlx5_1:dump_cqe:262:(pid 0): dump error cqe", word_rows(&cqe)),
        headed("infiniband mlx5_1: dump_cqe:272:(pid 0): dump error cqe", byte_rows(&cqe)),
        headed(
            "infiniband mlx5_1: dump_cqe:277:(pid 0): WC error: 10, Message: remote access error",
            labelled,
        ),
        headed(
            "mlx5_core 0000:17:00.0 eth4: Error cqe on cqn 0x12, ci 0x3, qn 0x4321, opcode 0xd",
            byte_rows(&cqe),
        ),
        dpdk("CQE", &cqe),
    ]
}

pub fn decode(log: impl AsRef<[u8]>) -> Outcome {
    run_with_input(&["decode", "--json"], log)
}

/// The hex of each entry that was decoded.
pub fn entries(outcome: &Outcome) -> Vec<String> {
    let bytes =
        |object: &Value| object[object["kind"].as_str().unwrap()].as_str().unwrap().to_owned();
    outcome.objects().iter().map(bytes).collect()
}

/// Checks that a log holds exactly the error CQEs of these queues, and nothing to complain of.
#[track_caller]
pub fn assert_decodes(log: &str, qpns: &[u32]) {
    let outcome = decode(log);
    let expected: Vec<_> = qpns.iter().map(|&qpn| hex(&error_cqe(qpn))).collect();
    assert_eq!(
        (entries(&outcome), outcome.stderr.as_str(), outcome.status),
        (expected, "", 0),
        "\n{log}"
    );
}

/// The most memory that a running process has had resident.
pub fn peak_kib(child: &std::process::Child) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse().unwrap()
}
