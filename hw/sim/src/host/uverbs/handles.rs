//! The numbers by which a program names its objects to the kernel.

use slab::Slab;

use crate::host::abi::verbs::{QpCapabilities, QpDestination, RegisterMr};
use crate::host::dma_buf::Attachment;
use crate::host::errno::{EINVAL, ENOENT, Result, require};
use crate::host::pinning::Pinned;

#[derive(Debug)]
pub(super) struct Pd {
    pub number: u32,
    /// The card knows nothing of these, so we count them.
    pub address_handles: u32,
}

#[derive(Debug)]
pub(super) struct Mr {
    pub key: u32,
    pub request: RegisterMr,
    pub backing: Backing,
}

/// What keeps a region's memory within the card's reach.
#[derive(Debug)]
pub(super) enum Backing {
    Pages { _pinned: Pinned },
    DmaBuf { _attached: Attachment },
}

#[derive(Debug)]
pub(super) struct Mw {
    pub key: u32,
}

#[derive(Debug)]
pub(super) struct Ah {
    pub pd: u32,
}

#[derive(Debug)]
pub(super) struct Cq {
    pub number: u32,
    pub ring: Pinned,
}

#[derive(Debug)]
pub(super) struct Srq {
    pub number: u32,
    pub max_wr: u32,
    pub max_sge: u32,
    pub _ring: Pinned,
}

#[derive(Debug)]
pub(super) struct Qp {
    pub number: u32,
    pub capabilities: QpCapabilities,
    pub signals_all: bool,
    /// As last set, with the fields that the card has no use for.
    pub destination: QpDestination,
    /// The register that we chose for it, if the program left that to us.
    pub static_register: Option<usize>,
    pub _rings: Pinned,
}

#[derive(Debug)]
pub(super) struct Uar {
    pub page: u64,
}

/// One of the kinds of [`Object`].
pub(super) trait Kind: Sized {
    fn wrap(self) -> Object;
    fn within(object: &mut Object) -> Option<&mut Self>;
}

macro_rules! kinds {
    ($($kind:ident),*) => {
        #[derive(Debug)]
        pub(super) enum Object { $($kind($kind)),* }

        $(impl Kind for $kind {
            fn wrap(self) -> Object {
                Object::$kind(self)
            }

            fn within(object: &mut Object) -> Option<&mut Self> {
                if let Object::$kind(found) = object { Some(found) } else { None }
            }
        })*
    };
}
kinds!(Pd, Mr, Mw, Ah, Cq, Srq, Qp, Uar);

/// A context's objects. As under Linux, all kinds share one series of handles.
#[derive(Debug, Default)]
pub(super) struct Handles(Slab<Object>);

impl Handles {
    /// The handle that the next object will get.
    pub(super) fn next(&self) -> u32 {
        self.0.vacant_key() as u32
    }

    pub(super) fn insert(&mut self, object: impl Kind) -> u32 {
        self.0.insert(object.wrap()) as u32
    }

    pub(super) fn get<T: Kind>(&mut self, handle: u32) -> Result<&mut T> {
        self.0.get_mut(handle as usize).and_then(T::within).ok_or(EINVAL)
    }

    /// Frees a handle, if `destroy` succeeds on its object.
    pub(super) fn remove<T: Kind>(
        &mut self,
        handle: u32,
        destroy: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        require(self.0.contains(handle as usize), ENOENT)?;
        destroy(self.get(handle)?)?;
        self.0.remove(handle as usize);
        Ok(())
    }
}
