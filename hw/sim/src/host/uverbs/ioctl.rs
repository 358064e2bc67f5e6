//! The methods of `RDMA_VERBS_IOCTL`. Objects, methods and attributes are numbered as in Linux's
//! `ib_user_ioctl_cmds.h` and `mlx5_user_ioctl_cmds.h`.

use zerocopy::IntoBytes;

use super::attributes::{Attributes, DRIVER_IN, DRIVER_OUT};
use super::context::{COMPLETION_VECTORS, CORE_SUPPORT};
use super::device::PORT_SPEED;
use super::handles::{Mr, Pd};
use super::queues::CqRequest;
use super::write::{Buffers, Command};
use super::{Verbs, devx};
use crate::host::abi::verbs::{
    CreateQp, CreateSrq, ExtendedPortAttributes, GidEntry, QpCapabilities, RegisterMr,
};
use crate::host::errno::{EINVAL, ENOTTY, EOPNOTSUPP, EPROTONOSUPPORT, Result, require};
use crate::host::events::{Reported, Subscription};
use crate::host::os;

const DEVICE: u16 = 0;
const PD: u16 = 1;
const CQ: u16 = 3;
const QP: u16 = 4;
const SRQ: u16 = 5;
const AH: u16 = 6;
const MR: u16 = 7;
const MW: u16 = 8;
const ASYNC_EVENT: u16 = 16;
const LAST_CORE_OBJECT: u16 = 19;
/// The driver's own objects, methods and attributes are numbered from here.
const MLX5: u16 = 0x1000;
const DEVX: u16 = MLX5;
const DEVX_OBJECT: u16 = MLX5 + 1;
const UAR: u16 = MLX5 + 8;
const LAST_MLX5_OBJECT: u16 = MLX5 + 9;

/// `IB_UVERBS_QP_CREATE_SQ_SIG_ALL`.
const SIGNAL_ALL: u32 = 1 << 12;

/// Names a method's attributes, and checks the request against them.
macro_rules! expect {
    ($attributes:ident: $($name:ident = $id:expr),* $(; also $($also:expr),*)? $(; unmodelled $($unmodelled:expr),*)?) => {
        $(const $name: u16 = $id;)*
        $attributes.expect(&[$($name,)* $($($also),*)?], &[$($($unmodelled),*)?])?;
    };
}

impl Verbs<'_> {
    pub(in crate::host) fn ioctl(&mut self, header: u64) -> Result<()> {
        require(self.device.options.ioctl, ENOTTY)?;
        let mut attributes = Attributes::read(self.caller, header)?;
        let method = match (attributes.object, attributes.method) {
            (DEVICE, 0) => invoke_write,
            (DEVICE, 2) => query_port,
            (DEVICE, 3) => get_context,
            (DEVICE, 4) => query_context,
            (DEVICE, 5) => query_gid_table,
            (DEVICE, 6) => query_gid_entry,
            (DEVICE, 7) => query_port_speed,
            (PD, 0) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                verbs.destroy_pd(only_handle(it, 0)?)
            },
            (PD, MLX5) => query_pd,
            (CQ, 0) => create_cq,
            (CQ, 1) => destroy_cq,
            (QP, 0) => create_qp,
            (QP, 1) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                destroy_queue(it, |qp| verbs.destroy_qp(qp))
            },
            (SRQ, 0) => create_srq,
            (SRQ, 1) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                destroy_queue(it, |srq| verbs.destroy_srq(srq))
            },
            (AH, 0) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                verbs.destroy_ah(only_handle(it, 0)?)
            },
            (MR, 1) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                verbs.deregister(only_handle(it, 0)?)
            },
            (MR, 3) => query_mr,
            (MR, 4) => register_dma_buf,
            (MR, 5) => register_mr,
            (MW, 0) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                verbs.destroy_window(only_handle(it, 0)?)
            },
            (ASYNC_EVENT, 0) => open_async_events,
            (DEVX, MLX5) => devx_command,
            (DEVX_OBJECT, 0x1003) => devx_query,
            (UAR, MLX5) => allocate_uar,
            (UAR, 0x1001) => |verbs: &mut Verbs<'_>, it: &mut Attributes<'_>| {
                verbs.free_uar(only_handle(it, MLX5)?)
            },
            (..=LAST_CORE_OBJECT | MLX5..=LAST_MLX5_OBJECT, _) => return Err(EOPNOTSUPP),
            _ => return Err(EPROTONOSUPPORT),
        };
        if !matches!((attributes.object, attributes.method), (DEVICE, 0 | 3)) {
            self.session()?;
        }
        method(self, &mut attributes)?;
        attributes.finish()
    }
}

fn only_handle(attributes: &Attributes<'_>, id: u16) -> Result<u32> {
    attributes.expect(&[id], &[])?;
    attributes.handle(id)
}

fn subscription(
    attributes: &Attributes<'_>,
    user_handle: u16,
    event_fd: u16,
) -> Result<Subscription> {
    let asynchronous = attributes.optional(event_fd, Attributes::file)?;
    Ok(Subscription { user_handle: attributes.value(user_handle)?, channel: None, asynchronous })
}

fn invoke_write(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: REQUEST = 0, RESPONSE = 1, COMMAND = 2; also DRIVER_IN, DRIVER_OUT);
    let command = Command::numbered(attributes.number(COMMAND)?)?;
    let request = attributes.optional(REQUEST, Attributes::bytes)?.unwrap_or_default();
    let (response, driver) = (attributes.optional_output(RESPONSE)?, attributes.driver_data()?);
    verbs.execute(command, Buffers { request, response, driver })
}

fn get_context(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: VECTORS = 0, SUPPORT = 1; also DRIVER_IN, DRIVER_OUT; unmodelled 2);
    attributes.optional_output(VECTORS)?.set(&COMPLETION_VECTORS)?;
    attributes.optional_output(SUPPORT)?.set(&CORE_SUPPORT)?;
    verbs.create_context(&attributes.driver_data()?)
}

fn query_context(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: VECTORS = 0, SUPPORT = 1, CONTEXT = MLX5);
    attributes.optional_output(VECTORS)?.set(&COMPLETION_VECTORS)?;
    attributes.optional_output(SUPPORT)?.set(&CORE_SUPPORT)?;
    verbs.describe_context(&attributes.output(CONTEXT, 0)?)
}

fn query_port(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: PORT = 0, RESPONSE = 1);
    let base = verbs.device.port_attributes(attributes.number(PORT)?)?;
    let response = ExtendedPortAttributes {
        base,
        active_speed_ex: base.active_speed.into(),
        ..Default::default()
    };
    attributes.output(RESPONSE, size_of_val(&base))?.set(&response)
}

fn query_port_speed(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: PORT = 0, SPEED = 1);
    verbs.device.port_attributes(attributes.number(PORT)?)?;
    attributes.output(SPEED, 8)?.set(&PORT_SPEED)
}

fn query_gid_table(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: ENTRY_SIZE = 0, FLAGS = 1, ENTRIES = 2, COUNT = 3);
    require(attributes.optional(FLAGS, Attributes::number::<u32>)?.unwrap_or(0) == 0, EINVAL)?;
    let entry_size = usize::from(attributes.number::<u16>(ENTRY_SIZE)?);
    let (table, gids) = (attributes.output(ENTRIES, 1)?, verbs.device.gids()?);
    require(table.len.is_multiple_of(entry_size) && gids.len() * entry_size <= table.len, EINVAL)?;
    let entries = gids
        .iter()
        .flat_map(|gid| gid.as_bytes().iter().chain(std::iter::repeat(&0)).take(entry_size));
    table.set(entries.copied().collect::<Vec<_>>().as_slice())?;
    attributes.output(COUNT, 8)?.set(&(gids.len() as u64))
}

fn query_gid_entry(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: PORT = 0, INDEX = 1, FLAGS = 2, ENTRY = 3);
    require(attributes.number::<u32>(FLAGS)? == 0, EINVAL)?;
    let gid = verbs.device.gid(attributes.number(PORT)?, attributes.number(INDEX)?)?;
    attributes.output(ENTRY, size_of::<GidEntry>())?.set(&gid)
}

fn open_async_events(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    only_handle(attributes, 0)?;
    let caller = verbs.caller;
    attributes.set_handle(0, verbs.session()?.events.routes().open_asynchronous(caller)?);
    Ok(())
}

fn query_pd(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: HANDLE = MLX5, NUMBER = MLX5 + 1);
    let number = verbs.session()?.handles.get::<Pd>(attributes.handle(HANDLE)?)?.number;
    attributes.output(NUMBER, 4)?.set(&number)
}

fn register_mr(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    // The unmodelled ones are for DMA handles and dma-buf.
    expect!(attributes: HANDLE = 0, DOMAIN = 1, IOVA = 3, ADDRESS = 4, LENGTH = 5, ACCESS = 6, LOCAL_KEY = 9, REMOTE_KEY = 10; unmodelled 2, 7, 8);
    attributes.handle(HANDLE)?;
    let keys = [attributes.output(LOCAL_KEY, 4)?, attributes.output(REMOTE_KEY, 4)?];
    let (handle, key) = verbs.register(RegisterMr {
        start: attributes.value(ADDRESS)?,
        length: attributes.value(LENGTH)?,
        iova: attributes.value(IOVA)?,
        pd: attributes.handle(DOMAIN)?,
        access: attributes.number(ACCESS)?,
    })?;
    attributes.set_handle(HANDLE, handle);
    keys.iter().try_for_each(|output| output.set(&key))
}

fn register_dma_buf(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    // The unmodelled one asks for the card's direct path to a GPU.
    expect!(attributes: HANDLE = 0, DOMAIN = 1, OFFSET = 2, LENGTH = 3, IOVA = 4, FD = 5, ACCESS = 6, LOCAL_KEY = 7, REMOTE_KEY = 8; unmodelled MLX5);
    attributes.handle(HANDLE)?;
    let keys = [attributes.output(LOCAL_KEY, 4)?, attributes.output(REMOTE_KEY, 4)?];
    let request = RegisterMr {
        start: attributes.value(OFFSET)?,
        length: attributes.value(LENGTH)?,
        iova: attributes.value(IOVA)?,
        pd: attributes.handle(DOMAIN)?,
        access: attributes.number(ACCESS)?,
    };
    let (handle, key) = verbs.register_dma_buf(attributes.value(FD)?, request)?;
    attributes.set_handle(HANDLE, handle);
    keys.iter().try_for_each(|output| output.set(&key))
}

fn query_mr(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: HANDLE = 0, LOCAL_KEY = 1, REMOTE_KEY = 2, LENGTH = 3, IOVA = 4);
    let region = verbs.session()?.handles.get::<Mr>(attributes.handle(HANDLE)?)?;
    attributes.output(LOCAL_KEY, 4)?.set(&region.key)?;
    attributes.output(REMOTE_KEY, 4)?.set(&region.key)?;
    attributes.output(LENGTH, 8)?.set(&region.request.length)?;
    attributes.optional_output(IOVA)?.set(&region.request.iova)
}

fn create_cq(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    // The unmodelled ones give the ring as something other than the driver's data does.
    expect!(attributes: HANDLE = 0, CAPACITY = 1, USER_HANDLE = 2, CHANNEL = 3, VECTOR = 4, FLAGS = 5, GRANTED = 6, EVENT_FD = 7, PAGE = MLX5 + 2; also DRIVER_IN, DRIVER_OUT; unmodelled 8, 9, 10, 11, 12, MLX5 + 3);
    attributes.handle(HANDLE)?;
    let channel = attributes.optional(CHANNEL, Attributes::file)?;
    let request = CqRequest {
        capacity: attributes.value(CAPACITY)?,
        vector: attributes.value(VECTOR)?,
        flags: attributes.optional(FLAGS, Attributes::number)?.unwrap_or(0),
        uar: attributes.optional(PAGE, Attributes::value)?,
        events: Subscription { channel, ..subscription(attributes, USER_HANDLE, EVENT_FD)? },
    };
    let granted = attributes.output(GRANTED, 4)?;
    let (handle, capacity) = verbs.create_cq(request, &attributes.driver_data()?)?;
    attributes.set_handle(HANDLE, handle);
    granted.set(&capacity)
}

fn destroy_cq(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: HANDLE = 0, RESPONSE = 1);
    let response = attributes.output(RESPONSE, 8)?;
    let reported = verbs.destroy_cq(attributes.handle(HANDLE)?)?;
    response.set(&[reported.completions, reported.asynchronous])
}

fn destroy_queue(
    attributes: &mut Attributes<'_>,
    destroy: impl FnOnce(u32) -> Result<Reported>,
) -> Result<()> {
    expect!(attributes: HANDLE = 0, RESPONSE = 1);
    let response = attributes.output(RESPONSE, 4)?;
    response.set(&destroy(attributes.handle(HANDLE)?)?.asynchronous)
}

fn create_qp(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    // The unmodelled ones are for XRC, receive-side scaling, IPoIB and rings in dma-buf.
    expect!(attributes: HANDLE = 0, DOMAIN = 2, SHARED = 3, SEND_CQ = 4, RECEIVE_CQ = 5, USER_HANDLE = 7, CAPACITY = 8, KIND = 9, FLAGS = 10, EVENT_FD = 12, GRANTED = 13, NUMBER = 14; also DRIVER_IN, DRIVER_OUT; unmodelled 1, 6, 11, 15, 16, 17, MLX5 + 2);
    attributes.handle(HANDLE)?;
    let events = subscription(attributes, USER_HANDLE, EVENT_FD)?;
    let flags: u32 = attributes.optional(FLAGS, Attributes::number)?.unwrap_or(0);
    let srq = attributes.optional(SHARED, Attributes::handle)?;
    let request = CreateQp {
        pd: attributes.handle(DOMAIN)?,
        send_cq: attributes.handle(SEND_CQ)?,
        // XRC has none, and must get as far as being refused for its kind.
        recv_cq: attributes.optional(RECEIVE_CQ, Attributes::handle)?.unwrap_or(u32::MAX),
        srq: srq.unwrap_or(0),
        is_srq: srq.is_some().into(),
        cap: attributes.value(CAPACITY)?,
        qp_type: attributes.number(KIND)?,
        sq_sig_all: (flags & SIGNAL_ALL != 0).into(),
        create_flags: flags & !SIGNAL_ALL,
        ..Default::default()
    };
    let (granted, number) =
        (attributes.output(GRANTED, size_of::<QpCapabilities>())?, attributes.output(NUMBER, 4)?);
    let (handle, qpn) = verbs.create_qp(request, events, &attributes.driver_data()?)?;
    attributes.set_handle(HANDLE, handle);
    granted.set(&request.cap)?;
    number.set(&qpn)
}

fn create_srq(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    // The unmodelled ones are for XRC and tag matching.
    expect!(attributes: HANDLE = 0, DOMAIN = 1, USER_HANDLE = 4, CAPACITY = 5, SEGMENTS = 6, LIMIT = 7, KIND = 9, EVENT_FD = 10, GRANTED = 11, GRANTED_SEGMENTS = 12; also DRIVER_IN, DRIVER_OUT; unmodelled 2, 3, 8, 13);
    attributes.handle(HANDLE)?;
    require(attributes.number::<u32>(KIND)? == 0, EOPNOTSUPP)?;
    let events = subscription(attributes, USER_HANDLE, EVENT_FD)?;
    let request = CreateSrq {
        user_handle: events.user_handle,
        pd: attributes.handle(DOMAIN)?,
        max_wr: attributes.value(CAPACITY)?,
        max_sge: attributes.value(SEGMENTS)?,
        limit: attributes.value(LIMIT)?,
    };
    let (granted, segments) =
        (attributes.output(GRANTED, 4)?, attributes.output(GRANTED_SEGMENTS, 4)?);
    let (handle, capacity) = verbs.create_srq(request, events, &attributes.driver_data()?)?;
    attributes.set_handle(HANDLE, handle);
    granted.set(&capacity)?;
    segments.set(&request.max_sge)
}

fn allocate_uar(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: HANDLE = MLX5, KIND = MLX5 + 1, OFFSET = MLX5 + 2, LENGTH = MLX5 + 3, NUMBER = MLX5 + 4);
    attributes.handle(HANDLE)?;
    let (offset, number) = (attributes.output(OFFSET, 8)?, attributes.output(NUMBER, 4)?);
    attributes.output(LENGTH, 4)?.set(&(os::page_size() as u32))?;
    let uar = verbs.allocate_uar(attributes.number(KIND)?)?;
    attributes.set_handle(HANDLE, uar.handle);
    offset.set(&uar.offset)?;
    number.set(&uar.number)
}

fn devx_command(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: COMMAND = MLX5, ANSWER = MLX5 + 1);
    let answer = verbs.devx_command(&attributes.bytes(COMMAND)?)?;
    attributes.output(ANSWER, devx::HEADER)?.set(answer.as_slice())
}

fn devx_query(verbs: &mut Verbs<'_>, attributes: &mut Attributes<'_>) -> Result<()> {
    expect!(attributes: HANDLE = MLX5, COMMAND = MLX5 + 1, ANSWER = MLX5 + 2);
    let answer = verbs.devx_query(attributes.handle(HANDLE)?, &attributes.bytes(COMMAND)?)?;
    attributes.output(ANSWER, devx::HEADER)?.set(answer.as_slice())
}
