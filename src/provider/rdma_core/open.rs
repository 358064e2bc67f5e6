//! Finding a device, choosing its data path and opening it.

use super::call::{created, succeeded};
use super::removal::Sentinel;
use super::{Context, RdmaCore, clock, environment, events};
use crate::provider::{BlueFlamePolicy, Description, Provider};
use crate::{DataPath, DeviceInfo, Error, os};
use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use bluebell_sys as sys;
use core::ffi::{c_char, c_int};
use core::ptr::NonNull;
use core::slice;

/// The firmware version that `bluebell sim` reports, and no card does.
const SIMULATED_FIRMWARE: &str = "16.99.9999";

/// The names of the host's devices; empty if it has none.
pub(crate) fn list() -> Result<Vec<String>, Error> {
    Ok(DeviceList::get()?.iter().map(|device| text(&device.name)).collect())
}

/// Opens a device on `path`, or with `None` on the fastest that it has.
pub(crate) fn open(name: &str, path: Option<DataPath>) -> Result<Box<dyn Provider>, Error> {
    let devices = DeviceList::get()?;
    let found = devices.entries().iter().zip(devices.iter()).find(|(_, d)| text(&d.name) == name);
    let (&raw, device) = found.ok_or(Error::NoDevice)?;
    if device.transport_type != sys::IBV_TRANSPORT_IB {
        let reason =
            "bluebell needs the RC transport of InfiniBand or RoCE, and the device has another";
        let wanted = path.unwrap_or(DataPath::Verbs);
        return Err(Error::PathUnavailable { wanted, reason: reason.into() });
    }
    let (mlx5, path_reason) = choose_path(raw, path)?;
    let vendor = mlx5.or_else(|| libmlx5_for(raw).ok());
    let unlocked = mlx5.is_none() && environment::is_single_threaded() && vendor.is_some();

    let verbs = devices.verbs;
    // SAFETY: the device is in a list that is still held.
    let raw = created("ibv_open_device", || unsafe { (verbs.ibv_open_device)(raw) })?;
    let context = Context { raw, verbs };
    let counter = clock::counter(&context);
    let info = DeviceInfo { timestamps: counter.is_some(), ..identify(&context, device)? };
    let mut provider = RdmaCore {
        context,
        verbs,
        mlx5,
        vendor,
        unlocked,
        sentinel: None,
        common_thread_domain: None,
        yields: info.simulated || info.is_software(),
        description: Description {
            // Soft-RoCE does not in Linux 6.1.
            announces_last_receive: !info.is_software(),
            info,
            counter,
            path: mlx5.map_or(DataPath::Verbs, |_| DataPath::Direct),
            path_reason,
            blueflame: mlx5.map_or(BlueFlamePolicy::Never, |_| environment::blueflame_policy()),
        },
    };
    events::never_block(provider.event_descriptor())?;
    provider.sentinel = Some(Sentinel::new(provider.create_channel()?));
    if mlx5.is_some() {
        provider.common_thread_domain = provider.create_thread_domain()?;
    }
    Ok(Box::new(provider))
}

/// libmlx5 if the device is to be on the direct path, and the reason either way.
fn choose_path(
    device: *mut sys::ibv_device,
    wanted: Option<DataPath>,
) -> Result<(Option<sys::Mlx5>, String), Error> {
    let mlx5 = libmlx5_for(device);
    if mlx5.is_ok() {
        environment::check_cqe_size()?;
    }
    let direct = mlx5.and_then(|mlx5| {
        bluebell_mlx5::SUPPORTED_CPU
            .then_some(mlx5)
            .ok_or("the CPU is neither x86_64 nor aarch64".into())
    });
    match (direct, wanted) {
        (Err(reason), Some(wanted @ DataPath::Direct)) => {
            Err(Error::PathUnavailable { wanted, reason })
        }
        (Err(reason), _) => Ok((None, reason)),
        (Ok(_), Some(DataPath::Verbs)) => Ok((None, "the caller asked for it".into())),
        (Ok(mlx5), _) => {
            environment::refuse_signatures()?;
            Ok((Some(mlx5), "the device is an mlx5".into()))
        }
    }
}

fn libmlx5_for(device: *mut sys::ibv_device) -> Result<sys::Mlx5, String> {
    match sys::Mlx5::load() {
        // SAFETY: the device is in a list that is still held.
        Ok(mlx5) if unsafe { (mlx5.mlx5dv_is_supported)(device) } => Ok(mlx5),
        // Without libmlx5, libibverbs would not have listed an mlx5.
        Ok(_) | Err(sys::LoadError::Missing { .. }) => Err("the device is not an mlx5".into()),
        Err(too_old) => Err(too_old.to_string()),
    }
}

fn identify(context: &Context, device: &sys::ibv_device) -> Result<DeviceInfo, Error> {
    let mut attr = sys::ibv_device_attr::default();
    // SAFETY: the context is open and `attr` is writable.
    let query = || unsafe { (context.verbs.ibv_query_device)(context.as_ptr(), &mut attr) };
    succeeded("ibv_query_device", query)?;

    let count = |limit: c_int| usize::try_from(limit).unwrap_or(0);
    let depth = |limit: c_int| limit.clamp(0, u8::MAX.into()) as u8;
    let firmware = text(&attr.fw_ver);
    Ok(DeviceInfo {
        name: text(&device.name),
        simulated: firmware == SIMULATED_FIRMWARE,
        firmware,
        vendor_id: attr.vendor_id,
        part_id: attr.vendor_part_id,
        guid: u64::from_be(attr.node_guid),
        ports: attr.phys_port_cnt,
        numa_node: numa_node(device),
        max_queue_depth: count(attr.max_qp_wr),
        max_shared_queue_depth: if attr.max_srq > 0 { count(attr.max_srq_wr) } else { 0 },
        max_segments: count(attr.max_sge),
        max_completions: count(attr.max_cqe),
        max_initiator_depth: depth(attr.max_qp_init_rd_atom),
        max_responder_depth: depth(attr.max_qp_rd_atom),
        atomics: attr.atomic_cap != sys::IBV_ATOMIC_NONE,
        windows: attr.device_cap_flags & sys::IBV_DEVICE_MEM_WINDOW_TYPE_2B != 0,
        timestamps: false,
    })
}

#[cfg(feature = "std")]
fn numa_node(device: &sys::ibv_device) -> Option<u32> {
    // The file holds -1 on a host with one node.
    let path = text(&device.ibdev_path) + "/device/numa_node";
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

#[cfg(not(feature = "std"))]
fn numa_node(_device: &sys::ibv_device) -> Option<u32> {
    None
}

pub(super) fn text(field: &[c_char]) -> String {
    let bytes = field.iter().map(|c| u8::from_ne_bytes(c.to_ne_bytes()));
    String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned()
}

pub(super) fn libibverbs() -> Result<&'static sys::Verbs, Error> {
    static VERBS: spin::Once<sys::Verbs> = spin::Once::new();
    VERBS
        .try_call_once(|| sys::Verbs::load().inspect(protect_from_fork))
        .map_err(|error| Error::NoLibrary { detail: error.to_string() })
}

/// Before Linux 5.12, a write after `fork` could move the parent off a page that the device goes on
/// using. libibverbs prevents that by hiding such pages from children, which harms whatever else is
/// on them, so it is asked to only where the kernel needs it.
fn protect_from_fork(verbs: &sys::Verbs) {
    // SAFETY: neither call has preconditions, and `Once` keeps our own threads from racing in them.
    unsafe {
        if verbs.ibv_is_fork_initialized.is_none_or(|status| status() == sys::IBV_FORK_DISABLED) {
            // This fails if other code has registered memory already, and so has made the choice.
            (verbs.ibv_fork_init)();
        }
    }
}

/// libibverbs' list of devices. They can be read and opened while it is held.
struct DeviceList {
    verbs: &'static sys::Verbs,
    entries: Option<NonNull<*mut sys::ibv_device>>,
    len: usize,
}

impl DeviceList {
    fn get() -> Result<Self, Error> {
        let verbs = libibverbs()?;
        let mut len = 0;
        os::clear_errno();
        // SAFETY: `len` is writable.
        let entries = NonNull::new(unsafe { (verbs.ibv_get_device_list)(&mut len) });
        match (entries, os::errno()) {
            // ENOSYS means that the kernel has no RDMA loaded (ibv_get_device_list.3).
            (Some(_), _) | (None, libc::ENOSYS) => {
                Ok(Self { verbs, entries, len: usize::try_from(len).unwrap_or(0) })
            }
            (None, errno) => Err(Error::Call { call: "ibv_get_device_list", errno }),
        }
    }

    fn entries(&self) -> &[*mut sys::ibv_device] {
        // SAFETY: libibverbs returned `len` pointers, which stay until the list is freed.
        self.entries.map_or(&[], |first| unsafe { slice::from_raw_parts(first.as_ptr(), self.len) })
    }

    fn iter(&self) -> impl Iterator<Item = &sys::ibv_device> {
        // SAFETY: the list holds a reference to each device, and their public parts never change.
        self.entries().iter().map(|&device| unsafe { &*device })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if let Some(entries) = self.entries {
            // SAFETY: this is the list that libibverbs returned. Open devices outlive it.
            unsafe { (self.verbs.ibv_free_device_list)(entries.as_ptr()) };
        }
    }
}
