//! `bluebell decode` on errors that come with no dump. The samples are made up, in each program's form.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::logs::*;
use crate::support::{Outcome, run_with_input, tool};

/// A status, the vendor's code and the queue pair.
type Codes = (u64, Option<u64>, Option<u64>);

/// Each holds one error.
#[rustfmt::skip]
const MESSAGES: &[(&str, Codes)] = &[
    // UCX
    ("[n7:812:0:815] ib_mlx5_log.c:179  Remote access error on mlx5_2:1/RoCE (synd 0x13 vend 0x88 hw_synd 0/0)\n\
      [n7:812:0:815] ib_mlx5_log.c:179  RC QP 0x1a2b wqe[9]: RDMA_READ s-- [rva 0x7f00 rkey 0x12] [rqpn 0x77 dlid=4]", (10, Some(0x88), Some(0x1a2b))),
    ("[n7:812 :0:812] ib_mlx5_log.c:132  Invalid request on mlx5_0:1/IB (synd 0x12 vend 0x8a hw_synd 0/0)\n\
      DCI QP 0x31 wqe[0]: SEND --e [rqpn 0x9 rlid 3]", (9, Some(0x8a), Some(0x31))),
    ("ib_mlx5_log.c:109  Error on QP 0x5c1 wqe[014]: Receive-no-ready retry count exceeded (synd 0x16 vend 0x87) opcode SEND", (13, Some(0x87), Some(0x5c1))),
    ("rc_verbs_iface.c:128  UCX  ERROR send completion with error: remote operation error [qpn 0x4d2 wrid 0x3vendor_err 0x89]", (11, Some(0x89), Some(0x4d2))),
    ("rc_verbs_iface.c:128  send completion with error: transport retry counter exceeded [qpn 0x4d2 wrid 0x3 vendor_err 0x81]", (12, Some(0x81), Some(0x4d2))),
    ("ud_verbs.c:305  Fatal: receive completion[3] with error on mlx5_0/0x55d0: general error, vendor_err 0x99 wr_id 0x7f10", (21, Some(0x99), None)),
    // NCCL
    ("n7:812:845 [0] transport/net_ib.cc:839 NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 5, vendor err 129", (12, Some(129), None)),
    ("n7:812:845 [0] ib_plugin.c:1105 NCCL WARN NET/IB : Got completion from peer fd00:a:b:c:d:e:f:10%ib0<4011> with error 10, opcode 4, len 9, vendor err 136 (Recv)", (10, Some(136), None)),
    ("n7:812:845 [3] net_ib.cc:2101 NCCL WARN NET/IB: Got completion from peer 192.0.2.5<5012> with status=5 opcode=12 len=0 vendor err 244 (Flush) hca mlx5_4", (5, Some(244), None)),
    ("n7:812:845 [3] p2p.cc:70 NCCL WARN NET/IB: Got CQE with error (devIndex=0, req=0x7f10, comm=0x7f20 (send), wr_id=7, qp_num=4660)\n\
      n7:812:845 [3] p2p.cc:52 NCCL WARN NET/IB: Got completion from peer 192.0.2.5<5012> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129 hca mlx5_4", (12, Some(129), Some(4660))),
    ("NCCL WARN NET/IB : Got completion with error 12", (12, None, None)),
    ("NCCL WARN NET/OFI Request 0x7f10 completed with error. RC: 5. Error: 21 (general error). Completed length: 0", (21, None, None)),
    // perftest
    (" Completion with error at server\n Failed status 12: wr_id 4 syndrom 0x81\nrcnt=5", (12, Some(0x81), None)),
    (" Failed status 11: qp_num 310 wr_id 2 syndrom 0x89", (11, Some(0x89), Some(310))),
    (" Failed status-local protection error (4): wr_id 0 syndrom 0x52", (4, Some(0x52), None)),
    ("Poll send CQ error status=13 qp 2 credit=64 scredit=1", (13, None, None)),
    (" Bad wc status -- 10 -- 4 ", (10, None, None)),
    // Open MPI and MVAPICH
    ("[[7,1],3][btl_openib_component.c:3496:handle_wc] from n7 to: n8 error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1f80 opcode 5  vendor error 129 qp_idx 3\n\
      ----------\nThe InfiniBand retry count between two MPI processes has been\nexceeded.", (12, Some(129), None)),
    ("[0,1,2][btl_openib_component.c:897] error polling HP CQ with status LOCAL PROTOCOL ERROR status number 4 for wr_id 12 opcode 0", (4, None, None)),
    ("The OpenFabrics \"receiver not ready\" retry count on a per-peer\nconnection between two MPI processes has been exceeded.", (13, None, None)),
    ("[n7:mpi_rank_2][handle_cqe] ibv_channel_manager.c:548: [] Got completion with error 12, vendor code=81, dest rank=5", (12, Some(0x81), None)),
    // SPDK, Mooncake and libfabric
    ("nvme_rdma.c:2601:nvme_rdma_log_wc_status: *ERROR*: WC error, qid 4, qp state 5, request 0x3518 type 1, status: (13): RNR retry counter exceeded", (13, None, None)),
    ("nvme_rdma.c:1660: *ERROR*: CQ error on Queue Pair 0x20de, Response Index 9 (5): Work Request Flushed Error", (5, None, None)),
    ("mlx5_dma.c: 160:mlx5_cqe_err: *WARNING*: Error on QP 0x2c7 wqe[002]: Remote QP (synd 0x14 vend 0x89 hw 0x0) opcode SEND", (11, Some(0x89), Some(0x2c7))),
    ("E0412 09:15:02.120045  77 worker_pool.cpp:281] Worker: Process failed for slice (opcode: 1, source_addr: 0x7f10, length: 12, dest_addr: 0x7f20, local_nic: mlx5_1, peer_nic: 192.0.2.5:1234@mlx5_0, dest_rkey: 9, retry_cnt: 4): local length error", (1, None, None)),
    ("libfabric:77:ofi_rxm:cq:rxm_handle_comp_error():1511<warn> fi_cq_readerr: err: Input/output error (5), prov_err: remote invalid request error (9)", (9, None, None)),
    ("[error] fabtests:common/shared.c:2904: cq_readerr 5 (Input/output error), provider errno: 16 (aborted error)", (16, None, None)),
    // Linux
    ("nvme nvme2: RECV for CQE 0x00000000c0ffee00 failed with status WR flushed (5)", (5, None, None)),
    ("nvmet_rdma: RDMA READ for CQE 0xffff8800 failed with status invalid request error (9).", (9, None, None)),
    ("isert: isert_print_wc: send failure: transport retry counter exceeded (12) vend_err 81", (12, Some(0x81), None)),
    ("ib0: ipoib_cm_handle_tx_wc: failed cm send event (status=13, wrid=12 vend_err 0x87)", (13, Some(0x87), None)),
    ("scsi host4: ib_srp: failed receive status 5", (5, None, None)),
    ("ib_srpt sending response for ioctx 0xffff8800 failed with status 12", (12, None, None)),
    ("rpcrdma: frwr_wc_localinv: memory management operation error (6/0x78)", (6, Some(0x78), None)),
    ("kworker/2:1H-90 [002] xprtrdma_wc_send: cq.id=4 cid=12 status=REM_ACCESS_ERR (10/0x88)", (10, Some(0x88), None)),
    ("RDS/IB: send completion on <192.0.2.4,192.0.2.5,0> had status 12 (transport retry counter exceeded), vendor err 0x81, disconnecting", (12, Some(0x81), None)),
    ("RDS/IB: recv completion on 192.0.2.4 had status 4, disconnecting and reconnecting", (4, None, None)),
    ("infiniband mlx5_1: mlx5_poll_one:527:(pid 0): Requestor error cqe on cqn 0xc:\n\
      infiniband mlx5_1: mlx5_poll_one:530:(pid 0): syndrome 0x15, vendor syndrome 0x81", (12, Some(0x81), None)),
    ("infiniband mlx5_1: dump_cqe:277:(pid 0): WC error: 6, Message: memory bind operation error", (6, None, None)),
    ("mlx5_core 0000:17:00.0 eth4: Error cqe on cqn 0x12, ci 0x3, qn 0x4321, opcode 0xd, syndrome 0x4, vendor syndrome 0x51", (4, Some(0x51), Some(0x4321))),
    ("mlx5_0/1: QP 4660 error: local protection error (0x3b 0x0 0x9d)", (4, Some(0x3b), Some(4660))),
    ("mlx4_en: eth2: CQE error - cqn 0x8e, ci 0x4, vendor syndrome: 0x57 syndrome: 0x4", (4, Some(0x57), None)),
    ("mlx4_en: eth2: CQE completed in error - vendor syndrom:87 syndrom:4", (4, Some(87), None)),
    ("mlx4: local QP operation err (QPN 00024a, WQE index 10000, vendor syndrome 70, opcode = 5e)", (2, Some(0x70), Some(0x24a))),
    // Anyone
    ("worker 3 got bad completion with status: 0xd, vendor syndrome: 0x87", (13, Some(0x87), None)),
    ("cq completion failed status 5", (5, None, None)),
    ("poll: wc[2].status = 10", (10, None, None)),
    ("{\"remote_qpn\":9,\"qp_num\":77,\"vendor_err\":129,\"status\":12}", (12, Some(129), Some(77))),
    ("failed completion:\n  status: IB_WC_REM_OP_ERR\n  vendor_err: 0x89\n  qp_num: 0x2f", (11, Some(0x89), Some(0x2f))),
    ("store: IBV_WC_RETRY_EXC_ERR (transport retry counter exceeded), errno 11, exit status 1", (12, None, None)),
];

const COMMAND: &str = "mlx5_core 0000:17:00.0: mlx5_cmd_out_err:808:(pid 77): CREATE_FLOW_TABLE(0x930) op_mod(0x0) \
                       failed, status bad resource state(0x9), syndrome (0x12ab34), err(-22)";

fn codes(outcome: &Outcome) -> Vec<Codes> {
    let of = |it: &Value| {
        assert_eq!(it["kind"], "status");
        (it["status"].as_u64().unwrap(), it["vendor_syndrome"].as_u64(), it["qpn"].as_u64())
    };
    outcome.objects().iter().map(of).collect()
}

/// Checks every message at once, after `change` has been made to each of its lines.
#[track_caller]
fn assert_all_read(change: impl Fn(&str) -> String) {
    let lines = MESSAGES.iter().flat_map(|message| message.0.lines().chain(["[1] next"]));
    // Open MPI's advice is given only for a status that is new.
    let expected = MESSAGES.iter().filter(|it| !it.0.starts_with("The ")).map(|it| it.1);
    let outcome = decode(lines.map(|line| change(line) + "\n").collect::<String>());
    assert_eq!((codes(&outcome), outcome.status), (expected.collect(), 0), "{}", outcome.stdout);
}

#[test]
fn each_programs_message_gives_its_codes() {
    for (message, expected) in MESSAGES {
        let outcome = decode(message);
        let read = (codes(&outcome), outcome.stderr.as_str(), outcome.status);
        assert_eq!(read, (vec![*expected], "", 0), "{message}");
    }
}

#[test]
fn a_syndrome_after_the_text_is_the_vendors_unless_it_stands_for_a_status() {
    let ucx = "[n7:812:0] dc_verbs.c:614  UCX  ERROR Send completion with error on qp 0x7a1:";
    for space in [" ", "\n"] {
        let log = format!("{ucx}{space}remote access error syndrome 0x88");
        assert_eq!(codes(&decode(log)), [(10, Some(0x88), Some(0x7a1))]);
    }
    assert_eq!(codes(&decode("app: remote operation error, syndrome 0x14")), [(11, None, None)]);
}

#[test]
fn quoting_colour_and_case_make_no_difference() {
    assert_all_read(|line| format!("> > {line}\r"));
    assert_all_read(|line| format!("\x1b[31m{}\x1b[0m", line.replace("rror", "\x1b[1mrror\x1b[m")));
    assert_all_read(str::to_uppercase);
}

#[test]
fn no_number_in_a_prefix_is_read() {
    let messages = MESSAGES.iter().filter(|it| !it.0.contains('\n') && !it.0.starts_with("The "));
    for prefix in ["", "12: ", "[1,4]<stderr>:", "[   12.000004] ", "Dec  4 10:00:12 n5 job[4]: "] {
        let log: String = messages.clone().map(|it| format!("{prefix}{}\n", it.0)).collect();
        let expected: Vec<_> = messages.clone().map(|it| it.1).collect();
        assert_eq!(codes(&decode(log)), expected, "{prefix}");
    }
}

#[test]
fn a_message_may_be_wrapped_at_any_column_or_between_any_words() {
    let messages = MESSAGES.iter().filter(|it| !it.0.contains('\n') && !it.0.starts_with("The "));
    let mut wrong = Vec::new();
    for (message, expected) in messages.filter(|it| it.0.len() > 60) {
        let columns = 60.max(message.len() / 2 + 1)..message.len();
        let wrapped = columns.map(|at| message.split_at(at)).map(|(start, end)| {
            let quote = if end.starts_with(' ') { ">" } else { "" };
            format!("{start}\n{quote}{end}\n[1] next\n")
        });
        let wrapped: Vec<_> = wrapped.collect();
        if codes(&decode(wrapped.concat())) != vec![*expected; wrapped.len()] {
            wrong.extend(wrapped.into_iter().filter(|log| codes(&decode(log)) != [*expected]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
fn every_status_is_known_by_its_name_and_by_its_text() {
    let names = "LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR MW_BIND_ERR \
        BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR \
        RNR_RETRY_EXC_ERR LOC_RDD_VIOL_ERR REM_INV_RD_REQ_ERR REM_ABORT_ERR INV_EECN_ERR \
        INV_EEC_STATE_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR TM_ERR TM_RNDV_INCOMPLETE";
    let named = decode(names.split(' ').map(|name| format!("IBV_WC_{name}\n")).collect::<String>());
    let expected: Vec<Codes> = (1..=23).map(|status| (status, None, None)).collect();
    assert_eq!(codes(&named), expected);
    let texts = named.objects().into_iter().map(|it| it["error"].as_str().unwrap().to_owned());
    let log: String = texts.map(|text| format!("app: work completion failed: {text}\n")).collect();
    assert_eq!(codes(&decode(log)), expected);
}

#[test]
fn no_errno_or_other_number_is_taken_for_a_status() {
    let lines = [
        "ibv_post_send failed with error 12: Cannot allocate memory",
        "ibv_post_recv for wr_id 4 failed, status 12",
        "ibv_poll_cq returned -5, wc status -5",
        "failed to create completion queue, status 12",
        "error polling LP CQ with -2 errno says Success",
        "received RDMA_CM_EVENT_REJECTED (8) from CM event channel (status = 8)",
        "nvme_qpair.c: 717: *ERROR*: CQ transport error -6 on qpair id 4",
        "nvme_qpair.c: 453: *ERROR*: CQ error, abort requests after transport retry counter exceeded",
        "app: command gave status 3, error syndrome 0x7a",
        "nvme nvme1: I/O 12 QID 4 timeout, completion polled, status 0x4",
        "NCCL INFO transport/net.cc:1008 -> 6",
        "NCCL WARN Call to ibv_reg_mr failed with error 12",
        "NET/IB: Got completion from peer 192.0.2.5<12> with status=0 opcode=4 len=12",
        "wc.status=IBV_WC_SUCCESS(0) vendor_err=0",
        "Failed status 110: wr_id 4 syndrom 0x0",
        "fi_cq_readerr: err: Input/output error (5), prov_errno: Connection reset by peer (12)",
        "Completion with error: 5",
        "mlx5_core 0000:17:00.0: print_health_info:423: synd 0x1: firmware internal error",
        "mlx5_core 0000:17:00.0: poll_health:739:(pid 0): Fatal error 1 detected",
        "Fatal error in PMPI_Wait: Other MPI error",
        "nvmet_rdma: cq 4: ctrl 2 fatal error occurred!",
        "async event on cq 0x12: QP fatal error",
        "rdma write test: fatal error: no such file",
        "chat completion failed: invalid_request_error",
        "SQLSTATE[HY000]: General error: 21 library routine called out of sequence",
        "resp_local_length_error 4",
        "Subprocess failed with exit status 12, vendor error 4",
        "job failed status 1",
    ];
    for log in lines.map(String::from).into_iter().chain([lines.join("\n")]) {
        let outcome = decode(&log);
        assert_eq!((outcome.stdout.as_str(), outcome.status), ("", 1), "{log}");
    }
}

#[test]
fn another_vendors_code_is_given_but_not_explained() {
    let error = "NET/IB: Got completion from peer 192.0.2.5<5> with status=12 opcode=0 len=0 vendor err 129";
    let note = "the acknowledgement timer ran out on every retry";
    let hedged = format!("if the card is a ConnectX: {note}");
    let both = "NET/IB : Using [0]mlx5_0:1/IB [1]irdma1:1/RoCE";
    for (log, driver, note) in [
        (format!("{error} hca mlx5_3"), Some("mlx5"), Some(note)),
        (format!("{both}\n[2] {error} hca mlx5_0"), Some("mlx5"), Some(note)),
        (error.to_owned(), None, Some(&*hedged)),
        (format!("{error} hca bnxt_re2"), Some("bnxt_re"), None),
        (format!("{error} hca hns_bond_0"), Some("hns"), None),
        (format!("[qelr_poll_cq_req:1668]Error: POLL CQ\n[2] {error}"), Some("qedr"), None),
        (format!("Card: ConnectX-3 Pro\n[2] {error}"), Some("mlx4"), None),
        (format!("Using [0]erdma_0:1/RoCE\n{error}"), Some("erdma"), None),
        (format!("{error}\n{}Local device: qedr0", "[1] text\n".repeat(99)), Some("qedr"), None),
        (format!("{both}\n[2] {error}"), None, None),
    ] {
        let object = &decode(&log).objects()[0];
        assert_eq!(object["vendor_syndrome"], 129);
        assert_eq!((object["driver"].as_str(), object["vendor_note"].as_str()), (driver, note));
        let text = run_with_input(&["decode"], &log).stdout;
        assert_eq!(text.contains("timer"), note.is_some(), "{text}");
    }
}

#[test]
fn a_firmware_commands_failure_is_no_status() {
    let ucx = "ib_mlx5_dv.c:217  UCX  ERROR mlx5dv_devx";
    for (log, expected) in [
        (COMMAND.to_owned(), json!(["CREATE_FLOW_TABLE", 9, 0x12ab34])),
        (COMMAND.replace(" failed", "\n> failed"), json!(["CREATE_FLOW_TABLE", 9, 0x12ab34])),
        (
            COMMAND.replace("CREATE_FLOW_TABLE", "unknown command opcode"),
            json!([null, 9, 0x12ab34]),
        ),
        (
            COMMAND.replace("CREATE_FLOW_TABLE(0x930", "mlx5_vfio_op_code(0x50a"),
            json!(["2RST_QP", 9, 0x12ab34]),
        ),
        (
            "mlx5_0: command failed, status no resources(0xf), syndrome 0x7a".into(),
            json!([null, 15, 0x7a]),
        ),
        (
            "(pid 4): ENABLE_HCA(0x104) timeout. Will cause a leak of a command resource".into(),
            json!(["ENABLE_HCA", null, null]),
        ),
        (
            "mlx4_core 0000:05:00.0: command 0x19 failed: fw status = 0x3".into(),
            json!([null, 3, null]),
        ),
        (
            format!("{ucx}_qp_modify(503) failed, syndrome 12ab: Invalid argument"),
            json!(["INIT2RTR_QP", null, 0x12ab]),
        ),
        (
            format!("{ucx}_obj_create(QP) failed on mlx5_1, syndrome 0x4: Remote I/O error"),
            json!(["CREATE_QP", null, 4]),
        ),
    ] {
        let fields = |it: &Value| {
            assert_eq!((it["kind"].as_str(), it.get("status")), (Some("command"), None));
            json!([it["command"], it["command_status"], it["command_syndrome"]])
        };
        assert_eq!(Vec::from_iter(decode(&log).objects().iter().map(fields)), [expected], "{log}");
    }
    let text = run_with_input(&["decode"], COMMAND).stdout;
    assert!(
        text.starts_with("line 1: firmware command CREATE_FLOW_TABLE failed: bad resource state")
    );
    assert!(text.contains("the program sees EINVAL"), "{text}");
}

#[test]
fn each_process_keeps_its_own_queue_pair() {
    let line = |pid: u32, text: &str| format!("[n7:{pid}:0:{pid}] ib_mlx5_log.c:179  {text}\n");
    let failure = "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)";
    let queue = |pid| line(pid, &format!("RC QP {pid:#x} wqe[1]: SEND"));
    let log = [801, 802, 803].map(|pid| line(pid, failure)).concat()
        + &[802, 804, 801].map(queue).concat();
    let queues: Vec<_> = codes(&decode(log)).iter().map(|codes| codes.2).collect();
    assert_eq!(queues, [Some(801), Some(802), None]);
}

#[test]
fn dumps_and_messages_come_in_the_logs_order_and_a_dumps_header_is_no_second_error() {
    let mlx5e =
        "Error cqe on cqn 0x12, ci 0x3, qn\n0x7, opcode 0xd, syndrome 0x13, vendor syndrome 0x88";
    let log = [
        vec!["app: IBV_WC_RETRY_EXC_ERR".to_owned()],
        every_driver(7)[3].clone(),
        headed(mlx5e, byte_rows(&error_cqe(7))),
        vec![COMMAND.to_owned(), hex(&error_cqe(8)), "app: remote access error".to_owned()],
    ];
    let outcome = decode(log.concat().join("\n"));
    let found: Vec<_> =
        outcome.objects().iter().map(|it| json!([it["line"], it["kind"]])).collect();
    let expected = json!([
        [1, "status"],
        [2, "cqe"],
        [7, "cqe"],
        [13, "command"],
        [14, "cqe"],
        [15, "status"]
    ]);
    assert_eq!((json!(found), outcome.status), (expected, 0));
}

fn summary(log: &str) -> (usize, String) {
    let text = run_with_input(&["decode"], log).stdout;
    let summary = text.split_once("Summary").map_or("", |it| it.1);
    (text.matches("usual causes").count(), Vec::from_iter(summary.split_whitespace()).join(" "))
}

#[test]
fn text_folds_repeats_and_names_the_first_error_and_the_flushes_behind_it() {
    let retry = |qpn| format!("app: IBV_WC_RETRY_EXC_ERR qpn {qpn}\n");
    let flush = "app: IBV_WC_WR_FLUSH_ERR\n";
    let log = retry(16) + &flush.repeat(3) + &retry(17) + "app: remote access error";
    let expected = "line 1 transport retry counter exceeded, 2 times up to line 5, on queue pairs 0x10, 0x11. \
        This error came first: start here. line 2 work request flushed error, 3 times up to line 4. \
        Only flushes behind the error on line 1. line 6 remote access error";
    assert_eq!(summary(&log), (3, expected.into()));
    assert_eq!(decode(&log).objects().len(), 6);

    let (_, late) = summary(&format!("{flush}{}", retry(16)));
    assert!(
        late.contains("is earlier, or in the peer's log") && late.ends_with("start here."),
        "{late}"
    );
    let (tables, dumps) = summary(&format!("{}\n", libmlx5(7).join("\n")).repeat(3));
    assert!(tables == 1 && dumps.contains("3 times"), "{dumps}");
    assert_eq!(summary(&retry(16)), (1, String::new()));
}

#[test]
fn repeats_that_syslog_folded_are_counted() {
    let flush = "nvme nvme2: RECV for CQE 0x12 failed with status WR flushed (5)";
    for fold in
        [format!("message repeated 40 times: [ {flush}]"), "last message repeated 40 times".into()]
    {
        let (_, summary) =
            summary(&format!("n7 kernel: {flush}\nn7 kernel: {fold}\nn7 kernel: done"));
        assert!(summary.contains("41 times up to line 2"), "{summary}");
    }
}

#[test]
fn a_log_that_is_still_being_written_is_explained_as_it_comes() {
    let mut child = tool(&["decode", "--json"]).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    for (lines, kind) in [(libmlx5(7).join("\n"), "\"cqe\""), (MESSAGES[0].0.into(), "\"status\"")]
    {
        writeln!(stdin, "{lines}").unwrap();
        assert!(stdout.next().unwrap().unwrap().contains(kind));
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn errors_that_all_differ_take_bounded_memory_and_none_is_lost() {
    const ERRORS: usize = 150_000;
    let mut child = tool(&["decode"]).spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let reader = std::thread::spawn(|| {
        BufReader::new(stdout)
            .lines()
            .filter(|line| line.as_ref().unwrap().starts_with("line "))
            .count()
    });
    let log: String =
        (0..ERRORS).map(|code| format!("IB_WC_FATAL_ERR vendor_err {code} ")).collect();
    stdin.write_all(log.as_bytes()).unwrap();
    let peak_kib = peak_kib(&child);
    drop(stdin);
    assert_eq!((reader.join().unwrap(), child.wait().unwrap().code()), (ERRORS, Some(0)));
    assert!(peak_kib < 24 * 1024, "{peak_kib} KiB");
}
