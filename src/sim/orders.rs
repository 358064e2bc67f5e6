//! Running a test once for every way that its choices can go.

use alloc::vec::Vec;

/// Enumerates the sequences of choices in a test, depth first.
///
/// Each run must offer the same choices as the last did, for as long as it gets the same answers.
///
/// ```
/// let mut orders = bluebell::sim::Orders::new();
/// let mut seen = Vec::new();
/// while orders.next_run() {
///     let first = orders.choose(2);
///     seen.push((first, orders.choose(first + 1)));
/// }
/// assert_eq!(seen, [(0, 0), (1, 0), (1, 1)]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Orders {
    /// Each choice of this run: the answer, and how many there were.
    path: Vec<(usize, usize)>,
    depth: usize,
    runs: u64,
}

impl Orders {
    /// Before the first run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts the next run, or returns false if every sequence has had its own.
    pub fn next_run(&mut self) -> bool {
        self.path.truncate(core::mem::take(&mut self.depth));
        while self.path.pop_if(|(answer, count)| *answer + 1 >= *count).is_some() {}
        match self.path.last_mut() {
            Some((answer, _)) => *answer += 1,
            None if self.runs > 0 => return false,
            None => {}
        }
        self.runs += 1;
        true
    }

    /// This run's answer to a choice among `count` things; 0 if there are none.
    pub fn choose(&mut self, count: usize) -> usize {
        if count <= 1 {
            return 0;
        }
        if self.depth == self.path.len() {
            self.path.push((0, count));
        }
        self.depth += 1;
        self.path[self.depth - 1].0.min(count - 1)
    }

    /// The runs started so far.
    pub fn runs(&self) -> u64 {
        self.runs
    }
}
