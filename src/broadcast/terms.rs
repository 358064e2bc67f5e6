//! What the two ends of a subscription compare, and the rings that follow from it.

use alloc::vec::Vec;

use bluebell_layouts::Signature;
use bluebell_layouts::broadcast::{BroadcastRequest, BroadcastTerms, RecordHead, VERSION};

use crate::connect::{Capabilities, ConnectError, Topic, compare_signatures};
use crate::layout::Description;
use crate::mailbox::Ring;

const WHAT: &str = "layout of the messages";

/// Its depth is all that a subscriber can ask before the publisher has answered.
pub(super) const REQUESTS: Ring = Ring { max_len: size_of::<BroadcastRequest>(), slots: 32 };

/// The subscriber's ring.
pub(super) fn ring(terms: &BroadcastTerms) -> Ring {
    // What a cache line holds in every arrival mode, so that a snapshot's parts fill their slots.
    const SHORTEST: usize = 48;
    let longest = usize::try_from(terms.longest)
        .unwrap_or(usize::MAX)
        .saturating_add(size_of::<RecordHead>());
    Ring { max_len: longest.max(SHORTEST), slots: terms.slots as usize }
}

pub(super) fn state(
    messages: Description,
    publishes: bool,
    slots: usize,
) -> Result<BroadcastTerms, ConnectError> {
    let terms = BroadcastTerms {
        version: VERSION,
        publishes: publishes.into(),
        slots: slots.try_into().unwrap_or(u32::MAX),
        longest: if publishes { messages.size() as u64 } else { 0 },
        messages: Signature::sketched(&messages),
    };
    ring(&terms).check().map(|()| terms)
}

pub(super) fn agree(
    messages: Description,
    [ours, theirs]: [&BroadcastTerms; 2],
    shared: Capabilities,
) -> Result<BroadcastTerms, ConnectError> {
    if ours.version != theirs.version {
        return Err(ConnectError::mismatch("broadcast version", ours.version, theirs.version));
    }
    let role =
        |terms: &BroadcastTerms| if terms.publishes == 0 { "a subscriber" } else { "a publisher" };
    if role(ours) == role(theirs) {
        return Err(ConnectError::unsupported(format_args!("each end is {}", role(ours))));
    }
    compare_signatures(WHAT, messages, [&ours.messages, &theirs.messages], shared)?;
    let longest = if ours.publishes == 0 { theirs.longest } else { ours.longest };
    let agreed = BroadcastTerms { slots: ours.slots.min(theirs.slots), longest, ..*ours };
    ring(&agreed).check().map(|()| agreed)
}

pub(super) fn topics(messages: Description) -> Vec<Topic> {
    [Topic::new(WHAT, ["messages"; 2], messages)].into()
}
