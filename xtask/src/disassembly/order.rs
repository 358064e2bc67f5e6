//! The order that rdma-core keeps (`qp.c`, `post_send_db`; `cq.c`, `mlx5_get_next_cqe`), held
//! against every path through a function.
//!
//! Posting: WQE, barrier, record, flush, one word or whole ascending blocks to the register, flush.
//! Polling: owner byte, barrier, fields; and a barrier before the entry is given back. On x86_64 the
//! branch that tests the owner byte stands for the first barrier, and the second is not needed.

use std::collections::HashSet;

use super::Cpu;
use super::listing::Function;
use super::steps::Step;

const BLOCK_BYTES: u8 = 64;
const WORD_BYTES: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Doorbell {
    #[default]
    Idle,
    Recorded,
    Flushed,
    /// `filled` bytes into a block. `is_lone_word` while it could still be a plain doorbell.
    Storing {
        filled: u8,
        next_offset: i64,
        is_lone_word: bool,
    },
}

/// What is known on entry to an instruction. The default is what a caller may have left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    doorbell: Doorbell,
    stores_are_ordered: bool,
    owner_is_loaded: bool,
    owner_is_ordered: bool,
    fields_are_ordered: bool,
}

/// Gives the first instruction that breaks the order, and how.
pub fn check(cpu: Cpu, function: &Function, steps: &[Step]) -> Result<(), (usize, &'static str)> {
    let index_of = |address| function.code.binary_search_by_key(&address, |i| i.address).ok();
    let mut pending = vec![(0, State::default())];
    let (mut seen, mut reached) = (HashSet::new(), vec![false; steps.len()]);
    let mut unreached = (0..steps.len()).filter(|&index| !function.code[index].is_padding());
    // What no direct branch reaches, a jump table or an unwinder does, and never within a doorbell.
    while let Some((index, state)) =
        pending.pop().or_else(|| Some((unreached.find(|&i| !reached[i])?, State::default())))
    {
        if index == steps.len() || !seen.insert((index, state)) {
            continue;
        }
        reached[index] = true;
        let target = function.code[index].target().and_then(index_of);
        let step = match steps[index] {
            Step::Jump if target.is_none() => Step::Return,
            step => step,
        };
        let state = advance(cpu, state, step).map_err(|mistake| (index, mistake))?;
        if let (Step::Jump | Step::Branch, Some(target)) = (step, target) {
            pending.push((target, state));
        }
        if !matches!(step, Step::Jump | Step::Return | Step::Trap) {
            pending.push((index + 1, state));
        }
    }
    Ok(())
}

fn advance(cpu: Cpu, mut state: State, step: Step) -> Result<State, &'static str> {
    let reorders = cpu == Cpu::Aarch64;
    state.doorbell = ring(state.doorbell, step)?;
    match step {
        Step::SendRecord | Step::ReceiveRecord if reorders && !state.stores_are_ordered => {
            return Err("no barrier between the WQE and the record");
        }
        Step::FieldLoad if !state.owner_is_ordered && reorders => {
            return Err("no barrier between a CQE's owner byte and its fields");
        }
        Step::FieldLoad if !state.owner_is_ordered => {
            return Err("a CQE's fields are loaded before its owner byte is tested");
        }
        Step::ConsumerRecord if reorders && !state.fields_are_ordered => {
            return Err("no barrier between reading a CQE and giving it back");
        }
        // Inline data may be copied by a call.
        Step::WqeStore | Step::Call => state.stores_are_ordered = false,
        Step::StoreBarrier => state.stores_are_ordered = true,
        Step::OwnerLoad => (state.owner_is_ordered, state.owner_is_loaded) = (false, true),
        // x86_64 keeps loads in order, so only the compiler could move one above the test.
        Step::Branch if !reorders && state.owner_is_loaded => state.owner_is_ordered = true,
        Step::FieldLoad => state.fields_are_ordered = false,
        Step::LoadBarrier => (state.owner_is_ordered, state.fields_are_ordered) = (true, true),
        _ => {}
    }
    Ok(state)
}

fn ring(doorbell: Doorbell, step: Step) -> Result<Doorbell, &'static str> {
    use Doorbell::{Flushed, Idle, Recorded, Storing};
    Ok(match (doorbell, step) {
        (_, Step::Other | Step::Jump | Step::Branch) => doorbell,
        (_, Step::Register { bytes: 0, .. }) => return Err("a register store of the wrong width"),
        (Idle, Step::SendRecord | Step::ArmRecord) => Recorded,
        (Idle, Step::Register { .. }) => return Err("a register store with no record before it"),
        (Idle, _) => Idle,
        (Recorded, Step::Flush) => Flushed,
        (Recorded, _) => return Err("no flush straight after the record"),
        (Storing { filled: 1.., next_offset, .. }, Step::Register { offset, .. })
            if offset != next_offset =>
        {
            return Err("a block's words are not stored in ascending order");
        }
        (Flushed | Storing { .. }, Step::Register { bytes, offset }) => {
            let filled = if let Storing { filled, .. } = doorbell { filled } else { 0 };
            Storing {
                filled: (filled + bytes) % BLOCK_BYTES,
                next_offset: offset + i64::from(bytes),
                is_lone_word: doorbell == Flushed && bytes == WORD_BYTES,
            }
        }
        (Storing { filled: 0, .. } | Storing { is_lone_word: true, .. }, Step::Flush) => Idle,
        (Storing { .. }, Step::Flush) => return Err("part of a block is stored to the register"),
        (_, Step::Call) => return Err("a call, perhaps to memcpy, within a doorbell"),
        (Flushed, _) => return Err("no register store straight after the flush"),
        (Storing { .. }, _) => return Err("no flush straight after the register stores"),
    })
}

#[cfg(test)]
mod tests {
    use super::super::listing::Instruction;
    use super::Step::*;
    use super::*;

    /// Checks straight-line code, in which each branch skips one step.
    fn verdict(steps: &[Step]) -> Result<(), &'static str> {
        verdict_on(Cpu::Aarch64, steps)
    }

    fn verdict_on(cpu: Cpu, steps: &[Step]) -> Result<(), &'static str> {
        let instruction = |address| Instruction {
            address,
            mnemonic: String::new(),
            operands: format!("{:x} <f>", address + 2),
        };
        let code = (0..steps.len() as u64).map(instruction).collect();
        check(cpu, &Function { name: "f".into(), code }, steps).map_err(|error| error.1)
    }

    fn post(words: impl IntoIterator<Item = i64>) -> Vec<Step> {
        let stores = words.into_iter().map(|word| Register { bytes: 8, offset: 8 * word });
        let before = [WqeStore, StoreBarrier, SendRecord, Flush];
        before.into_iter().chain(stores).chain([Flush, Return]).collect()
    }

    const POLL: [Step; 5] = [OwnerLoad, LoadBarrier, FieldLoad, LoadBarrier, ConsumerRecord];

    #[test]
    fn libmlx5s_order_passes() {
        for steps in [post(0..1), post(0..8), post(0..16), POLL.into()] {
            assert_eq!(verdict(&steps), Ok(()));
        }
    }

    #[test]
    fn each_barrier_is_needed_on_every_path() {
        for steps in [post(0..8), POLL.into()] {
            let is_barrier = |&i: &usize| matches!(steps[i], StoreBarrier | LoadBarrier | Flush);
            for index in (0..steps.len()).filter(is_barrier) {
                let mut skippable = steps.clone();
                skippable.insert(index, Branch);
                assert!(verdict(&skippable).is_err(), "{skippable:?}");
            }
        }
    }

    #[test]
    fn on_x86_64_fields_are_loaded_only_after_the_owner_byte_is_tested() {
        assert_eq!(verdict_on(Cpu::X86_64, &[OwnerLoad, Branch, Return, FieldLoad]), Ok(()));
        assert!(verdict_on(Cpu::X86_64, &[OwnerLoad, FieldLoad, Branch]).is_err());
        assert!(verdict_on(Cpu::X86_64, &[Branch, Other, FieldLoad, OwnerLoad]).is_err());
    }

    #[test]
    fn only_whole_ascending_blocks_reach_the_register() {
        assert_eq!(verdict(&post(0..6)), Err("part of a block is stored to the register"));
        assert_eq!(
            verdict(&post([0, 2, 1, 3, 4, 5, 6, 7])),
            Err("a block's words are not stored in ascending order")
        );
        assert_eq!(
            verdict(&[StoreBarrier, SendRecord, Flush, Call, Flush]),
            Err("a call, perhaps to memcpy, within a doorbell")
        );
    }

    #[test]
    fn a_wqe_store_cannot_trail_its_barrier() {
        for index in 2..6 {
            let mut steps = post(0..1);
            steps.insert(index, WqeStore);
            assert!(verdict(&steps).is_err(), "{steps:?}");
        }
    }
}
