//! Decoding what a program writes to a channel (Linux's `ucma_write`).

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Manager;
use super::address::Address;
use super::id::{Id, State};
use crate::Transport;
use crate::host::abi::cm::{
    self, Accept, AddressResponse, Ask, Bind, BindIp, Connect, CreateId, EventResponse, Header,
    Join, JoinIp, PathData, Reject, ResolveAddress, ResolveIp, RouteResponse, SetOption, Tell,
};
use crate::host::abi::zero_extended;
use crate::host::caller::{Caller, FileId};
use crate::host::errno::{EAGAIN, EINVAL, ENOSPC, ENOSYS, Result, require};
use crate::host::machine::Machine;

/// The end of a response that older programs do not have.
const RECENT_BYTES: usize = 8;

/// One `write`.
pub(super) struct Command<'a> {
    pub machine: &'a Machine,
    pub caller: &'a Caller<'a>,
    pub channel: FileId,
    header: Header,
    body: Vec<u8>,
}

impl<'a> Command<'a> {
    pub(super) fn read(
        (machine, caller, channel): (&'a Machine, &'a Caller<'a>, FileId),
        address: u64,
        len: u64,
    ) -> Result<Self> {
        let len = len.checked_sub(size_of::<Header>() as u64).ok_or(EINVAL)?;
        let header: Header = caller.read(address)?;
        require(u64::from(header.input) <= len, EINVAL)?;
        let body = caller.read_bytes(address + size_of::<Header>() as u64, header.input.into())?;
        Ok(Self { machine, caller, channel, header, body })
    }

    /// Its arguments, of which an older program may leave out the last `optional` bytes.
    fn arguments<T: FromBytes + IntoBytes>(&self, optional: usize) -> Result<T> {
        require(self.body.len() + optional >= size_of::<T>(), EINVAL)?;
        Ok(zero_extended(&self.body))
    }

    /// Checks that there is room for a response of `least` bytes.
    fn room(&self, least: usize) -> Result<usize> {
        let room = usize::from(self.header.output);
        require(room >= least, ENOSPC).map(|()| room)
    }

    fn respond<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, response: &T) -> Result<()> {
        let bytes = response.as_bytes();
        self.caller.write(address, &bytes[..bytes.len().min(self.header.output.into())])
    }

    /// Has `run` work out a response of one word, once it is known that the word can be written.
    fn respond_with(&self, address: u64, run: impl FnOnce() -> Result<u32>) -> Result<()> {
        self.room(size_of::<u32>())?;
        self.caller.output(address, size_of::<u32>())?.set(&run()?)
    }
}

fn required(address: &[u8]) -> Result<Address> {
    Address::decode(address)?.ok_or(EINVAL)
}

impl Manager {
    /// Carries out a command. `EAGAIN` means that there is no event to fetch.
    pub(super) fn execute(&mut self, command: &Command<'_>) -> Result<()> {
        let Command { machine, channel, .. } = *command;
        let network = &machine.network;
        let owned = |manager: &mut Self, id| manager.named(channel, id).map(|_| id);
        match command.header.command {
            0 => self.create_id(command),
            1 => {
                let Ask { response, id, .. } = command.arguments(0)?;
                command
                    .respond_with(response, || owned(self, id).map(|id| self.destroy(network, id)))
            }
            2 => {
                let BindIp { address, id, .. } = command.arguments(0)?;
                owned(self, id).and_then(|id| self.bind(machine, id, required(&address)?))
            }
            3 => {
                let ResolveIp { source, destination, id, .. } = command.arguments(0)?;
                let ends = (Address::decode(&source)?, required(&destination)?);
                owned(self, id).and_then(|id| self.resolve_address(machine, id, ends))
            }
            4 => {
                owned(self, command.arguments::<Tell>(0)?.id).and_then(|id| self.resolve_route(id))
            }
            5 => {
                let Ask { response, id, .. } = command.arguments(0)?;
                command.room(size_of::<RouteResponse>() - RECENT_BYTES)?;
                command.respond(response, &self.named(channel, id)?.route(network))
            }
            6 => {
                let request: Connect = command.arguments(RECENT_BYTES)?;
                owned(self, request.id).and_then(|_| self.connect(network, request))
            }
            7 => {
                let Tell { id, argument: backlog } = command.arguments(0)?;
                owned(self, id).and_then(|id| self.listen(machine, id, backlog))
            }
            8 => {
                let Accept { uid, connect } = command.arguments(RECENT_BYTES)?;
                owned(self, connect.id).and_then(|_| self.accept(network, uid, connect))
            }
            9 => {
                let Reject { id, reason, private_data, private_data_len, .. } =
                    command.arguments(0)?;
                let data = (&private_data, private_data_len);
                owned(self, id).and_then(|id| self.reject(network, id, reason.into(), data))
            }
            10 => owned(self, command.arguments(0)?).and_then(|id| self.disconnect(network, id)),
            11 => {
                let Ask { response, id, argument: state } = command.arguments(0)?;
                command.room(size_of::<cm::QpAttr>())?;
                command.respond(response, &self.named(channel, id)?.attributes(network, state)?)
            }
            12 => self.get_event(command),
            13 => Err(ENOSYS),
            14 => self.set_option(command),
            15 => owned(self, command.arguments::<Tell>(0)?.id).and_then(|id| self.notify(id)),
            16 => {
                let JoinIp { response, uid, address, id } = command.arguments(0)?;
                let join = (owned(self, id)?, uid);
                command
                    .respond_with(response, || self.join(network, join, required(&address)?, false))
            }
            17 => {
                let Ask { response, id, .. } = command.arguments(0)?;
                command.respond_with(response, || self.leave(channel, id))
            }
            18 => {
                let Ask { response, id, argument: fd } = command.arguments(0)?;
                let from = command.caller.file(fd.into())?;
                command.respond_with(response, || self.migrate(id, from, channel))
            }
            19 => self.query(command),
            20 => {
                let Bind { id, address, .. } = command.arguments(0)?;
                owned(self, id).and_then(|id| self.bind(machine, id, required(address.as_bytes())?))
            }
            21 => {
                let ResolveAddress { id, source, destination, .. } = command.arguments(0)?;
                let ends = (Address::decode(source.as_bytes())?, required(destination.as_bytes())?);
                owned(self, id).and_then(|id| self.resolve_address(machine, id, ends))
            }
            22 => {
                let Join { response, uid, id, flags, address, .. } = command.arguments(0)?;
                let (join, address) = ((owned(self, id)?, uid), required(address.as_bytes())?);
                require(flags <= 1, EINVAL)?;
                command.respond_with(response, || self.join(network, join, address, flags == 1))
            }
            _ => Err(EINVAL),
        }
    }

    fn create_id(&mut self, command: &Command<'_>) -> Result<()> {
        let CreateId { uid, response, port_space, qp_type, .. } = command.arguments(0)?;
        let transport = match (port_space, qp_type) {
            (cm::PORT_SPACE_TCP, _) | (cm::PORT_SPACE_IB, 2) => Transport::Rc,
            (cm::PORT_SPACE_IB, 3) => Transport::Uc,
            (cm::PORT_SPACE_UDP | cm::PORT_SPACE_IPOIB, _) | (cm::PORT_SPACE_IB, 4) => {
                Transport::Ud
            }
            _ => return Err(EINVAL),
        };
        command.respond_with(response, || {
            let id = Id::new(&command.machine.name, command.channel, port_space, transport);
            let number = self.next_number();
            self.ids.insert(number, Id { uid, ..id });
            Ok(number)
        })
    }

    fn get_event(&mut self, command: &Command<'_>) -> Result<()> {
        let response: u64 = command.arguments(0)?;
        command.room(size_of::<EventResponse>() - size_of::<u32>() - RECENT_BYTES)?;
        let channel = self.channels.get_mut(&command.channel).ok_or(EINVAL)?;
        let event = channel.front().ok_or(EAGAIN)?;
        command.respond(response, &event.response)?;
        channel.pop();
        if let Some(request) = event.request() {
            // It follows its listener, which may have migrated since.
            self.ids.entry(request).and_modify(|id| id.channel = command.channel);
            self.ids.entry(event.id).and_modify(|listener| listener.backlog += 1);
        }
        self.ids.entry(event.id).and_modify(|id| id.reported += 1);
        event.group.map(|group| self.groups.entry(group).and_modify(|group| group.reported += 1));
        Ok(())
    }

    fn query(&mut self, command: &Command<'_>) -> Result<()> {
        let Ask { response, id, argument: option } = command.arguments(0)?;
        let id = self.named(command.channel, id)?;
        match option {
            0 | 2 => {
                command.room(size_of::<AddressResponse>() - RECENT_BYTES)?;
                command.respond(response, &id.addresses(option == 2))
            }
            1 => {
                let (path, room) =
                    (id.path(&command.machine.network), command.room(size_of::<u64>())?);
                let count = u64::from(path.is_some());
                let path = path.filter(|_| room >= size_of::<u64>() + size_of::<PathData>());
                command
                    .respond(response, &[count.as_bytes(), path.as_slice().as_bytes()].concat()[..])
            }
            _ => Err(ENOSYS),
        }
    }

    fn set_option(&mut self, command: &Command<'_>) -> Result<()> {
        let SetOption { value, id: number, level, name, len } = command.arguments(0)?;
        let id = self.named(command.channel, number)?;
        let byte = || require(len == 1, EINVAL).and_then(|()| command.caller.read::<u8>(value));
        let flag = || require(len == 4, EINVAL).and_then(|()| command.caller.read::<u32>(value));
        match (level, name) {
            (0, 0) => id.traffic_class = byte()?,
            (0, 1) => {
                let reuses = flag()? != 0;
                require(
                    id.state == State::Idle || (reuses && id.state != State::Listening),
                    EINVAL,
                )?;
                id.reuses_address = reuses;
            }
            (0, 2) => {
                require(id.state <= State::Bound, EINVAL)?;
                id.is_one_family = flag()? != 0;
            }
            (0, 3) => {
                require(id.transport == Transport::Rc, EINVAL)?;
                id.ack_timeout = Some(byte()?);
            }
            // A path from elsewhere, in place of resolving one. The simulator's own is the only one.
            (1, 1) if (len as usize).is_multiple_of(size_of::<PathData>()) => {
                return self.resolve_route(number);
            }
            (1, 1) => return Err(EINVAL),
            _ => return Err(ENOSYS),
        }
        Ok(())
    }
}
