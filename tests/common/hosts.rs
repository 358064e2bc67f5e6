//! The hosts in `tests/hosts`, and what should be chosen on them.

use bluebell::route::RouteOptions;
use bluebell::{Device, Error};

/// A host on which no option should be needed.
pub struct Case {
    pub file: &'static str,
    pub device: &'static str,
    pub gid_index: u8,
    pub pkey: u16,
    /// The subnet over which two such hosts reach each other by TCP.
    #[allow(dead_code, reason = "not every suite uses TCP")]
    pub subnet: &'static str,
}

pub const CASES: [Case; 4] = [
    Case { file: "sriov-pod", device: "mlx5_4", gid_index: 3, pkey: 0xffff, subnet: "10.244.0" },
    Case { file: "cloud", device: "mlx5_ib0", gid_index: 0, pkey: 0x800a, subnet: "10.0.0" },
    Case { file: "container", device: "mlx5_0", gid_index: 9, pkey: 0xffff, subnet: "10.1.0" },
    Case { file: "partitioned", device: "mlx5_0", gid_index: 0, pkey: 0x8005, subnet: "10.0.0" },
];

impl Case {
    pub fn assert_chosen(&self, device: &Device) {
        let source = RouteOptions::new().source(device).unwrap();
        let chosen = (&*device.info().name, source.gid.index, source.pkey);
        assert_eq!(chosen, (self.device, self.gid_index, self.pkey), "{}", self.file);
    }
}

/// A description, with addresses that end in `number`. Those in the file end in 11.
pub fn text(file: &str, number: u8) -> String {
    let path = format!("{}/tests/hosts/{file}.toml", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap().replace(".11", &format!(".{number}"))
}

/// Checks the error of opening the host `unusable`.
pub fn assert_each_reason_is_given(error: &Error) {
    assert!(matches!(error, Error::NoUsableDevice { .. }), "{error:?}");
    let text = error.to_string();
    for (device, reason) in [
        ("mlx5_0", "port 1 is Down"),
        ("mlx5_1", "has no GID"),
        ("mlx5_2", "ibv_open_device failed"),
        ("mlx5_3", "refuses RC"),
        ("mlx5_4", "not in any partition"),
        ("mlx5_5", "port 1 is Initializing"),
    ] {
        let says = |line: &str| line.trim().starts_with(device) && line.contains(reason);
        assert!(text.lines().any(says), "{device}: {text}");
    }
}
