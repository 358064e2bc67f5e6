//! A promise of order holds on memory that keeps none within one copy, as another process's does.

use bluebell_sim::*;

use crate::driver::*;

/// Three lines of a stamped mailbox, the first of them partly used.
const TARGET: u64 = DATA + 26;
const LEN: u32 = 166;

/// The copies in which one message reaches a card that promises `placement`.
fn copies(placement: Placement, chaos: Chaos, transport: Transport, opcode: u8) -> Vec<Extent> {
    let fabric = stepped(1);
    fabric.set_chaos(chaos);
    let [mut a, mut b] = [0, 1].map(|index| {
        let card = CardConfig { placement, ..CardConfig::new(index, LinkLayer::InfiniBand) };
        End::on(&fabric, card, transport, |_| {})
    });
    a.connect(&b, |_| {});
    b.connect(&a, |_| {});
    b.post_receive(256, TARGET);
    let address = match (transport, opcode) {
        (Transport::Ud, _) => address_vector(QKEY, b.qpn, b.lid()),
        (_, SEND) => Vec::new(),
        _ => remote(TARGET, b.key),
    };
    a.post(a.wqe(opcode, SIGNALED, &[address, pointer(LEN, a.key, TARGET)]));
    assert_eq!(a.syndromes(), [0]);
    if opcode == READ { a.copies() } else { b.copies() }
}

#[test]
fn a_card_that_promises_order_copies_a_word_at_a_time_upwards() {
    use Transport::{Rc, Uc, Ud};
    for (placement, block) in [(Placement::InOrder, 1 << 16), (Placement::Blocks, 128)] {
        for chaos in [Chaos::empty(), Chaos::LINES, Chaos::all()] {
            for (transport, opcode) in
                [(Rc, WRITE), (Rc, SEND), (Rc, READ), (Uc, WRITE), (Ud, SEND)]
            {
                let mut copies = copies(placement, chaos, transport, opcode);
                let case =
                    format!("{placement:?}, {chaos:?}, {transport:?} {opcode:#x}: {copies:x?}");
                assert_eq!(
                    copies.iter().map(|copy| copy.len).sum::<usize>(),
                    LEN as usize,
                    "{case}"
                );
                assert!(
                    copies.iter().all(|copy| copy.address as usize % 8 + copy.len <= 8),
                    "{case}"
                );
                copies.sort_by_key(|copy| copy.address / block);
                assert!(copies.is_sorted_by_key(|copy| copy.address), "{case}");
            }
        }
    }
}

#[test]
fn a_calm_card_that_promises_nothing_still_writes_the_last_word_last() {
    let copies = copies(Placement::Any, Chaos::empty(), Transport::Rc, WRITE);
    assert_eq!(
        copies,
        [Extent { address: TARGET, len: 158 }, Extent { address: DATA + 184, len: 8 }]
    );
}
