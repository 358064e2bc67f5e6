//! `mlx5-abi.h`: the driver's part of each command.

structures! {
    AllocContext[32] {
        total_num_bfregs: u32, num_low_latency_bfregs: u32, flags: u32, comp_mask: u32,
        max_cqe_version: u8, reserved: [u8; 7], lib_caps: u64,
    }
    AllocContextResponse[72] {
        qp_tab_size: u32, bf_reg_size: u32, tot_bfregs: u32, cache_line_size: u32, max_sq_desc_sz: u16,
        max_rq_desc_sz: u16, max_send_wqebb: u32, max_recv_wr: u32, max_srq_recv_wr: u32, num_ports: u16,
        flow_action_flags: u16, comp_mask: u32, response_length: u32, cqe_version: u8, cmds_supp_uhw: u8,
        eth_min_inline: u8, clock_info_versions: u8, hca_core_clock_offset: u64, log_uar_size: u32,
        num_uars_per_page: u32, num_dyn_bfregs: u32, dump_fill_mkey: u32,
    }
    CreateCq[32] {
        buf_addr: u64, db_addr: u64, cqe_size: u32, cqe_comp_en: u8, cqe_comp_res_format: u8, flags: u16,
        uar_page_index: u16, reserved: [u8; 6],
    }
    ResizeCq[16] { buf_addr: u64, cqe_size: u16, reserved: [u8; 6] }
    CreateSrq[32] { buf_addr: u64, db_addr: u64, flags: u32, reserved0: u32, uidx: u32, reserved1: u32 }
    CreateQp[56] {
        buf_addr: u64, db_addr: u64, sq_wqe_count: u32, rq_wqe_count: u32, rq_wqe_shift: u32, flags: u32,
        uidx: u32, bfreg_index: u32, sq_buf_addr: u64, ece_options: u32, dci_streams: u16, reserved: u16,
    }
    ClockInfo[56] {
        sign: u32, reserved: u32, nsec: u64, cycles: u64, frac: u64, mult: u32, shift: u32, mask: u64,
        overflow_period: u64,
    }
    CreateAhResponse[16] { response_length: u32, dmac: [u8; 6], reserved: [u8; 6] }
}

pub const CONTEXT_DEVX: u32 = 1;
pub const LIBRARY_HAS_DYNAMIC_UARS: u64 = 1 << 1;
/// `MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE` and `_CREATE_AH`.
pub const COMMANDS_WITH_DRIVER_DATA: u8 = 0b11;
/// `MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET`.
pub const HAS_CORE_CLOCK: u32 = 1;
/// The bit of `MLX5_IB_CLOCK_INFO_V1`, the only version.
pub const CLOCK_INFO_VERSIONS: u8 = 1;

pub const CQ_UAR_PAGE_INDEX: u16 = 1 << 1;

pub const QP_SCATTER_CQE: u32 = 1 << 1;
pub const QP_BFREG_INDEX: u32 = 1 << 3;
pub const QP_ALLOW_SCATTER_CQE: u32 = 1 << 8;
pub const QP_UAR_PAGE_INDEX: u32 = 1 << 10;

/// `enum mlx5_ib_mmap_cmd`, which is bits 8 to 15 of a mapping's page offset.
pub const MAP_REGULAR: u64 = 0;
pub const MAP_WRITE_COMBINING: u64 = 2;
pub const MAP_NON_CACHED: u64 = 3;
pub const MAP_ALLOCATE: u64 = 6;
pub const MAP_CORE_CLOCK: u64 = 5;
pub const MAP_CLOCK_INFO: u64 = 7;
/// `MLX5_IB_MMAP_OFFSET_START` in Linux's `mlx5_ib.h`: the first that names a UAR object.
pub const MAP_OBJECTS: u64 = 9;
