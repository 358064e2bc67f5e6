//! Completion queues and shared receive queues (Linux's mlx5 `cq.c` and `srq.c`).

use super::context::{COMPLETION_VECTORS, Session};
use super::device::MAX_SRQ_SEGMENTS;
use super::handles::{Cq, Pd, Srq};
use super::{DriverData, Verbs};
use crate::host::abi::mlx5;
use crate::host::abi::verbs::{CreateSrq, ModifySrq};
use crate::host::errno::{EINVAL, EOPNOTSUPP, Result, require};
use crate::host::events::{Reported, Subscription};
use crate::host::pinning::Pinned;
use crate::{CqInit, SrqInit, limits};

/// The card stamps every completion, whether or not it is asked to.
const CQ_TIMESTAMPS: u32 = 1;
const CQ_IGNORE_OVERRUN: u32 = 1 << 1;

pub(super) struct CqRequest {
    /// The completions that it must hold. The ring has at least one entry more.
    pub capacity: u32,
    pub vector: u32,
    pub flags: u32,
    /// The page that arms it, where the driver's data has too few bits for the number.
    pub uar: Option<u32>,
    pub events: Subscription,
}

impl Verbs<'_> {
    /// Returns the ring and its number of entries.
    fn pin_completion_ring(
        &mut self,
        address: u64,
        capacity: u32,
        entry_size: u32,
    ) -> Result<(Pinned, u32)> {
        require(capacity < limits::CQ_ENTRIES && matches!(entry_size, 64 | 128), EINVAL)?;
        let entries = (capacity + 1).next_power_of_two();
        Ok((self.pin(address, u64::from(entries * entry_size), true)?, entries))
    }

    /// Returns the handle and the capacity.
    pub(super) fn create_cq(
        &mut self,
        request: CqRequest,
        driver: &DriverData<'_>,
    ) -> Result<(u32, u32)> {
        let mlx5: mlx5::CreateCq = driver.request(20)?;
        require(request.vector < COMPLETION_VECTORS && mlx5.reserved == [0; 6], EINVAL)?;
        require(request.flags & !(CQ_TIMESTAMPS | CQ_IGNORE_OVERRUN) == 0, EOPNOTSUPP)?;
        // Compression, padding and a clock that runs in real time.
        require(mlx5.cqe_comp_en == 0 && mlx5.flags & !mlx5::CQ_UAR_PAGE_INDEX == 0, EOPNOTSUPP)?;
        self.session()?.events.routes().check(&request.events)?;
        let (ring, entries) =
            self.pin_completion_ring(mlx5.buf_addr, request.capacity, mlx5.cqe_size)?;
        let record = ring.record(self.caller, mlx5.db_addr)?;

        let Session { card, handles, uars, events, .. } = self.session()?;
        let named =
            (mlx5.flags & mlx5::CQ_UAR_PAGE_INDEX != 0).then_some(mlx5.uar_page_index.into());
        let number = card.create_cq(&CqInit {
            ring: ring.address,
            entries,
            entry_size: mlx5.cqe_size,
            record,
            uar: request.uar.or(named).map_or_else(|| uars.first_static_page(card), Ok)?,
            ignore_overrun: request.flags & CQ_IGNORE_OVERRUN != 0,
            cookie: handles.next().into(),
        })?;
        let handle = handles.insert(Cq { number, ring });
        events.routes().subscribe(handle, request.events);
        driver.output.set(&number)?;
        Ok((handle, entries - 1))
    }

    /// Returns the new capacity.
    pub(super) fn resize_cq(
        &mut self,
        handle: u32,
        capacity: u32,
        driver: &DriverData<'_>,
    ) -> Result<u32> {
        let mlx5: mlx5::ResizeCq = driver.request(size_of::<mlx5::ResizeCq>())?;
        require(capacity > 0 && mlx5.reserved == [0; 6], EINVAL)?;
        let (ring, entries) =
            self.pin_completion_ring(mlx5.buf_addr, capacity, mlx5.cqe_size.into())?;
        let Session { card, handles, .. } = self.session()?;
        let cq = handles.get::<Cq>(handle)?;
        card.resize_cq(cq.number, ring.address, entries, mlx5.cqe_size.into())?;
        cq.ring = ring;
        Ok(entries - 1)
    }

    pub(super) fn destroy_cq(&mut self, handle: u32) -> Result<Reported> {
        let Session { card, handles, events, .. } = self.session()?;
        handles.remove(handle, |cq: &mut Cq| card.destroy_cq(cq.number))?;
        Ok(events.routes().unsubscribe(handle))
    }

    /// Returns the handle and the capacity.
    pub(super) fn create_srq(
        &mut self,
        request: CreateSrq,
        subscription: Subscription,
        driver: &DriverData<'_>,
    ) -> Result<(u32, u32)> {
        let mlx5: mlx5::CreateSrq = driver.request(20)?;
        require(mlx5.reserved0 == 0 && mlx5.reserved1 == 0, EINVAL)?;
        // Signatures.
        require(mlx5.flags == 0, EOPNOTSUPP)?;
        require(
            request.max_wr < limits::RING_ENTRIES && request.max_sge <= MAX_SRQ_SEGMENTS,
            EINVAL,
        )?;
        self.session()?.events.routes().check(&subscription)?;
        let entries = (request.max_wr + 1).next_power_of_two();
        let stride = (16 * (request.max_sge + 1)).next_power_of_two().max(32);
        let ring = self.pin(mlx5.buf_addr, u64::from(entries * stride), false)?;
        let record = ring.record(self.caller, mlx5.db_addr)?;

        let Session { card, handles, events, .. } = self.session()?;
        let (pd, cookie) = (handles.get::<Pd>(request.pd)?.number, handles.next().into());
        let number =
            card.create_srq(&SrqInit { pd, ring: ring.address, entries, stride, record, cookie })?;
        let handle = handles.insert(Srq {
            number,
            max_wr: entries - 1,
            max_sge: request.max_sge,
            _ring: ring,
        });
        events.routes().subscribe(handle, subscription);
        driver.output.set(&number)?;
        Ok((handle, entries - 1))
    }

    pub(super) fn modify_srq(&mut self, request: ModifySrq) -> Result<()> {
        const RESIZE: u32 = 1;
        const LIMIT: u32 = 2;
        let Session { card, handles, .. } = self.session()?;
        let srq = handles.get::<Srq>(request.handle)?;
        require(request.attr_mask & RESIZE == 0, EINVAL)?;
        if request.attr_mask & LIMIT == 0 {
            return Ok(());
        }
        require(request.limit <= srq.max_wr, EINVAL)?;
        card.arm_srq(srq.number, request.limit)
    }

    /// Returns the capacity, the segments in a receive and the armed limit.
    pub(super) fn query_srq(&mut self, handle: u32) -> Result<[u32; 3]> {
        let Session { card, handles, .. } = self.session()?;
        let srq = handles.get::<Srq>(handle)?;
        Ok([srq.max_wr, srq.max_sge, card.srq_limit(srq.number)?])
    }

    pub(super) fn destroy_srq(&mut self, handle: u32) -> Result<Reported> {
        let Session { card, handles, events, .. } = self.session()?;
        handles.remove(handle, |srq: &mut Srq| card.destroy_srq(srq.number))?;
        Ok(events.routes().unsubscribe(handle))
    }
}
