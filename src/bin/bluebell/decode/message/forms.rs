//! The words in which programs report errors, in the notation of [`super::pattern`].
//!
//! A number is a status only where a form says so. Most numbers beside `error` or `status` are
//! errnos, exit codes, or the statuses of the connection manager or of NVMe.

use std::sync::LazyLock;

use super::super::command::Fault;
use super::super::status::Status;
use super::pattern::{self, Pattern};
use super::words::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// Its numbers are what the form calls them.
    Numbers,
    /// The same, on a line that a dump usually follows.
    Header,
    /// Its number is a status only if a vendor's code comes with it.
    Doubtful,
    /// Its number is a vendor's code only if it comes straight after a status's text.
    Trailing,
    /// The queue pair of a failure that the same process gives on its next line.
    QueueBefore,
    /// The same, for the failure on this line or on its last.
    QueueAfter,
    Enum(Status),
    Text(Status),
    /// A status's text that is also everyday English, and so needs a [`Self::Subject`].
    Everyday(Status),
    /// A status that is only put in prose, which counts unless the log has given it already.
    Advice(Status),
    /// The message is about a work completion.
    Subject,
    /// Syslog has folded repeats of this message, or of the last.
    Repeats,
    Driver(&'static str),
    /// A firmware command's failure, which follows its name and opcode if it has them.
    Command(Fault),
    /// The same through DEVX, with the name after this many words.
    Devx(usize),
    /// Words that would otherwise be misread.
    Nothing,
}

use Meaning::*;

/// Where two forms fit the same number, the one that starts first has it, and then the first here.
#[rustfmt::skip]
const FORMS: &[(&str, Meaning)] = &[
    // NCCL and its plugins, `net_ib.cc`.
    ("ib|ibp|gin got completion .. with error|status {status}", Numbers),
    ("got completion from peer .. with error|status {status}", Numbers),
    ("with error|status {status} opcode .. len|vendor", Numbers),
    ("got cqe with error .. qp num {qpn}", QueueBefore),
    ("got cqe with error .. wr id .. qp num {qpn}", QueueBefore),
    // The plugin for libfabric, whose numbers are errnos.
    ("completed with error rc # error", Subject),
    // MVAPICH.
    ("completion with error {status} vendor code {vendor:x}", Numbers),
    // UCX, `ib_mlx5_log.c`, and SPDK, `mlx5_dma.c`.
    ("synd {syndrome:0x} vend {vendor:0x}", Numbers),
    ("synd {syndrome:0x} vend", Numbers),
    // Some versions of `rc_verbs_iface.c` leave out the space before `vendor_err`.
    ("wrid .. err {vendor:0x}", Numbers),
    ("error on .. qp {qpn:0x} wqe", QueueBefore),
    ("qp {qpn:0x} wqe .. is flushed", Text(Status::FLUSHED)),
    ("qp {qpn:0x} wqe", QueueAfter),
    // perftest, `perftest_resources.h`. Its `qp` is a work request's id, and `syndrom` the vendor's.
    ("failed status {status} wr|qp|for", Numbers),
    ("syndrom {vendor:0x}", Numbers),
    ("bad wc status when trying to create ah {status}", Numbers),
    ("poll send|recv cq error status {status}", Numbers),
    // Open MPI, `btl_openib_component.c`.
    ("status number {status} for wr", Numbers),
    ("cq with status {status} for wr", Numbers),
    // rdma-core's `rping`, and the example in the vendor's programming manual.
    ("cq completion failed status {status}", Numbers),
    ("got bad completion with status {status}", Numbers),
    // Linux's mlx5_ib, `cq.c` and `qp.c`, and mlx5e, `txrx.h`.
    ("wc error {status} message", Header),
    ("error cqe on cqn .. ci .. qn|sqn {qpn:0x} .. syndrome {syndrome:0x} vendor syndrome {vendor:0x}", Header),
    ("syndrome {syndrome:0x} vendor syndrome|err {vendor:0x}", Header),
    ("syndrome {syndrome:0x} vendor err synd {vendor:0x}", Numbers),
    ("qp {qpn} error .. error|exceeded|flushed|aborted {vendor:0x}", Subject),
    // mlx4: `en_tx.c`, `en_rx.c` and `cq.c`.
    ("vendor syndrome|syndrom {vendor} syndrome|syndrom {syndrome}", Numbers),
    // UCX, `dc_verbs.c`.
    ("completion with error on qp {qpn:0x}", QueueBefore),
    ("syndrome {vendor:0x}", Trailing),
    // Linux's SRP, at both ends, old RDS, and rxe.
    ("srp failed .. status {status}", Numbers),
    ("for ioctx .. with status {status}", Numbers),
    ("had status {status} disconnecting", Numbers),
    ("non flush error status {status}", Numbers),
    // NFS, as `name (status/vendor)`.
    ("svcrdma|rpcrdma .. error|exceeded|flushed|aborted {status} {vendor:0x}", Numbers),
    ("cq id .. err {status} {vendor:0x}", Numbers),
    // IPoIB, iSER and old SRP, whose old versions leave out `0x`.
    ("vend err {vendor:x}", Numbers),
    // Any program that prints the fields of `ibv_wc`.
    ("wc status {status}", Numbers),
    ("wc # status {status}", Numbers),
    ("wc error|err|failed status {status}", Numbers),
    ("wc error|err|failed with status {status}", Numbers),
    ("work completion status {status}", Numbers),
    ("work completion error|failed status {status}", Numbers),
    ("work completion error|failed with status {status}", Numbers),
    ("status {status}", Doubtful),
    ("vendor err|error|syndrome {vendor}", Numbers),
    ("vendor err|error code|synd|syndrome {vendor}", Numbers),
    ("vendor err|error|syndrome {vendor:x}", Numbers),
    ("vendorerr {vendor}", Numbers),
    ("qpn|qpnum {qpn}", Numbers),
    ("qp num|number {qpn}", Numbers),
    ("qp {qpn:0x}", Numbers),
    ("wc|cq|cqe|completion|wr|wrid|svcrdma|rpcrdma|iser|isert|rtrs", Subject),
    ("work request", Subject),
    ("send|recv|receive failed|failure", Subject),
    ("rdma read|write|send|recv|failed", Subject),
    ("failed|with status", Subject),
    // Mooncake, `worker_pool.cpp`. libfabric's number is an errno with some providers, so only its text counts.
    ("for slice", Subject),
    ("local nic", Subject),
    ("prov|provider err|errno", Subject),
    // Linux's mlx5_core, `cmd.c`, new and old; libmlx5's VFIO driver; and mlx4_core.
    ("op mod .. failed status .. {command_status:0x} syndrome {command_syndrome:0x}", Command(Fault::Refused)),
    ("command failed status .. {command_status:0x} syndrome {command_syndrome:0x}", Command(Fault::Refused)),
    ("timeout will cause a leak of a command", Command(Fault::TimedOut)),
    ("command {opcode:0x} failed fw status {command_status:0x}", Command(Fault::RefusedByMlx4)),
    // UCX, `ib_mlx5_dv.c`.
    ("devx obj|qp|general create|modify|query|cmd .. failed .. syndrome {command_syndrome:x}", Devx(3)),
    ("devx init2rtr|rtr2rts .. failed syndrome {command_syndrome:x}", Devx(1)),
    ("message repeated {count} time|times", Repeats),
    // The peer's queue, a process's status, and one of mlx5's counters.
    ("remote|rem|dest|dst|peer|src|source qpn|qpnum|qp", Nothing),
    ("exit status", Nothing),
    ("resp local length error", Nothing),
    // Old versions of SPDK's `nvme_qpair.c` say this after any failed completion.
    ("abort requests after transport retry counter exceeded", Nothing),
    // Devices, as their drivers and udev name them.
    ("mlx5|libmlx5", Driver("mlx5")),
    ("mlx4|libmlx4|connectx-3", Driver("mlx4")),
    ("mthca#", Driver("mthca")),
    ("bnxt|libbnxt re#", Driver("bnxt_re")),
    ("bng re#", Driver("bng_re")),
    ("broadcom", Driver("bnxt_re")),
    ("irdma#|i40iw#|e810|x722", Driver("irdma")),
    ("efa #", Driver("efa")),
    ("erdma#", Driver("erdma")),
    ("hns roce|bond|#", Driver("hns")),
    ("mana ib|#", Driver("mana")),
    ("ionic #", Driver("ionic")),
    ("qedr#|qelr", Driver("qedr")),
    ("ocrdma#", Driver("ocrdma")),
    ("cxgb#|chelsio", Driver("cxgb4")),
    ("hfi1", Driver("hfi1")),
    ("qib#", Driver("qib")),
    ("usnic#", Driver("usnic")),
    ("pvrdma#", Driver("vmw_pvrdma")),
    ("xscale#", Driver("xscale")),
    ("rxe#", Driver("rxe")),
    ("siw#", Driver("siw")),
];

type Kind = fn(Status) -> Meaning;

/// Other words for the statuses than rdma-core's.
const TEXTS: &[(&str, u32, Kind)] = &[
    // Linux, `ib_wc_status_msg`.
    ("wr flushed", 5, Text),
    ("memory bind operation error", 6, Text),
    ("invalid request error", 9, Everyday),
    ("operation aborted", 16, Everyday),
    // UCX.
    ("memory window bind error", 6, Text),
    ("transport retry count exceeded", 12, Text),
    ("receive no ready retry count exceeded", 13, Text),
    // libmlx4 and libmthca.
    ("local qp operation err qpn {qpn:x} .. vendor syndrome {vendor:x}", 2, Text),
    ("local qp operation err qpn {qpn:x}", 2, Text),
    // pyverbs, and programs that shorten the text.
    ("wr flush error", 5, Text),
    ("work request flushed", 5, Text),
    ("rnr retry exceeded", 13, Everyday),
    // Open MPI, and its `help-mpi-btl-openib.txt`.
    ("local protocol error", 4, Everyday),
    ("retry exceeded error", 12, Everyday),
    ("receiver not ready retry exceeded error", 13, Text),
    ("infiniband retry count between two mpi processes", 12, Advice),
    ("openfabrics receiver not ready retry count", 13, Advice),
];

const BUCKETS: usize = 32 * 32 * 8;

pub struct Forms {
    forms: Vec<(Pattern, Meaning)>,
    /// By [`bucket`]: the literal words of all forms, and the forms that start with one.
    literals: Vec<Vec<String>>,
    starts: Vec<Vec<usize>>,
}

pub static ALL: LazyLock<Forms> = LazyLock::new(Forms::new);

impl Forms {
    fn new() -> Self {
        let mut forms = Vec::new();
        let mut add = |form: &str, meaning| forms.push((Pattern::new(form), meaning));
        for status in Status::all() {
            let name = status.name().to_lowercase().replace('_', " ");
            let is_everyday = matches!(status.number(), 16 | 19 | 21 | 22);
            // `bad_resp_err` is also one of Broadcom's counters.
            let needs_prefix = matches!(status.number(), 7 | 19 | 21 | 22);
            add(&if needs_prefix { format!("wc|status {name}") } else { name }, Enum(status));
            add(&status.text().to_lowercase(), if is_everyday { Everyday } else { Text }(status));
        }
        for &(form, number, meaning) in TEXTS {
            add(form, meaning(Status::new(number).expect("the table holds only statuses")));
        }
        FORMS.iter().for_each(|&(form, meaning)| add(form, meaning));

        let (mut literals, mut starts) = (vec![Vec::new(); BUCKETS], vec![Vec::new(); BUCKETS]);
        for (form, (pattern, _)) in forms.iter().enumerate() {
            for (position, choices) in pattern.literals().enumerate() {
                for literal in choices {
                    let Some(bucket) = bucket(literal.as_bytes()) else { continue };
                    literals[bucket].push(literal.clone());
                    if position == 0 && starts[bucket].last() != Some(&form) {
                        starts[bucket].push(form);
                    }
                }
            }
        }
        Self { forms, literals, starts }
    }

    pub fn know(&self, word: &Word) -> bool {
        let literals = bucket(word.text()).map_or(&[][..], |bucket| &self.literals[bucket]);
        literals.iter().any(|literal| pattern::is_literal(literal, word))
    }

    /// The forms that may start with a word.
    pub fn starting(&self, word: &Word) -> impl Iterator<Item = &(Pattern, Meaning)> + use<'_> {
        let starts = bucket(word.text()).map_or(&[][..], |bucket| &self.starts[bucket]);
        starts.iter().map(|form| &self.forms[*form])
    }
}

/// Every word of a log is looked up, so this is no more than its stem's two ends and its length.
fn bucket(text: &[u8]) -> Option<usize> {
    let stem = pattern::stem(text);
    let ends = usize::from(stem.first()? % 32) * 32 + usize::from(stem.last()? % 32);
    Some(ends * 8 + stem.len() % 8)
}
