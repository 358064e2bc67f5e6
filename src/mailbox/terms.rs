//! What the two ends compare before either gives out a key.

use alloc::format;
use core::fmt::Display;

use alloc::vec::Vec;
use bluebell_layouts::mailbox::{Framing, MailboxTerms, VERSION};
use bluebell_layouts::{Description, Layout, Signature};

use super::ring::{Contents, Geometry, MAX_SLOTS};
use super::{Arrival, MailboxOptions};
use crate::connect::{Capabilities, ConnectError, Topic, compare_signatures};

/// A batch can fill a ring with one WRITE, and devices promise no longer message than this.
pub(super) const MAX_RING_BYTES: usize = 1 << 30;

/// For an end that sends the first of `messages`, and receives the second.
pub(super) fn typed(
    messages: [Description; 2],
    options: &MailboxOptions,
) -> Result<MailboxTerms, ConnectError> {
    let slots = options.slots;
    if !(1..=MAX_SLOTS).contains(&slots) {
        return Err(ConnectError::unsupported(format!(
            "`slots` is {slots}; make it 1 to {MAX_SLOTS}"
        )));
    }
    messages.iter().try_for_each(|message| check_size(Contents::declared(message, slots)))?;
    let [sends, receives] = messages.each_ref().map(Signature::sketched);
    Ok(MailboxTerms {
        version: VERSION,
        slots: slots as u32,
        sends,
        receives,
        ..MailboxTerms::zeroed()
    })
}

pub(super) fn check_size(contents: Contents) -> Result<(), ConnectError> {
    Arrival::ALL.iter().try_for_each(|mode| {
        let Geometry { slots, stride, .. } = contents.geometry(mode.framing());
        if stride * slots as usize > MAX_RING_BYTES || slots > MAX_SLOTS as u64 {
            return Err(ConnectError::unsupported(format!(
                "{slots} slots of {stride} bytes exceed 1 GiB or {MAX_SLOTS} slots; use fewer"
            )));
        }
        Ok(())
    })
}

const WHAT: [&str; 2] = ["layout of what we send", "layout of what we receive"];

pub(super) fn topics([sent, received]: [Description; 2]) -> Vec<Topic> {
    [
        Topic::new(WHAT[0], ["sends", "receives"], sent),
        Topic::new(WHAT[1], ["receives", "sends"], received),
    ]
    .into()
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
    messages: &[Description],
    ours: &MailboxTerms,
    theirs: &MailboxTerms,
    shared: Capabilities,
) -> Result<MailboxTerms, ConnectError> {
    let kind = |terms: &MailboxTerms| if terms.slots == 0 { "records" } else { "typed messages" };
    same("mailbox version", ours.version, theirs.version)?;
    same("kind of mailbox", kind(ours), kind(theirs))?;
    let signatures = [[&ours.sends, &theirs.receives], [&ours.receives, &theirs.sends]];
    for ((what, &message), signatures) in WHAT.into_iter().zip(messages).zip(signatures) {
        compare_signatures(what, message, signatures, shared)?;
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
