//! Whether a process has memory mapped, from its `/proc/PID/maps`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use super::os;

/// Whether all of `range` can be read, and written too if that is asked.
pub(super) fn allow(maps: File, range: Range<u64>, writable: bool) -> io::Result<bool> {
    match by_query(&maps, range.clone(), writable) {
        Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => {
            by_listing(maps, range, writable)
        }
        answer => answer,
    }
}

/// From Linux 6.11 on. Its cost does not grow with the number of mappings, to which libibverbs
/// can add one for each ring.
fn by_query(maps: &File, mut range: Range<u64>, writable: bool) -> io::Result<bool> {
    while !range.is_empty() {
        match os::end_of_mapping(maps, range.start, writable) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            end => range.start = end?,
        }
    }
    Ok(true)
}

fn by_listing(maps: File, mut range: Range<u64>, writable: bool) -> io::Result<bool> {
    let wanted: &[u8] = if writable { b"rw" } else { b"r" };
    let (mut maps, mut line) = (BufReader::new(maps), Vec::new());
    while !range.is_empty() && maps.read_until(b'\n', &mut line)? > 0 {
        match parse(&line) {
            Some((mapping, _)) if mapping.end <= range.start => {}
            Some((mapping, rights))
                if mapping.start <= range.start && rights.starts_with(wanted) =>
            {
                range.start = mapping.end;
            }
            _ => break,
        }
        line.clear();
    }
    Ok(range.is_empty())
}

/// A mapping's addresses, and the rest of its line.
fn parse(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut fields = line.splitn(3, |byte| b"- ".contains(byte));
    let mut address = || u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
    Some((address()?..address()?, fields.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_kernels_tell_writable_from_read_only_and_unmapped() {
        static READ_ONLY: [u8; 8] = [1; 8];
        let heap = vec![0_u8; 1 << 20];
        let span = |bytes: &[u8]| bytes.as_ptr() as u64..bytes.as_ptr_range().end as u64;
        let cases = [
            (span(&heap), [true, true]),
            (span(&READ_ONLY), [true, false]),
            (8..16, [false, false]),
            (span(&heap).start..1 << 56, [false, false]),
        ];
        let maps = || File::open("/proc/self/maps").unwrap();
        for (range, expected) in cases {
            for check in [allow, by_listing] {
                let found =
                    [false, true].map(|writable| check(maps(), range.clone(), writable).unwrap());
                assert_eq!(found, expected, "{range:x?}");
            }
        }
    }
}
