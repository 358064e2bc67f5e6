//! The machine whose devices are chosen among.

use crate::provider::rdma_core;
use crate::types::Interface;
use crate::{DataPath, Device, Error, os};
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

/// A host's RDMA devices and its network: this machine's, or a simulated one's.
pub(crate) trait Host: Send + Sync + 'static {
    fn devices(&self) -> Result<Vec<String>, Error>;

    /// Opens a device on `path`, or with `None` on the fastest that it has.
    fn open(&self, name: &str, path: Option<DataPath>) -> Result<Device, Error>;

    fn interfaces(&self) -> Result<Vec<Interface>, Error>;

    /// The local address that the routes choose for `peer`.
    fn source_for(&self, peer: IpAddr) -> Result<IpAddr, Error>;
}

pub(super) struct ThisMachine;

impl Host for ThisMachine {
    fn devices(&self) -> Result<Vec<String>, Error> {
        rdma_core::list()
    }

    fn open(&self, name: &str, path: Option<DataPath>) -> Result<Device, Error> {
        rdma_core::open(name, path).map(Device::from_provider)
    }

    fn interfaces(&self) -> Result<Vec<Interface>, Error> {
        os::network::interfaces()
    }

    fn source_for(&self, peer: IpAddr) -> Result<IpAddr, Error> {
        os::network::source_for(peer)
    }
}
