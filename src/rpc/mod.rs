//! Calls that end exactly once, and never deliver or keep a stale reply.
//!
//! A [`Connection`] is made like any other [endpoint](crate::connect::Endpoint). A [`Client`] calls
//! over it, and a [`Server`] answers on any number of them. No thread works in the background:
//! any poll or wait on the worker moves the messages and notices the deadlines of all its connections.
//!
//! ```
//! use bluebell::rpc::{Client, Connection, Method, Server};
//! use core::time::Duration;
//!
//! const SQUARE: Method<u32, u64> = Method::new(1);
//!
//! # let worker = bluebell::sim::Simulator::new().device()?.worker()?;
//! let (near, far) = bluebell::connect::pair::<Connection, Connection>(&worker, &worker)?;
//! let client = Client::new(near);
//! let mut server = Server::new();
//! server.serve(SQUARE).add(far);
//!
//! let call = client.call(SQUARE, &12, Duration::from_secs(60))?;
//!
//! let mut request = server.wait_request(Duration::from_secs(60)).expect("a request");
//! if let Some((number, responder)) = request.accept(SQUARE) {
//!     responder.reply(&u64::from(number).pow(2))?;
//! }
//!
//! assert_eq!(call.wait()?, 144);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod call;
mod callee;
mod caller;
mod client;
mod connection;
mod detached;
mod discard;
pub(crate) mod dynamic;
mod error;
mod method;
mod options;
mod payload;
mod reading;
mod receipt;
mod request;
mod responder;
mod server;
mod session;
mod shared;
mod stats;
mod stream;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod transfer;
mod unread;
mod versions;
mod wire;

pub use call::Call;
pub use client::Client;
pub use connection::Connection;
pub use detached::DetachedResponder;
pub use discard::{Discard, Stale};
pub use error::{RpcError, Violation};
pub use method::{AnyMethod, Method, StreamMethod};
pub use options::{MAX_CALLS, MAX_PAYLOAD, RpcOptions};
pub use payload::{BytePayload, Payload};
pub use reading::{DeviceReading, HeadFirst, Reading};
pub use receipt::{Level, Receipt};
pub use request::Request;
pub use responder::{Responder, StreamResponder};
pub use server::Server;
pub use stats::RpcStats;
pub use stream::Stream;
pub use unread::Unread;

static_assertions::assert_not_impl_any!(Client<'static>: Send, Sync);
static_assertions::assert_not_impl_any!(Responder<'static, ()>: Send, Sync, Clone);
static_assertions::assert_impl_all!(Call<'static, [u8]>: Unpin);
static_assertions::assert_impl_all!(RpcError: Copy, Send, Sync);
static_assertions::assert_impl_all!(DetachedResponder<[u8]>: Send, Sync);
