//! Turning the device's counter, which stamps each CQE, into nanoseconds.

/// A reading of the page that the kernel keeps for this (`mlx5dv_clock_info`).
///
/// The kernel rewrites the page as it steers the clock, so read it afresh for each conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockInfo {
    /// The time at which the counter was `cycles`.
    pub nanos: u64,
    /// What that leaves over, in units of 2^-`shift` ns.
    pub fraction: u64,
    /// The counter then.
    pub cycles: u64,
    /// A cycle's length, in the same units.
    pub multiplier: u32,
    /// The bits of a fraction.
    pub shift: u32,
    /// The bits of the counter that count: 41 in Linux, which wrap every few hours.
    pub mask: u64,
}

impl ClockInfo {
    /// The time at which the counter was `cycles`, within half a wrap of the reading on either side.
    ///
    /// It is the result of `mlx5dv_ts_to_ns`, except where that function's 64-bit product overflows.
    pub fn nanos_at(&self, cycles: u64) -> u64 {
        let scaled = |cycles: u64| u128::from(cycles & self.mask) * u128::from(self.multiplier);
        let whole = |scaled: u128| scaled.checked_shr(self.shift).unwrap_or(0) as u64;
        let ahead = cycles.wrapping_sub(self.cycles);
        if ahead & self.mask <= self.mask / 2 {
            self.nanos.wrapping_add(whole(scaled(ahead) + u128::from(self.fraction)))
        } else {
            let behind = scaled(ahead.wrapping_neg()).saturating_sub(self.fraction.into());
            self.nanos.wrapping_sub(whole(behind))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 156.25 MHz, just before the counter wraps.
    const CONNECTX_5: ClockInfo = ClockInfo {
        nanos: 1 << 60,
        fraction: 0,
        cycles: (1 << 41) - 10,
        multiplier: 53_687_091,
        shift: 23,
        mask: (1 << 41) - 1,
    };

    #[test]
    fn an_hour_either_way_does_not_overflow() {
        const HOUR: u64 = 3600 * 156_250_000;
        let later = CONNECTX_5.nanos_at(CONNECTX_5.cycles + HOUR) - CONNECTX_5.nanos;
        let earlier = CONNECTX_5.nanos - CONNECTX_5.nanos_at(CONNECTX_5.cycles - HOUR);
        // The multiplier is rounded, by 4 parts in a billion.
        assert_eq!([later, earlier].map(|nanos| (nanos + 500_000) / 1_000_000), [3_600_000; 2]);
    }
}
