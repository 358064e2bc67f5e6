//! The envelope of `RDMA_VERBS_IOCTL`: a method and a list of attributes, checked as Linux's
//! `uverbs_ioctl.c` checks them.

use zerocopy::{FromBytes, IntoBytes};

use super::DriverData;
use crate::host::abi::verbs::{Attribute, IoctlHeader};
use crate::host::abi::{has_nothing_beyond, zero_extended};
use crate::host::caller::{Caller, FileId, Output};
use crate::host::errno::{EFAULT, EINVAL, EOPNOTSUPP, EPROTONOSUPPORT, Result, require};

const MANDATORY: u16 = 1;
const VALID_OUTPUT: u16 = 2;
const DRIVER_MLX5: u32 = 1;
const LONGEST_REQUEST: u16 = 4096;

/// `UVERBS_ATTR_UHW_IN` and `_OUT`, which carry the driver's part of a core method.
pub(super) const DRIVER_IN: u16 = 0x1000;
pub(super) const DRIVER_OUT: u16 = 0x1001;

pub(super) struct Attributes<'a> {
    caller: &'a Caller<'a>,
    pub object: u16,
    pub method: u16,
    list: Vec<Attribute>,
    /// Where the list came from, and goes back to with new handles in it.
    origin: Output<'a>,
}

impl<'a> Attributes<'a> {
    pub(super) fn read(caller: &'a Caller<'a>, address: u64) -> Result<Self> {
        let header: IoctlHeader = caller.read(address)?;
        let len = usize::from(header.attributes) * size_of::<Attribute>();
        require(header.length <= LONGEST_REQUEST, EINVAL)?;
        require(usize::from(header.length) == size_of::<IoctlHeader>() + len, EINVAL)?;
        require(header.reserved1 == 0 && header.reserved2 == 0, EPROTONOSUPPORT)?;
        require(header.driver == DRIVER_MLX5, EINVAL)?;
        let address = address.checked_add(size_of::<IoctlHeader>() as u64).ok_or(EFAULT)?;
        let bytes = caller.read_bytes(address, len)?;
        let list = bytes.chunks(size_of::<Attribute>()).map(zero_extended).collect();
        let origin = caller.output(address, len)?;
        Ok(Self { caller, object: header.object, method: header.method, list, origin })
    }

    /// Declares the method's attributes: those that we serve, and those that we do not model.
    pub(super) fn expect(&self, served: &[u16], unmodelled: &[u16]) -> Result<()> {
        for (position, attribute) in self.list.iter().enumerate() {
            require(!unmodelled.contains(&attribute.id), EOPNOTSUPP)?;
            if served.contains(&attribute.id) {
                require(attribute.reserved == 0, EINVAL)?;
                require(
                    self.list[..position].iter().all(|earlier| earlier.id != attribute.id),
                    EINVAL,
                )?;
            } else {
                require(attribute.flags & MANDATORY == 0, EPROTONOSUPPORT)?;
            }
        }
        Ok(())
    }

    fn get(&self, id: u16) -> Result<Attribute> {
        self.list.iter().find(|attribute| attribute.id == id).copied().ok_or(EINVAL)
    }

    /// Applies one of the other accessors to an attribute that may be absent.
    pub(super) fn optional<T>(
        &self,
        id: u16,
        read: impl FnOnce(&Self, u16) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(id).ok().map(|_| read(self, id)).transpose()
    }

    /// An input. Up to eight bytes travel in the attribute itself.
    pub(super) fn bytes(&self, id: u16) -> Result<Vec<u8>> {
        let Attribute { len, data, .. } = self.get(id)?;
        match data.as_bytes().get(..len.into()) {
            Some(inline) => Ok(inline.to_vec()),
            None => self.caller.read_bytes(data, len.into()),
        }
    }

    pub(super) fn value<T: FromBytes + IntoBytes>(&self, id: u16) -> Result<T> {
        let bytes = self.bytes(id)?;
        require(bytes.len() >= size_of::<T>(), EINVAL)?;
        require(has_nothing_beyond::<T>(&bytes), EOPNOTSUPP)?;
        Ok(zero_extended(&bytes))
    }

    /// A constant or a set of flags, sent as 32 or 64 bits, which must fit a `T`.
    pub(super) fn number<T: TryFrom<u64>>(&self, id: u16) -> Result<T> {
        let bytes = self.bytes(id)?;
        require(matches!(bytes.len(), 4 | 8), EINVAL)?;
        zero_extended::<u64>(&bytes).try_into().map_err(|_| EINVAL)
    }

    /// An object's handle. For an object yet to be made, this only checks the attribute's form.
    pub(super) fn handle(&self, id: u16) -> Result<u32> {
        let attribute = self.get(id)?;
        require(attribute.len == 0, EINVAL)?;
        Ok(attribute.data.try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn file(&self, id: u16) -> Result<FileId> {
        self.caller.file(self.handle(id)?.into())
    }

    /// Returns a new object's handle or descriptor.
    pub(super) fn set_handle(&mut self, id: u16, handle: u32) {
        if let Some(attribute) = self.list.iter_mut().find(|attribute| attribute.id == id) {
            attribute.data = handle.into();
        }
    }

    /// A buffer of at least `least` bytes.
    pub(super) fn output(&mut self, id: u16, least: usize) -> Result<Output<'a>> {
        let attribute = self.list.iter_mut().find(|attribute| attribute.id == id).ok_or(EINVAL)?;
        require(usize::from(attribute.len) >= least, EINVAL)?;
        attribute.flags |= VALID_OUTPUT;
        self.caller.output(attribute.data, attribute.len.into())
    }

    /// A buffer, which is empty if the caller offered none.
    pub(super) fn optional_output(&mut self, id: u16) -> Result<Output<'a>> {
        if self.get(id).is_ok() { self.output(id, 0) } else { self.caller.output(0, 0) }
    }

    pub(super) fn driver_data(&mut self) -> Result<DriverData<'a>> {
        let input = self.optional(DRIVER_IN, Self::bytes)?.unwrap_or_default();
        Ok(DriverData { input, output: self.optional_output(DRIVER_OUT)? })
    }

    pub(super) fn finish(self) -> Result<()> {
        self.origin.set(self.list.as_slice())
    }
}
