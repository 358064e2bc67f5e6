//! The network interfaces and routes of the calling thread's namespace.
#![allow(unsafe_code)]

use super::descriptor::Owned;
use super::failed;
use crate::Error;
use crate::types::Interface;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int};
use core::mem::offset_of;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::{iter, ptr, slice};

/// Any port will do to look a route up; this one is RoCE v2's.
const ROCE_PORT: u16 = 4791;

pub(crate) fn interfaces() -> Result<Vec<Interface>, Error> {
    let mut first = ptr::null_mut();
    // SAFETY: `first` is writable.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(failed("getifaddrs"));
    }
    // SAFETY: the list is libc's. It is freed once, after it has been copied.
    unsafe {
        let interfaces = collect(first);
        libc::freeifaddrs(first);
        Ok(interfaces)
    }
}

/// # Safety
///
/// `first` is null, or starts a list such as `getifaddrs` makes.
unsafe fn collect(first: *const libc::ifaddrs) -> Vec<Interface> {
    let mut by_name = BTreeMap::<String, Interface>::new();
    // SAFETY: each link is null or the next entry. An entry's name is terminated, and each of its
    // addresses is null or a whole one of the family that it states.
    unsafe {
        for entry in iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            // A labelled address is listed under "eth0:1".
            let label = CStr::from_ptr(entry.ifa_name).to_string_lossy();
            let name = String::from(label.split(':').next().unwrap_or_default());
            let new = || Interface { name: name.clone(), ..Interface::default() };
            let interface = by_name.entry(name.clone()).or_insert_with(new);
            interface.is_loopback = entry.ifa_flags & libc::IFF_LOOPBACK as u32 != 0;
            interface.addresses.extend(ip_address(entry.ifa_addr));
            if let Some((index, address)) = link_address(entry.ifa_addr) {
                (interface.index, interface.link_address) = (index, address);
                interface.broadcast = link_address(entry.ifa_ifu).unwrap_or_default().1;
            }
        }
    }
    by_name.into_values().collect()
}

/// # Safety
///
/// `address` is null, or a whole socket address of the family that it states.
unsafe fn ip_address(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller vouches for the pointer, and the family says what it points to.
    unsafe {
        match c_int::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let bytes = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr;
                Some(Ipv4Addr::from(bytes.to_ne_bytes()).into())
            }
            libc::AF_INET6 => {
                let bytes = address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr;
                Some(Ipv6Addr::from(bytes).into())
            }
            _ => None,
        }
    }
}

/// An interface's index and hardware address.
///
/// # Safety
///
/// As for [`ip_address`].
unsafe fn link_address(address: *const libc::sockaddr) -> Option<(u32, Vec<u8>)> {
    // SAFETY: the caller vouches for the pointer. `sll_addr` is declared with 8 bytes, but a whole
    // address has all `sll_halen` of them (packet.7), and InfiniBand's are 20.
    unsafe {
        if c_int::from(address.as_ref()?.sa_family) != libc::AF_PACKET {
            return None;
        }
        let link = address.cast::<libc::sockaddr_ll>().read_unaligned();
        let start = address.cast::<u8>().add(offset_of!(libc::sockaddr_ll, sll_addr));
        Some((link.sll_ifindex as u32, slice::from_raw_parts(start, link.sll_halen.into()).into()))
    }
}

/// A socket address as C has it.
#[repr(transparent)]
pub(crate) struct RawAddress(pub libc::sockaddr_storage);

impl RawAddress {
    pub fn new(address: SocketAddr) -> Self {
        // SAFETY: all zeros are a valid value of any socket address.
        let mut raw = Self(unsafe { core::mem::zeroed() });
        // SAFETY: the storage is large enough and aligned for either family, and is initialised.
        raw.0.ss_family = unsafe {
            match address {
                SocketAddr::V4(address) => {
                    let raw = &mut *raw.as_ptr().cast::<libc::sockaddr_in>();
                    raw.sin_port = address.port().to_be();
                    raw.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
                    libc::AF_INET
                }
                SocketAddr::V6(address) => {
                    let raw = &mut *raw.as_ptr().cast::<libc::sockaddr_in6>();
                    (raw.sin6_port, raw.sin6_scope_id) =
                        (address.port().to_be(), address.scope_id());
                    raw.sin6_addr.s6_addr = address.ip().octets();
                    libc::AF_INET6
                }
            }
        } as libc::sa_family_t;
        raw
    }

    pub fn as_ptr(&mut self) -> *mut libc::sockaddr {
        (&raw mut self.0).cast()
    }

    /// `None` unless it is an IP address.
    #[cfg(feature = "std")]
    pub fn get(mut self) -> Option<SocketAddr> {
        // SAFETY: the storage holds a whole address of any family, and both keep the port in one place.
        unsafe {
            let port = (*self.as_ptr().cast::<libc::sockaddr_in>()).sin_port;
            Some(SocketAddr::new(ip_address(self.as_ptr())?, u16::from_be(port)))
        }
    }
}

/// The local address that the kernel's routes choose for `peer`. Connecting a UDP socket settles
/// that, and sends nothing.
pub(crate) fn source_for(peer: IpAddr) -> Result<IpAddr, Error> {
    let mut address = RawAddress::new(SocketAddr::new(peer, ROCE_PORT));
    let (family, mut len) = (address.0.ss_family.into(), size_of_val(&address) as libc::socklen_t);
    let address = address.as_ptr();
    // SAFETY: both calls stay within the first `len` bytes of the storage, and the second leaves a
    // whole address of the socket's family there.
    unsafe {
        let socket = libc::socket(family, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0);
        let socket = Owned::new("socket", socket)?;
        if libc::connect(socket.raw(), address, len) != 0 {
            return Err(failed("connect"));
        }
        if libc::getsockname(socket.raw(), address, &mut len) != 0 {
            return Err(failed("getsockname"));
        }
        ip_address(address).ok_or(Error::Call { call: "getsockname", errno: libc::EAFNOSUPPORT })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loopback_interface_has_the_address_that_routes_to_itself() {
        let localhost = IpAddr::from(Ipv4Addr::LOCALHOST);
        let all = interfaces().unwrap();
        let loopback = all.iter().find(|interface| interface.is_loopback).unwrap();
        assert_eq!((&*loopback.name, loopback.index), ("lo", 1));
        assert!(loopback.addresses.contains(&localhost));
        assert_eq!(source_for(localhost), Ok(localhost));
    }
}
