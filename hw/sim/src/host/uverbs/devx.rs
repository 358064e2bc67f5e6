//! The two firmware commands behind `ibv_query_qp_data_in_order`, which libmlx5 sends by DEVX.
//!
//! Positions count bits from the top of the first byte, as in rdma-core's `mlx5_ifc.h`. Every
//! other field of the answers is zero, which for a capability means that the card lacks it.

use super::Verbs;
use super::handles::Qp;
use crate::host::errno::{EINVAL, EOPNOTSUPP, Result, require};

const QUERY_HCA_CAP: u16 = 0x100;
const QUERY_QP: u16 = 0x50b;
/// `query_hca_cap_out.capability.cmd_hca_cap.qp_data_in_order`.
const CAN_PLACE_IN_ORDER: usize = 128 + 98;
/// `query_qp_out.qpc.data_in_order`.
const PLACES_IN_ORDER: usize = 192 + 90;

/// The least that a command and its answer can be.
pub(super) const HEADER: usize = 16;

fn header(command: &[u8], opcode: u16) -> Result<&[u8; HEADER]> {
    let header = command.first_chunk().ok_or(EINVAL)?;
    require(header.starts_with(&opcode.to_be_bytes()), EOPNOTSUPP)?;
    Ok(header)
}

fn answer(position: usize, value: bool) -> Vec<u8> {
    let mut bytes = vec![0; position / 8 + 1];
    bytes[position / 8] = u8::from(value) << (7 - position % 8);
    bytes
}

impl Verbs<'_> {
    pub(super) fn devx_command(&mut self, command: &[u8]) -> Result<Vec<u8>> {
        require(self.session()?.has_devx, EINVAL)?;
        let header = header(command, QUERY_HCA_CAP)?;
        // The low bit asks for the current or the greatest values; the rest choose a table.
        let is_general = u16::from_be_bytes([header[6], header[7]]) >> 1 == 0;
        require(is_general, EOPNOTSUPP)?;
        Ok(answer(CAN_PLACE_IN_ORDER, true))
    }

    pub(super) fn devx_query(&mut self, handle: u32, command: &[u8]) -> Result<Vec<u8>> {
        require(self.session()?.has_devx, EINVAL)?;
        let header = header(command, QUERY_QP)?;
        let named = u32::from_be_bytes([0, header[9], header[10], header[11]]);
        require(self.session()?.handles.get::<Qp>(handle)?.number == named, EINVAL)?;
        Ok(answer(PLACES_IN_ORDER, self.device.options.places_in_order))
    }
}
