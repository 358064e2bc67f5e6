//! Writing, reading and authenticating the messages of the side channel.

use super::ConnectError;
use crate::route::Address;
use crate::{Gid, GidType, Mtu};
use alloc::string::String;
use alloc::vec::Vec;
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{
    Header, Introduction, MAGIC, MAX_MESSAGE, MAX_TERMS, MAX_TEXT, QueueAddress, TAG_LEN, VERSION,
};
use core::fmt;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

type Tag = [u8; TAG_LEN];

/// The SHA-256 of a pre-shared key.
#[derive(Clone)]
pub(super) struct Secret([u8; 32]);

impl Secret {
    pub(super) fn new(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// One handshake so far. Each tag covers the one before, so a message fits nowhere else.
#[derive(Clone, Debug, Default)]
pub(super) struct Transcript {
    secret: Option<Secret>,
    last_tag: Tag,
}

impl Transcript {
    /// Continues with a key, if there is one.
    pub(super) fn keyed(self, secret: Option<Secret>) -> Self {
        Self { secret, ..self }
    }

    /// The same at both ends once the welcome is in, and random if either end's nonce is.
    pub(super) fn epoch(&self) -> u64 {
        u64::split_from(&self.last_tag).map_or(1, |(epoch, _)| epoch.max(1))
    }

    pub(super) fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        // HMAC pads a short key with zeros, so a block of them is the empty key.
        let mut key = hmac::digest::Key::<Hmac<Sha256>>::default();
        if let Some(Secret(secret)) = &self.secret {
            key[..secret.len()].copy_from_slice(secret);
        }
        let mac = Hmac::new(&key).chain_update(self.last_tag);
        parts.iter().fold(mac, Mac::chain_update)
    }

    pub(super) fn seal(&mut self, message: u8, body: &[&[u8]]) -> Vec<u8> {
        let body = body.concat();
        let len = (size_of::<Header>() + body.len() + TAG_LEN) as u32;
        let keyed = self.secret.is_some().into();
        let header = Header { magic: MAGIC, version: VERSION, message, keyed, len };
        self.last_tag = self.mac(&[header.bytes(), &body]).finalize().into_bytes().into();
        [header.bytes(), &body, &self.last_tag].concat()
    }

    /// The type and body of a message whose tag is right.
    pub(super) fn open<'a>(&mut self, bytes: &'a [u8]) -> Result<(u8, &'a [u8]), ConnectError> {
        let truncated = ConnectError::malformed("the message is cut short");
        if bytes.len() > expected_len(bytes)? {
            return Err(ConnectError::malformed("there are bytes after the message"));
        }
        let whole =
            Header::split_from(bytes).filter(|(header, _)| header.len as usize == bytes.len());
        let (header, rest) = whole.ok_or(truncated.clone())?;
        let (body, tag) = rest.split_last_chunk::<TAG_LEN>().ok_or(truncated)?;
        let unauthentic = |problem| Err(ConnectError::Authentication { problem });
        let is_right = self.mac(&[header.bytes(), body]).verify_slice(tag).is_ok();
        match (self.secret.is_some(), header.keyed != 0) {
            (true, false) => unauthentic("the peer has no key"),
            (false, true) => unauthentic("the peer has a key and this end has none"),
            (true, true) if !is_right => unauthentic("the message was not made with this key"),
            (false, false) if !is_right => {
                Err(ConnectError::malformed("the message is damaged, or from another handshake"))
            }
            _ => {
                self.last_tag = *tag;
                Ok((header.message, body))
            }
        }
    }
}

/// How long the message that starts with `prefix` is at least, or why it cannot be one.
pub(super) fn expected_len(prefix: &[u8]) -> Result<usize, ConnectError> {
    if prefix.iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
        return Err(ConnectError::malformed("the peer is not speaking bluebell's protocol"));
    }
    let Some((header, _)) = Header::split_from(prefix) else { return Ok(size_of::<Header>()) };
    if header.version != VERSION {
        return Err(ConnectError::Version { ours: VERSION, theirs: header.version });
    }
    match header.len as usize {
        len if len > MAX_MESSAGE => Err(ConnectError::malformed("the message is too long")),
        len if len < size_of::<Header>() + TAG_LEN => {
            Err(ConnectError::malformed("the message is too short"))
        }
        len => Ok(len),
    }
}

/// The body of a hello, a welcome or a refusal.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub fixed: Introduction,
    pub terms: &'a [u8],
    pub text: &'a [u8],
}

impl<'a> Body<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, ConnectError> {
        let parse = || {
            let (fixed, rest) = Introduction::split_from(bytes)?;
            let (terms, text) = rest.split_at_checked(fixed.terms_len.into())?;
            let fits = terms.len() <= MAX_TERMS && text.len() <= MAX_TEXT;
            (fits && text.len() == usize::from(fixed.text_len)).then_some(Self {
                fixed,
                terms,
                text,
            })
        };
        parse().ok_or(ConnectError::malformed("the lengths in the message are wrong"))
    }

    pub(super) fn seal(mut self, message: u8, transcript: &mut Transcript) -> Vec<u8> {
        self.fixed.terms_len = self.terms.len() as u16;
        self.fixed.text_len = self.text.len() as u16;
        transcript.seal(message, &[self.fixed.bytes(), self.terms, self.text])
    }
}

/// As much of a reason as a message holds.
pub(super) fn abridged(reason: &str) -> &[u8] {
    &reason.as_bytes()[..reason.floor_char_boundary(MAX_TEXT)]
}

/// A peer's text, made safe for a terminal or a log.
pub(super) fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, "\u{fffd}")
}

const FABRICS: [(u8, GidType); 3] =
    [(1, GidType::InfiniBand), (2, GidType::RoceV1), (3, GidType::RoceV2)];

pub(super) fn encode_address(address: &Address) -> QueueAddress {
    let fabric = FABRICS.iter().find(|fabric| fabric.1 == address.gid_type());
    QueueAddress {
        gid: address.gid().0,
        qpn: address.qpn(),
        psn: address.psn(),
        lid: address.lid(),
        mtu: address.mtu().bytes() as u16,
        read_depth: address.read_depth(),
        fabric: fabric.map_or(0, |fabric| fabric.0),
        reserved: address.fabric_needs(),
    }
}

pub(super) fn decode_address(wire: &QueueAddress) -> Result<Address, ConnectError> {
    let fabric = FABRICS.iter().find(|fabric| fabric.0 == wire.fabric);
    let (_, gid_type) = *fabric.ok_or(ConnectError::malformed("the GID's type is unknown"))?;
    let mtu = Mtu::from_bytes(wire.mtu.into()).ok_or(ConnectError::malformed("no such MTU"))?;
    Ok(Address::new(wire.qpn, wire.psn)
        .with_gid(Gid(wire.gid), gid_type)
        .with_lid(wire.lid)
        .with_mtu(mtu)
        .with_fabric_needs(wire.reserved)
        .with_read_depth(wire.read_depth))
}
