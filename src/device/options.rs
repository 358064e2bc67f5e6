//! What the program and its operator ask of a device.

use super::choose;
use super::host::{Host, ThisMachine};
use super::route::RouteOptions;
use crate::{DataPath, Device, Error, os};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::net::IpAddr;

const VARIABLE: &str = "BLUEBELL_DEVICE";

/// Which device to open, and on which path. Made by [`Device::options`].
///
/// A device has to match all that is set. If none of [`name`](Self::name),
/// [`address`](Self::address), [`interface`](Self::interface) and [`peer`](Self::peer) is, the
/// environment variable `BLUEBELL_DEVICE` can set them, as in `BLUEBELL_DEVICE=interface=eth2`.
/// `docs/hosts.md` has its syntax.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    pub(super) wanted: Wanted,
    pub(super) path: Option<DataPath>,
    /// What the device's queue pairs use where their own options are silent.
    pub(super) route: RouteOptions,
}

/// The ways to single a device out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Wanted {
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    pub interface: Option<String>,
    pub peer: Option<IpAddr>,
}

impl DeviceOptions {
    /// Opens the device of this name, whatever the state of its ports.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.wanted.name = Some(name.into());
        self
    }

    /// Opens the device that has this local IP address, and makes its queue pairs send from it. On
    /// InfiniBand it is the address of an IPoIB interface, whose port and partition are used.
    pub fn address(mut self, address: impl Into<IpAddr>) -> Self {
        self.wanted.address = Some(address.into().to_canonical());
        self
    }

    /// Opens the device under this network interface, and makes its queue pairs use that interface.
    /// It may be a VLAN, a bond or an IPoIB interface.
    pub fn interface(mut self, interface: impl Into<String>) -> Self {
        self.wanted.interface = Some(interface.into());
        self
    }

    /// As [`address`](Self::address), with the address that the kernel's routes choose for this
    /// peer. Nothing is sent to it. A loopback address suits every device.
    pub fn peer(mut self, peer: impl Into<IpAddr>) -> Self {
        self.wanted.peer = Some(peer.into().to_canonical());
        self
    }

    /// Insists on a path. [`DataPath::Direct`] forbids the fallback.
    pub fn path(mut self, path: DataPath) -> Self {
        self.path = Some(path);
        self
    }

    /// Opens the best device that matches.
    ///
    /// # Errors
    ///
    /// [`Error::NoUsableDevice`] says why each device was passed over. A host's only device, like
    /// one that is named, opens even if it cannot connect yet; its queue pairs then say why.
    pub fn open(&self) -> Result<Device, Error> {
        let setting = os::variable(c"BLUEBELL_DEVICE").unwrap_or_default();
        let setting = setting.to_string_lossy();
        let options = self.with_setting(&setting)?;
        match options.open_on(Arc::new(ThisMachine)) {
            Err(Error::NoUsableDevice { passed_over, .. }) if !setting.is_empty() => {
                let setting = format!("{VARIABLE}={}", setting.escape_debug());
                Err(Error::NoUsableDevice { setting: Some(setting), passed_over })
            }
            Err(Error::NoSuchDevice { name, available }) if self.wanted.name.is_none() => {
                let reason = || format!("{VARIABLE} asks for {name:?}");
                let passed_over = available.into_iter().map(|device| (device, reason())).collect();
                Err(Error::NoUsableDevice { setting: None, passed_over })
            }
            outcome => outcome,
        }
    }

    pub(crate) fn open_on(&self, host: Arc<dyn Host>) -> Result<Device, Error> {
        choose::open(host, self)
    }

    /// Adds the operator's setting. A program that singles out its devices may open several, so the
    /// setting then gives only what holds for the whole fabric.
    fn with_setting(&self, setting: &str) -> Result<Self, Error> {
        let mut set = Self { path: self.path, ..Self::default() };
        for item in setting.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) = item.split_once('=').unwrap_or(("name", item));
            set = set
                .with_item(key.trim(), value.trim())
                .map_err(|problem| Error::Environment { variable: VARIABLE, problem })?;
        }
        if self.wanted != Wanted::default() {
            set = Self { route: set.route.anywhere(), ..self.clone() };
        }
        Ok(set)
    }

    fn with_item(self, key: &str, value: &str) -> Result<Self, &'static str> {
        let route = self.route.clone();
        let route = match key {
            "name" | "interface" if value.is_empty() => return Err("has an empty name"),
            "name" => return Ok(self.name(value)),
            "interface" => return Ok(self.interface(value)),
            "address" | "peer" => {
                let ip: IpAddr = value.parse().or(Err(
                    "needs a bare IP address, such as 10.1.0.7, for `address` or `peer`",
                ))?;
                return Ok(if key == "peer" { self.peer(ip) } else { self.address(ip) });
            }
            "port" => {
                let port = value.parse().ok().filter(|&port| port > 0);
                route.port(port.ok_or("needs a number from 1 to 255 for `port`")?)
            }
            "gid-index" => {
                route.gid_index(value.parse().or(Err("needs a number up to 255 for `gid-index`"))?)
            }
            "pkey" => {
                // Without its prefix, 8001 could be meant in either base.
                let digits = value.strip_prefix("0x");
                let pkey = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
                let pkey = pkey.filter(|pkey| pkey << 1 != 0);
                route.pkey(pkey.ok_or("needs a P_Key in hex, such as 0x8001, for `pkey`")?)
            }
            "global-header" => route.global_header(
                value.parse().or(Err("needs `true` or `false` for `global-header`"))?,
            ),
            _ => {
                return Err("has an unknown key; the keys are name, address, interface, peer, \
                            port, gid-index, pkey and global-header");
            }
        };
        Ok(Self { route, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::ToString;

    #[test]
    fn a_setting_gives_every_option_and_the_last_of_a_key_counts() {
        let setting = " mlx5_0, name=mlx5_1,address = ::ffff:10.0.0.1,interface=eth2,peer=10.0.0.2,\
                       port=2,gid-index=3,pkey=0x8005,global-header=true,\r\n";
        let set = Device::options().with_setting(setting).unwrap();
        let by_hand = Device::options().name("mlx5_1").address([10, 0, 0, 1]).interface("eth2");
        assert_eq!(set.wanted, by_hand.peer([10, 0, 0, 2]).wanted);
        let fabric = RouteOptions::new().pkey(0x8005).global_header(true);
        assert_eq!(set.route, fabric.clone().port(2).gid_index(3));

        let named = Device::options().name("mlx5_7");
        let set = named.with_setting(setting).unwrap();
        assert_eq!((set.wanted, set.route), (named.wanted, fabric));
    }

    #[test]
    fn a_wrong_setting_names_its_key() {
        for (setting, words) in [
            ("adress=10.0.0.1", "unknown key"),
            ("address=10.0.0.1/24", "bare IP address"),
            ("peer=gateway", "bare IP address"),
            ("interface=", "empty name"),
            ("port=0", "`port`"),
            ("gid-index=256", "`gid-index`"),
            ("pkey=8001", "`pkey`"),
            ("pkey=0x8000", "`pkey`"),
            ("global-header=maybe", "`global-header`"),
        ] {
            let error = Device::options().with_setting(setting).unwrap_err().to_string();
            assert!(error.contains(VARIABLE) && error.contains(words), "{setting}: {error}");
        }
    }
}
