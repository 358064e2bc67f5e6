//! Joining a multicast group, which sends IGMP on RoCE and tells the subnet manager on InfiniBand.

use super::called;
use super::id::{Event, Id};
use crate::os::network::{self, RawAddress};
use crate::provider::{Membership, Path};
use crate::types::{Source, partition_of};
use crate::{Error, GidType};
use alloc::format;
use alloc::string::String;
use bluebell_sys as sys;
use core::net::{IpAddr, SocketAddr, SocketAddrV6};
use core::ptr;
use core::time::Duration;

/// Resolving a group's address asks nothing of the network.
const RESOLVING: Duration = Duration::from_secs(2);

/// Destroying its id leaves the group.
pub(in crate::provider::rdma_core) struct Join {
    id: Id,
    group: IpAddr,
    only_sends: bool,
    /// The device's name and the port's number.
    port: (String, u8),
}

/// An IP address that stands for a port. InfiniBand has one only where IPoIB runs.
fn address_of(source: &Source) -> Option<SocketAddr> {
    let entry = &source.gid;
    let (ip, interface) = if entry.gid_type == GidType::InfiniBand {
        let wanted = (*entry.gid.0.last_chunk()?, partition_of(source.pkey));
        let is_ours = |it: &crate::types::Interface| {
            it.infiniband().is_some_and(|(guid, pkey)| (guid, partition_of(pkey)) == wanted)
        };
        let interface = network::interfaces().ok()?.into_iter().find(is_ours)?;
        (*interface.addresses.first()?, interface.index)
    } else {
        (entry.gid.ip(), entry.interface)
    };
    Some(match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            SocketAddrV6::new(ip, 0, 0, interface).into()
        }
        ip => (ip, 0).into(),
    })
}

impl Join {
    pub fn start(
        device: &str,
        from: &Source,
        group: IpAddr,
        only_sends: bool,
    ) -> Result<Self, Error> {
        let (id, port) = (Id::new(sys::RDMA_PS_UDP)?, (device.into(), from.port.number));
        let mut join = Self { id, group, only_sends, port };
        match address_of(from) {
            Some(address) => join.id.bind(address).and_then(|()| join.ask())?,
            None => join.id.resolve_address((group, 0).into(), RESOLVING)?,
        }
        Ok(join)
    }

    fn ask(&mut self) -> Result<(), Error> {
        if let Some(resolved) = self.id.port().filter(|port| *port != self.port) {
            let [resolved, device] =
                [&resolved, &self.port].map(|(name, port)| format!("{name}/{port}"));
            return Err(Error::OtherDevice { address: self.group, resolved, device });
        }
        let mut address = RawAddress::new((self.group, 0).into());
        let mut attr = sys::rdma_cm_join_mc_attr_ex {
            comp_mask: sys::RDMA_CM_JOIN_MC_ATTR_ADDRESS | sys::RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
            join_flags: if self.only_sends {
                sys::RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
            } else {
                sys::RDMA_MC_JOIN_FLAG_FULLMEMBER
            },
            addr: address.as_ptr(),
        };
        let join = self.id.library().rdma_join_multicast_ex;
        // SAFETY: the id is live, and the attributes and their address outlive the call.
        called("rdma_join_multicast_ex", || unsafe {
            join(self.id.raw.as_ptr(), &mut attr, ptr::null_mut())
        })
    }
}

impl Membership for Join {
    fn poll(&mut self) -> Result<Option<(Path, u32)>, Error> {
        match self.id.next_event()? {
            Some(Event::Joined(path, qkey)) => Ok(Some((path, qkey))),
            Some(Event::AddressResolved) => self.ask().map(|()| None),
            // Older subnet managers know only of full members.
            Some(Event::Unresolved(_)) if self.only_sends && self.id.port().is_some() => {
                self.only_sends = false;
                self.ask().map(|()| None)
            }
            Some(Event::Unresolved(errno)) => Err(Error::NoRoute { address: self.group, errno }),
            _ => Ok(None),
        }
    }
}
