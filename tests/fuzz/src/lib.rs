//! A target for each parser that reads what others wrote.
//!
//! A target takes its input as a series of choices, of which zero is always the well-behaved one,
//! and works out tags and checksums itself. So any bytes reach deep into the parser, and the same
//! code serves a coverage-guided fuzzer and the seeded tests below.

mod decode;
mod forger;
mod handshake;
mod input;
mod mailbox;
mod outlasting;
#[allow(dead_code, reason = "the tool uses the rest")]
#[path = "../../../src/bin/bluebell/output.rs"]
mod output;
mod ring;
mod rpc;
mod snapshot;
mod wqes;

pub use input::Input;

/// Panics if an invariant breaks, and otherwise counts what the parser accepted and refused.
pub type Target = fn(&mut Input<'_>) -> Tally;

/// The targets, by name.
pub const TARGETS: [(&str, Target); 6] = [
    ("handshake", handshake::run),
    ("ring", |input| if input.rarely() { snapshot::run(input) } else { mailbox::run(input) }),
    ("rpc", rpc::run),
    ("outlasting", outlasting::run),
    ("simulator", simulator),
    ("decode", decode::run),
];

/// The commands are private to the simulator, whose own tests run them on seeded inputs.
fn simulator(input: &mut Input<'_>) -> Tally {
    #[cfg(fuzzing)]
    if input.flag() {
        let (accepted, refused) = bluebell_sim::host::fuzz_commands(input.bytes(usize::MAX));
        return Tally { accepted, refused };
    }
    wqes::run(input)
}

/// Shows that a target gets both into its parser and to its errors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// What was handed to the application.
    pub accepted: usize,
    /// What ended in an error.
    pub refused: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_seeded(name: &str, runs: usize) {
        let (_, target) = TARGETS.iter().find(|target| target.0 == name).unwrap();
        let mut random = fastrand::Rng::with_seed(9);
        let (mut accepted, mut refused) = (0, 0);
        for _ in 0..runs {
            let mut bytes = vec![0; random.usize(..1024)];
            random.fill(&mut bytes);
            let tally = target(&mut Input::new(&bytes));
            (accepted, refused) = (accepted + tally.accepted, refused + tally.refused);
        }
        assert!(accepted.min(refused) > runs / 10, "{accepted} accepted, {refused} refused");
    }

    #[test]
    fn a_handshake_succeeds_if_honest_and_only_if_authentic() {
        run_seeded("handshake", 500);
    }

    #[test]
    fn a_ring_gives_what_was_written_or_names_a_violation() {
        run_seeded("ring", 500);
    }

    #[test]
    fn every_call_ends_and_no_request_is_answered_twice() {
        run_seeded("rpc", 500);
    }

    #[test]
    fn numbers_never_repeat_and_links_resume_only_from_a_true_place() {
        run_seeded("outlasting", 500);
    }

    #[test]
    fn no_wqe_makes_the_card_write_outside_its_regions_and_rings() {
        run_seeded("simulator", 500);
    }

    #[test]
    fn no_log_hides_a_whole_dump_or_message_or_reaches_the_terminal() {
        run_seeded("decode", 200);
    }
}
