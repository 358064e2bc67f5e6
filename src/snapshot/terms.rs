//! What a publisher and a subscriber compare before the key is given out.

use alloc::vec::Vec;

use bluebell_layouts::snapshot::{SnapshotTerms, VERSION};
use bluebell_layouts::{Description, Signature};

use crate::connect::{Capabilities, ConnectError, LinkedQueue, Topic, compare_signatures};
use crate::layout::Dialect;
use crate::transport::rc::QueueSizes;

/// Either end has at most a READ and its control messages in flight.
pub(super) const QUEUE: QueueSizes =
    QueueSizes { send_depth: 8, receive_depth: 0, ..QueueSizes::DEFAULT };

pub(super) fn of(layout: Description, publishes: bool) -> SnapshotTerms {
    let value = Signature::sketched(&layout);
    SnapshotTerms { version: VERSION, publishes: publishes.into(), reserved: 0, value }
}

const WHAT: &str = "layout of the snapshot";

pub(super) fn topics(layout: Description) -> Vec<Topic> {
    [Topic::new(WHAT, ["value"; 2], layout)].into()
}

/// The dialect of that one topic.
pub(super) fn dialect(linked: &mut LinkedQueue<'_>) -> Result<Dialect, ConnectError> {
    linked.topics.pop().map(|topic| topic.dialect).ok_or(ConnectError::Ended)
}

pub(super) fn agree(
    layout: Description,
    ours: &SnapshotTerms,
    theirs: &SnapshotTerms,
    shared: Capabilities,
) -> Result<SnapshotTerms, ConnectError> {
    let role =
        |terms: &SnapshotTerms| if terms.publishes == 0 { "subscriber" } else { "publisher" };
    if ours.version != theirs.version {
        Err(ConnectError::mismatch("snapshot version", ours.version, theirs.version))
    } else if role(ours) == role(theirs) {
        Err(ConnectError::unsupported(format_args!("both ends of a snapshot are {}s", role(ours))))
    } else {
        compare_signatures(WHAT, layout, [&ours.value, &theirs.value], shared)?;
        Ok(*ours)
    }
}
