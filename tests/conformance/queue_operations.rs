//! Every operation moves the right bytes, and is counted.

use crate::rig::*;
use bluebell::{DataPath, Doorbell, Inline, PostError, QueueOptions, RemoteSpan, op};

/// On either side of each size at which a WQE or a packet changes shape.
const LENGTHS: [usize; 14] = [1, 12, 13, 28, 29, 44, 45, 64, 65, 220, 1023, 1025, 4097, 70_000];

#[test]
fn writes_and_reads_move_exactly_their_bytes() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    for len in LENGTHS {
        let data = random_bytes(len as u64, len);
        let (source, target, back) =
            (near.region_of(&data), far.region(len + 8), near.region(len + 8));
        let remote = target.remote().slice(3, len).unwrap();
        queue.post(op::write(source.span(), remote).signaled(1)).unwrap();
        completed(&mut queue, 1);
        queue.post(op::read(back.span().slice(5, len).unwrap(), remote).signaled(2)).unwrap();
        completed(&mut queue, 2);
        assert_eq!(contents(&target), [&[0; 3], &data[..], &[0; 5]].concat(), "{len} bytes");
        assert_eq!(contents(&back), [&[0; 5], &data[..], &[0; 3]].concat(), "{len} bytes");
    }
}

#[test]
fn inline_data_of_every_length_arrives_with_its_immediate() {
    let (near, far) = ends();
    let (mut queue, mut peer) =
        connect(&near, &far, &QueueOptions::new().max_inline(400).send_depth(4));
    let max_inline = queue.limits().max_inline;
    let (target, mut pool) = (far.region(max_inline), far.domain.pool(1, max_inline).unwrap());
    for len in 0..=max_inline {
        let data = random_bytes(len as u64, len);
        peer.post_recv(pool.take().unwrap(), 1).unwrap();
        peer.post_recv((), 2).unwrap();
        queue.post(op::send(Inline(&data))).unwrap();
        queue
            .post(op::write(Inline(&data), target.remote()).immediate(0x0102_0304).signaled(3))
            .unwrap();

        let sent = next_received(&mut peer);
        assert_eq!(
            (sent.id(), sent.len(), sent.immediate(), sent.is_write()),
            (1, len, None, false)
        );
        assert_eq!(*sent.into_buffer().unwrap(), data);
        let written = next_received(&mut peer);
        assert_eq!(
            (written.id(), written.len(), written.immediate(), written.is_write()),
            (2, len, Some(0x0102_0304), true)
        );
        assert_eq!(contents(&target)[..len], data);
        completed(&mut queue, 3);
    }
}

/// Unless it is turned off, an mlx5 puts up to 64 received bytes in the CQE and not in the buffer.
#[test]
fn small_sends_and_reads_land_in_their_buffers() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &QueueOptions::new());
    let (mut sources, mut targets) =
        (near.domain.pool(1, 65).unwrap(), far.domain.pool(1, 80).unwrap());
    let published = far.region(65);
    for len in 1..=65 {
        let data = random_bytes(len as u64, len);
        published.write(0, &data).unwrap();
        let mut buffer = sources.take().unwrap();
        buffer.set_len(len).unwrap();
        queue.post(op::read(buffer, published.remote()).signaled(1)).unwrap();
        let buffer = completed(&mut queue, 1).into_buffers().next().unwrap();
        assert_eq!(*buffer, data);

        peer.post_recv(targets.take().unwrap(), 0).unwrap();
        queue.post(op::send(buffer).immediate(len as u32).solicited().signaled(2)).unwrap();
        let received = next_received(&mut peer);
        assert_eq!(received.immediate(), Some(len as u32));
        assert_eq!(*received.into_buffer().unwrap(), data);
        completed(&mut queue, 2);
    }
}

#[test]
fn lists_gather_and_scatter_and_their_empty_spans_move_nothing() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &QueueOptions::new().max_segments(4));
    let (source, target) = (near.region_of(b"0123456789"), far.region_of(b".........."));
    let spans = |region: &bluebell::Region, parts: &[(usize, usize)]| -> Vec<_> {
        parts.iter().map(|&(offset, len)| region.span().slice(offset, len).unwrap()).collect()
    };
    peer.post_recv(&spans(&target, &[(8, 2), (4, 0), (0, 6)])[..], 0).unwrap();
    queue
        .post(op::send(&spans(&source, &[(7, 3), (5, 0), (0, 2), (4, 1)])[..]).signaled(1))
        .unwrap();
    assert_eq!(next_received(&mut peer).len(), 6);
    assert_eq!(contents(&target), b"9014....78");
    completed(&mut queue, 1);

    queue
        .post(op::read(&spans(&source, &[(9, 1), (3, 0), (0, 3)])[..], target.remote()).signaled(2))
        .unwrap();
    completed(&mut queue, 2);
    assert_eq!(contents(&source), b"0143456789");
}

/// An mlx5 reads a segment of length zero as 2 GiB, so none may reach it.
#[test]
fn empty_messages_are_empty() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &QueueOptions::new());
    let (source, target) = (near.region_of(&[7; 64]), far.region(64));
    let nothing = source.span().slice(8, 0).unwrap();
    peer.post_recv(target.span(), 1).unwrap();
    peer.post_recv(target.span().slice(0, 0).unwrap(), 2).unwrap();
    peer.post_recv((), 3).unwrap();
    queue.post(op::send(nothing)).unwrap();
    queue.post(op::send(()).immediate(5)).unwrap();
    queue.post(op::write(nothing, target.remote())).unwrap();
    queue.post(op::read(nothing, target.remote())).unwrap();
    queue.post(op::write(nothing, RemoteSpan::EMPTY).immediate(6).signaled(9)).unwrap();
    for (id, immediate) in [(1, None), (2, Some(5)), (3, Some(6))] {
        let received = next_received(&mut peer);
        assert_eq!(
            (received.result(), received.id(), received.len(), received.immediate()),
            (Ok(()), id, 0, immediate)
        );
    }
    completed(&mut queue, 9);
    assert_eq!((contents(&source), contents(&target)), (vec![7; 64], vec![0; 64]));
}

#[test]
fn atomics_use_the_hosts_byte_order_and_return_the_old_value() {
    const START: u64 = 0x0102_0304_0506_07f8;
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let (result, target) = (near.region(8), far.region_of(&[[0; 8], START.to_ne_bytes()].concat()));
    let word = target.remote().slice(8, 8).unwrap();
    let value =
        |region: &bluebell::Region| u64::from_ne_bytes(*contents(region).last_chunk().unwrap());

    queue.post(op::fetch_add(result.span(), word, 0x10).signaled(1)).unwrap();
    completed(&mut queue, 1);
    assert_eq!((value(&result), value(&target)), (START, START + 0x10));
    queue.post(op::compare_swap(result.span(), word, START, 1).signaled(2)).unwrap();
    completed(&mut queue, 2);
    assert_eq!((value(&result), value(&target)), (START + 0x10, START + 0x10));
    queue.post(op::compare_swap(result.span(), word, START + 0x10, 0xabcd).signaled(3)).unwrap();
    completed(&mut queue, 3);
    assert_eq!((value(&result), value(&target)), (START + 0x10, 0xabcd));
}

#[test]
fn flush_returns_unsignaled_buffers_in_order() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let (mut pool, target) = (near.domain.pool(5, 16).unwrap(), far.region(16));
    let mut post = |queue: &mut bluebell::QueuePair, number: u8, id: Option<u64>| {
        let mut buffer = pool.take().unwrap();
        buffer.fill(number);
        let work = op::write(buffer, target.remote());
        queue.post(if let Some(id) = id { work.signaled(id) } else { work }).unwrap()
    };
    let tickets = [(0, None), (1, Some(7)), (2, None), (3, None), (4, None)]
        .map(|(n, id)| post(&mut queue, n, id));
    queue.flush(8).unwrap();
    for (id, expected) in [(7, vec![0, 1]), (8, vec![2, 3, 4])] {
        let completion = completed(&mut queue, id);
        let covered: Vec<u8> =
            (0..5).filter(|&n| completion.covers(tickets[usize::from(n)])).collect();
        assert_eq!(covered, expected);
        assert_eq!(completion.into_buffers().map(|buffer| buffer[0]).collect::<Vec<_>>(), expected);
    }
    assert!(queue.poll_send().is_none());
}

#[test]
fn a_batch_rings_once_and_copies_its_inline_data_as_it_goes() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let target = far.region(40 * 50);
    queue
        .batch(|batch| {
            let mut line = [0; 50];
            for number in 0..40 {
                line.fill(number as u8 + 1);
                batch.push(op::write(Inline(&line), target.remote().slice(number * 50, 50)?))?;
            }
            batch.signal(1)
        })
        .unwrap();
    completed(&mut queue, 1);
    assert_eq!(contents(&target), (1..=40).flat_map(|number| [number; 50]).collect::<Vec<u8>>());
    let stats = queue.stats();
    assert_eq!((stats.doorbells, stats.blueflame_doorbells, stats.requests), (1, 0, 40));
    assert_eq!((stats.batches, stats.large_batches, stats.batched_requests), (1, 1, 40));
}

#[test]
fn a_batch_that_is_refused_or_unwinds_still_rings_what_it_took() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let target = far.region(2);
    let byte = |offset| target.remote().slice(offset, 1).unwrap();
    let refused = queue.batch(|batch| {
        batch.push(op::write(Inline(b"a"), byte(0)).signaled(1)).unwrap();
        batch.push(op::write(Inline(b"too long"), byte(1))).unwrap_err().error
    });
    assert_eq!(refused, PostError::OutOfRemoteBounds);
    let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        queue.batch(|batch| {
            batch.push(op::write(Inline(b"b"), byte(1)).signaled(2)).unwrap();
            // The newest work has an id already, so this one needs a request of its own.
            batch.signal(3).unwrap();
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(unwound.is_err());
    queue.batch(|_| ());
    (1..=3).for_each(|id| drop(completed(&mut queue, id)));
    assert_eq!((contents(&target), queue.stats().doorbells), (b"ab".to_vec(), 2));
}

#[test]
fn only_work_adjacent_at_both_ends_is_merged() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let (source, target) = (near.region_of(b"abcdefgh"), far.region_of(b"........."));
    let write = |from, to| {
        op::write(source.span().slice(from, 1).unwrap(), target.remote().slice(to, 1).unwrap())
    };
    let work = [
        write(0, 0),
        write(1, 1),
        write(2, 2).signaled(1),
        write(3, 3),
        write(4, 5),
        write(6, 6),
        write(7, 7).fenced().signaled(2),
    ];
    let tickets = queue.merging_batch(|batch| work.map(|work| batch.push(work).unwrap()));
    assert!(tickets[0] == tickets[2] && tickets[2..].is_sorted_by(|a, b| a < b));
    assert!(completed(&mut queue, 1).covers(tickets[0]));
    completed(&mut queue, 2);
    assert_eq!(contents(&target), b"abcd.egh.");
    let stats = queue.stats();
    assert_eq!((stats.doorbells, stats.requests, stats.merged, stats.write_bytes), (1, 5, 2, 7));
}

#[test]
fn a_chain_sends_what_it_read_and_returns_its_buffer_once() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new().send_depth(1));
    let mut pool = near.domain.pool(1, 3000).unwrap();
    let (source, target) = (far.region(3000), far.region(3000));
    for round in 0..20 {
        source.write(0, &random_bytes(round, 3000)).unwrap();
        let ticket = queue
            .read_then(
                source.remote(),
                op::write(pool.take().unwrap(), target.remote()).signaled(round),
            )
            .unwrap();
        let completion = completed(&mut queue, round);
        assert!(completion.covers(ticket));
        assert_eq!(completion.into_buffers().count(), 1);
        assert_eq!(contents(&target), random_bytes(round, 3000));
    }
    let stats = queue.stats();
    assert_eq!(
        (stats.doorbells, stats.reads, stats.writes, stats.fenced, stats.inlined),
        (20, 20, 20, 20, 0)
    );
}

#[test]
fn auto_fence_fences_the_first_work_behind_a_read_and_nothing_else() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new().auto_fence(true));
    let (local, remote) = (near.region(8), far.region(16));
    let word = |index: usize| remote.remote().slice(index * 8, 8).unwrap();
    let (read, write) = (op::read(local.span(), word(0)), op::write(Inline(&[1; 8]), word(1)));
    let mut fenced = Vec::new();
    for step in "wrrwwaawrPw".chars() {
        match step {
            'w' => _ = queue.post(write).unwrap(),
            'r' => _ = queue.post(read).unwrap(),
            'a' => _ = queue.post(op::fetch_add(local.span(), word(0), 1)).unwrap(),
            _ => _ = queue.flush(0).map(|_| completed(&mut queue, 0)).unwrap(),
        }
        fenced.push(queue.stats().fenced);
    }
    assert_eq!(fenced, [0, 0, 0, 1, 1, 1, 2, 3, 3, 3, 3]);
}

#[test]
fn statistics_tell_operations_and_doorbells_apart() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &QueueOptions::new().max_inline(256));
    let (local, remote) = (near.region(512), far.region(512));
    let span = |len| local.span().slice(0, len).unwrap();
    (0..3).for_each(|id| peer.post_recv(remote.span(), id).unwrap());
    queue.post(op::write(Inline(&[0; 221]), remote.remote())).unwrap();
    queue.post(op::write(Inline(&[0; 220]), remote.remote()).immediate(0)).unwrap();
    queue.post(op::send(())).unwrap();
    queue.post(op::send(span(300)).immediate(0)).unwrap();
    queue.post(op::read(span(50), remote.remote())).unwrap();
    queue.post(op::fetch_add(span(8), remote.remote(), 1).fenced()).unwrap();
    queue.post(op::compare_swap(span(8), remote.remote(), 0, 0).fenced()).unwrap();
    queue.flush(1).unwrap();
    completed(&mut queue, 1);
    (0..3).for_each(|_| drop(next_received(&mut peer)));

    let reader = queue.stats_reader();
    let stats = std::thread::spawn(move || reader.read()).join().unwrap();
    assert_eq!(
        (stats.writes, stats.write_bytes, stats.immediate_writes, stats.immediate_write_bytes),
        (1, 221, 1, 220)
    );
    assert_eq!(
        (stats.sends, stats.send_bytes, stats.immediate_sends, stats.immediate_send_bytes),
        (1, 0, 1, 300)
    );
    assert_eq!(
        (stats.reads, stats.read_bytes, stats.fetch_adds, stats.compare_swaps),
        (1, 50, 1, 1)
    );
    assert_eq!(
        (stats.one_sided, stats.one_sided_bytes, stats.two_sided, stats.two_sided_bytes),
        (4, 287, 3, 520)
    );
    assert_eq!((stats.inlined, stats.fenced, stats.control_writes, stats.requests), (2, 2, 1, 8));
    assert_eq!((peer.stats().received, peer.stats().received_bytes), (3, 520));
    // BlueFlame takes neither the WQE that is over 256 bytes nor the one that is only a header.
    let expected = match near.worker.doorbell() {
        Doorbell::BlueFlame => (6, 2, 0),
        Doorbell::Plain => (0, 8, 0),
        _ => (0, 0, 8),
    };
    assert_eq!((stats.blueflame_doorbells, stats.plain_doorbells, stats.verbs_doorbells), expected);
    let opcode = queue.last_wqe().map(|wqe| wqe[3]);
    assert_eq!(opcode, (near.worker.device().path() == DataPath::Direct).then_some(0x08));
}
