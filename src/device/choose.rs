//! The choice among a host's devices.

use super::host::Host;
use super::options::{DeviceOptions, Wanted};
use super::route::{Address, RouteOptions, Source};
use super::{Object, Origin};
use crate::provider::QueuePairRequest;
use crate::types::Interface;
use crate::{DataPath, Device, Error, GidType, LinkLayer};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

pub(super) fn open(host: Arc<dyn Host>, options: &DeviceOptions) -> Result<Device, Error> {
    let mut names = host.devices()?;
    if names.is_empty() {
        return Err(Error::NoDevice);
    }
    if let Some(name) = &options.wanted.name {
        if !names.contains(name) {
            return Err(Error::NoSuchDevice { name: name.clone(), available: names });
        }
        names = [name.clone()].into();
    }
    let (device, route) = match (&names[..], Attachment::find(&*host, &options.wanted)?) {
        // With nothing to choose, the program may well be waiting for the port to come up.
        ([only], None) => (host.open(only, options.path)?, options.route.clone()),
        (_, attachment) => best(&*host, names, options, attachment.as_ref())?,
    };
    device.0.origin.call_once(|| Origin { host, route });
    Ok(device)
}

fn best(
    host: &dyn Host,
    names: Vec<String>,
    options: &DeviceOptions,
    attachment: Option<&Attachment>,
) -> Result<(Device, RouteOptions), Error> {
    let (mut usable, mut passed_over) = (Vec::new(), Vec::new());
    let mut all_lack_the_path = true;
    for name in names {
        let opened = match host.open(&name, options.path) {
            // Passing over a card for this would hide a setting that the user has to know of.
            Err(error @ Error::Environment { .. }) => return Err(error),
            opened => opened,
        };
        all_lack_the_path &= matches!(opened, Err(Error::PathUnavailable { .. }));
        let examined = opened.map_err(|error| error.to_string()).and_then(|device| {
            let route = options.route.clone();
            let route = attachment.map_or(Ok(route.clone()), |it| it.route_on(&device, route))?;
            let source = route.source(&device).map_err(|error| error.to_string())?;
            Ok((device, route, source))
        });
        match examined {
            Ok(candidate) => usable.push(candidate),
            Err(reason) => passed_over.push((name, reason)),
        }
    }
    usable.sort_by_key(|(device, _, source)| drawbacks(device, source));
    for (device, route, source) in usable {
        let Some(error) = refusal_of_rc(&device, &source) else { return Ok((device, route)) };
        let reason = format!("it refuses RC queue pairs: {error}");
        passed_over.push((device.info().name.clone(), reason));
    }
    let error = Error::NoUsableDevice { setting: None, passed_over };
    Err(match options.path {
        Some(wanted) if all_lack_the_path => {
            Error::PathUnavailable { wanted, reason: error.to_string() }
        }
        _ => error,
    })
}

/// What speaks against a device that can connect, the weightiest first.
fn drawbacks(device: &Device, source: &Source) -> [bool; 7] {
    [
        source.gid.foreign,
        !source.gid.is_routable(),
        !source.is_full_member(),
        device.path() != DataPath::Direct,
        device.info().is_software(),
        source.gid.gid_type == GidType::RoceV1,
        // Someone has set an active InfiniBand port up for RDMA. An Ethernet function has GIDs
        // whether or not its network carries RoCE, and a cloud's front-end network does not.
        source.port.link_layer != LinkLayer::InfiniBand,
    ]
}

/// How the device refuses RC, if it does. Any other failure, such as a lack of locked memory, would
/// be every device's.
fn refusal_of_rc(device: &Device, source: &Source) -> Option<Error> {
    try_queue_pair(device, source.port.number).err().filter(|error| {
        matches!(error, Error::Call { errno: libc::EOPNOTSUPP | libc::ENOSYS | libc::EINVAL, .. })
    })
}

/// Makes and destroys the smallest queue pair: verbs has no other way to ask whether RC is there.
fn try_queue_pair(device: &Device, port: u8) -> Result<(), Error> {
    let provider = device.provider();
    let domain = Object::new(device, provider.create_domain()?);
    let channel = Object::new(device, provider.create_channel()?.0);
    let cq = Object::new(device, provider.create_completion_queue(2, channel.handle(), false)?.0);
    let created = provider.create_queue_pair(&QueuePairRequest {
        domain: domain.handle(),
        thread_domain: None,
        send_cq: cq.handle(),
        receive_cq: cq.handle(),
        shared_receives: None,
        port,
        send_depth: 1,
        receive_depth: 1,
        max_segments: 1,
        max_inline: 0,
        datagrams: None,
    })?;
    drop(Object::new(device, created.handle));
    Ok(())
}

/// The interface that a device has to be under, and the address on it if one was asked for.
struct Attachment {
    /// `None` if the host has no such interface.
    interface: Option<Interface>,
    address: Option<IpAddr>,
    /// For messages: "the address 10.1.0.7 of eth2".
    words: String,
}

impl Attachment {
    fn find(host: &dyn Host, wanted: &Wanted) -> Result<Option<Self>, Error> {
        let peer = wanted.peer.filter(|peer| !peer.is_loopback());
        let routed = match peer.map(|peer| (peer, host.source_for(peer))) {
            None => None,
            Some((_, Ok(source))) if wanted.address.is_none_or(|it| it == source) => Some(source),
            Some((peer, _)) => {
                let from = wanted.address.map(|ip| format!(" from {ip}")).unwrap_or_default();
                let words = format!("a route to {peer}{from}");
                return Ok(Some(Self { interface: None, address: None, words }));
            }
        };
        let address = wanted.address.or(routed);
        let words = match (address, &wanted.interface) {
            (None, None) => return Ok(None),
            (None, Some(name)) => format!("the interface {name:?}"),
            (Some(address), None) => format!("the address {address}"),
            (Some(address), Some(name)) => format!("the address {address} on {name:?}"),
        };
        let purpose = peer.map(|peer| format!(", which routes to {peer}")).unwrap_or_default();
        let interface = host.interfaces()?.into_iter().find(|interface| {
            wanted.interface.as_ref().is_none_or(|name| *name == interface.name)
                && address.is_none_or(|address| interface.addresses.contains(&address))
        });
        // A GID can be asked for by its address alone, though no interface here has that.
        let address = address.filter(|_| interface.is_some() || wanted.interface.is_none());
        Ok(Some(Self { interface, address, words: words + &purpose }))
    }

    /// Confines `route` to this attachment, or says that the device does not have it.
    fn route_on(&self, device: &Device, route: RouteOptions) -> Result<RouteOptions, String> {
        let index = self.interface.as_ref().map(|interface| interface.index);
        let infiniband = self.interface.as_ref().and_then(Interface::infiniband);
        for port in 1..=device.info().ports {
            for entry in device.gids(port).map_err(|error| error.to_string())? {
                let is_under = match (infiniband, self.address) {
                    (Some((guid, _)), _) => entry.gid.0.ends_with(&guid),
                    (None, Some(address)) => entry.gid.ip() == address,
                    (None, None) => !entry.foreign && Some(entry.interface) == index,
                };
                match (is_under, infiniband, self.address) {
                    (false, ..) => {}
                    (true, Some((_, pkey)), _) => return Ok(route.port(port).or_pkey(pkey)),
                    (true, None, Some(address)) => return Ok(route.gid(address)),
                    (true, None, None) => return Ok(route.on_interface(entry.interface)),
                }
            }
        }
        let nor = if self.interface.is_none() { ", nor does any interface here" } else { "" };
        Err(format!("it does not have {}{nor}", self.words))
    }
}

impl Device {
    /// The names of the host's other devices that have RC and a `source`. It opens each, so it is
    /// for errors only.
    pub(super) fn others(&self, source: impl Fn(&Device) -> Option<Source>) -> Vec<String> {
        let Some(Origin { host, .. }) = self.0.origin.get() else { return Vec::new() };
        let suits =
            |other: &Device| source(other).is_some_and(|it| refusal_of_rc(other, &it).is_none());
        let mut names = host.devices().unwrap_or_default();
        names.retain(|name| {
            *name != self.info().name && host.open(name, None).is_ok_and(|other| suits(&other))
        });
        names
    }

    /// The other devices that could reach `peer`, and have the address that routes to its GID or
    /// else `local_ip`, from which TCP got through. There are none if this device has both.
    pub(super) fn better_for(&self, peer: &Address, local_ip: Option<IpAddr>) -> Vec<String> {
        let Some(Origin { host, .. }) = self.0.origin.get() else { return Vec::new() };
        let on_ethernet = peer.gid_type() != GidType::InfiniBand;
        let routed = on_ethernet.then(|| host.source_for(peer.gid().ip()).ok()).flatten();
        let better = routed.into_iter().chain(local_ip).find_map(|address| {
            let wanted = Wanted { address: Some(address.to_canonical()), ..Wanted::default() };
            let attachment = Attachment::find(&**host, &wanted).ok()??;
            let source = |device: &Device| {
                let route =
                    attachment.route_on(device, RouteOptions::new().hinted(None, Some(*peer)));
                let source = route.ok().and_then(|route| route.source_on(device).ok());
                source.filter(|source| peer.is_reachable_from(&source.gid))
            };
            source(self).is_none().then(|| self.others(source)).filter(|others| !others.is_empty())
        });
        better.unwrap_or_default()
    }
}
