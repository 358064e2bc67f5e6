//! libFuzzer, on the target that `BLUEBELL_FUZZ_TARGET` names.
#![no_main]

use std::sync::LazyLock;

use bluebell_fuzz::{Input, TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("BLUEBELL_FUZZ_TARGET").expect("BLUEBELL_FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.0 == name).expect("there is such a target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(&mut Input::new(bytes));
});
