//! Type 2 memory windows.

use crate::rig::*;
use bluebell::{
    Access, Cause, Error, Inline, PostError, QueueOptions, QueuePair, Region, RemoteSpan, Window,
    op,
};
use std::ops::Range;
use std::sync::Arc;

/// A region that no peer has a key to.
fn private(end: &End, bytes: &[u8]) -> Arc<Region> {
    let region = end.domain.region(bytes.len(), Access::LOCAL).unwrap();
    region.write(0, bytes).unwrap();
    Arc::new(region)
}

fn bind(
    (queue, window): (&mut QueuePair, &mut Window),
    region: &Arc<Region>,
    range: Range<usize>,
    access: Access,
) -> RemoteSpan {
    let remote = queue.bind(window, region, range, access).unwrap();
    queue.flush(1).unwrap();
    completed(queue, 1);
    remote
}

/// READs a span. A READ that fails must bring no data.
fn read(end: &End, queue: &mut QueuePair, remote: RemoteSpan) -> Result<Vec<u8>, Cause> {
    let target = end.region(remote.len());
    queue.post(op::read(target.span(), remote).signaled(0)).unwrap();
    let outcome = next_completion(queue).result().map_err(|failure| failure.cause());
    assert!(outcome.is_ok() || contents(&target).iter().all(|&byte| byte == 0));
    outcome.map(|()| contents(&target))
}

#[test]
fn a_window_opens_its_range_with_its_rights_and_a_new_key_each_time() {
    let (near, far) = ends();
    let (mut queue, mut owner) = connect(&near, &far, &QueueOptions::new());
    let data = random_bytes(1, 20_000);
    let (region, mut window) = (private(&far, &data), owner.window().unwrap());
    let mut last_key = None;
    // Enough for the key's low byte to wrap.
    for start in 0..300 {
        let range = start * 7..start * 60 + 1;
        let remote = bind((&mut owner, &mut window), &region, range.clone(), Access::REMOTE_READ);
        assert_ne!(last_key.replace(remote.key()), Some(remote.key()));
        assert!(read(&near, &mut queue, remote).unwrap() == data[range]);
        owner.invalidate(&mut window, 2).unwrap();
        completed(&mut owner, 2);
    }
    let remote = bind((&mut owner, &mut window), &region, 100..105, Access::REMOTE_WRITE);
    queue.post(op::write(Inline(b"hello"), remote).signaled(3)).unwrap();
    completed(&mut queue, 3);
    assert!(contents(&region) == [&data[..100], b"hello", &data[105..]].concat());
    assert_eq!(owner.stats().window_changes, 601);
}

#[test]
fn a_key_works_by_the_time_that_later_work_brings_it() {
    let (near, far) = ends();
    let (mut queue, mut owner) = connect(&near, &far, &QueueOptions::new());
    let (region, mut window) = (private(&far, b"secret"), owner.window().unwrap());
    let inbox = near.region(size_of_val(&RemoteSpan::EMPTY.to_bytes()));
    queue.post_recv(inbox.span(), 0).unwrap();
    let remote = owner.bind(&mut window, &region, 0..6, Access::REMOTE_READ).unwrap();
    owner.post(op::send(Inline(&remote.to_bytes()))).unwrap();
    next_received(&mut queue).result().unwrap();
    assert!(contents(&inbox) == remote.to_bytes());
    assert_eq!(read(&near, &mut queue, remote).unwrap(), b"secret");
}

#[test]
fn a_key_opens_nothing_beyond_its_range_its_rights_its_life_or_its_queue_pair() {
    let (near, far) = ends();
    for case in ["range", "rights", "invalidated", "bound again", "dropped", "another peer"] {
        let (mut queue, mut owner) = connect(&near, &far, &QueueOptions::new());
        let (mut other, _its_peer) = connect(&near, &far, &QueueOptions::new());
        let (region, mut window) = (private(&far, &[7; 100]), owner.window().unwrap());
        let access = if case == "rights" { Access::REMOTE_WRITE } else { Access::REMOTE_READ };
        let mut remote = bind((&mut owner, &mut window), &region, 10..20, access);
        match case {
            "range" => {
                // Soft-RoCE holds an access only to the region.
                let len = if name() == "rxe" { 91 } else { 11 };
                remote = RemoteSpan::new(remote.address(), len, remote.key());
            }
            "invalidated" | "bound again" => {
                owner.invalidate(&mut window, 2).unwrap();
                completed(&mut owner, 2);
                if case == "bound again" {
                    bind((&mut owner, &mut window), &region, 10..20, access);
                }
            }
            "dropped" => drop(window),
            _ => {}
        }
        let queue = if case == "another peer" { &mut other } else { &mut queue };
        assert_eq!(read(&near, queue, remote), Err(Cause::RemoteAccess), "{case}");
    }
}

#[test]
fn a_window_keeps_its_region_until_it_lets_go() {
    let (near, far) = ends();
    let (mut queue, mut owner) = connect(&near, &far, &QueueOptions::new());
    let (region, mut window) = (private(&far, b"kept"), owner.window().unwrap());
    let remote = bind((&mut owner, &mut window), &region, 0..4, Access::REMOTE_READ);
    let watch = Arc::downgrade(&region);
    drop(region);
    assert_eq!(read(&near, &mut queue, remote).unwrap(), b"kept");
    drop(window);
    assert!(watch.upgrade().is_none());
}

#[test]
fn misuse_is_refused_by_name_and_fails_nothing() {
    let (near, far) = ends();
    let (_queue, mut owner) = connect(&near, &far, &QueueOptions::new());
    let mut unconnected = far.queue_pair(&QueueOptions::new());
    let (region, foreign) = (private(&far, &[0; 8]), private(&near, &[0; 8]));
    let (mut window, mut others) = (owner.window().unwrap(), unconnected.window().unwrap());
    let read = Access::REMOTE_READ;
    assert_eq!(owner.bind(&mut window, &region, 0..9, read), Err(PostError::OutOfBounds));
    assert_eq!(owner.bind(&mut window, &region, 3..3, read), Err(PostError::WindowLength));
    assert_eq!(owner.bind(&mut window, &foreign, 0..8, read), Err(PostError::WrongDomain));
    assert_eq!(owner.bind(&mut others, &region, 0..8, read), Err(PostError::WrongQueuePair));
    assert_eq!(unconnected.bind(&mut others, &region, 0..8, read), Err(PostError::NotConnected));
    assert_eq!(owner.invalidate(&mut window, 0), Err(PostError::WindowNotBound));
    bind((&mut owner, &mut window), &region, 0..8, read);
    assert_eq!(owner.bind(&mut window, &region, 0..8, read), Err(PostError::WindowBusy));
    assert_eq!(unconnected.invalidate(&mut window, 0), Err(PostError::WrongQueuePair));
    assert!(window.is_bound() && owner.failure().is_none());

    let tiny = far.queue_pair(&QueueOptions::new().send_depth(2).max_inline(0));
    if far.domain.device().path() == bluebell::DataPath::Direct {
        assert!(matches!(tiny.window(), Err(Error::Invalid { field: "send_depth", .. })));
    }
}
