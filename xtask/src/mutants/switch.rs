// Added to each mutated crate, and no part of xtask.

mod mutant_switch {
    extern crate std;
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::{env, fs, io::Write, sync::LazyLock};

    /// Mutants of a `const fn` take effect only when it is called at run time.
    #[inline]
    pub(crate) const fn is_on(id: usize) -> bool {
        const fn never(_: usize) -> bool {
            false
        }
        core::intrinsics::const_eval_select((id,), never, is_chosen)
    }

    /// With none chosen, it lists each mutant that the program reaches.
    fn is_chosen(id: usize) -> bool {
        static CHOSEN: LazyLock<Option<usize>> =
            LazyLock::new(|| env::var("BLUEBELL_MUTANT").ok()?.parse().ok());
        static REACHED: [AtomicBool; 1 << 16] = [const { AtomicBool::new(false) }; _];
        if CHOSEN.is_none() && !REACHED[id].load(Relaxed) {
            REACHED[id].store(true, Relaxed);
            let list = env::var_os("BLUEBELL_MUTANTS_REACHED");
            if let Some(Ok(mut list)) = list.map(|it| fs::File::options().append(true).open(it)) {
                let _ = list.write_all(std::format!("{id}\n").as_bytes());
            }
        }
        *CHOSEN == Some(id)
    }
}
