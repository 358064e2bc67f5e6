//! A port's error counters, grouped by what to do about them.

use super::report::Report;
use super::sysfs::Node;

struct Family {
    check: &'static str,
    /// Files in `counters/` or `hw_counters/`: InfiniBand's standard ones, mlx5's and rxe's.
    names: &'static [&'static str],
    remedy: &'static str,
}

const FAMILIES: [Family; 4] = [
    Family {
        check: "link_errors",
        names: &[
            "symbol_error",
            "link_error_recovery",
            "link_downed",
            "port_rcv_errors",
            "port_rcv_remote_physical_errors",
            "local_link_integrity_errors",
            "excessive_buffer_overrun_errors",
            "rx_icrc_encapsulated",
        ],
        remedy: "reseat or replace the cable and its transceivers, and try another switch port.",
    },
    Family {
        check: "packet_loss",
        names: &[
            "port_xmit_discards",
            "out_of_sequence",
            "packet_seq_err",
            "implied_nak_seq_err",
            "local_ack_timeout_err",
            "out_of_seq_request",
            "rcvd_seq_err",
            "completer_retry_err",
            "retry_exceeded_err",
        ],
        remedy: "packets are being dropped or a peer has died. Check the MTU along the path and, on RoCE, the \
                 switches' PFC and ECN settings.",
    },
    Family {
        check: "missing_receives",
        names: &[
            "out_of_buffer",
            "rnr_nak_retry_err",
            "rcvd_rnr_err",
            "send_rnr_err",
            "retry_rnr_exceeded_err",
        ],
        remedy: "a program is sending faster than its peer posts receives. Post more, or limit the sender with credits.",
    },
    Family {
        check: "failed_work",
        names: &[
            "req_remote_access_errors",
            "req_remote_invalid_request",
            "resp_remote_access_errors",
            "resp_local_length_error",
        ],
        remedy: "a program is using a wrong key, range or length. Give its log to `bluebell decode`.",
    },
];

pub fn examine(report: &mut Report, port: &Node) {
    let read = |name: &&'static str| {
        let count: u64 =
            port.join("counters").number(name).or_else(|| port.join("hw_counters").number(name))?;
        Some((*name, count))
    };
    let (mut present, mut clean) = (0, true);
    for Family { check, names, remedy } in FAMILIES {
        let counts: Vec<_> = names.iter().filter_map(read).collect();
        let raised: Vec<_> = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| format!("{name} {count}"))
            .collect();
        present += counts.len();
        if !raised.is_empty() {
            clean = false;
            report.warn(
                check,
                raised.join(", "),
                format!("These are totals since the driver loaded. If they rise, {remedy}"),
            );
        }
    }
    if present == 0 {
        report.fact("error_counters", "this device keeps none");
    } else if clean {
        report.ok("error_counters", format!("all {present} are zero"));
    }
}
