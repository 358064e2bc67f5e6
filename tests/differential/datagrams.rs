//! UD queue pairs: WQEs with their address vectors, doorbells, and what an arrival says of its sender.
#![allow(unsafe_code)]

use bluebell::route::{Address, RouteOptions};
use bluebell::ud::{DatagramOptions, DatagramQueue};
use bluebell::{Access, DataPath, Device, Gid, GidType, Inline, op};
use fastrand::Rng;

use crate::device::{Cqe, Rings, Side, local_key};
use crate::reference::{Opcode, Options, Reference, Request, Segment};
use crate::twins::SMALL;

const MAX_INLINE: usize = 400;
const SERVICE_LEVEL: u8 = 5;
const UNWRITTEN: u8 = 0xa5;

fn with_twins(test: impl FnOnce(&mut DatagramQueue<'_>, &Rings, &Reference)) {
    // This stops the test if there is no stand-in, before a real device can be opened.
    std::env::var("BLUEBELL_REFERENCE").expect("run `cargo xtask differential`");
    let device = Device::options().path(DataPath::Direct).open().unwrap();
    let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
    let route = RouteOptions::new()
        .service_level(SERVICE_LEVEL)
        .hop_limit(9)
        .traffic_class(106)
        .flow_label(0xabcde);
    let options = DatagramOptions::new()
        .send_depth(4)
        .receive_depth(8)
        .max_inline(MAX_INLINE)
        .timestamps(true)
        .route(route);
    let mut ours = worker.datagram_queue(&domain, &options).unwrap();
    // SAFETY: the queue outlives the test, which only borrows it.
    let rings = unsafe { Rings::newest() };
    let (send_depth, max_inline) = (rings.send_blocks(), MAX_INLINE as u32);
    let reference = Reference::open(&Options {
        send_depth,
        max_inline,
        max_segments: 1,
        is_datagram: true,
        ..SMALL
    });
    test(&mut ours, &rings, &reference);
}

/// Both begin with a control segment, and so with their own queue pair's number.
#[track_caller]
fn assert_same(ours: &[u8], theirs: &[u8]) {
    let agrees =
        |at: usize| (4..7).contains(&at) || ours[at] == theirs[at] || theirs[at] == UNWRITTEN;
    assert!((0..theirs.len()).all(agrees), "ours is\n{ours:02x?}\nand libmlx5's\n{theirs:02x?}");
}

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn datagrams_leave_what_libmlx5_leaves() {
    with_twins(|ours, rings, reference| {
        let (mut random, mut producer) = (Rng::with_seed(1), 0);
        let memory = ours.domain().region(4096, Access::LOCAL).unwrap();
        while producer < 2 << 16 {
            let (lid, qpn, qkey) =
                (random.u16(1..0xc000), random.u32(2..0xff_ffff), random.u32(..));
            let gid = random.bool().then(|| Gid(random.u128(1 << 100..1 << 126).to_be_bytes()));
            let address = Address::new(qpn, 0).with_lid(lid);
            let address = gid.map_or(address, |gid| {
                address.with_gid(gid, GidType::InfiniBand).with_global_header(true)
            });
            let to = ours.destination(&address).unwrap().with_qkey(qkey);
            reference.aim(lid, SERVICE_LEVEL, gid);

            let bytes: Vec<u8> = (0..random.usize(..=MAX_INLINE)).map(|_| random.u8(..)).collect();
            let span = memory.span().slice(0, random.usize(1..=4096)).unwrap();
            let (is_inline, immediate) = (random.bool(), random.bool().then(|| random.u32(..)));
            macro_rules! post {
                ($source:expr) => {{
                    let work = op::send($source).signaled(7);
                    ours.post(&to, if let Some(it) = immediate { work.immediate(it) } else { work })
                        .unwrap()
                }};
            }
            let mut request = Request::default();
            (request.id, request.remote_address, request.remote_key) = (7, qpn.into(), qkey);
            request.opcode = if immediate.is_some() { Opcode::SendImmediate } else { Opcode::Send };
            request.immediate = immediate.unwrap_or(0);
            if is_inline {
                post!(Inline(&bytes));
                request.flags = Request::SIGNALED | Request::INLINE;
                // As on the verbs path. With an empty segment libmlx5 would count it as inline data.
                if !bytes.is_empty() {
                    let (address, len) = (bytes.as_ptr() as u64, bytes.len() as u32);
                    request.push(Segment { address, len, key: 0 });
                }
            } else {
                post!(span);
                let address = memory.remote().address();
                request.flags = Request::SIGNALED;
                request.push(Segment { address, len: span.len() as u32, key: local_key(address) });
            }
            let our_doorbells = rings.doorbells();
            let blocks = producer..producer + u32::from(rings.block(producer)[7]).div_ceil(4);
            blocks.clone().for_each(|block| reference.rings.fill_block(block, UNWRITTEN));
            reference.post(&[request]);

            let [wqe, theirs] = [rings, &reference.rings].map(|rings| {
                blocks.clone().flat_map(|block| rings.block(block)).collect::<Vec<_>>()
            });
            assert_same(&wqe, &theirs);
            assert_eq!(rings.record(Side::Sends), reference.rings.record(Side::Sends));
            let ([doorbell], [theirs]) = (&our_doorbells[..], &reference.rings.doorbells()[..])
            else {
                panic!("each rings once")
            };
            assert_eq!(doorbell.half, theirs.half);
            assert_same(&doorbell.bytes, &theirs.bytes);

            let cqe = Cqe::new(&mut random, Cqe::REQUESTER, wqe[3], producer as u16, 0);
            [rings, &reference.rings].iter().for_each(|rings| rings.complete(Side::Sends, cqe));
            assert_eq!(ours.poll_send().unwrap().id(), reference.poll(Side::Sends).map(|it| it.id));
            producer = blocks.end;
        }
    });
}

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn arrivals_name_the_sender_and_the_time_that_libmlx5_names() {
    with_twins(|ours, rings, reference| {
        let mut random = Rng::with_seed(2);
        for counter in 0..140_000_u32 {
            reference.post_receive(&Request::default());
            let (kind, len) =
                ([Cqe::SEND, Cqe::SEND_IMMEDIATE][random.usize(..2)], random.u32(40..=4136));
            let cqe = Cqe::new(&mut random, kind, 0, counter as u16, len);
            [rings, &reference.rings].iter().for_each(|rings| rings.complete(Side::Receives, cqe));

            let (datagram, theirs) =
                (ours.try_recv().unwrap().unwrap(), reference.poll(Side::Receives).unwrap());
            let sender = datagram.sender();
            assert_eq!((sender.qpn(), sender.lid().into()), (theirs.source_qp, theirs.source_lid));
            assert_eq!(sender.global_header(), theirs.has_global_header);
            assert_eq!(datagram.len() + 40, theirs.len as usize);
            assert_eq!(datagram.immediate(), theirs.has_immediate.then_some(theirs.immediate));
            assert_eq!(datagram.timestamp().unwrap().cycles(), theirs.timestamp);
            assert_eq!(rings.consumed(Side::Receives), reference.rings.consumed(Side::Receives));
        }
    });
}
