//! A command that the card's firmware refused, or did not answer.

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Command {
    /// Capitals, digits and underscores.
    pub name: Option<String>,
    pub opcode: Option<u32>,
    pub status: Option<u32>,
    pub syndrome: Option<u32>,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    #[default]
    Refused,
    /// mlx4 numbers its commands and statuses in its own way.
    RefusedByMlx4,
    TimedOut,
}

/// The commands behind verbs, for logs that give only a number (Linux, `mlx5_ifc.h`).
const NAMES: [(u32, &str); 20] = [
    (0x200, "CREATE_MKEY"),
    (0x202, "DESTROY_MKEY"),
    (0x301, "CREATE_EQ"),
    (0x400, "CREATE_CQ"),
    (0x401, "DESTROY_CQ"),
    (0x403, "MODIFY_CQ"),
    (0x500, "CREATE_QP"),
    (0x501, "DESTROY_QP"),
    (0x502, "RST2INIT_QP"),
    (0x503, "INIT2RTR_QP"),
    (0x504, "RTR2RTS_QP"),
    (0x505, "RTS2RTS_QP"),
    (0x507, "2ERR_QP"),
    (0x50a, "2RST_QP"),
    (0x50b, "QUERY_QP"),
    (0x700, "CREATE_SRQ"),
    (0x800, "ALLOC_PD"),
    (0x801, "DEALLOC_PD"),
    (0x802, "ALLOC_UAR"),
    (0x805, "ACCESS_REG"),
];

const BROKEN: &str = "The firmware is in trouble. Look for its health report in the kernel's log.";
const MISMATCHED: &str = "The driver and the firmware disagree on the command's size. Update both.";

/// Each status, its meaning, the errno that it becomes (Linux, `cmd_status_to_err`), and its causes.
const STATUSES: [(u32, &str, &str, &str); 16] = [
    (0x01, "internal error", "EIO", BROKEN),
    (0x02, "bad operation", "EINVAL", "This firmware or this function lacks the command."),
    (
        0x03,
        "bad parameter",
        "EINVAL",
        "A value is out of range, or asks for a feature that this firmware or this function lacks.",
    ),
    (0x04, "bad system state", "EIO", "The device is disabled, or is being reset."),
    (0x05, "bad resource", "EINVAL", "An object that the command names is gone, or is another's."),
    (0x06, "resource busy", "EBUSY", "Another command is at work on the same object."),
    (0x07, "not ready", "EAGAIN", "The firmware is still starting."),
    (
        0x08,
        "limits exceeded",
        "ENOMEM",
        "The card has as many of these objects as it allows, counting every process. The host's \
         memory is not the cause. Compare `ibv_devinfo -v` with `rdma resource`.",
    ),
    (
        0x09,
        "bad resource state",
        "EINVAL",
        "The object is in the wrong state for the command, or is still in use by another object.",
    ),
    (0x0a, "bad index", "EINVAL", "An index is beyond its table."),
    (0x0f, "no resources", "EAGAIN", "The firmware has run out of its own memory or of objects."),
    (
        0x10,
        "bad QP state",
        "EINVAL",
        "The queue pair is not in the state that this step starts from.",
    ),
    (0x30, "bad packet", "EINVAL", "A management packet was malformed, and was dropped."),
    (0x40, "too many outstanding CQEs", "EINVAL", "The queue holds more than its new size allows."),
    (0x50, "bad input length", "EIO", MISMATCHED),
    (0x51, "bad output length", "EIO", MISMATCHED),
];

pub fn name_of(opcode: u32) -> Option<&'static str> {
    NAMES.iter().find(|row| row.0 == opcode).map(|row| row.1)
}

impl Command {
    /// What went wrong, in a few words.
    pub fn error(&self) -> Option<&'static str> {
        (self.fault == Fault::TimedOut).then_some("timed out").or(self.row().map(|row| row.1))
    }

    /// What the program that caused the command was told.
    pub fn errno(&self) -> Option<&'static str> {
        self.row().map(|row| row.2)
    }

    pub fn causes(&self) -> &'static str {
        match (self.row(), self.name.as_deref()) {
            _ if self.fault == Fault::TimedOut => BROKEN,
            (Some((3, ..)), Some("INIT2RTR_QP")) => {
                "A value given to `ibv_modify_qp` is out of range. Check the GID index, the path MTU, \
                 the service level and `max_dest_rd_atomic`."
            }
            (Some((3, ..)), Some("RTR2RTS_QP")) => {
                "A value given to `ibv_modify_qp` is out of range. `retry_cnt` and `rnr_retry` go up to \
                 7, `timeout` to 31, and `max_rd_atomic` to the device's limit."
            }
            (Some(row), _) => row.3,
            (None, _) if self.fault == Fault::RefusedByMlx4 => {
                "These are mlx4's codes, which are not explained here."
            }
            (None, _) if self.status.is_some() => "The status is not a documented one.",
            (None, _) if self.syndrome == Some(0) => {
                "With no syndrome, the kernel probably refused the command before the firmware saw it."
            }
            (None, _) => "The log gives no status. The kernel's log may have it, by this syndrome.",
        }
    }

    fn row(&self) -> Option<&'static (u32, &'static str, &'static str, &'static str)> {
        STATUSES.iter().find(|row| Some(row.0) == self.status && self.fault == Fault::Refused)
    }
}
