//! Bytes, read as choices.

use bluebell_layouts::Layout;

/// An input, which goes on with zeros once it is used up.
#[derive(Debug)]
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    /// Starts to read `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next `len` bytes, or as many as are left.
    pub(crate) fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    pub(crate) fn any<T: Layout>(&mut self) -> T {
        let (mut value, bytes) = (T::zeroed(), self.bytes(size_of::<T>()));
        value.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        value
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        let number = if end <= 256 { self.any::<u8>().into() } else { self.any::<u16>() };
        usize::from(number) % end
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    /// True for one byte in eight.
    pub(crate) fn rarely(&mut self) -> bool {
        self.below(8) == 7
    }

    /// Mostly `right`, and otherwise a near miss or anything at all.
    pub(crate) fn near(&mut self, right: u64) -> u64 {
        match self.below(32) {
            29 => right.wrapping_add_signed(self.any::<i8>().into()),
            30 => right ^ 1 << self.below(64),
            31 => self.any(),
            _ => right,
        }
    }

    /// Now and then overwrites parts of `bytes`, or changes their length. Says if they changed.
    pub(crate) fn spoil(&mut self, bytes: &mut Vec<u8>) -> bool {
        let original = bytes.clone();
        while self.rarely() {
            let at = self.below(bytes.len() + 1);
            match self.below(16) {
                14 => bytes.truncate(at),
                15 => bytes.resize(bytes.len() + self.below(256), self.any()),
                len => {
                    let patch = self.bytes(1 << (len % 4));
                    bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = *new);
                }
            }
        }
        *bytes != original
    }

    /// `len` bytes that differ from each other and, most likely, from the last such.
    pub(crate) fn payload(&mut self, len: usize) -> Vec<u8> {
        let [first, step] = self.any::<[u8; 2]>();
        (0..len).map(|at| first.wrapping_add(step.wrapping_mul(at as u8))).collect()
    }
}
