//! What `hw/mlx5` declares, as claims about `mlx5dv.h`.

use std::fmt::Debug;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Result, ensure};
use bluebell_mlx5::cqe::{self, ArmWord, Cqe64, Cqe128, ErrorCqe, Ownership, Syndrome};
use bluebell_mlx5::window::{KeyContext, UmrSegment};
use bluebell_mlx5::wqe::{
    self, AddressVector, AtomicSegment, ControlSegment, ControlWord, DataSegment, Fence, Flags,
    InlineHeader, LinkSegment, Opcode, RemoteSegment,
};
use bluebell_mlx5::{CompletionRing, record};

use super::probe::{Subject, size_of_member};

pub fn subjects() -> Result<Vec<Subject>> {
    let mut subjects = structs();
    subjects.extend([opcodes()?, kinds()?, syndromes()?, constants(), bit_positions()]);
    Ok(subjects)
}

macro_rules! bytes {
    ($type:ty, $field:ident) => {
        span(offset_of!($type, $field), |value: &$type| &value.$field)
    };
}

fn span<T, Field>(offset: usize, _field: fn(&T) -> &Field) -> Range<usize> {
    offset..offset + size_of::<Field>()
}

/// Pairs each field with the C member, or run of members, that it stands for.
macro_rules! mirror {
    ($type:ty = $c_name:literal { $($field:ident = $($($member:ident).+)+,)* }) => {{
        let (c_type, size) = (concat!("struct ", $c_name), size_of::<$type>());
        let mut subject = Subject { size: Some(size), ..Subject::new(stringify!($type)) };
        subject.claim("the size", size as u64, format!("sizeof({c_type})"));
        $(
            let members = [$(stringify!($($member).+)),+];
            let offset = format!("offsetof({c_type}, {})", members[0]);
            let size = members.map(|member| size_of_member(c_type, member)).join(" + ");
            subject.field(stringify!($field), bytes!($type, $field), offset, size);
        )*
        subject
    }};
}

fn structs() -> Vec<Subject> {
    let mut error = mirror!(ErrorCqe = "mlx5_err_cqe" {
        user_index = srqn,
        vendor_syndrome = vendor_err_synd,
        syndrome = syndrome,
        queue = s_wqe_opcode_qpn,
        wqe_counter = wqe_counter,
        signature = signature,
        ownership = op_own,
    });
    error.unconfirmed("the hardware syndrome and its type, which are UCX's");
    error.fields.insert(1, ("hardware_syndrome", bytes!(ErrorCqe, hardware_syndrome)));
    error.fields.insert(2, ("hardware_syndrome_type", bytes!(ErrorCqe, hardware_syndrome_type)));

    // libmlx5 has no struct for this: it adds 64 to the entry's address (`cq.c`, `get_sw_cqe`).
    let half = || "sizeof(struct mlx5_cqe64)".to_owned();
    let mut long = Subject { size: Some(size_of::<Cqe128>()), ..Subject::new("Cqe128") };
    long.field("scattered", bytes!(Cqe128, scattered), "0".into(), half());
    long.field("entry", bytes!(Cqe128, entry), half(), half());

    vec![
        mirror!(ControlSegment = "mlx5_wqe_ctrl_seg" {
            word = opmod_idx_opcode qpn_ds,
            signature = signature,
            stream = dci_stream_channel_id,
            flags = fm_ce_se,
            immediate = imm,
        }),
        mirror!(RemoteSegment = "mlx5_wqe_raddr_seg" {
            address = raddr,
            key = rkey,
            reserved = reserved,
        }),
        mirror!(AtomicSegment = "mlx5_wqe_atomic_seg" {
            swap_or_add = swap_add,
            compare = compare,
        }),
        mirror!(AddressVector = "mlx5_wqe_av" {
            qkey = key.qkey.qkey,
            qpn = dqp_dct,
            rate_and_level = stat_rate_sl,
            path_bits = fl_mlid,
            lid = rlid,
            mac = rmac,
            traffic_class = tclass,
            hop_limit = hop_limit,
            global = grh_gid_fl,
            gid = rgid,
        }),
        mirror!(DataSegment = "mlx5_wqe_data_seg" {
            byte_count = byte_count,
            key = lkey,
            address = addr,
        }),
        mirror!(UmrSegment = "mlx5_wqe_umr_ctrl_seg" {
            flags = flags,
            translation_units = klm_octowords,
            translation_offset = translation_offset,
            mask = mkey_mask,
        }),
        mirror!(KeyContext = "mlx5_wqe_mkey_context_seg" {
            free = free,
            rights = access_flags,
            qpn_and_key = qpn_mkey,
            start = start_addr,
            len = len,
        }),
        mirror!(LinkSegment = "mlx5_wqe_srq_next_seg" {
            next = next_wqe_index,
            signature = signature,
        }),
        mirror!(Cqe64 = "mlx5_cqe64" {
            path_bits = ml_path,
            source_lid = slid,
            source = flags_rqpn,
            user_index = srqn_uidx,
            immediate = imm_inval_pkey,
            byte_count = byte_cnt,
            timestamp = timestamp,
            queue = sop_drop_qpn,
            wqe_counter = wqe_counter,
            signature = signature,
            ownership = op_own,
        }),
        long,
        error,
    ]
}

/// Claims each code's value, and fails if a code that has a name is left out.
fn codes<Code: Copy + Debug + PartialEq>(
    name: &str,
    prefix: &str,
    named: fn(u8) -> Option<Code>,
    pairs: &[(Code, &str)],
) -> Result<Subject> {
    let mut subject = Subject::new(name);
    for (value, code) in (0..=u8::MAX).filter_map(|value| Some((value, named(value)?))) {
        let before = subject.facts.len();
        for (_, suffix) in pairs.iter().filter(|(listed, _)| *listed == code) {
            subject.claim(format!("{code:?}"), value.into(), format!("{prefix}{suffix}"));
        }
        ensure!(subject.facts.len() > before, "{code:?} has no C name in {}", file!());
    }
    Ok(subject)
}

fn opcodes() -> Result<Subject> {
    let pairs = [
        (Opcode::NOP, "NOP"),
        (Opcode::SEND_INVALIDATE, "SEND_INVAL"),
        (Opcode::WRITE, "RDMA_WRITE"),
        (Opcode::WRITE_IMMEDIATE, "RDMA_WRITE_IMM"),
        (Opcode::SEND, "SEND"),
        (Opcode::SEND_IMMEDIATE, "SEND_IMM"),
        (Opcode::READ, "RDMA_READ"),
        (Opcode::COMPARE_SWAP, "ATOMIC_CS"),
        (Opcode::FETCH_ADD, "ATOMIC_FA"),
        (Opcode::UMR, "UMR"),
    ];
    codes("Opcode", "MLX5_OPCODE_", |value| Opcode(value).name().map(|_| Opcode(value)), &pairs)
}

fn kinds() -> Result<Subject> {
    use cqe::Kind;
    let pairs = [
        (Kind::REQUESTER, "REQ"),
        (Kind::WRITE_IMMEDIATE, "RESP_WR_IMM"),
        (Kind::SEND, "RESP_SEND"),
        (Kind::SEND_IMMEDIATE, "RESP_SEND_IMM"),
        (Kind::SEND_INVALIDATE, "RESP_SEND_INV"),
        (Kind::RESIZE, "RESIZE_CQ"),
        (Kind::NO_PACKET, "NO_PACKET"),
        (Kind::SIGNATURE_ERROR, "SIG_ERR"),
        (Kind::REQUESTER_ERROR, "REQ_ERR"),
        (Kind::RESPONDER_ERROR, "RESP_ERR"),
        (Kind::INVALID, "INVALID"),
    ];
    codes("Kind", "MLX5_CQE_", |value| Kind(value).name().map(|_| Kind(value)), &pairs)
}

fn syndromes() -> Result<Subject> {
    let pairs = [
        (Syndrome::LOCAL_LENGTH, "LOCAL_LENGTH_ERR"),
        (Syndrome::LOCAL_OPERATION, "LOCAL_QP_OP_ERR"),
        (Syndrome::LOCAL_PROTECTION, "LOCAL_PROT_ERR"),
        (Syndrome::FLUSHED, "WR_FLUSH_ERR"),
        (Syndrome::WINDOW_BIND, "MW_BIND_ERR"),
        (Syndrome::BAD_RESPONSE, "BAD_RESP_ERR"),
        (Syndrome::LOCAL_ACCESS, "LOCAL_ACCESS_ERR"),
        (Syndrome::REMOTE_INVALID_REQUEST, "REMOTE_INVAL_REQ_ERR"),
        (Syndrome::REMOTE_ACCESS, "REMOTE_ACCESS_ERR"),
        (Syndrome::REMOTE_OPERATION, "REMOTE_OP_ERR"),
        (Syndrome::RETRIES_EXCEEDED, "TRANSPORT_RETRY_EXC_ERR"),
        (Syndrome::RNR_RETRIES_EXCEEDED, "RNR_RETRY_EXC_ERR"),
        (Syndrome::REMOTE_ABORT, "REMOTE_ABORTED_ERR"),
    ];
    let named = |value| Syndrome(value).name().map(|_| Syndrome(value));
    codes("Syndrome", "MLX5_CQE_SYNDROME_", named, &pairs)
}

/// Makes a subject of `Rust expression => "C expression"` pairs.
macro_rules! equal {
    ($name:literal: $($ours:expr => $theirs:expr,)*) => {{
        let mut subject = Subject::new($name);
        $(subject.claim(format!("`{}`", stringify!($ours)), $ours as u64, $theirs);)*
        subject
    }};
}

fn constants() -> Subject {
    equal! { "constants":
        wqe::BLOCK_BYTES => "MLX5_SEND_WQE_BB",
        wqe::UNIT_BYTES => "sizeof(struct mlx5_wqe_data_seg)",
        wqe::MAX_SEGMENT_BYTES => "MLX5_INLINE_SEG - 1",
        size_of::<InlineHeader>() => "sizeof(struct mlx5_wqe_inl_data_seg)",
        DataSegment::TERMINATOR.key.get() => "MLX5_INVALID_LKEY",
        KeyContext::FREE => "MLX5_WQE_MKEY_CONTEXT_FREE",
        KeyContext::REMOTE_READ => "MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ",
        KeyContext::REMOTE_WRITE => "MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE",
        KeyContext::ATOMIC => "MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC",
        record::RECEIVE => "MLX5_RCV_DBR",
        record::SEND => "MLX5_SND_DBR",
        CompletionRing::ARM_REGISTER => "MLX5_CQ_DOORBELL",
    }
}

fn bit_positions() -> Subject {
    let control = ControlWord::new()
        .with_modifier(0x12)
        .with_index(0x3456)
        .with_opcode(Opcode(0x78))
        .with_qpn(0x9a_bcde)
        .with_units(0x2f);
    let set_control = "({ union { struct mlx5_wqe_ctrl_seg segment; __be64 word; } u; \
        mlx5dv_set_ctrl_seg(&u.segment, 0x3456, 0x78, 0x12, 0x9abcde, 0, 0x2f, 0, 0); \
        be64toh(u.word); })";
    let fence = |fence| Flags::new().with_fence(fence).into_bits();
    let format = |format| Ownership::new().with_format(format).into_bits();
    let read = |getter: &str, byte: Ownership| {
        format!("mlx5dv_get_cqe_{getter}(&(struct mlx5_cqe64){{ .op_own = {} }})", byte.into_bits())
    };

    let mut subject = equal! { "bit positions":
        control.into_bits().get() => set_control,
        Flags::new().with_signaled(true).into_bits() => "MLX5_WQE_CTRL_CQ_UPDATE",
        Flags::new().with_solicited(true).into_bits() => "MLX5_WQE_CTRL_SOLICITED",
        fence(Fence::SMALL) => "MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE",
        fence(Fence::SMALL_AND_READS) => "MLX5_WQE_CTRL_FENCE",
        InlineHeader::new().with_inline(true).into_bits().get() => "MLX5_INLINE_SEG",
        Ownership::new().with_owner(true).into_bits() => "MLX5_CQE_OWNER_MASK",
        format(cqe::Format::SCATTER_32) => "MLX5_INLINE_SCATTER_32",
        format(cqe::Format::SCATTER_64) => "MLX5_INLINE_SCATTER_64",
        true => read("se", Ownership::new().with_solicited(true)),
        cqe::Format::COMPRESSED.0 => read("format", Ownership::new().with_format(cqe::Format::COMPRESSED)),
        cqe::Kind::REQUESTER_ERROR.0 => read("opcode", Ownership::new().with_kind(cqe::Kind::REQUESTER_ERROR)),
        ArmWord::new().with_solicited_only(true).into_bits().get() => "MLX5_CQ_DB_REQ_NOT_SOL",
    };
    subject.unconfirmed("the fences 0x40 and 0x60, which are UCX's");
    subject.unconfirmed("the words of a CQ's record and the arming sequence, which are in cq.c");
    subject
}
