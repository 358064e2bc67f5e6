//! Copies into a program's buffer, and out of its device memory, for bytes that no READ can move.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;

use crate::queue::Block;
use crate::rpc::RpcError;
use crate::transport::Loopback;
use crate::worker::WorkerState;
use crate::{DeviceBuffer, Domain};

pub(in crate::rpc) struct Copier {
    worker: Rc<WorkerState>,
    /// Made when device memory first needs it.
    loopback: Option<Box<Loopback>>,
}

impl Copier {
    pub fn new(worker: &Rc<WorkerState>) -> Self {
        Self { worker: Rc::clone(worker), loopback: None }
    }

    fn loopback(&mut self, domain: &Domain) -> Result<&Loopback, RpcError> {
        let loopback = match self.loopback.take().filter(|it| it.serves(domain)) {
            Some(loopback) => loopback,
            None => Loopback::new(&self.worker, domain).map_err(|_| RpcError::DeviceCopy)?.into(),
        };
        Ok(self.loopback.insert(loopback))
    }

    /// Puts `bytes` at `offset` in the bytes in use.
    pub fn write(
        &mut self,
        block: &mut Block,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), RpcError> {
        match block {
            Block::Host(buffer) => {
                let room = buffer.get_mut(offset..).and_then(|rest| rest.get_mut(..bytes.len()));
                room.into_iter().for_each(|room| room.copy_from_slice(bytes));
                Ok(())
            }
            Block::Device(_) if bytes.is_empty() => Ok(()),
            Block::Device(buffer) => {
                let target = buffer.span().slice(offset, bytes.len()).map_err(RpcError::Refused)?;
                self.loopback(buffer.domain())?
                    .write(bytes, target)
                    .map_err(|_| RpcError::DeviceCopy)
            }
        }
    }

    pub fn read(&mut self, buffer: &DeviceBuffer) -> Result<Vec<u8>, RpcError> {
        let (mut bytes, len) = (Vec::new(), buffer.len());
        bytes.try_reserve_exact(len).map_err(|_| RpcError::NoMemory { len: len as u64 })?;
        bytes.resize(len, 0);
        let read = self.loopback(buffer.domain())?.read(buffer.span(), &mut bytes);
        read.map(|()| bytes).map_err(|_| RpcError::DeviceCopy)
    }
}
