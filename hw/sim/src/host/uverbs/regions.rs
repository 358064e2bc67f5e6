//! Protection domains, and the memory regions, windows and address handles in them.

use super::context::Session;
use super::handles::{Ah, Backing, Mr, Mw, Pd};
use super::queue_pair::path;
use super::{DriverData, Verbs};
use crate::host::abi::mlx5::CreateAhResponse;
use crate::host::abi::verbs::{CreateAh, QpDestination, RegisterMr, ReregisterMr};
use crate::host::errno::{EBUSY, EINVAL, EOPNOTSUPP, Result, require};
use crate::host::os;
use crate::host::pinning::Pinned;
use crate::{Access, MrInit};

/// `IB_UVERBS_ACCESS_*` beyond those that the card knows.
const HUGE_PAGES: u32 = 1 << 7;
const OPTIONAL: u32 = 0x3ff << 20;
/// Zero-based addresses, on-demand paging and the two kinds of flush.
const UNMODELLED: u32 = 1 << 5 | 1 << 6 | 1 << 8 | 1 << 9;

/// Linux's `ib_check_mr_access`.
fn access(flags: u32) -> Result<Access> {
    require(flags & !(Access::all().bits() | HUGE_PAGES | OPTIONAL | UNMODELLED) == 0, EINVAL)?;
    let access = Access::from_bits_truncate(flags);
    let peers_write = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    require(!peers_write || access.contains(Access::LOCAL_WRITE), EINVAL)?;
    require(flags & UNMODELLED == 0, EOPNOTSUPP)?;
    Ok(access)
}

impl Verbs<'_> {
    pub(super) fn create_pd(&mut self, driver: &DriverData<'_>) -> Result<u32> {
        let Session { card, handles, .. } = self.session()?;
        let number = card.create_pd()?;
        driver.output.set(&number)?;
        Ok(handles.insert(Pd { number, address_handles: 0 }))
    }

    pub(super) fn destroy_pd(&mut self, handle: u32) -> Result<()> {
        let Session { card, handles, .. } = self.session()?;
        handles.remove(handle, |pd: &mut Pd| {
            require(pd.address_handles == 0, EBUSY)?;
            card.destroy_pd(pd.number)
        })
    }

    fn pin_region(&mut self, request: RegisterMr) -> Result<(MrInit, Pinned)> {
        require((request.start ^ request.iova).is_multiple_of(os::page_size()), EINVAL)?;
        let access = access(request.access)?;
        let pd = self.session()?.handles.get::<Pd>(request.pd)?.number;
        let writable = access.intersects(Access::LOCAL_WRITE | Access::WINDOW_BIND);
        let pinned = self.pin(request.start, request.length, writable)?;
        let init =
            MrInit { pd, address: pinned.address, len: request.length, iova: request.iova, access };
        Ok((init, pinned))
    }

    /// Returns the handle and the key.
    pub(super) fn register(&mut self, request: RegisterMr) -> Result<(u32, u32)> {
        let (init, pinned) = self.pin_region(request)?;
        let Session { card, handles, .. } = self.session()?;
        let key = card.register(&init)?;
        Ok((handles.insert(Mr { key, request, backing: Backing::Pages { _pinned: pinned } }), key))
    }

    /// As [`register`](Self::register), for `request.start` bytes into a dma-buf. A memfd stands in
    /// for one. Its exporter keeps the pages, so they count against no limit.
    pub(super) fn register_dma_buf(&mut self, fd: i32, request: RegisterMr) -> Result<(u32, u32)> {
        require((request.start ^ request.iova).is_multiple_of(os::page_size()), EINVAL)?;
        let access = access(request.access)?;
        // Linux's `UVERBS_METHOD_REG_DMABUF_MR` does not list this right.
        require(!access.contains(Access::WINDOW_BIND), EINVAL)?;
        let file = self.caller.reopen(fd)?;
        let Session { card, handles, memory, .. } = self.session()?;
        let pd = handles.get::<Pd>(request.pd)?.number;
        let attached = memory.attach(file, request.start, request.length)?;
        let RegisterMr { length: len, iova, .. } = request;
        let key =
            card.register_unpinned(&MrInit { pd, address: attached.address, len, iova, access })?;
        Ok((
            handles.insert(Mr { key, request, backing: Backing::DmaBuf { _attached: attached } }),
            key,
        ))
    }

    /// Returns the key, which stays the same, as it does where the mlx5 driver can manage that.
    pub(super) fn reregister(
        &mut self,
        ReregisterMr { mr, flags, new }: ReregisterMr,
    ) -> Result<u32> {
        const TRANSLATION: u32 = 1;
        const DOMAIN: u32 = 2;
        const RIGHTS: u32 = 4;
        require(flags != 0, EINVAL)?;
        require(flags & !(TRANSLATION | DOMAIN | RIGHTS) == 0, EOPNOTSUPP)?;
        let Mr { request: old, ref backing, .. } = *self.session()?.handles.get::<Mr>(mr)?;
        require(matches!(backing, Backing::Pages { .. }), EOPNOTSUPP)?;
        let source = |flag| if flags & flag != 0 { new } else { old };
        let request = RegisterMr {
            pd: source(DOMAIN).pd,
            access: source(RIGHTS).access,
            ..source(TRANSLATION)
        };
        let (init, pinned) = self.pin_region(request)?;
        let Session { card, handles, .. } = self.session()?;
        let region = handles.get::<Mr>(mr)?;
        let key = region.key;
        card.reregister(key, &init)?;
        *region = Mr { key, request, backing: Backing::Pages { _pinned: pinned } };
        Ok(key)
    }

    pub(super) fn deregister(&mut self, handle: u32) -> Result<()> {
        let Session { card, handles, .. } = self.session()?;
        handles.remove(handle, |region: &mut Mr| card.deregister(region.key))
    }

    /// Returns the handle and the key. Only the WQEs tell the two types of window apart.
    pub(super) fn create_window(&mut self, pd: u32, kind: u8) -> Result<[u32; 2]> {
        require(matches!(kind, 1 | 2), EINVAL)?;
        let Session { card, handles, .. } = self.session()?;
        let key = card.create_window(handles.get::<Pd>(pd)?.number)?;
        Ok([handles.insert(Mw { key }), key])
    }

    pub(super) fn destroy_window(&mut self, handle: u32) -> Result<()> {
        let Session { card, handles, .. } = self.session()?;
        handles.remove(handle, |window: &mut Mw| card.destroy_window(window.key))
    }

    pub(super) fn create_ah(&mut self, request: CreateAh, driver: &DriverData<'_>) -> Result<u32> {
        let CreateAh {
            pd,
            dgid,
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
            dlid,
            sl,
            is_global,
            port_num,
            ..
        } = request;
        let destination = QpDestination {
            dgid,
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
            dlid,
            sl,
            is_global,
            port_num,
            ..Default::default()
        };
        let Session { card, handles, .. } = self.session()?;
        let domain = handles.get::<Pd>(pd)?;
        let dmac = card.resolve(&path(&destination))?;
        let response_length = driver.output.response_length::<CreateAhResponse>();
        driver.output.set(&CreateAhResponse { response_length, dmac, ..Default::default() })?;
        domain.address_handles += 1;
        Ok(handles.insert(Ah { pd }))
    }

    pub(super) fn destroy_ah(&mut self, handle: u32) -> Result<()> {
        let handles = &mut self.session()?.handles;
        let pd = handles.get::<Ah>(handle).map(|ah| ah.pd);
        handles.remove::<Ah>(handle, |_| Ok(()))?;
        handles.get::<Pd>(pd?)?.address_handles -= 1;
        Ok(())
    }
}
