//! `struct sockaddr_in` and `struct sockaddr_in6`, as they lie in a program's memory.

use std::net::{IpAddr, SocketAddr};

pub(super) const LONGEST: usize = size_of::<libc::sockaddr_in6>();

pub(super) fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

pub(super) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub(in crate::host) fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let (&[a, b, c, d], rest) = bytes.split_first_chunk()?;
    let address: IpAddr = match u16::from_ne_bytes([a, b]).into() {
        libc::AF_INET => (*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some((address, u16::from_be_bytes([c, d])).into())
}

pub(in crate::host) fn encode(address: SocketAddr) -> Vec<u8> {
    let (flow, padding) = if address.is_ipv4() { (0, 8) } else { (4, 4) };
    let head = [u16::from(family(address.ip())).to_ne_bytes(), address.port().to_be_bytes()];
    [head.concat(), vec![0; flow], octets(address.ip()), vec![0; padding]].concat()
}

/// `like` with another IP address, which an IPv6 socket takes in mapped form.
pub(in crate::host) fn with_ip(like: SocketAddr, address: IpAddr) -> SocketAddr {
    match (like, address) {
        (SocketAddr::V6(_), IpAddr::V4(address)) => (address.to_ipv6_mapped(), like.port()).into(),
        _ => (address, like.port()).into(),
    }
}
