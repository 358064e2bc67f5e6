//! Decoding send WQEs (rdma-core mlx5dv.h, `struct mlx5_wqe_*_seg`).

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::be;
use super::memory::Keyed;
use super::window::Umr;
use crate::Transport;

/// Bytes in a basic block, the unit of a send ring.
pub const BLOCK: usize = 64;
/// Bytes in the unit that a WQE's size counts.
const UNIT: usize = 16;
/// Bytes in a datagram's address vector.
const ADDRESS_VECTOR: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Nop = 0x00,
    Write = 0x08,
    WriteImmediate = 0x09,
    Send = 0x0a,
    SendImmediate = 0x0b,
    Read = 0x10,
    CompareSwap = 0x11,
    FetchAdd = 0x12,
    Umr = 0x25,
}

impl Opcode {
    fn decode(byte: u8) -> Option<Self> {
        use Opcode::*;
        [Write, Send, WriteImmediate, SendImmediate, Read, CompareSwap, FetchAdd, Nop, Umr]
            .into_iter()
            .find(|opcode| *opcode as u8 == byte)
    }

    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteImmediate)
    }

    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendImmediate)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data comes back.
    pub fn has_response(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn takes_receive(self) -> bool {
        self == Self::WriteImmediate || self.is_send()
    }
}

/// What a WQE waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    None,
    /// Earlier READs and atomics.
    Responses,
    /// All earlier work.
    Everything,
}

#[derive(Clone, Debug)]
pub enum Segment {
    /// These bytes of the WQE.
    Inline(Range<usize>),
    Pointer(Keyed),
}

impl Segment {
    pub fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Pointer(memory) => memory.len as usize,
        }
    }

    /// Decodes a data segment. A count of 0 means 2 GiB (Linux odp.c, `pagefault_data_segments`).
    pub fn pointer(bytes: &[u8]) -> Self {
        let count = be::<4>(bytes, 0) & 0x7fff_ffff;
        let len = if count == 0 { 1 << 31 } else { count };
        Self::Pointer(Keyed { key: be::<4>(bytes, 4) as u32, address: be::<8>(bytes, 8), len })
    }
}

#[derive(Clone)]
pub struct Wqe {
    /// Its whole blocks, as fetched.
    pub bytes: Arc<[u8]>,
    /// How many of those mean anything; the rest is padding.
    pub significant: usize,
    pub opcode: Opcode,
    pub remote: Keyed,
    pub segments: Vec<Segment>,
    /// The payload's length.
    pub len: u64,
    /// Why a card would refuse it.
    pub flaw: Option<&'static str>,
}

/// The blocks taken by the WQE that starts with `control`.
pub fn blocks(control: &[u8]) -> usize {
    (usize::from(control[7] & 0x3f) * UNIT).div_ceil(BLOCK).max(1)
}

impl Wqe {
    /// Decodes the WQE that the card expects to be number `index` of queue pair `qpn`.
    pub fn decode(bytes: Arc<[u8]>, transport: Transport, qpn: u32, index: u16) -> Self {
        let significant = (usize::from(bytes[7] & 0x3f) * UNIT).clamp(UNIT, bytes.len());
        let (opcode, remote, segments) = (Opcode::Nop, Keyed::default(), Vec::new());
        let mut wqe = Self { bytes, significant, opcode, remote, segments, len: 0, flaw: None };
        wqe.flaw = wqe.parse(transport, qpn, index).err();
        wqe
    }

    fn parse(&mut self, transport: Transport, qpn: u32, index: u16) -> Result<(), &'static str> {
        let ensure = |holds: bool, flaw| if holds { Ok(()) } else { Err(flaw) };
        let (bytes, size) = (&*self.bytes, self.significant);
        let opcode = Opcode::decode(bytes[3]).ok_or("its opcode is unknown, or not modelled")?;
        self.opcode = opcode;
        ensure(usize::from(bytes[7]) * UNIT == size, "its size is not 1 to 63 units")?;
        ensure(be::<2>(bytes, 1) == index.into(), "its index is not its place in the queue")?;
        ensure(be::<3>(bytes, 4) == qpn.into(), "it names another queue pair")?;
        ensure(bytes[0] == 0, "its opcode modifier is not 0")?;
        ensure(bytes[9..11] == [0, 0], "its reserved bytes are not 0")?;
        ensure(bytes[11] >> 5 <= 4, "its fence mode is unknown")?;
        let header = match (transport, opcode) {
            (_, Opcode::Nop) => return Ok(()),
            (Transport::Rc | Transport::Uc, Opcode::Umr) => return self.umr().map(drop),
            (Transport::Ud, _) if opcode.is_send() => UNIT + ADDRESS_VECTOR,
            (Transport::Rc | Transport::Uc, _) if opcode.is_send() => UNIT,
            (Transport::Rc | Transport::Uc, _) if opcode.is_write() => 2 * UNIT,
            (Transport::Rc, Opcode::Read) => 2 * UNIT,
            (Transport::Rc, _) => 3 * UNIT,
            _ => return Err("its transport has no such operation"),
        };
        ensure(header <= size, "it is too short for its operation")?;

        let mut at = header;
        while at < size {
            let count = be::<4>(bytes, at) as usize;
            let segment = if count >> 31 == 0 {
                at += UNIT;
                self.significant = at;
                Segment::pointer(&bytes[at - UNIT..])
            } else {
                let payload = at + 4..at + 4 + (count & 0x7fff_ffff);
                ensure(payload.end <= size, "its inline data runs past its end")?;
                ensure(!opcode.has_response(), "a response cannot be placed inline")?;
                at = payload.end.next_multiple_of(UNIT);
                self.significant = payload.end;
                Segment::Inline(payload)
            };
            self.len += segment.len() as u64;
            self.segments.push(segment);
        }
        if !opcode.is_send() {
            let (address, key) = (be::<8>(bytes, 16), be::<4>(bytes, 24) as u32);
            self.remote = Keyed { key, address, len: self.len };
        }
        Ok(())
    }

    pub fn umr(&self) -> Result<Umr, &'static str> {
        Umr::decode(&self.bytes[..self.significant])
    }

    /// Whether it waits for earlier changes to memory windows, as every fence mode but 0 and 2 does.
    pub fn awaits_windows(&self) -> bool {
        !matches!(self.bytes[11] >> 5, 0 | 2)
    }

    pub fn signaled(&self) -> bool {
        self.bytes[11] & 0x08 != 0
    }

    pub fn solicited(&self) -> bool {
        self.bytes[11] & 0x02 != 0
    }

    pub fn fence(&self) -> Fence {
        // Mode 1 waits for earlier gathers and memory operations, but not for responses.
        match self.bytes[11] >> 5 {
            2 | 4 => Fence::Responses,
            3 => Fence::Everything,
            _ => Fence::None,
        }
    }

    pub fn immediate(&self) -> u32 {
        be::<4>(&self.bytes, 12) as u32
    }

    /// What an atomic leaves in a word that held `old`.
    pub fn apply_atomic(&self, old: u64) -> u64 {
        let (operand, compare) = (be::<8>(&self.bytes, 32), be::<8>(&self.bytes, 40));
        match self.opcode {
            Opcode::FetchAdd => old.wrapping_add(operand),
            _ if old == compare => operand,
            _ => old,
        }
    }

    pub fn address_vector(&self) -> &[u8] {
        &self.bytes[UNIT..UNIT + ADDRESS_VECTOR]
    }

    pub fn pointers(&self) -> impl Iterator<Item = &Keyed> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Pointer(memory) => Some(memory),
            Segment::Inline(_) => None,
        })
    }
}

impl fmt::Display for Wqe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Opcode::decode(self.bytes[3]) {
            Some(opcode) => write!(f, "{opcode:?}")?,
            None => write!(f, "opcode {:#04x}", self.bytes[3])?,
        }
        let (index, qpn) = (be::<2>(&self.bytes, 1), be::<3>(&self.bytes, 4));
        write!(f, ", index {index}, qpn {qpn:#x}, ds {}", self.bytes[7])?;
        let fenced = self.fence() != Fence::None;
        let flags =
            [(self.signaled(), "signaled"), (self.solicited(), "solicited"), (fenced, "fenced")];
        for (_, name) in flags.iter().filter(|(set, _)| *set) {
            write!(f, ", {name}")?;
        }
        if matches!(self.opcode, Opcode::WriteImmediate | Opcode::SendImmediate) {
            write!(f, ", immediate {:#x}", self.immediate())?;
        }
        if self.remote != Keyed::default() {
            write!(f, ", remote {:#x} key {:#x}", self.remote.address, self.remote.key)?;
        }
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Inline(bytes) => write!(f, ", {} bytes inline", bytes.len()),
            Segment::Pointer(Keyed { key, address, len }) => {
                write!(f, ", {len} bytes at {address:#x} key {key:#x}")
            }
        })
    }
}
