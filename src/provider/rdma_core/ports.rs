//! Ports, and their GID and P_Key tables.

use super::Context;
use super::call::succeeded;
use crate::{Error, Gid, GidEntry, GidType, LinkLayer, Mtu, PortInfo, PortState, os};
use alloc::vec;
use alloc::vec::Vec;
use bluebell_sys as sys;

const ENTRY_BYTES: usize = size_of::<sys::ibv_gid_entry>();
/// Enough filled slots for most hosts.
const FEW_GIDS: usize = 64;
/// The kernel's interface gives a buffer's length 16 bits (`ib_uverbs_attr`).
const MOST_GIDS: usize = u16::MAX as usize / ENTRY_BYTES;

fn attributes(context: &Context, port: u8) -> Result<sys::ibv_port_attr, Error> {
    let mut attr = sys::ibv_port_attr::default();
    // SAFETY: the context is open, and `attr` is as large as this symbol version writes.
    let query = || unsafe { (context.verbs.ibv_query_port)(context.as_ptr(), port, &mut attr) };
    succeeded("ibv_query_port", query)?;
    Ok(attr)
}

pub(super) fn port(context: &Context, number: u8) -> Result<PortInfo, Error> {
    let attr = attributes(context, number)?;
    // A port that is down may report no MTU.
    let mtu = |code| Mtu::from_code(code).unwrap_or(Mtu::Bytes256);
    Ok(PortInfo {
        number,
        state: match attr.state {
            sys::IBV_PORT_INIT => PortState::Initializing,
            sys::IBV_PORT_ARMED => PortState::Armed,
            sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => PortState::Active,
            _ => PortState::Down,
        },
        link_layer: match attr.link_layer {
            sys::IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
            _ => LinkLayer::InfiniBand,
        },
        mtu: mtu(attr.active_mtu),
        max_mtu: mtu(attr.max_mtu),
        lid: attr.lid,
        max_message: attr.max_msg_sz,
        grh_required: attr.flags & sys::IBV_QPF_GRH_REQUIRED != 0,
    })
}

pub(super) fn gids(context: &Context, port: u8) -> Result<Vec<GidEntry>, Error> {
    let table = match filled_slots(context, FEW_GIDS) {
        // That is how a buffer that is too small is reported (ibv_query_gid_table.3).
        Err(Error::Call { errno: libc::EINVAL, .. }) => filled_slots(context, MOST_GIDS),
        table => table,
    };
    // One entry that cannot be read fails the whole table, and before Linux 5.10 another namespace's
    // is such an entry (libibverbs `cmd_device.c`, `query_sysfs_gid_ndev_ifindex`).
    let table = match table {
        Err(Error::Call { errno: libc::ENODEV | libc::EINVAL, .. }) => {
            readable_slots(context, port)
        }
        table => table,
    }?;
    let of_port = table.iter().filter(|entry| entry.port_num == u32::from(port));
    let mut entries: Vec<_> = of_port.filter_map(convert).collect();
    mark_foreign(&mut entries);
    Ok(entries)
}

/// The kernel lists the GIDs of every namespace (Linux `cache.c`, `rdma_query_gid_table`).
fn mark_foreign(entries: &mut [GidEntry]) {
    let mut on_interfaces = entries.iter_mut().filter(|entry| entry.interface != 0).peekable();
    // A sandbox may hide the interfaces, and then no entry is known to be foreign.
    if on_interfaces.peek().is_some()
        && let Ok(interfaces) = os::network::interfaces()
    {
        for entry in on_interfaces {
            entry.foreign =
                !interfaces.iter().any(|it| it.index == entry.interface && it.owns(entry.gid));
        }
    }
}

/// One port's filled slots, asked for one at a time.
fn readable_slots(context: &Context, port: u8) -> Result<Vec<sys::ibv_gid_entry>, Error> {
    let read = |index| {
        let mut entry = sys::ibv_gid_entry::default();
        let query = context.verbs._ibv_query_gid_ex;
        // SAFETY: the context is open, and `entry` is of the stated size.
        let result =
            unsafe { query(context.as_ptr(), port.into(), index, &mut entry, 0, ENTRY_BYTES) };
        (result == 0).then_some(entry)
    };
    let slots = attributes(context, port)?.gid_tbl_len.clamp(0, 256) as u32;
    Ok((0..slots).filter_map(read).collect())
}

pub(super) fn pkey(context: &Context, port: u8, index: u16) -> Option<u16> {
    let mut pkey = 0;
    // SAFETY: the context is open and `pkey` is writable.
    let result =
        unsafe { (context.verbs.ibv_query_pkey)(context.as_ptr(), port, index.into(), &mut pkey) };
    (result == 0).then_some(u16::from_be(pkey))
}

/// The filled slots of every port.
fn filled_slots(context: &Context, room: usize) -> Result<Vec<sys::ibv_gid_entry>, Error> {
    let mut table = vec![sys::ibv_gid_entry::default(); room];
    let query = context.verbs._ibv_query_gid_table;
    // SAFETY: the context is open, and `table` holds `room` entries of the stated size.
    let result = unsafe { query(context.as_ptr(), table.as_mut_ptr(), room, 0, ENTRY_BYTES) };
    let filled = usize::try_from(result)
        .map_err(|_| Error::Call { call: "ibv_query_gid_table", errno: -result as i32 })?;
    table.truncate(filled);
    Ok(table)
}

fn convert(entry: &sys::ibv_gid_entry) -> Option<GidEntry> {
    let kind = match entry.gid_type {
        sys::IBV_GID_TYPE_IB => GidType::InfiniBand,
        sys::IBV_GID_TYPE_ROCE_V1 => GidType::RoceV1,
        sys::IBV_GID_TYPE_ROCE_V2 => GidType::RoceV2,
        _ => return None,
    };
    // A route names its slot in eight bits, so later slots cannot be used.
    let slot = GidEntry::new(entry.gid_index.try_into().ok()?, Gid(entry.gid.raw), kind);
    Some(GidEntry { interface: entry.ndev_ifindex, ..slot })
}
