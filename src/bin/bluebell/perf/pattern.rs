//! The data that is sent, which both ends can work out.

use std::ops::Range;

use anyhow::ensure;

/// Successive messages start this much further into the pattern, which keeps them aligned.
const SHIFT: usize = 64;
/// Odd, so that a buffer among a power of two of them never gets the same message twice running.
const SHIFTS: usize = 17;

pub struct Pattern {
    bytes: Vec<u8>,
    size: usize,
}

impl Pattern {
    /// No byte is zero, and each differs from the same byte of the next message, so any byte shows an arrival.
    pub fn new(size: usize) -> Self {
        let byte = |at: usize| {
            (at.wrapping_mul(0x9e37_79b9) >> 19) as u8 & 0xe0 | (1 + at / SHIFT % SHIFTS) as u8
        };
        Self { bytes: (0..size + SHIFT * (SHIFTS - 1)).map(byte).collect(), size }
    }

    /// What every message is cut from.
    pub fn whole(&self) -> &[u8] {
        &self.bytes
    }

    /// Where a message is in the whole.
    pub fn range(&self, index: u64) -> Range<usize> {
        let start = (index % SHIFTS as u64) as usize * SHIFT;
        start..start + self.size
    }

    pub fn message(&self, index: u64) -> &[u8] {
        &self.bytes[self.range(index)]
    }

    pub fn check(&self, index: u64, received: &[u8]) -> anyhow::Result<()> {
        let expected = self.message(index);
        if received == expected {
            return Ok(());
        }
        ensure!(
            received.len() == self.size,
            "corrupt data: message {index} has {} bytes, not {}",
            received.len(),
            self.size
        );
        let at = received.iter().zip(expected).take_while(|(a, b)| a == b).count();
        anyhow::bail!(
            "corrupt data: byte {at} of message {index} is {:#04x}, not {:#04x}",
            received[at],
            expected[at]
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_tells_a_message_from_the_last_and_from_cleared_memory() {
        let pattern = Pattern::new(3000);
        for index in 0..40 {
            let mut pairs = pattern.message(index).iter().zip(pattern.message(index + 1));
            assert!(pairs.all(|(old, new)| old != new && *new != 0));
        }
    }

    #[test]
    fn a_wrong_byte_or_length_is_named() {
        let pattern = Pattern::new(100);
        let mut message = pattern.message(5).to_vec();
        assert!(pattern.check(5, &message).is_ok());
        message[70] = 0;
        assert!(
            pattern
                .check(5, &message)
                .unwrap_err()
                .to_string()
                .contains("byte 70 of message 5 is 0x00")
        );
        assert!(
            pattern
                .check(5, &message[..60])
                .unwrap_err()
                .to_string()
                .contains("has 60 bytes, not 100")
        );
    }
}
