//! `ib_user_verbs.h`, `ib_user_ioctl_verbs.h` and `rdma_user_ioctl_cmds.h`.
//!
//! A `write()` command that has a response starts with its address, which these leave out.

structures! {
    CommandHeader[8] { command: u32, in_words: u16, out_words: u16 }
    ExtendedHeader[16] { response: u64, provider_in_words: u16, provider_out_words: u16, reserved: u32 }
    IoctlHeader[24] {
        length: u16, object: u16, method: u16, attributes: u16, reserved1: u64, driver: u32, reserved2: u32,
    }
    Attribute[16] { id: u16, len: u16, flags: u16, reserved: u16, data: u64 }

    DeviceAttributes[176] {
        fw_ver: u64, node_guid: [u8; 8], sys_image_guid: [u8; 8], max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32, device_cap_flags: u32,
        max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
        max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32, max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32, atomic_cap: u32, max_ee: u32, max_rdd: u32, max_mw: u32,
        max_raw_qp: [u32; 2], max_multicast: [u32; 3], max_ah: u32, max_fmr: [u32; 2],
        max_srq: u32, max_srq_wr: u32, max_srq_sge: u32, max_pkeys: u16, local_ca_ack_delay: u8,
        phys_port_cnt: u8, reserved: u32,
    }
    ExtendedDeviceAttributes[304] {
        base: DeviceAttributes, comp_mask: u32, response_length: u32, odp_caps: [u64; 3],
        timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64, offloads: [u64; 9],
    }
    PortAttributes[40] {
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, gid_tbl_len: u32,
        pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8, active_mtu: u8, lmc: u8,
        max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8, active_width: u8,
        active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }
    ExtendedPortAttributes[48] { base: PortAttributes, port_cap_flags2: u16, reserved: u16, active_speed_ex: u32 }
    GidEntry[32] { gid: [u8; 16], index: u32, port: u32, kind: u32, netdev_ifindex: u32 }

    RegisterMr[32] { start: u64, length: u64, iova: u64, pd: u32, access: u32 }
    ReregisterMr[40] { mr: u32, flags: u32, new: RegisterMr }

    /// The extended form; the plain one ends after `comp_mask`, which it calls reserved.
    CreateCq[32] { user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, comp_mask: u32, flags: u32, reserved: u32 }

    QpCapabilities[20] { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    /// The extended form; the plain one ends before `comp_mask`.
    CreateQp[64] {
        user_handle: u64, pd: u32, send_cq: u32, recv_cq: u32, srq: u32, cap: QpCapabilities,
        sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
        comp_mask: u32, create_flags: u32, indirection_table: u32, source_qpn: u32,
    }
    /// The extended form; the plain one ends before `comp_mask`.
    CreateQpResponse[40] { handle: u32, qpn: u32, cap: QpCapabilities, reserved: u32, comp_mask: u32, response_length: u32 }
    QpDestination[32] {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    ModifyQp[112] {
        dest: QpDestination, alt_dest: QpDestination, handle: u32, attr_mask: u32, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, pkey_index: u16, alt_pkey_index: u16,
        qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8, en_sqd_async_notify: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, reserved: u16,
    }
    QueryQpResponse[128] {
        dest: QpDestination, alt_dest: QpDestination, cap: QpCapabilities, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, pkey_index: u16, alt_pkey_index: u16,
        qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, sq_sig_all: u8, reserved: [u8; 5],
    }

    CreateSrq[24] { user_handle: u64, pd: u32, max_wr: u32, max_sge: u32, limit: u32 }
    CreateExtendedSrq[40] {
        user_handle: u64, kind: u32, pd: u32, max_wr: u32, max_sge: u32, limit: u32, max_num_tags: u32,
        xrcd: u32, cq: u32,
    }
    ModifySrq[16] { handle: u32, attr_mask: u32, max_wr: u32, limit: u32 }

    CreateAh[48] {
        user_handle: u64, pd: u32, reserved1: u32, dgid: [u8; 16], flow_label: u32, sgid_index: u8,
        hop_limit: u8, traffic_class: u8, reserved2: u8, dlid: u16, sl: u8, src_path_bits: u8,
        static_rate: u8, is_global: u8, port_num: u8, reserved3: u8,
    }

    AsyncEvent[16] { element: u64, kind: u32, reserved: u32 }
}
