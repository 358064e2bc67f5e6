//! The multicast groups that a datagram queue has joined.

use crate::provider::{Membership, Path};
use crate::queue::WorkQueues;
use crate::route::Local;
use crate::worker::{Attempt, WorkerState};
use crate::{Error, GidType, Instant};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::net::IpAddr;

struct Group {
    address: IpAddr,
    path: Path,
    qkey: u32,
    /// Whether the queue pair is attached to it, and so receives.
    is_attached: bool,
    _membership: Box<dyn Membership>,
}

#[derive(Default)]
pub(super) struct Groups(Vec<Group>);

/// One end of a join.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub worker: &'a Rc<WorkerState>,
    pub queues: &'a WorkQueues,
    pub local: &'a Local,
    pub qkey: u32,
}

impl Groups {
    /// Gives the way to the group, and its Q_Key.
    pub fn join(
        &mut self,
        Member { worker, queues, local, qkey: own_qkey }: Member<'_>,
        (address, receives): (IpAddr, bool),
        deadline: Instant,
    ) -> Result<(Path, u32), Error> {
        let is_enough = |group: &&Group| group.address == address && group.is_attached >= receives;
        if let Some(group) = self.0.iter().find(is_enough) {
            return Ok((group.path, group.qkey));
        }
        let (source, invalid) =
            (local.source(), |field, problem| Err(Error::Invalid { field, problem }));
        if !address.is_multicast() {
            return invalid("the group", "is not a multicast address, such as 239.1.2.3");
        }
        if source.gid.gid_type == GidType::RoceV2
            && source.gid.gid.ip().is_ipv4() != address.is_ipv4()
        {
            return invalid(
                "the group",
                "is of another IP version than the queue's GID; choose one with `route`",
            );
        }
        let provider = worker.device().provider();
        let mut membership = provider.join(source, address, !receives)?;
        // No completion announces the network's answer, which on RoCE is there at once.
        let answer = worker
            .wait(deadline, || membership.poll().transpose().map_or(Attempt::Spin, Attempt::Done));
        let (path, qkey) =
            answer.unwrap_or(Err(Error::NoRoute { address, errno: libc::ETIMEDOUT }))?;
        if receives && qkey != own_qkey {
            return invalid(
                "qkey",
                "is not the group's, so nothing would arrive; leave it at its default",
            );
        }
        if let Some(handle) = queues.handle().filter(|_| receives) {
            provider.set_attached(handle, &path, true)?;
        }
        let path = local.adopt_path(path);
        self.0.push(Group { address, path, qkey, is_attached: receives, _membership: membership });
        Ok((path, qkey))
    }

    /// Leaves the groups that are `wanted`, and says whether there were any.
    pub fn leave(&mut self, queues: &WorkQueues, wanted: impl Fn(IpAddr) -> bool) -> bool {
        let (device, before) = (queues.domain().device(), self.0.len());
        for group in self.0.extract_if(.., |group| wanted(group.address)) {
            if let Some(handle) =
                queues.handle().filter(|_| group.is_attached && !device.is_inherited())
            {
                // It fails only on a device that has gone, and its attachments with it.
                let _ = device.provider().set_attached(handle, &group.path, false);
            }
        }
        self.0.len() < before
    }
}
