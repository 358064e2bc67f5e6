//! Memory that the peer may read, from when a large payload is offered until the peer lets go.

use alloc::collections::VecDeque;

use bluebell_layouts::rpc::Offer;

use crate::rpc::RpcError;
use crate::rpc::payload::{Parts, total_len};
use crate::rpc::stats::RpcCounters;
use crate::{Access, Domain, Region};

const PAGE: usize = 4096;
const MEBIBYTE: usize = 1 << 20;

pub(in crate::rpc) struct Quarantine {
    limit: usize,
    exposed: usize,
    /// Released regions, oldest first, kept because registering costs a system call.
    spare: VecDeque<Region>,
    spare_bytes: usize,
}

impl Quarantine {
    pub(in crate::rpc) fn new(limit: usize) -> Self {
        Self { limit, exposed: 0, spare: VecDeque::new(), spare_bytes: 0 }
    }

    /// Short of the limit a payload of any size is let in, so the bound is the limit and one payload.
    pub(in crate::rpc) fn is_full(&self) -> bool {
        self.exposed >= self.limit
    }

    pub(in crate::rpc) fn is_empty(&self) -> bool {
        self.exposed == 0
    }

    /// Copies a payload to memory that `domain`'s peer can read and nobody can write.
    pub(in crate::rpc) fn expose(
        &mut self,
        domain: &Domain,
        parts: Parts<'_>,
        counters: &RpcCounters,
    ) -> Result<(Region, Offer), RpcError> {
        if self.is_full() {
            return Err(RpcError::Full);
        }
        let len = total_len(parts);
        let no_memory = RpcError::NoMemory { len: len as u64 };
        let region = self.region(domain, size_class(len)).ok_or(no_memory)?;
        region.write(0, parts[0]).map_err(|_| no_memory)?;
        region.write(parts[0].len(), parts[1]).map_err(|_| no_memory)?;
        self.exposed += region.len();
        counters.bytes_exposed.add(region.len() as u64);
        let remote = region.remote();
        Ok((region, Offer { address: remote.address(), len: len as u32, key: remote.key() }))
    }

    /// Takes back a region that the peer will read no more.
    pub(in crate::rpc) fn release(&mut self, region: Region, counters: &RpcCounters) {
        self.exposed -= region.len();
        counters.bytes_released.add(region.len() as u64);
        if region.len() <= self.limit {
            self.spare_bytes += region.len();
            self.spare.push_back(region);
            self.trim(self.limit.saturating_sub(self.exposed));
        }
    }

    /// Deregisters the regions kept for reuse.
    pub(in crate::rpc) fn clear(&mut self) {
        self.trim(0);
    }

    fn region(&mut self, domain: &Domain, size: usize) -> Option<Region> {
        if let Some(found) = self.spare.iter().rposition(|region| region.len() == size) {
            self.spare_bytes -= size;
            return self.spare.remove(found);
        }
        self.trim(self.limit.saturating_sub(self.exposed + size));
        domain.region(size, Access::REMOTE_READ).ok().or_else(|| {
            // The spares may be what uses up the locked-memory limit.
            self.clear();
            domain.region(size, Access::REMOTE_READ).ok()
        })
    }

    fn trim(&mut self, bytes: usize) {
        while self.spare_bytes > bytes
            && let Some(region) = self.spare.pop_front()
        {
            self.spare_bytes -= region.len();
        }
    }
}

fn size_class(len: usize) -> usize {
    if len <= MEBIBYTE { len.next_power_of_two().max(PAGE) } else { len.next_multiple_of(MEBIBYTE) }
}
