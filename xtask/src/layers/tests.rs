use std::path::Path;

use super::{Library, faults};

const ROOT: &str = "
    mod os; mod types; mod stats; mod queue; mod worker; mod transport;
    #[cfg(any(test, doctest))] mod manual;
    pub use queue::QueuePair;
    pub use worker::{Event, Worker as Thread};
    pub use self::transport::bulk;
    pub mod route { pub use crate::transport::route::*; pub use crate::types::Address; }
";

/// The faults of a library of `files`, in which any other file is empty.
fn faults_of(files: &[(&str, &str)]) -> Vec<String> {
    let read = |path: &Path| {
        let mut files = files.iter().chain(&[("lib.rs", ROOT)]);
        let text = files.find(|file| Path::new(file.0) == path).map(|file| file.1);
        text.or(path.ends_with("mod.rs").then_some("")).map(String::from)
    };
    faults(&Library::read(&read).unwrap())
}

#[test]
fn a_fault_gives_its_place_and_both_modules() {
    let files = [("queue/mod.rs", "mod send;"), ("queue/send.rs", "use crate::{\n    Event,\n};")];
    let fault = "src/queue/send.rs:2: `crate::Event` is in `worker`, which is above `queue`";
    assert_eq!(faults_of(&files), [fault]);
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for source in [
        "use crate::worker::Timer;",
        "use crate::worker::*;",
        "use crate::worker::{self as timers};",
        "use crate::{QueuePair, Thread};",
        "use crate::bulk::Transfer;",
        "use crate::route::Options;",
        "use super::worker::Timer;",
        "mod inner { use super::super::Event; }",
        "struct Queue(Option<Box<crate::Thread>>);",
        "impl crate::Thread {}",
        "fn run() { crate::worker::run::<u8>(); }",
        "fn run() { use crate::Event; }",
        "fn run(x: X) -> bool { matches!(x, Some(crate::Event::Ready(_))) }",
        "crate::worker::timers! {}",
        "macro_rules! run { () => { $crate::worker::run::<u8>() } }",
        "macro_rules! run { () => { use $crate::{Event}; } }",
        "#[error(\"{}\", crate::worker::NAME)] struct Failed;",
        "#[cfg(not(test))] use crate::Event;",
        "#[cfg(any(test, feature = \"std\"))] use crate::Event;",
    ] {
        let faults = faults_of(&[("queue.rs", source)]);
        assert!(matches!(&*faults, [one] if one.contains("above `queue`")), "{source}: {faults:?}");
    }
}

#[test]
fn downward_imports_tests_and_links_are_no_fault() {
    for source in [
        "use crate::types::Error; use super::os::errno; use crate::route::Address;",
        "impl crate::types::Error { pub(crate) fn full(&self) { self.worker.run() } }",
        "mod worker {} use self::worker::Slot; mod inner { use super::worker::Slot; }",
        "use crate::QueuePair; use other::worker::Timer;",
        "/// See [`crate::Event`].\npub(super) struct Queue;",
        "define! { pub(crate) struct Stats; }",
        "#[cfg(test)] mod tests { use crate::Event; }",
        "#[cfg(all(test, feature = \"sim\"))] use crate::Event;",
        "impl Queue { #[cfg(test)] fn event() -> crate::Event {} }",
    ] {
        assert_eq!(faults_of(&[("queue.rs", source)]), [""; 0], "{source}");
    }
}

#[test]
fn modules_of_one_layer_may_use_each_other_but_not_in_a_cycle() {
    let chain = [("os.rs", "use crate::types::Error;"), ("stats.rs", "use crate::os::now;")];
    assert_eq!(faults_of(&chain), [""; 0]);
    let cycle = [&chain[..], &[("types.rs", "use crate::stats::Counter;")]].concat();
    assert_eq!(faults_of(&cycle).len(), 3);
}

#[test]
fn what_cannot_be_placed_is_a_fault() {
    let faults = faults_of(&[("lib.rs", "mod helpers;")]);
    assert_eq!(faults, ["src/lib.rs: `helpers` has no layer in xtask/src/layers/mod.rs"]);
    for source in ["use crate::*;", "use super::*;", "use crate as root;", "use crate::Unknown;"] {
        let faults = faults_of(&[("queue.rs", source)]);
        assert!(matches!(&*faults, [one] if one.contains("no one module")), "{source}: {faults:?}");
    }
}
