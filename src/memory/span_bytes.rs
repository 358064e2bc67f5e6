//! A remote span's way to its peer.

use super::RemoteSpan;
use crate::Error;
use bluebell_layouts::span as wire;

impl RemoteSpan {
    /// The span as bytes for a peer: a message, or a field of a [layout](mod@crate::layout).
    /// Whoever has them, and a queue pair in the region's domain, can reach the memory.
    ///
    /// ```
    /// use bluebell::{Access, RemoteSpan};
    ///
    /// bluebell::layout! { struct Fetch { block: u64, into: [u8; RemoteSpan::BYTES] } }
    ///
    /// # let domain = bluebell::sim::Simulator::new().device()?.domain()?;
    /// let page = domain.region(4096, Access::REMOTE_WRITE)?;
    /// let request = Fetch { block: 7, into: page.remote().to_bytes() };
    /// // At the peer:
    /// assert_eq!(RemoteSpan::from_bytes(request.into)?, page.remote());
    /// # Ok::<(), bluebell::Error>(())
    /// ```
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let (address, len, key) = (self.address(), self.len() as u64, self.key());
        zerocopy::transmute!(wire::RemoteSpan {
            address,
            len,
            key,
            version: wire::VERSION,
            reserved: 0
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the bytes are not of this format's version. Only the peer's device
    /// can tell whether the span itself is true.
    #[inline]
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Result<Self, Error> {
        let wire::RemoteSpan { address, len, key, version, .. } = zerocopy::transmute!(bytes);
        let known = usize::from(wire::VERSION);
        Error::check_range("a remote span's version", version.into(), known..=known)?;
        // A 32-bit CPU gets as much of the span as it can name.
        Ok(Self::new(address, len.try_into().unwrap_or(usize::MAX), key))
    }

    /// The size of what [`to_bytes`](Self::to_bytes) gives: 24.
    pub const BYTES: usize = size_of::<wire::RemoteSpan>();
}
