//! Drives anything that claims to deliver whole messages, and says what went wrong if it does not.

use std::collections::VecDeque;

use bluebell::sim::{Grain, Orders, Simulator};

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// Bytes that were not the next message: torn, repeated or out of order.
    Wrong,
    Lost,
}

/// One end of a connection.
pub trait End {
    /// Sends as many as it can, and says how many.
    fn send(&mut self, messages: &[Vec<u8>]) -> usize;

    fn receive(&mut self) -> Option<Vec<u8>>;
}

fn random_message(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut message = vec![0; len];
    random.fill(&mut message);
    message
}

/// Lets the card move the held pieces of card 0 in the order that `orders` gives.
fn move_pieces(
    sim: &Simulator,
    orders: &mut Orders,
    mut between: impl FnMut(&mut Orders) -> Result<(), Fault>,
) -> Result<(), Fault> {
    loop {
        let mut pieces = sim.pieces();
        pieces.retain(|piece| piece.card == 0);
        between(orders)?;
        let Some(piece) = pieces.get(orders.choose(pieces.len())) else { break };
        assert!(sim.move_piece(piece));
    }
    sim.release();
    sim.settle();
    Ok(())
}

/// Sends messages of `lens` together, once for every order in which the card may place them, and
/// polls after every piece. Each run lands on what earlier ones left. Returns the number of orders.
pub fn every_order(
    sim: &Simulator,
    (sender, receiver): (&mut impl End, &mut impl End),
    lens: &[usize],
    grain: Grain,
) -> Result<u64, Fault> {
    let (mut orders, mut random) = (Orders::new(), fastrand::Rng::with_seed(1));
    while orders.next_run() {
        let messages: Vec<_> = lens.iter().map(|&len| random_message(&mut random, len)).collect();
        sim.hold(grain);
        assert_eq!(sender.send(&messages), messages.len());
        let mut expected = VecDeque::from(messages);
        let mut poll = || {
            while let Some(message) = receiver.receive() {
                expected.pop_front().filter(|next| *next == message).ok_or(Fault::Wrong)?;
            }
            Ok(())
        };
        move_pieces(sim, &mut orders, |_| poll())?;
        poll()?;
        sim.settle();
        if !expected.is_empty() {
            return Err(Fault::Lost);
        }
    }
    Ok(orders.runs())
}

/// Delivers `count` messages while the ends and the cards take turns at random. The share that goes
/// from the second end to the first changes now and then, up to `most_back` in 256.
pub fn stream<E: End>(
    sim: &Simulator,
    ends: [&mut E; 2],
    (count, most_back): (usize, u8),
    seed: u64,
    mut len: impl FnMut(&mut fastrand::Rng) -> usize,
) -> Result<(), Fault> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut in_flight = [VecDeque::new(), VecDeque::new()];
    let (mut sent, mut delivered, mut quiet_turns, mut back) = (0, 0, 0, 0);
    while delivered < count {
        if random.u16(..4096) == 0 {
            back = if random.bool() { 0 } else { random.u8(..=most_back) };
        }
        let from = usize::from(random.u8(..) < back);
        if sent < count && in_flight[from].len() < 64 && random.u8(..4) == 0 {
            let batch = if random.u8(..4) == 0 { random.usize(2..8) } else { 1 }.min(count - sent);
            let lens: Vec<_> = (0..batch).map(|_| len(&mut random)).collect();
            let messages: Vec<_> =
                lens.iter().map(|&len| random_message(&mut random, len)).collect();
            let taken = ends[from].send(&messages);
            in_flight[from].extend(messages.into_iter().take(taken));
            sent += taken;
        }
        sim.step();
        quiet_turns += 1;
        for from in 0..2 {
            if random.u8(..4) != 0
                && let Some(message) = ends[1 - from].receive()
            {
                in_flight[from].pop_front().filter(|next| *next == message).ok_or(Fault::Wrong)?;
                (delivered, quiet_turns) = (delivered + 1, 0);
            }
        }
        if quiet_turns > 1_000_000 {
            return Err(Fault::Lost);
        }
    }
    sim.settle();
    if ends.into_iter().any(|end| end.receive().is_some()) { Err(Fault::Wrong) } else { Ok(()) }
}

/// A published value, all of whose words are equal within a version, and a reader on card 0.
pub trait Published {
    /// The most steps of the writer to try between two pieces of a READ.
    const STEPS: usize;

    /// Lets the writer take one step.
    fn write(&mut self);

    /// Lets the writer finish the version that it is on.
    fn finish_writing(&mut self);

    fn start_read(&mut self);

    /// The words that the finished READ brought, if the reader accepts them.
    fn finish_read(&mut self) -> Option<Vec<u64>>;
}

/// Reads once for every order of the pieces and every number of the writer's steps before each.
/// Returns how many reads were accepted, and how many refused.
pub fn every_collision<P: Published>(
    sim: &Simulator,
    subject: &mut P,
    grain: Grain,
) -> Result<(u64, u64), Fault> {
    let (mut orders, mut accepted) = (Orders::new(), 0);
    while orders.next_run() {
        subject.finish_writing();
        sim.hold(grain);
        subject.start_read();
        move_pieces(sim, &mut orders, |orders| {
            (0..orders.choose(P::STEPS + 1)).for_each(|_| subject.write());
            Ok(())
        })?;
        if let Some(words) = subject.finish_read() {
            words.iter().all(|&word| word == words[0]).then_some(()).ok_or(Fault::Wrong)?;
            accepted += 1;
        }
    }
    Ok((accepted, orders.runs() - accepted))
}
