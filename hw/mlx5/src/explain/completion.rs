//! The fields of a CQE.

use super::request::opcode_name;
use super::{Field, Fields, Transport, Value, vendor_note};
use crate::cqe::{Cqe64, ErrorCqe, Format, Kind};

/// Calls `visit` with each field that is valid in this kind of CQE.
pub fn cqe<'a>(bytes: &'a [u8; 64], transport: Transport, visit: impl FnMut(Field<'a>)) {
    let mut fields = Fields(visit);
    let entry: Cqe64 = zerocopy::transmute!(*bytes);
    let (kind, format) = (entry.ownership.kind(), entry.ownership.format());
    fields.hex("opcode", kind.0, kind.name().unwrap_or("unknown"));
    if format != Format::PLAIN {
        fields.count("format", format.0, format.name().unwrap_or_default());
    }
    if format == Format::COMPRESSED || kind == Kind::INVALID {
        return;
    }

    let requester = matches!(kind, Kind::REQUESTER | Kind::REQUESTER_ERROR);
    if requester {
        fields.add("side", Value::Name("requester"), "work on the send queue");
    } else {
        fields.add("side", Value::Name("responder"), "work on the receive queue");
    }
    match entry.error() {
        Some(error) => failure(&mut fields, &error),
        None => success(&mut fields, &entry, bytes),
    }
    if requester {
        let opcode = entry.queue.opcode();
        fields.add("wqe_op", Value::Name(opcode_name(opcode)), "the WQE's operation");
    }
    let queue = match transport {
        Transport::Ethernet if !requester => "not the queue's number on an Ethernet receive queue",
        _ => "the queue's number",
    };
    fields.hex("qpn", entry.queue.qpn(), queue);
    fields.count("wqe_counter", entry.wqe_counter.get(), "where the WQE starts in its queue");
    fields.count(
        "user_index",
        entry.user_index.get() & 0xff_ffff,
        "the driver's index for the queue",
    );
    fields.count("owner", entry.ownership.owner(), "flips on each lap of the completion ring");
}

fn failure<'a>(fields: &mut Fields<impl FnMut(Field<'a>)>, error: &ErrorCqe) {
    fields.hex("syndrome", error.syndrome.0, error.syndrome.name().unwrap_or("unknown"));
    let vendor = vendor_note(error.vendor_syndrome).unwrap_or("not publicly documented");
    fields.hex("vendor_syndrome", error.vendor_syndrome, vendor);
    fields.hex("hardware_syndrome", error.hardware_syndrome, "for the vendor's support");
    fields.hex("hardware_syndrome_type", error.hardware_syndrome_type, "");
}

fn success<'a>(fields: &mut Fields<impl FnMut(Field<'a>)>, entry: &Cqe64, bytes: &'a [u8; 64]) {
    let kind = entry.ownership.kind();
    let length = if kind == Kind::REQUESTER { "set only for a READ" } else { "bytes received" };
    fields.count("byte_count", entry.byte_count.get(), length);
    match kind {
        Kind::WRITE_IMMEDIATE | Kind::SEND_IMMEDIATE => {
            fields.hex("imm", entry.immediate.get(), "the immediate")
        }
        Kind::SEND_INVALIDATE => fields.hex("invalidated_rkey", entry.immediate.get(), ""),
        _ => {}
    }
    if entry.ownership.format() == Format::SCATTER_32 {
        let payload = &bytes[..entry.byte_count.get().min(32) as usize];
        fields.add("payload", Value::Bytes(payload), "");
    } else if kind != Kind::REQUESTER {
        fields.hex("source_qpn", entry.source.qpn(), "the sender's queue pair");
        fields.hex("source_lid", entry.source_lid.get(), "the sender's LID");
    }
    fields.add("solicited", Value::Flag(entry.ownership.solicited()), "");
    fields.count("timestamp", entry.timestamp.get(), "the device's clock");
}
