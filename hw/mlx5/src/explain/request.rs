//! The fields of a send WQE.

use core::fmt;

use zerocopy::FromBytes;

use super::{Field, Fields, Transport, Value};
use crate::wqe::{
    AtomicSegment, ControlSegment, DataSegment, Fence, InlineHeader, Opcode, RemoteSegment,
    UNIT_BYTES, blocks,
};
use crate::{Be16, Be64};

// Opcodes that this crate never posts: `mlx5dv.h`, and Linux's `device.h` for the multi-packet send.
const TSO: Opcode = Opcode(0x0e);
const MASKED_COMPARE_SWAP: Opcode = Opcode(0x14);
const MASKED_FETCH_ADD: Opcode = Opcode(0x15);
const MULTI_PACKET_SEND: Opcode = Opcode(0x29);

/// A WQE that is shorter than its control segment says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Truncated {
    /// The bytes that were given.
    pub present: usize,
    /// The bytes that the WQE takes.
    pub needed: usize,
}

impl fmt::Display for Truncated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the WQE has {} of its {} bytes", self.present, self.needed)
    }
}

impl core::error::Error for Truncated {}

/// The start of `mlx5_wqe_eth_seg`. The inline headers follow at once.
#[derive(FromBytes)]
#[repr(C)]
struct EthernetSegment {
    _reserved_0: [u8; 4],
    checksum_flags: u8,
    _reserved_5: u8,
    mss: Be16,
    _reserved_8: [u8; 4],
    inline_header_bytes: Be16,
}

/// The start of `mlx5_wqe_umr_ctrl_seg`, which is all that a dump may have of it.
#[derive(FromBytes)]
#[repr(C)]
struct UmrSegment {
    flags: u8,
    _reserved: [u8; 3],
    translation_units: Be16,
    translation_offset: Be16,
    key_mask: Be64,
}

/// The length of the WQE that starts with these bytes, once they hold its control segment.
pub fn wqe_len(bytes: &[u8]) -> Option<usize> {
    let (control, _) = ControlSegment::read_from_prefix(bytes).ok()?;
    Some(usize::from(control.word.units().max(1)) * UNIT_BYTES)
}

/// Calls `visit` with each field of a send WQE. Bytes past the WQE's end are ignored.
///
/// Whatever does not parse is given as the field `undecoded`, since dumps are often of broken WQEs.
pub fn wqe<'a>(
    bytes: &'a [u8],
    transport: Transport,
    visit: impl FnMut(Field<'a>),
) -> Result<(), Truncated> {
    let needed = wqe_len(bytes).unwrap_or(UNIT_BYTES);
    let (control, body) = bytes
        .get(..needed)
        .and_then(|bytes| ControlSegment::read_from_prefix(bytes).ok())
        .ok_or(Truncated { present: bytes.len(), needed })?;
    let mut fields = Fields(visit);
    fields.control(&control);
    if let Err(Undecoded(bytes, reason)) = fields.body(control.word.opcode(), transport, body) {
        fields.add("undecoded", Value::Bytes(bytes), reason);
    }
    Ok(())
}

pub(super) fn opcode_name(opcode: Opcode) -> &'static str {
    match opcode {
        TSO => "tso",
        MASKED_COMPARE_SWAP => "masked_compare_swap",
        MASKED_FETCH_ADD => "masked_fetch_add",
        MULTI_PACKET_SEND => "multi_packet_send",
        _ => opcode.name().unwrap_or("unknown"),
    }
}

/// The rest of a WQE, and why decoding stops there.
struct Undecoded<'a>(&'a [u8], &'static str);

fn split<T: FromBytes>(bytes: &[u8]) -> Result<(T, &[u8]), Undecoded<'_>> {
    T::read_from_prefix(bytes).map_err(|_| {
        Undecoded(bytes, "invalid: the size leaves out a segment that the operation needs")
    })
}

impl<'a, F: FnMut(Field<'a>)> Fields<F> {
    fn control(&mut self, control: &ControlSegment) {
        let (word, flags) = (control.word, control.flags);
        self.add("op", Value::Name(opcode_name(word.opcode())), "");
        self.hex("opcode", word.opcode().0, "");
        if word.modifier() != 0 {
            self.hex("opcode_modifier", word.modifier(), "");
        }
        self.hex("qpn", word.qpn(), "the queue's number");
        self.count("producer", word.index(), "where the WQE starts; its CQE's wqe_counter");
        let size = if word.units() == 0 {
            "invalid: a WQE has at least one unit"
        } else {
            "size in 16-byte units"
        };
        self.count("ds", word.units(), size);
        let next = word.index().wrapping_add(blocks(word.units().into()) as u16);
        self.count("record", next, "where the next WQE starts");
        self.add("signaled", Value::Flag(flags.signaled()), "");
        self.add("solicited", Value::Flag(flags.solicited()), "");
        self.add("fence", Value::Flag(flags.fence() != Fence::NONE), "");
        if flags.fence() != Fence::NONE {
            self.add("waits_for", Value::Name(flags.fence().name().unwrap_or("unknown")), "");
        }
        let immediate = control.immediate.get();
        match word.opcode() {
            Opcode::WRITE_IMMEDIATE | Opcode::SEND_IMMEDIATE => {
                self.hex("imm", immediate, "the immediate")
            }
            Opcode::SEND_INVALIDATE => {
                self.hex("invalidate_rkey", immediate, "the peer's key to invalidate")
            }
            Opcode::UMR => self.hex("mkey", immediate, "the memory key to change"),
            _ => {}
        }
    }

    fn body(
        &mut self,
        opcode: Opcode,
        transport: Transport,
        body: &'a [u8],
    ) -> Result<(), Undecoded<'a>> {
        let data = match opcode {
            Opcode::SEND if transport == Transport::Ethernet => self.ethernet(body)?,
            TSO | MULTI_PACKET_SEND => self.ethernet(body)?,
            Opcode::SEND | Opcode::SEND_IMMEDIATE | Opcode::SEND_INVALIDATE => body,
            Opcode::WRITE | Opcode::WRITE_IMMEDIATE | Opcode::READ => self.remote(body)?,
            Opcode::COMPARE_SWAP | Opcode::FETCH_ADD => {
                let operands = self.remote(body)?;
                self.atomic(opcode, operands)?
            }
            MASKED_COMPARE_SWAP | MASKED_FETCH_ADD => {
                return Err(Undecoded(
                    self.remote(body)?,
                    "operands, masks and the result's buffer",
                ));
            }
            Opcode::UMR => {
                return Err(Undecoded(
                    self.umr(body)?,
                    "the key's context and translation entries",
                ));
            }
            _ if body.is_empty() => return Ok(()),
            _ => return Err(Undecoded(body, "no layout is known for this operation")),
        };
        self.data(data)
    }

    fn remote(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], Undecoded<'a>> {
        let (remote, rest) = split::<RemoteSegment>(bytes)?;
        self.hex("remote_addr", remote.address.get(), "the address at the peer");
        self.hex("rkey", remote.key.get(), "the peer's key for it");
        Ok(rest)
    }

    fn atomic(&mut self, opcode: Opcode, bytes: &'a [u8]) -> Result<&'a [u8], Undecoded<'a>> {
        let (operands, rest) = split::<AtomicSegment>(bytes)?;
        if opcode == Opcode::COMPARE_SWAP {
            self.add("compare", Value::Word(operands.compare.get()), "");
            self.add("swap", Value::Word(operands.swap_or_add.get()), "");
        } else {
            self.add("add", Value::Word(operands.swap_or_add.get()), "");
        }
        Ok(rest)
    }

    fn ethernet(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], Undecoded<'a>> {
        let (segment, rest) = split::<EthernetSegment>(bytes)?;
        self.hex(
            "checksum_flags",
            segment.checksum_flags,
            "0x40 offloads the IP checksum, 0x80 TCP's or UDP's",
        );
        self.count("mss", segment.mss.get(), "the segment size, for TSO");
        // The length has ten bits. The top bit asks for a VLAN tag instead (Linux `qp.h`).
        let length = usize::from(segment.inline_header_bytes.get() & 0x3ff);
        let headers = rest
            .get(..length)
            .ok_or(Undecoded(rest, "invalid: the inline headers run past the WQE's end"))?;
        let meaning =
            if length == 0 { "none; some cards need the Ethernet header inline" } else { "" };
        self.add("inline_headers", Value::Bytes(headers), meaning);
        Ok(&bytes[(size_of::<EthernetSegment>() + length).next_multiple_of(UNIT_BYTES)..])
    }

    fn umr(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], Undecoded<'a>> {
        let (segment, rest) = split::<UmrSegment>(bytes)?;
        self.hex("umr_flags", segment.flags, "0x80 means that the entries are inline");
        self.count(
            "translation_units",
            segment.translation_units.get(),
            "size of the entries in 16-byte units",
        );
        self.count("translation_offset", segment.translation_offset.get(), "");
        self.add(
            "mkey_mask",
            Value::Word(segment.key_mask.get()),
            "which of the key's fields change",
        );
        Ok(rest)
    }

    fn data(&mut self, mut bytes: &'a [u8]) -> Result<(), Undecoded<'a>> {
        while !bytes.is_empty() {
            let (header, payload) = split::<InlineHeader>(bytes)?;
            if header.inline() {
                let length = usize::from(header.byte_count());
                let data = payload
                    .get(..length)
                    .ok_or(Undecoded(bytes, "invalid: the inline data runs past the WQE's end"))?;
                self.add("inline", Value::Bytes(data), "");
                bytes = &bytes[(size_of::<InlineHeader>() + length).next_multiple_of(UNIT_BYTES)..];
            } else {
                let (segment, rest) = split::<DataSegment>(bytes)?;
                let meaning =
                    if segment.is_empty() { "the device reads a length of 0 as 2 GiB" } else { "" };
                self.add("segment", Value::Segment(segment), meaning);
                bytes = rest;
            }
        }
        Ok(())
    }
}
