//! The C programs in `c/`, on the system's libibverbs and libmlx5.

mod hosts;
mod networks;
mod scale;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use crate::{TOOL, sim, succeeds, text};

const TRANSCRIPT: &str = include_str!("portable.txt");

static PORTABLE: LazyLock<PathBuf> =
    LazyLock::new(|| build("portable", &["transfers.c", "failures.c"]));
static SIMULATED: LazyLock<PathBuf> =
    LazyLock::new(|| build("simulated", &["commands.c", "strictness.c", "-lmlx5"]));

fn build(name: &str, more: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    // Another test process may be running the last build.
    let unfinished = program.with_extension(std::process::id().to_string());
    let mut cc = Command::new("cc");
    cc.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verbs_programs/c"));
    cc.args(["-O1", "-Wall", "-Wextra", "-Wno-psabi", &format!("{name}.c"), "rig.c"]).args(more);
    succeeds(cc.args(["-libverbs", "-o"]).arg(&unfinished));
    fs::rename(unfinished, &program).unwrap();
    program
}

#[track_caller]
fn check_transcript(command: &mut Command) {
    let output = succeeds(command);
    let printed = text(&output.stdout);
    for (line, expected) in printed.lines().zip(TRANSCRIPT.lines()) {
        assert_eq!(line, expected);
    }
    assert_eq!(printed.lines().count(), TRANSCRIPT.lines().count());
    assert_eq!(text(&output.stderr), "", "the checker blamed a correct program");
}

#[track_caller]
fn simulated(flags: &[&str], test: &str) -> Output {
    succeeds(sim(flags).arg(&*SIMULATED).arg(test))
}

/// Declares tests that are ignored where rdma-core may be missing.
macro_rules! tests {
    ($($name:ident => $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs rdma-core and a C compiler"]
        fn $name() {
            $body;
        }
    )*};
}

tests! {
    every_byte_and_status_on_infiniband => check_transcript(sim(&[]).arg(&*PORTABLE));
    every_byte_and_status_on_roce => check_transcript(sim(&["--link", "roce"]).arg(&*PORTABLE));
    every_byte_and_status_under_chaos => check_transcript(sim(&["--chaos", "--seed", "1"]).arg(&*PORTABLE));
    every_byte_and_status_by_write_commands =>
        check_transcript(sim(&["--legacy-abi", "--link", "roce"]).arg(&*PORTABLE));
    every_byte_and_status_with_wide_completions_and_no_blueflame =>
        check_transcript(sim(&["--no-write-combining"]).arg(&*PORTABLE).env("MLX5_CQE_SIZE", "128"));

    only_the_simulated_device_is_found => simulated(&[], "hides_the_host");
    every_dynamic_register_rings => simulated(&[], "many_queue_pairs");
    every_static_register_rings => simulated(&["--legacy-abi"], "many_queue_pairs");
    a_programs_own_high_descriptors_keep_working => simulated(&[], "descriptors_in_the_reserved_range");
    queues_resize_and_regions_reregister => simulated(&[], "resizes_and_reregisters");
    timestamps_convert_to_the_time_of_day => simulated(&[], "timestamps");
    a_context_is_shared_by_import_and_by_fork => simulated(&[], "shared_context");
    the_locked_memory_limit_spans_a_process => simulated(&[], "locked_memory");
    what_is_not_modelled_says_so => simulated(&[], "unmodelled");
    wild_addresses_fail_their_own_work_only => simulated(&[], "wild_addresses");
    a_blueflame_copy_seen_half_written_is_no_mistake =>
        assert_eq!(text(&simulated(&[], "interrupted_copies").stderr), "");
    malformed_write_commands_get_the_kernels_errors => simulated(&[], "malformed_writes");
    malformed_ioctls_get_the_kernels_errors => simulated(&[], "malformed_ioctls");
    random_commands_harm_no_other_context => assert!(!text(&simulated(&[], "random_commands").stderr).contains("panicked"));
    a_peer_killed_mid_transfer_is_a_retry_failure => simulated(&[], "killed_mid_transfer");
    lengths_fields_and_syndromes_are_a_cards => simulated(&["--unlimited-memlock"], "card_limits");
    a_key_comes_back_at_the_next_registration => simulated(&[], "keys_come_back");
    a_key_used_after_its_memory_was_replaced_fails_and_is_named => {
        let findings = text(&simulated(&[], "stale_keys").stderr);
        assert_eq!(findings.matches("bluebell sim: stale registration").count(), 3, "{findings}")
    };
    a_stale_key_that_is_not_used_is_no_mistake => assert_eq!(text(&simulated(&[], "fresh_keys").stderr), "");
    a_process_that_exits_without_closing_is_released => simulated(&[], "exits_without_closing");
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn a_malformed_wqe_fails_and_is_named_on_standard_error() {
    let findings = text(&simulated(&[], "malformed_wqe").stderr);
    assert!(findings.starts_with("bluebell sim: malformed WQE"), "{findings}");
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn each_flag_changes_what_programs_find() {
    let cases: [(&[&str], &str); 8] = [
        (
            &[],
            "devices=1 name=mlx5_0 firmware=16.99.9999 ethernet=0 gids=1 blueflame=256 in_order=1",
        ),
        (&["--link", "roce"], "ethernet=1 gids=4"),
        (&["--placement", "any-order"], "in_order=0"),
        (&["--chaos"], "in_order=0"),
        (&["--chaos", "--placement", "in-order"], "in_order=1"),
        (&["--no-write-combining"], "blueflame=0"),
        (&["--uars", "3"], "thread_domains=4"),
        (&["--legacy-abi", "--uars", "3"], "in_order=0 thread_domains=6"),
    ];
    for (flags, facts) in cases {
        let found = text(&simulated(flags, "describe").stdout);
        // libibverbs asks the card about order only on x86.
        for fact in facts
            .split(' ')
            .filter(|fact| cfg!(target_arch = "x86_64") || !fact.starts_with("in_order"))
        {
            assert!(
                found.split_whitespace().any(|word| word == fact),
                "{flags:?}: no {fact} in {found}"
            );
        }
    }
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn the_portable_program_notices_each_sabotage() {
    for fault in ["corrupt", "drop", "misorder"] {
        let output = sim(&["--sabotage", fault]).arg(&*PORTABLE).arg("streams").output().unwrap();
        assert!(text(&output.stderr).contains("failed: "), "{fault} went unnoticed");
    }
}

#[test]
#[ignore = "needs rdma-core and a C compiler"]
fn it_needs_no_privileges() {
    const NOBODY: u32 = 65534;
    // The build directory may be closed to other users.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
    let [tool, program] = [Path::new(TOOL), &PORTABLE].map(|original| {
        // A copy made by this process could still be open in a child that another test has forked.
        succeeds(Command::new("install").arg(original).arg(directory.path()));
        directory.path().join(original.file_name().unwrap())
    });
    let mut command = Command::new(tool);
    command.args(["sim", "--"]).arg(program).env("TMPDIR", directory.path());
    if directory.path().metadata().unwrap().uid() == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    check_transcript(&mut command);
}
