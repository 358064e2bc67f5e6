//! What a publisher and a subscriber compare before the key is given out.

use bluebell_layouts::snapshot::{SnapshotTerms, VERSION};
use bluebell_layouts::{Layout, Signature};

use crate::connect::ConnectError;
use crate::transport::rc::QueueSizes;

/// Either end has at most a READ and its control messages in flight.
pub(super) const QUEUE: QueueSizes =
    QueueSizes { send_depth: 8, receive_depth: 0, ..QueueSizes::DEFAULT };

pub(super) fn of<T: Layout>(publishes: bool) -> SnapshotTerms {
    let value = Signature::of::<T>();
    SnapshotTerms { version: VERSION, publishes: publishes.into(), reserved: 0, value }
}

pub(super) fn agree(
    ours: &SnapshotTerms,
    theirs: &SnapshotTerms,
) -> Result<SnapshotTerms, ConnectError> {
    let role =
        |terms: &SnapshotTerms| if terms.publishes == 0 { "subscriber" } else { "publisher" };
    if ours.version != theirs.version {
        Err(ConnectError::mismatch("snapshot version", ours.version, theirs.version))
    } else if role(ours) == role(theirs) {
        Err(ConnectError::unsupported(format_args!("both ends of a snapshot are {}s", role(ours))))
    } else if ours.value.fingerprint != theirs.value.fingerprint {
        Err(ConnectError::mismatch("layout of the snapshot", ours.value, theirs.value))
    } else {
        Ok(*ours)
    }
}
