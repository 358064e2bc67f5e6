//! The values that a description spells as the field's own tools do.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// An address, and how many of its leading bits name its subnet: `192.0.2.1/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Prefix {
    /// The address.
    pub address: IpAddr,
    /// The number of bits.
    pub len: u8,
}

impl Prefix {
    /// Whether `other` is in the subnet.
    pub fn contains(self, other: IpAddr) -> bool {
        Self { address: other, ..self }.subnet() == self.subnet()
    }

    /// The address with the bits after the prefix cleared.
    pub fn subnet(self) -> IpAddr {
        let mask = !u128::MAX.checked_shr(self.len.into()).unwrap_or(0);
        match self.address {
            IpAddr::V4(address) => IpAddr::V4((address.to_bits() & (mask >> 96) as u32).into()),
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() & mask).into()),
        }
    }
}

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(address, len)| {
            let (address, len): (IpAddr, u8) = (address.parse().ok()?, len.parse().ok()?);
            (len <= if address.is_ipv4() { 32 } else { 128 }).then_some(Self { address, len })
        });
        parsed.ok_or_else(|| {
            format!("{text:?} is not an address with a prefix length, such as \"192.0.2.1/24\"")
        })
    }
}

impl From<Prefix> for String {
    fn from(Prefix { address, len }: Prefix) -> Self {
        format!("{address}/{len}")
    }
}

/// A GUID, spelled as in sysfs: `0c42:a103:0001:0002`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Guid(pub u64);

impl TryFrom<String> for Guid {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
        let is_whole = digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let guid = u64::from_str_radix(&digits, 16).ok().filter(|_| is_whole);
        guid.map(Self)
            .ok_or_else(|| format!("{text:?} is not a GUID, such as \"0c42:a103:0001:0002\""))
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (self.0 >> shift) as u16);
        write!(f, "{a:04x}:{b:04x}:{c:04x}:{d:04x}")
    }
}

impl From<Guid> for String {
    fn from(guid: Guid) -> Self {
        guid.to_string()
    }
}

/// P_Keys are only legible in hexadecimal, in which TOML's writer cannot put a number. So they are
/// written as strings, and read as either.
pub(super) mod pkeys {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use toml::Value;

    #[derive(Deserialize)]
    #[serde(try_from = "Value")]
    struct Pkey(u16);

    impl TryFrom<Value> for Pkey {
        type Error = &'static str;

        fn try_from(value: Value) -> Result<Self, Self::Error> {
            let quoted = || u16::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok();
            let key = value.as_integer().map_or_else(quoted, |key| key.try_into().ok());
            key.map(Self).ok_or("a P_Key is a number from 0 to 0xffff")
        }
    }

    pub fn serialize<S: Serializer>(keys: &Option<Vec<u16>>, to: S) -> Result<S::Ok, S::Error> {
        let spell = |keys: &Vec<u16>| Vec::from_iter(keys.iter().map(|key| format!("{key:#06x}")));
        keys.as_ref().map(spell).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Vec<u16>>, D::Error> {
        Ok(Some(Vec::<Pkey>::deserialize(from)?.into_iter().map(|Pkey(key)| key).collect()))
    }
}
