//! Reading a description, and finding the line that is to blame if it makes no sense.

use std::collections::BTreeSet;
use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::{Device, Gid, Host, Interface, Port};
use crate::interfaces::{LOOPBACK, LOOPBACK_INDEX};
use crate::{DEFAULT_PKEY, GidKind, LinkLayer};

const LONGEST_TEXT: usize = 4 << 20;
const MOST_DEVICES: usize = 256;
const MOST_INTERFACES: usize = 1024;
const MOST_PORTS: usize = 16;
const MOST_PKEYS: usize = 256;
/// One slot of a GID table for each protocol, after the link-local address's.
const MOST_ADDRESSES: usize = 127;
/// `IB_DEVICE_NAME_MAX` and `IFNAMSIZ`, less the terminator.
const LONGEST_NAME: usize = 63;
const LONGEST_INTERFACE_NAME: usize = 15;
/// The LIDs above this are multicast groups'.
const LAST_UNICAST_LID: u16 = 0xbfff;

/// What is wrong with the description of a host, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct DescriptionError {
    line: usize,
    cause: String,
}

impl DescriptionError {
    /// The line that is wrong, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    fn at(text: &str, span: Option<Range<usize>>, cause: &str) -> Self {
        let before = text.bytes().take(span.map_or(0, |span| span.start));
        // The parser quotes unknown keys as they are, terminal escapes and all.
        let printable = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
        Self {
            line: 1 + before.filter(|byte| *byte == b'\n').count(),
            cause: cause.chars().map(printable).collect(),
        }
    }
}

pub(super) fn read(text: &str) -> Result<Host, DescriptionError> {
    if text.len() > LONGEST_TEXT {
        let span = Some(LONGEST_TEXT..text.len());
        return Err(DescriptionError::at(text, span, "a description may have at most 4 MiB"));
    }
    let host: Host = toml::from_str(text)
        .map_err(|error| DescriptionError::at(text, error.span(), error.message()))?;
    // As a command that failed to write one leaves.
    if host == Host::default() && DeTable::parse(text).is_ok_and(|it| it.get_ref().is_empty()) {
        let cause = "the description is empty; a host with no device has `device = []`";
        return Err(DescriptionError::at(text, None, cause));
    }
    check_host(&host).map_err(|flaw| DescriptionError::at(text, flaw.span(text), &flaw.cause))?;
    Ok(host)
}

/// A value that makes no sense.
struct Flaw {
    /// The arrays of tables that it is in, the innermost first, each with its table's position.
    tables: Vec<(&'static str, usize)>,
    key: &'static str,
    cause: String,
}

impl Flaw {
    /// Where its key is, or its table if the key is what is missing.
    fn span(&self, text: &str) -> Option<Range<usize>> {
        let document = DeTable::parse(text).ok()?;
        let mut span = document.span();
        let mut table = &DeValue::Table(document.into_inner());
        for &(array, position) in self.tables.iter().rev() {
            let inner = table.get(array)?.get_ref().get(position)?;
            (span, table) = (inner.span(), inner.get_ref());
        }
        Some(table.get(self.key).map_or(span, |value| value.span()))
    }
}

type Checked = Result<(), Flaw>;

fn flaw(key: &'static str, cause: impl Into<String>) -> Flaw {
    Flaw { tables: Vec::new(), key, cause: cause.into() }
}

macro_rules! require {
    ($holds:expr, $key:expr, $($cause:tt)*) => {
        if !$holds {
            return Err(flaw($key, format!($($cause)*)));
        }
    };
}

/// Checks each table of the array named `key`.
fn each<'a, T>(
    key: &'static str,
    tables: &'a [T],
    most: usize,
    mut check: impl FnMut(&'a T) -> Checked,
) -> Checked {
    tables.iter().enumerate().try_for_each(|(position, table)| {
        let too_many = || Err(flaw("", format!("there may be at most {most} of `{key}` here")));
        let mut checked = if position < most { check(table) } else { too_many() };
        if let Err(flaw) = &mut checked {
            flaw.tables.push((key, position));
        }
        checked
    })
}

/// Checks the name of a host, a device or a network. Names become files and command-line words.
pub fn check_name(name: &str) -> Result<(), String> {
    check_name_within(name, LONGEST_NAME)
}

fn check_name_within(name: &str, longest: usize) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/=".contains(&byte));
    if is_plain && (1..=longest).contains(&name.len()) && !name.starts_with('.') {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a name: it takes 1 to {longest} ASCII characters, \
         with no space, `/`, `=` or leading dot"
    ))
}

fn named(key: &'static str, name: Option<&str>, longest: usize) -> Checked {
    name.map_or(Ok(()), |name| check_name_within(name, longest)).map_err(|cause| flaw(key, cause))
}

fn check_host(host: &Host) -> Checked {
    named("name", host.name.as_deref(), LONGEST_NAME)?;
    let (mut names, mut indices) = (BTreeSet::from([LOOPBACK]), BTreeSet::from([LOOPBACK_INDEX]));
    each("interface", &host.interfaces, MOST_INTERFACES, |interface| {
        let Interface { name, index, addresses, .. } = interface;
        named("name", Some(name), LONGEST_INTERFACE_NAME)?;
        require!(names.insert(name), "name", "there is already an interface named {name:?}");
        if let Some(index) = *index {
            require!(is_index(index), "index", "an interface's index is from 1 to {}", i32::MAX);
            require!(indices.insert(index), "index", "another interface has index {index}");
        }
        let few = addresses.len() <= MOST_ADDRESSES;
        require!(few, "addresses", "an interface may have at most {MOST_ADDRESSES} addresses");
        Ok(())
    })?;

    let interfaces = (!host.interfaces.is_empty()).then_some(&names);
    let mut devices = BTreeSet::new();
    each("device", &host.devices, MOST_DEVICES, |Device { name, ports, .. }| {
        named("name", Some(name), LONGEST_NAME)?;
        require!(devices.insert(name), "name", "there is already a device named {name:?}");
        require!(!ports.is_empty(), "port", "{name:?} has no port; add a [[device.port]]");
        each("port", ports, MOST_PORTS, |port| check_port(port, interfaces))
    })
}

fn is_index(index: u32) -> bool {
    index != 0 && i32::try_from(index).is_ok()
}

/// `described` is `None` where any name will do.
fn check_interface(name: Option<&str>, described: Option<&BTreeSet<&str>>) -> Checked {
    named("interface", name, LONGEST_INTERFACE_NAME)?;
    if let Some((name, described)) = name.zip(described) {
        require!(described.contains(name), "interface", "no [[interface]] is named {name:?}");
    }
    Ok(())
}

fn check_port(port: &Port, interfaces: Option<&BTreeSet<&str>>) -> Checked {
    named("network", port.network.as_deref(), LONGEST_NAME)?;
    check_interface(port.interface.as_deref(), interfaces)?;
    let is_mtu = |mtu: u32| mtu.is_power_of_two() && (256..=4096).contains(&mtu);
    require!(port.mtu.is_none_or(is_mtu), "mtu", "an RDMA MTU is 256, 512, 1024, 2048 or 4096");

    let is_infiniband = port.link == LinkLayer::InfiniBand;
    // Linux gives a port that has no LID the permissive one.
    let is_lid = |lid| lid <= LAST_UNICAST_LID || lid == u16::MAX;
    for (key, lid) in [("lid", port.lid.unwrap_or(0)), ("sm_lid", port.sm_lid.unwrap_or(0))] {
        require!(is_infiniband || lid == 0, key, "only an InfiniBand port has a `{key}`");
        require!(is_lid(lid), key, "{lid:#x} is a multicast LID, and not a port's");
    }
    if let Some(pkeys) = &port.pkeys {
        let fits = (1..=MOST_PKEYS).contains(&pkeys.len());
        require!(fits, "pkeys", "a P_Key table has 1 to {MOST_PKEYS} slots");
        let is_possible = is_infiniband || *pkeys == [DEFAULT_PKEY];
        require!(is_possible, "pkeys", "an Ethernet port has only the P_Key 0xffff");
    }

    let mut slots = BTreeSet::new();
    each("gids", port.gids.as_deref().unwrap_or_default(), usize::MAX, |gid| {
        require!(slots.insert(gid.index), "index", "slot {} is already filled", gid.index);
        check_gid(gid, is_infiniband, interfaces)
    })
}

fn check_gid(gid: &Gid, is_infiniband: bool, interfaces: Option<&BTreeSet<&str>>) -> Checked {
    let has_address = gid.address.is_some_and(|address| !address.is_unspecified());
    require!(has_address || gid.unreadable, "address", "a GID needs an `address` that is not zero");
    let suits = gid.kind.is_none_or(|kind| (kind == GidKind::InfiniBand) == is_infiniband);
    require!(suits, "type", "a GID of this type cannot be on a port with this `link`");
    require!(!gid.foreign || !is_infiniband, "foreign", "only a RoCE GID has a network namespace");
    if let Some(index) = gid.ifindex {
        require!(gid.foreign, "ifindex", "only a foreign GID has an `ifindex` of its own");
        require!(is_index(index), "ifindex", "an interface's index is from 1 to {}", i32::MAX);
    }
    check_interface(gid.interface.as_deref(), interfaces.filter(|_| !gid.foreign))
}
