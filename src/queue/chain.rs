//! Chains: a READ, and work that the device then runs on its bytes.

use super::batch::{Batch, Mode};
use super::op::{self, Outbound, Work, kind};
use super::{Core, Target, Ticket};
use crate::{Rejected, RemoteSpan};
use bluebell_mlx5::wqe::Opcode;

impl Core {
    /// Posts a READ into `work`'s payload and then `work`, fenced: both or neither.
    pub(super) fn read_then<P: Target, K: Outbound>(
        &self,
        source: RemoteSpan,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let data = work.payload.data().0;
        let read = op::read(data.spans(), source);
        let start = self.ledger.producer.get();
        let fits = || {
            let positions = self.positions(self.check::<kind::Read>(&read.head, data)?)
                + self.positions(self.check::<K>(&work.head, data)?);
            self.make_room(start, start + positions)?;
            self.check_supported(Opcode::READ)
        };
        if let Err(error) = fits() {
            return Err(self.reject(error, work.payload));
        }
        // Neither push can be refused now: both were checked and have room, and nothing polls
        // between them. So the buffer that the READ fills is held until the work behind it ends.
        let mut batch = Batch::open(self, Mode::Batching);
        if let Err(Rejected { error, .. }) = batch.push(read) {
            return Err(Rejected { error, payload: work.payload.returned() });
        }
        batch.push(work.fenced())
    }
}
