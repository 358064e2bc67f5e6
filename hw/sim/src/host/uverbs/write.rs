//! The commands of the `write()` interface, which `ioctl` can carry too (Linux's
//! `ib_uverbs_write` and `uverbs_cmd.c`).

use zerocopy::{FromBytes, IntoBytes};

use super::context::COMPLETION_VECTORS;
use super::device::TIMESTAMP_MASK;
use super::queues::CqRequest;
use super::{DriverData, Verbs};
use crate::engine::COUNTER_KHZ;
use crate::host::abi::verbs::{
    CommandHeader, CreateCq, CreateExtendedSrq, CreateQp, CreateQpResponse, CreateSrq,
    ExtendedDeviceAttributes, ExtendedHeader,
};
use crate::host::abi::{has_nothing_beyond, zero_extended};
use crate::host::caller::Output;
use crate::host::errno::{EFAULT, EINVAL, ENOSPC, EOPNOTSUPP, Result, require};
use crate::host::events::Subscription;

const EXTENDED: u32 = 1 << 31;
/// No header can describe a longer command.
const LONGEST: u64 = 1 << 21;

macro_rules! commands {
    ($($name:ident = $number:expr, $request:literal, $response:literal;)*) => {
        /// The commands that we model, from `enum ib_uverbs_write_cmds`.
        #[derive(Clone, Copy, Debug)]
        enum Kind { $($name),* }

        impl Command {
            pub(super) fn numbered(number: u32) -> Result<Self> {
                require(number & !(EXTENDED | 0xff) == 0, EINVAL)?;
                let is_extended = number & EXTENDED != 0;
                $(if number == $number {
                    return Ok(Self { kind: Kind::$name, is_extended, request: $request, response: $response });
                })*
                Err(EOPNOTSUPP)
            }
        }
    };
}

// The bytes in the request, with the response's address if it starts with one, and in the response.
commands! {
    GetContext = 0, 8, 8;
    QueryDevice = 1, 8, 176;
    QueryPort = 2, 16, 40;
    AllocPd = 3, 8, 4;
    DeallocPd = 4, 4, 0;
    CreateAh = 5, 56, 4;
    DestroyAh = 8, 4, 0;
    RegisterMr = 9, 40, 12;
    ReregisterMr = 11, 48, 8;
    DeregisterMr = 13, 4, 0;
    AllocMw = 14, 16, 8;
    DeallocMw = 16, 4, 0;
    CreateChannel = 17, 8, 4;
    CreateCq = 18, 32, 8;
    ResizeCq = 19, 16, 8;
    DestroyCq = 20, 16, 8;
    CreateQp = 24, 56, 32;
    QueryQp = 25, 16, 128;
    ModifyQp = 26, 112, 0;
    DestroyQp = 27, 16, 4;
    AttachMulticast = 30, 24, 0;
    DetachMulticast = 31, 24, 0;
    CreateSrq = 32, 32, 16;
    ModifySrq = 33, 16, 0;
    QuerySrq = 34, 16, 16;
    DestroySrq = 35, 16, 4;
    CreateExtendedSrq = 39, 48, 16;
    ExtendedQueryDevice = EXTENDED | 1, 8, 184;
    ExtendedCreateCq = EXTENDED | 18, 24, 16;
    ExtendedCreateQp = EXTENDED | 24, 52, 40;
    ExtendedModifyQp = EXTENDED | 26, 112, 0;
}

/// A command and its sizes, which for an extended one are the least.
#[derive(Clone, Copy, Debug)]
pub(super) struct Command {
    kind: Kind,
    is_extended: bool,
    request: usize,
    response: usize,
}

/// A command's buffers, however they arrived.
pub(super) struct Buffers<'a> {
    pub request: Vec<u8>,
    pub response: Output<'a>,
    pub driver: DriverData<'a>,
}

/// A request, which may be longer than the one that we know if the rest is unused.
fn decode<T: FromBytes + IntoBytes>(bytes: &[u8]) -> Result<T> {
    require(has_nothing_beyond::<T>(bytes), EOPNOTSUPP)?;
    Ok(zero_extended(bytes))
}

impl<'a> Verbs<'a> {
    pub(in crate::host) fn write(&mut self, address: u64, len: u64) -> Result<()> {
        require((size_of::<CommandHeader>() as u64..=LONGEST).contains(&len), EINVAL)?;
        let bytes = self.caller.read_bytes(address, len as usize)?;
        let (header, body) = CommandHeader::read_from_prefix(&bytes).map_err(|_| EINVAL)?;
        let command = Command::numbered(header.command)?;
        let (in_words, out_words) = (usize::from(header.in_words), usize::from(header.out_words));
        if command.is_extended {
            let (extension, body) = ExtendedHeader::read_from_prefix(body).map_err(|_| EINVAL)?;
            require(
                (in_words + usize::from(extension.provider_in_words)) * 8 == body.len(),
                EINVAL,
            )?;
            let driver_out = usize::from(extension.provider_out_words) * 8;
            require(
                extension.reserved == 0
                    && (extension.response == 0) == (out_words + driver_out == 0),
                EINVAL,
            )?;
            let buffers =
                self.split(body, in_words * 8, extension.response, [out_words * 8, driver_out])?;
            self.execute(command, buffers)
        } else {
            require(in_words * 4 == bytes.len(), EINVAL)?;
            require(body.len() >= command.request && out_words * 4 >= command.response, ENOSPC)?;
            let driver_out =
                if command.response == 0 { 0 } else { out_words * 4 - command.response };
            let buffers = self.split(
                body,
                command.request,
                zero_extended(body),
                [command.response, driver_out],
            )?;
            self.execute(command, buffers)
        }
    }

    /// In both directions, the driver's part follows the core's.
    fn split(
        &self,
        body: &[u8],
        core_in: usize,
        response: u64,
        [core_out, driver_out]: [usize; 2],
    ) -> Result<Buffers<'a>> {
        let (request, input) = body.split_at(core_in);
        let output = match driver_out {
            0 => self.caller.output(0, 0)?,
            len => self.caller.output(response.checked_add(core_out as u64).ok_or(EFAULT)?, len)?,
        };
        let driver = DriverData { input: input.to_vec(), output };
        Ok(Buffers {
            request: request.to_vec(),
            response: self.caller.output(response, core_out)?,
            driver,
        })
    }

    pub(super) fn execute(&mut self, command: Command, buffers: Buffers<'_>) -> Result<()> {
        let Buffers { request, response, driver } = &buffers;
        require(request.len() >= command.request && response.len >= command.response, ENOSPC)?;
        if !matches!(command.kind, Kind::GetContext) {
            self.session()?;
        }
        let request = match command {
            Command { is_extended: true, .. } => request,
            Command { response: 0, .. } => &request[..command.request],
            _ => &request[size_of::<u64>()..command.request],
        };
        let [first, second]: [u32; 2] = zero_extended(request);
        let caller = self.caller;
        let unchanneled =
            |user_handle| Subscription { user_handle, channel: None, asynchronous: None };
        match command.kind {
            Kind::GetContext => {
                self.create_context(driver)?;
                let events = self.session()?.events.routes().open_asynchronous(caller);
                response.set(&[
                    events.inspect_err(|_| self.opening.session = None)?,
                    COMPLETION_VECTORS,
                ])
            }
            Kind::QueryDevice => response.set(&self.device.attributes()),
            Kind::ExtendedQueryDevice => self.query_device(decode(request)?, &buffers),
            Kind::QueryPort => response.set(&self.device.port_attributes(request[0].into())?),
            Kind::AllocPd => response.set(&self.create_pd(driver)?),
            Kind::DeallocPd => self.destroy_pd(first),
            Kind::CreateAh => response.set(&self.create_ah(decode(request)?, driver)?),
            Kind::DestroyAh => self.destroy_ah(first),
            Kind::RegisterMr => {
                let (handle, key) = self.register(decode(request)?)?;
                response.set(&[handle, key, key])
            }
            Kind::ReregisterMr => response.set(&[self.reregister(decode(request)?)?; 2]),
            Kind::DeregisterMr => self.deregister(first),
            Kind::AllocMw => response.set(&self.create_window(first, second as u8)?),
            Kind::DeallocMw => self.destroy_window(first),
            Kind::CreateChannel => {
                response.set(&self.session()?.events.routes().open_channel(caller)?)
            }
            Kind::CreateCq | Kind::ExtendedCreateCq => {
                let cq: CreateCq = decode(request)?;
                require(!command.is_extended || cq.comp_mask == 0 && cq.reserved == 0, EINVAL)?;
                let channel = (cq.comp_channel >= 0)
                    .then(|| caller.file(cq.comp_channel.into()))
                    .transpose()?;
                let events = Subscription { channel, ..unchanneled(cq.user_handle) };
                let request = CqRequest {
                    capacity: cq.cqe,
                    vector: cq.comp_vector,
                    flags: cq.flags,
                    uar: None,
                    events,
                };
                let (handle, capacity) = self.create_cq(request, driver)?;
                response.set(&[handle, capacity, 0, response.response_length::<[u32; 4]>()])
            }
            Kind::ResizeCq => response.set(&self.resize_cq(first, second, driver)?),
            Kind::DestroyCq => {
                let reported = self.destroy_cq(first)?;
                response.set(&[reported.completions, reported.asynchronous])
            }
            Kind::CreateQp | Kind::ExtendedCreateQp => {
                let qp: CreateQp = decode(request)?;
                let (handle, qpn) = self.create_qp(qp, unchanneled(qp.user_handle), driver)?;
                let response_length = response.response_length::<CreateQpResponse>();
                response.set(&CreateQpResponse {
                    handle,
                    qpn,
                    cap: qp.cap,
                    response_length,
                    ..Default::default()
                })
            }
            Kind::QueryQp => response.set(&self.query_qp(first)?),
            Kind::ModifyQp | Kind::ExtendedModifyQp => {
                self.modify_qp(&zero_extended(request), driver)?;
                response.set(&[0, response.response_length::<[u32; 2]>()])
            }
            Kind::DestroyQp => response.set(&self.destroy_qp(first)?.asynchronous),
            Kind::AttachMulticast | Kind::DetachMulticast => {
                let member = matches!(command.kind, Kind::AttachMulticast);
                self.set_multicast(zero_extended(&request[16..]), zero_extended(request), member)
            }
            Kind::CreateSrq | Kind::CreateExtendedSrq => {
                let srq = if matches!(command.kind, Kind::CreateSrq) {
                    decode(request)?
                } else {
                    basic_srq(decode(request)?)?
                };
                let (handle, capacity) =
                    self.create_srq(srq, unchanneled(srq.user_handle), driver)?;
                response.set(&[handle, capacity, srq.max_sge])
            }
            Kind::ModifySrq => self.modify_srq(decode(request)?),
            Kind::QuerySrq => response.set(&self.query_srq(first)?),
            Kind::DestroySrq => response.set(&self.destroy_srq(first)?.asynchronous),
        }
    }

    fn query_device(
        &self,
        unused: u64,
        Buffers { response, driver, .. }: &Buffers<'_>,
    ) -> Result<()> {
        require(unused == 0, EINVAL)?;
        let base = self.device.attributes();
        // The driver's part lists offloads, of which the card has none.
        driver.output.set(&[0, driver.output.len as u32])?;
        response.set(&ExtendedDeviceAttributes {
            base,
            response_length: response.response_length::<ExtendedDeviceAttributes>(),
            timestamp_mask: TIMESTAMP_MASK,
            hca_core_clock: COUNTER_KHZ,
            device_cap_flags_ex: base.device_cap_flags.into(),
            ..Default::default()
        })
    }
}

/// Refuses the XRC and tag-matching kinds.
fn basic_srq(request: CreateExtendedSrq) -> Result<CreateSrq> {
    let CreateExtendedSrq { user_handle, kind, pd, max_wr, max_sge, limit, .. } = request;
    require(kind == 0, EOPNOTSUPP)?;
    Ok(CreateSrq { user_handle, pd, max_wr, max_sge, limit })
}
