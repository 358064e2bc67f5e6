//! Programs' memory as the card reaches it.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::caller::{Caller, MemoryFile};
use super::dma_buf::{Attachment, DmaBufs};
use super::errno::{EFAULT, EINVAL, ENOMEM, Errno, Result, require};
use super::os;
use super::unmapped::{self, Unmapped, Unmappings};
use crate::{AddressSpace, Extent};

/// No user address has more bits than this, so the card's addresses keep a process above them.
pub(super) const ADDRESS_BITS: u32 = 57;
/// In place of a process, for the addresses of dma-bufs.
const DMA_BUFS: usize = (1 << (u64::BITS - ADDRESS_BITS)) - 1;
const CACHE_LINE: u64 = 64;
/// The smallest page of any processor.
const PAGE: u64 = 4096;
const WORD: usize = 8;

/// The memory of the processes that share a context, which they can after a fork.
///
/// It is reached through `/proc/PID/mem`. Like pinned pages, and unlike a process id, that file
/// never comes to mean another program, whether by `exec` or by the reuse of the id. Only words
/// are written by the id, just after the file has shown that the program is still there.
#[derive(Debug, Default)]
pub(super) struct Memory {
    sharers: RwLock<Vec<Sharer>>,
    dma_bufs: Arc<DmaBufs>,
}

#[derive(Debug)]
struct Sharer {
    process: u32,
    memory: MemoryFile,
    unmapped: Arc<Unmapped>,
}

impl MemoryFile {
    /// Address 0 is unmapped while the program lives, and at the end of the file afterwards.
    fn is_alive(&self) -> bool {
        !matches!(self.file.read_at(&mut [0], 0), Ok(0))
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        whole(self.file.read_at(into, address), into.len())
    }

    /// Reads `words`, which lie in one page, into `into`. The kernel may copy a doorbell record
    /// byte by byte while the program stores to it, so each is read until it is the same twice.
    fn read_untorn(&self, words: &[Extent], into: &mut [u8]) -> Result<()> {
        const ATTEMPTS: usize = 16;
        let start = words.iter().map(|word| word.address).min().unwrap_or(0);
        let place = |word: &Extent| {
            (word.address - start) as usize..(word.address - start) as usize + word.len
        };
        let len = words.iter().map(|word| place(word).end).max().unwrap_or(0);
        let (mut settled, mut again) = (vec![0; len], vec![0; len]);
        let mut unsettled = Vec::from_iter(words.iter().map(place));
        self.read(split(start).1, &mut settled)?;
        for _ in 0..ATTEMPTS {
            self.read(split(start).1, &mut again)?;
            unsettled.retain(|word| settled[word.clone()] != again[word.clone()]);
            unsettled
                .iter()
                .for_each(|word| settled[word.clone()].copy_from_slice(&again[word.clone()]));
            if unsettled.is_empty() {
                break;
            }
        }
        let bytes = words.iter().flat_map(|word| &settled[place(word)]);
        into.iter_mut().zip(bytes).for_each(|(into, byte)| *into = *byte);
        Ok(())
    }

    /// This is the kernel's `memcpy`, which keeps no order. Without fast short string moves it even
    /// runs backwards, and stores a lone word twice (Linux, arch/x86/lib/memcpy_64.S).
    fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        if from.is_empty() { Ok(()) } else { whole(self.file.write_at(from, address), from.len()) }
    }

    fn write_words(&self, mut address: u64, mut from: &[u8]) -> Result<()> {
        while !from.is_empty() {
            let words = Extent { address, len: from.len() }.words().take(os::MOST_PARTS);
            let words: Vec<_> =
                words.filter_map(|word| from.split_off(..word.len)).map(IoSlice::new).collect();
            let done = address + self.write_together(address, &words) as u64;
            for word in words {
                if address >= done {
                    self.write(address, &word)?;
                }
                address += word.len() as u64;
            }
        }
        Ok(())
    }

    /// Writes as many of `words` as one system call can in order. That is far faster than the
    /// file, but stops at a page that the program has protected since it was pinned.
    fn write_together(&self, address: u64, words: &[IoSlice<'_>]) -> usize {
        // The kernel puts no barrier between its copies, and only x86 needs none.
        let process = self.process.filter(|_| cfg!(target_arch = "x86_64") && self.is_alive());
        process.map_or(0, |process| os::write_process(process as libc::pid_t, address, words))
    }
}

impl Memory {
    /// What to add to an address of the caller's process to make it one of the card's.
    pub(super) fn base(
        &self,
        caller: &Caller<'_>,
        process: u32,
        unmappings: &Unmappings,
    ) -> Result<u64> {
        let is_caller = |sharer: &Sharer| sharer.process == process && sharer.memory.is_alive();
        let (known, count) = (self.sharers().iter().position(is_caller), self.sharers().len());
        if known.is_none() {
            require(count < DMA_BUFS, ENOMEM)?;
            // Before the lock is taken: this can wait for a host, and the cards must not.
            let (memory, unmapped) = (caller.open_memory()?, unmappings.watch(process));
            let mut sharers = self.sharers.write().unwrap_or_else(PoisonError::into_inner);
            sharers.push(Sharer { process, memory, unmapped });
        }
        Ok((known.unwrap_or(count) as u64) << ADDRESS_BITS)
    }

    /// Gives `len` bytes of a dma-buf an address of the card's.
    pub(super) fn attach(&self, file: File, offset: u64, len: u64) -> Result<Attachment> {
        self.dma_bufs.attach((DMA_BUFS as u64) << ADDRESS_BITS, file, offset, len)
    }

    fn sharers(&self) -> RwLockReadGuard<'_, Vec<Sharer>> {
        self.sharers.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn access(
        &self,
        address: u64,
        copy: impl FnOnce(&MemoryFile, u64) -> Result<()>,
    ) -> Result<()> {
        if split(address).0 == DMA_BUFS {
            return self.dma_bufs.access(address, copy);
        }
        let (sharers, (index, address)) = (self.sharers(), split(address));
        copy(&sharers.get(index).ok_or(EFAULT)?.memory, address)
    }
}

/// One of the card's addresses as a sharer's index and its own address.
fn split(address: u64) -> (usize, u64) {
    ((address >> ADDRESS_BITS) as usize, address & ((1 << ADDRESS_BITS) - 1))
}

/// Ends an access to the file, which should have copied `len` bytes.
fn whole(copied: io::Result<usize>, len: usize) -> Result<()> {
    fence(Ordering::SeqCst);
    match copied {
        Ok(copied) if copied == len => Ok(()),
        // The process has died.
        Ok(0) => Err(Errno::IO),
        _ => Err(EFAULT),
    }
}

impl AddressSpace for Memory {
    fn read(&self, extents: &[Extent], mut into: &mut [u8]) -> Result<()> {
        // libmlx5 packs doorbell records into pages, and a page costs little more than a word.
        let are_neighbours = |first: &Extent, next: &Extent| {
            first.len.max(next.len) <= WORD && first.address / PAGE == next.address / PAGE
        };
        for run in extents.chunk_by(are_neighbours) {
            let len = run.iter().map(|extent| extent.len).sum();
            let part = into.split_off_mut(..len).ok_or(EINVAL)?;
            self.access(run[0].address, |memory, address| match run[0].len {
                ..=WORD => memory.read_untorn(run, part),
                _ => memory.read(address, part),
            })?;
        }
        Ok(())
    }

    fn write(&self, extents: &[Extent], mut from: &[u8]) -> Result<()> {
        for extent in extents {
            let part = from.split_off(..extent.len).ok_or(EINVAL)?;
            self.access(extent.address, |memory, address| {
                // A program may poll a word and clear it, so it is stored only once.
                if (2..=WORD).contains(&part.len()) {
                    return memory.write_words(address, part);
                }
                // Programs also poll a message's last bytes.
                let last_line = (address + part.len() as u64).saturating_sub(1) & !(CACHE_LINE - 1);
                let (body, tail) = part.split_at(last_line.saturating_sub(address) as usize);
                memory.write(address, body)?;
                memory.write(address + body.len() as u64, tail)
            })?;
        }
        Ok(())
    }

    fn write_in_order(&self, extents: &[Extent], mut from: &[u8]) -> Result<()> {
        // Neighbours are in order already, and chaos makes many.
        for run in extents.chunk_by(|first, next| first.address + first.len as u64 == next.address)
        {
            let len = run.iter().map(|extent| extent.len).sum();
            let part = from.split_off(..len).ok_or(EINVAL)?;
            self.access(run[0].address, |memory, address| memory.write_words(address, part))?;
        }
        Ok(())
    }

    fn unmappings(&self) -> u64 {
        unmapped::count()
    }

    fn was_unmapped(&self, extent: Extent, then: u64) -> bool {
        let (index, address) = split(extent.address);
        let range = address..address + extent.len as u64;
        self.sharers().get(index).is_some_and(|sharer| sharer.unmapped.since(&range, then))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::OpenOptions;
    use std::io::Read;
    use std::process::{self, Command, Stdio};
    use std::sync::atomic::AtomicU64;
    use std::thread;

    use super::*;

    /// This process's own memory, reached by its id too if one is given.
    fn own(process: Option<u32>) -> Memory {
        let file = OpenOptions::new().read(true).write(true).open("/proc/self/mem").unwrap();
        only(MemoryFile { file, process })
    }

    fn only(memory: MemoryFile) -> Memory {
        let sharers = vec![Sharer { process: 0, memory, unmapped: Arc::default() }].into();
        Memory { sharers, ..Memory::default() }
    }

    fn extent(words: &[AtomicU64], offset: usize, len: usize) -> Extent {
        Extent { address: (words.as_ptr().expose_provenance() + offset) as u64, len }
    }

    #[test]
    fn a_write_in_order_lands_whole_by_either_route() {
        const UNREACHABLE: u32 = i32::MAX as u32;
        let mut rng = fastrand::Rng::with_seed(1);
        for process in [Some(process::id()), Some(UNREACHABLE), None] {
            for (offset, len) in [(0, 8), (3, 2), (5, 30), (26, 9000)] {
                let words: Vec<_> = (0..1200).map(|_| AtomicU64::new(0)).collect();
                let mut expected = vec![0; 9600];
                let bytes = &mut expected[offset..][..len];
                rng.fill(bytes);
                let halves = [extent(&words, offset, 1), extent(&words, offset + 1, len - 1)];
                own(process).write_in_order(&halves, bytes).unwrap();
                let found =
                    words.iter().flat_map(|word| word.load(Ordering::Acquire).to_ne_bytes());
                assert!(found.eq(expected), "{len} bytes at {offset}, by {process:?}");
            }
            let unmapped = Extent { address: 8, len: 8 };
            assert_eq!(own(process).write_in_order(&[unmapped], &[0; 8]), Err(EFAULT));
        }
    }

    #[test]
    fn small_extents_are_read_in_the_order_given_wherever_they_lie() {
        let words: Vec<_> = (0..2000).map(AtomicU64::new).collect();
        let wanted = [(7, 8), (3, 4), (3, 2), (9, 16), (1999, 8), (600, 1), (0, 8)];
        let extents = wanted.map(|(word, len)| extent(&words, word * 8, len));
        let bytes = |(word, len)| (word as u64..).flat_map(u64::to_ne_bytes).take(len);
        let expected: Vec<_> = wanted.into_iter().flat_map(bytes).collect();
        let mut found = vec![0xff; expected.len()];
        own(None).read(&extents, &mut found).unwrap();
        assert_eq!(found, expected);
    }

    #[test]
    fn a_process_that_has_died_is_told_from_a_bad_address() {
        let mut child = Command::new("yes").stdout(Stdio::piped()).spawn().unwrap();
        // Until its `exec` is through, it has our memory.
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let path = format!("/proc/{}/mem", child.id());
        let file = OpenOptions::new().read(true).write(true).open(path).unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
        // Its id now names another process: this one.
        let memory = only(MemoryFile { file, process: Some(process::id()) });
        let words = [const { AtomicU64::new(0) }; 2];
        assert_eq!(memory.write_in_order(&[extent(&words, 0, 16)], &[1; 16]), Err(Errno::IO));
        assert_eq!(memory.write(&[extent(&words, 0, 8)], &[1; 8]), Err(Errno::IO));
        assert_eq!(words.map(AtomicU64::into_inner), [0; 2]);
    }

    #[test]
    fn no_word_is_seen_before_the_one_below_it() {
        const ROUNDS: u64 = 20_000;
        let words: Vec<_> = (0..515).map(|_| AtomicU64::new(0)).collect();
        let (memory, words) = (own(Some(process::id())), &words[3..]);
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for round in 1..=ROUNDS {
                    let bytes = round.to_ne_bytes().repeat(words.len());
                    memory.write_in_order(&[extent(words, 0, bytes.len())], &bytes).unwrap();
                }
            });
            while !writer.is_finished() {
                // Going downwards, each word is at least as new as the one just seen.
                let seen = words.iter().rev().step_by(5).map(|word| word.load(Ordering::Acquire));
                assert!(seen.is_sorted(), "a word overtook one below it");
            }
        });
    }
}
