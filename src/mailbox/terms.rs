//! What the two ends compare before either gives out a key.

use alloc::format;
use core::fmt::Display;

use bluebell_layouts::Layout;
use bluebell_layouts::Signature;
use bluebell_layouts::mailbox::{Framing, MailboxTerms, VERSION};

use super::ring::{Contents, MAX_SLOTS};
use super::{Arrival, MailboxOptions};
use crate::connect::{Capabilities, ConnectError};

/// A batch can fill a ring with one WRITE, and devices promise no longer message than this.
const MAX_RING_BYTES: usize = 1 << 30;

pub(super) fn typed<S: Layout, R: Layout>(
    options: &MailboxOptions,
) -> Result<MailboxTerms, ConnectError> {
    let slots = options.slots;
    if !(1..=MAX_SLOTS).contains(&slots) {
        return Err(ConnectError::unsupported(format!(
            "`slots` is {slots}; make it 1 to {MAX_SLOTS}"
        )));
    }
    for contents in [Contents::typed::<S>(slots), Contents::typed::<R>(slots)] {
        let strides = Arrival::ALL.iter().map(|mode| contents.geometry(mode.framing()).stride);
        let stride = strides.max().unwrap_or(0);
        if stride.saturating_mul(slots) > MAX_RING_BYTES {
            return Err(ConnectError::unsupported(format!(
                "{slots} slots of {stride} bytes exceed 1 GiB; use fewer"
            )));
        }
    }
    let (sends, receives) = (Signature::of::<S>(), Signature::of::<R>());
    Ok(MailboxTerms {
        version: VERSION,
        slots: slots as u32,
        sends,
        receives,
        ..MailboxTerms::zeroed()
    })
}

pub(super) fn records(options: &MailboxOptions) -> Result<MailboxTerms, ConnectError> {
    let &MailboxOptions { max_record, line, .. } = options;
    if line != 64 && line != 128 {
        return Err(ConnectError::unsupported(format!("`line` is {line}; make it 64 or 128")));
    }
    let most = MAX_SLOTS * line;
    if max_record > most / 2 {
        return Err(ConnectError::unsupported(format!(
            "`max_record` is {max_record}; make it at most {}",
            most / 2
        )));
    }
    let ring_bytes = ring_bytes(options);
    if !(line..=most).contains(&ring_bytes) || !ring_bytes.is_multiple_of(line) {
        let remedy = format!("make it a multiple of {line} from {line} to {most}");
        return Err(ConnectError::unsupported(format!("`ring_bytes` is {ring_bytes}; {remedy}")));
    }
    // Judged for every mode, since the peer chooses its own.
    let contents = record_contents(options);
    if !Arrival::ALL.iter().all(|mode| contents.geometry(mode.framing()).cannot_deadlock()) {
        let problem =
            format!("a ring of {ring_bytes} bytes is too small for records of {max_record}");
        return Err(ConnectError::unsupported(format!(
            "{problem}; raise `ring_bytes` or lower `max_record`"
        )));
    }
    Ok(MailboxTerms {
        version: VERSION,
        line: line as u16,
        ring_bytes: ring_bytes as u32,
        max_record: max_record as u32,
        ..MailboxTerms::zeroed()
    })
}

pub(super) fn record_contents(options: &MailboxOptions) -> Contents {
    Contents::Records {
        max_len: options.max_record,
        line: options.line,
        ring_bytes: ring_bytes(options),
        announced_slots: options.announced_slots,
    }
}

fn ring_bytes(options: &MailboxOptions) -> usize {
    let four_records = 4 * Framing::Stamped.footprint(options.max_record, options.line);
    options.ring_bytes.unwrap_or(four_records.clamp(64 << 10, MAX_SLOTS * options.line))
}

/// The terms that hold between two ends.
pub(super) fn agree(
    ours: &MailboxTerms,
    theirs: &MailboxTerms,
    shared: Capabilities,
) -> Result<MailboxTerms, ConnectError> {
    let kind = |terms: &MailboxTerms| if terms.slots == 0 { "records" } else { "typed messages" };
    same("mailbox version", ours.version, theirs.version)?;
    same("kind of mailbox", kind(ours), kind(theirs))?;
    for (what, ours, theirs) in [
        ("layout of what we send", ours.sends, theirs.receives),
        ("layout of what we receive", ours.receives, theirs.sends),
    ] {
        if ours.fingerprint != theirs.fingerprint {
            return Err(ConnectError::mismatch(what, ours, theirs));
        }
    }
    if !shared.has(Capabilities::SIZES) {
        same("number of slots", ours.slots, theirs.slots)?;
        same("ring size in bytes", ours.ring_bytes, theirs.ring_bytes)?;
        same("longest record", ours.max_record, theirs.max_record)?;
    }
    same("line size", ours.line, theirs.line)?;
    let agreed = MailboxTerms {
        slots: ours.slots.min(theirs.slots),
        ring_bytes: ours.ring_bytes.min(theirs.ring_bytes),
        max_record: ours.max_record.min(theirs.max_record),
        ..*ours
    };
    if agreed.slots == 0 && records(&MailboxOptions::new().under(&agreed)).is_err() {
        let MailboxTerms { ring_bytes, max_record, .. } = theirs;
        return Err(ConnectError::unsupported(format!(
            "the peer's ring of {ring_bytes} bytes, for records of {max_record}, is unusable"
        )));
    }
    Ok(agreed)
}

fn same<T: PartialEq + Display>(
    what: &'static str,
    ours: T,
    theirs: T,
) -> Result<(), ConnectError> {
    if ours == theirs { Ok(()) } else { Err(ConnectError::mismatch(what, ours, theirs)) }
}
