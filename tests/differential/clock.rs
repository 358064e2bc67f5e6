//! Timestamps in nanoseconds, against `mlx5dv_ts_to_ns`.

use bluebell_mlx5::clock::ClockInfo;

use crate::reference::Reference;
use crate::twins::SMALL;

#[test]
#[ignore = "needs libmlx5 on the stand-in: cargo xtask differential"]
fn nanoseconds_match_on_both_sides_of_a_wrap_of_the_counter() {
    const MASK: u64 = (1 << 41) - 1;
    let (reference, mut random, mut wraps) =
        (Reference::open(&SMALL), fastrand::Rng::with_seed(1), 0);
    for _ in 0..200_000 {
        // Any further, and libmlx5's product overflows.
        let near = |random: &mut fastrand::Rng, to: u64| {
            to.wrapping_add_signed(random.i64(-1 << 35..1 << 35))
        };
        let wrap = random.u64(1..1000) << 41;
        let info = ClockInfo {
            nanos: random.u64(1 << 60..1 << 61),
            fraction: random.u64(..1 << 23),
            cycles: near(&mut random, wrap),
            multiplier: random.u32(1 << 23..1 << 27),
            shift: 23,
            mask: MASK,
        };
        let timestamp = near(&mut random, info.cycles);
        wraps += usize::from((timestamp < wrap) != (info.cycles < wrap));
        assert_eq!(
            info.nanos_at(timestamp),
            reference.nanos(info, timestamp),
            "{timestamp} by {info:?}"
        );
    }
    assert!(wraps > 10_000);
}
