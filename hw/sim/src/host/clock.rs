//! The page by which programs turn a completion's timestamp into the time of day (Linux's
//! mlx5/core/lib/clock.c, `mlx5_timecounter_init` and `mlx5_update_clock_info_page`).

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, UNIX_EPOCH};

use zerocopy::IntoBytes;

use super::abi::mlx5::ClockInfo;
use crate::{COUNTER_KHZ, ClockPage};

/// The time of day at which a fabric started.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Epoch(Duration);

impl Epoch {
    /// For a fabric that has run for `age`.
    pub(super) fn ago(age: Duration) -> Self {
        Self(UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age))
    }

    /// The page as it was last refreshed, when the fabric has run for `age`.
    pub(super) fn page(self, age: Duration) -> ClockInfo {
        let page = ClockPage::at(age);
        ClockInfo {
            sign: 2 * page.refreshes as u32,
            reserved: 0,
            nsec: self.0.as_nanos() as u64 + page.nanos,
            cycles: page.cycles,
            frac: page.fraction,
            mult: ClockPage::MULTIPLIER as u32,
            shift: ClockPage::SHIFT,
            mask: ClockPage::MASK,
            // In jiffies, which are milliseconds at HZ=1000.
            overflow_period: ClockPage::PERIOD / COUNTER_KHZ,
        }
    }
}

/// Replaces the page at `offset`. A reader tries again while the sign is odd, or if it changes.
pub(super) fn publish(file: &File, offset: u64, page: &ClockInfo) -> io::Result<()> {
    let body = size_of_val(&page.sign);
    file.write_all_at((page.sign | 1).as_bytes(), offset)?;
    file.write_all_at(&page.as_bytes()[body..], offset + body as u64)?;
    file.write_all_at(page.sign.as_bytes(), offset)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::cycles_at;

    #[test]
    fn a_current_page_converts_any_timestamp_and_a_stale_one_overflows() {
        // As libmlx5's `mlx5dv_ts_to_ns` does, for a stamp that is newer than the page.
        let convert = |page: ClockInfo, age: Duration| {
            let cycles = cycles_at(age.as_nanos() as u64).wrapping_sub(page.cycles) & page.mask;
            let scaled = cycles.checked_mul(page.mult.into())?.checked_add(page.frac)?;
            Some(Duration::from_nanos(page.nsec + (scaled >> page.shift)))
        };
        let epoch = Epoch(Duration::from_secs(1_700_000_000));
        for age in (0..100_000).step_by(97).map(Duration::from_secs) {
            let error = convert(epoch.page(age), age).unwrap().abs_diff(epoch.0 + age);
            assert!(error < Duration::from_millis(1), "{error:?} after {age:?}");
        }
        assert_eq!(convert(epoch.page(Duration::ZERO), Duration::from_secs(3600)), None);
    }
}
