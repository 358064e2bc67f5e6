//! Creating a context (Linux `mlx5_ib_alloc_ucontext`).

use std::sync::Arc;

use super::handles::Handles;
use super::uar::Uars;
use super::{DriverData, Verbs};
use crate::host::abi::mlx5::{self, AllocContext, AllocContextResponse};
use crate::host::caller::Output;
use crate::host::errno::{EINVAL, EOPNOTSUPP, Result, require};
use crate::host::events::Events;
use crate::host::memory::Memory;
use crate::host::os;
use crate::{Context, REGISTER_HALF, limits};

pub(super) const COMPLETION_VECTORS: u32 = 8;
/// `IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS`, without which libibverbs drops relaxed ordering.
pub(super) const CORE_SUPPORT: u64 = 1;

/// An opening that has a context.
#[derive(Debug)]
pub(super) struct Session {
    /// First, so that the card stops before the rest is dropped.
    pub card: Context,
    pub handles: Handles,
    pub uars: Uars,
    pub memory: Arc<Memory>,
    pub events: Arc<Events>,
    /// Whether completions carry the program's index for a queue pair: CQE version 1.
    pub has_user_indices: bool,
    pub has_devx: bool,
}

impl Verbs<'_> {
    pub(super) fn create_context(&mut self, driver: &DriverData<'_>) -> Result<()> {
        require(self.opening.session.is_none(), EINVAL)?;
        let request: AllocContext = driver.request(8)?;
        let options = &self.device.options;
        let known_flags = if options.ioctl { mlx5::CONTEXT_DEVX } else { 0 };
        require(request.flags & !known_flags == 0, EOPNOTSUPP)?;
        require(request.comp_mask == 0 && request.reserved == [0; 7], EOPNOTSUPP)?;
        let uars = Uars::new(&request, options, self.opening.file.try_clone()?)?;
        let (memory, events) = (Arc::<Memory>::default(), Arc::<Events>::default());
        self.opening.session = Some(Session {
            card: self.device.fabric.open(self.device.id, memory.clone(), events.clone())?,
            handles: Handles::default(),
            uars,
            memory,
            events,
            has_user_indices: request.max_cqe_version >= 1,
            has_devx: request.flags & mlx5::CONTEXT_DEVX != 0,
        });
        self.describe_context(&driver.output)
    }

    pub(super) fn describe_context(&mut self, output: &Output<'_>) -> Result<()> {
        let device = self.device;
        let session = self.session()?;
        output.set(&AllocContextResponse {
            qp_tab_size: limits::OBJECTS,
            bf_reg_size: if device.options.write_combining { 2 * REGISTER_HALF as u32 } else { 0 },
            tot_bfregs: session.uars.static_registers(),
            cache_line_size: 64,
            max_sq_desc_sz: 1024,
            max_rq_desc_sz: limits::RECEIVE_STRIDE as u16,
            max_send_wqebb: limits::RING_ENTRIES,
            max_recv_wr: limits::RING_ENTRIES,
            max_srq_recv_wr: limits::RING_ENTRIES,
            num_ports: device.card().ports.len() as u16,
            comp_mask: mlx5::HAS_CORE_CLOCK,
            response_length: output.response_length::<AllocContextResponse>(),
            cqe_version: session.has_user_indices.into(),
            cmds_supp_uhw: mlx5::COMMANDS_WITH_DRIVER_DATA,
            clock_info_versions: mlx5::CLOCK_INFO_VERSIONS,
            log_uar_size: os::page_size().ilog2(),
            num_uars_per_page: 1,
            num_dyn_bfregs: session.uars.mappable_registers(),
            ..Default::default()
        })
    }
}
