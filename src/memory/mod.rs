//! Memory that the device can reach, in three kinds.
//!
//! A [`Region`] may be written by a peer at any time, so it is reached only by copying or by
//! atomics. A [`Buffer`] is an ordinary slice, so no peer has a key to it and it moves into a queue
//! while work uses it. No address is ever a region's while a [`Span`] of it can be posted and then a
//! buffer's; that is why spans can be `Copy` and carry no lifetime. [`DeviceMemory`] has no address in
//! this process at all.

mod buffer;
mod cursor;
mod device;
mod device_pool;
mod domain;
mod pages;
mod pool;
mod quarantine;
mod region;
mod registered;
mod span;
mod span_bytes;
mod window;
mod word;

pub use buffer::{Buffer, Buffers};
pub(crate) use buffer::{BufferChain, BufferQueue};
pub(crate) use cursor::{Cursor, Line, load_pair};
pub use device::DeviceMemory;
pub use device_pool::{DeviceBuffer, DevicePool};
pub use domain::Domain;
pub(crate) use domain::DomainId;
pub use pages::MemoryOptions;
pub use pool::Pool;
pub use region::Region;
pub use span::{RemoteSpan, Span};
pub use window::Window;
pub(crate) use window::{Bindable, WindowState};
pub(crate) use word::Word;
