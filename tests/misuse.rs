//! The misuses that the types forbid, and which types may cross threads.

use bluebell::*;
use static_assertions::{assert_eq_size, assert_impl_all, assert_not_impl_any};

assert_impl_all!(Device: Send, Sync, Clone);
assert_impl_all!(Domain: Send, Sync, Clone);
assert_impl_all!(Region: Send, Sync);
assert_impl_all!(Pool: Send, Sync);
assert_impl_all!(Buffer: Send, Sync);
assert_impl_all!(Completion: Send, Sync);
assert_impl_all!(Received: Send, Sync);
assert_impl_all!(Span: Send, Sync, Copy);
assert_impl_all!(RemoteSpan: Send, Sync, Copy);
assert_impl_all!(Error: Send, Sync, std::error::Error);
assert_impl_all!(Rejected<Buffer>: Send, Sync, std::error::Error);
assert_impl_all!(connect::ConnectError: Send, Sync, std::error::Error);
assert_impl_all!(mailbox::MailboxError: Send, Sync, Copy, std::error::Error);
assert_impl_all!(snapshot::SnapshotError: Send, Sync, Copy, std::error::Error);
assert_impl_all!(bulk::BulkError: Send, Sync, Copy, std::error::Error);
assert_impl_all!(snapshot::Publisher<u64>: Send, Sync);
assert_impl_all!(snapshot::FeedOptions<u64>: Send, Sync, Clone);
assert_impl_all!(stats::Reader<QueueStats>: Send, Sync, Clone);
assert_impl_all!(sim::Simulator: Send, Sync, Clone);
assert_impl_all!(Worker: Send, std::os::fd::AsFd);
assert_not_impl_any!(Worker: Sync);
assert_not_impl_any!(QueuePair<'static>: Send, Sync);
assert_not_impl_any!(CompletionQueue<'static>: Send, Sync);
assert_not_impl_any!(SharedReceiveQueue<'static>: Send, Sync);
assert_not_impl_any!(Batch<'static>: Send, Sync);
assert_not_impl_any!(connect::Connection<'static>: Send, Sync);
assert_not_impl_any!(connect::Listener<'static, connect::Connection<'static>>: Send, Sync);
assert_not_impl_any!(mailbox::Mailbox<'static, u64>: Send, Sync);
assert_not_impl_any!(mailbox::Records<'static>: Send, Sync);
assert_not_impl_any!(mailbox::FanIn<'static, mailbox::Records<'static>>: Send, Sync);
assert_not_impl_any!(snapshot::Subscriber<'static, u64>: Send, Sync);
assert_not_impl_any!(snapshot::Feed<'static, u64>: Send, Sync);
assert_not_impl_any!(rpc::Server<'static>: Send, Sync);
assert_not_impl_any!(rpc::Call<'static, u64>: Send, Sync);
assert_not_impl_any!(Buffer: Clone);
assert_not_impl_any!(Region: std::ops::Deref, AsRef<[u8]>);
assert_eq_size!(Buffer, usize);

#[test]
fn misuses_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
