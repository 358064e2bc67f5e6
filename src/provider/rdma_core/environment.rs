//! The environment variables of libmlx5 that bear on bluebell, read as libmlx5 reads them.

use crate::Error;
use crate::os::variable;
use crate::provider::BlueFlamePolicy;

/// `mlx5.c`, `get_shut_up_bf` and `get_always_bf`: any value but "0" means yes. A thread domain's
/// `bf.size` reflects neither.
pub(super) fn blueflame_policy() -> BlueFlamePolicy {
    let flag = |name| variable(name).map(|value| *value != *c"0");
    match (flag(c"MLX5_SHUT_UP_BF"), flag(c"MLX5_POST_SEND_PREFER_BF")) {
        (Some(true), _) => BlueFlamePolicy::Never,
        (_, Some(false)) => BlueFlamePolicy::InlineOnly,
        _ => BlueFlamePolicy::Always,
    }
}

/// With signatures the device expects a checksum in each WQE, and `mlx5dv_init_obj` does not say
/// so. Any value turns them on, "0" too, and libmlx5 looks each time it creates a queue (`verbs.c`,
/// `qp_sig_enabled` and `srq_sig_enabled`).
pub(super) fn refuse_signatures() -> Result<(), Error> {
    let names = [
        ("MLX5_QP_SIGNATURE", c"MLX5_QP_SIGNATURE"),
        ("MLX5_SRQ_SIGNATURE", c"MLX5_SRQ_SIGNATURE"),
    ];
    match names.into_iter().find(|(_, name)| variable(name).is_some()) {
        None => Ok(()),
        Some((variable, _)) => Err(Error::Environment {
            variable,
            problem: "turns on WQE signatures, which the direct path does not write; \
                      unset it, or ask for the verbs path",
        }),
    }
}

/// libmlx5 would answer a bad size with a bare EINVAL (`verbs.c`, `get_cqe_size`).
pub(super) fn check_cqe_size() -> Result<(), Error> {
    // SAFETY: the string is terminated.
    match variable(c"MLX5_CQE_SIZE").map(|value| unsafe { libc::atoi(value.as_ptr()) }) {
        None | Some(64 | 128) => Ok(()),
        Some(_) => {
            Err(Error::Environment { variable: "MLX5_CQE_SIZE", problem: "must be 64 or 128" })
        }
    }
}

/// Whether libmlx5 leaves out its locks (`mlx5.c`, `single_threaded_app`).
pub(super) fn is_single_threaded() -> bool {
    variable(c"MLX5_SINGLE_THREADED").is_some_and(|value| *value == *c"1")
}
