//! Methods whose layouts the two ends have in different versions.
//!
//! A call travels in the newest versions that both have, under the label that those would give it. A
//! connection that has such a method leaves the fast paths, so no other pays for them.

use alloc::format;
use alloc::vec::Vec;
use core::mem;

use bluebell_layouts::rpc::{BYTES_FINGERPRINT, Label, combine, signature};

use super::Payload;
use super::payload::Outbound;
use super::wire::Wire;
use crate::connect::Topic;
use crate::layout::Description;

/// Which of a call's payloads.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Request,
    Reply,
}

/// A method as [`RpcOptions::method`](super::RpcOptions::method) declares it to the peer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Declared {
    pub id: u16,
    /// For each part, its layout and whether it has bytes.
    pub parts: [(Option<Description>, bool); 2],
}

/// An older version of a payload's layout.
#[derive(Clone, Copy, Debug)]
pub struct Older {
    pub(super) version: u16,
    pub(super) size: usize,
}

impl Declared {
    pub fn new<Q: Payload + ?Sized, R: Payload + ?Sized>(id: u16) -> Self {
        Self { id, parts: [(Q::LAYOUT, Q::HAS_BYTES), (R::LAYOUT, R::HAS_BYTES)] }
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.parts.iter().zip(["request", "reply"]).filter_map(|(&(layout, has_bytes), part)| {
            let label = format!(
                "{}{part} of method {}",
                if has_bytes { "head of the " } else { "" },
                self.id
            );
            Some(Topic::new("layout of a method", [&label; 2], layout?))
        })
    }

    /// The hash of its types in these versions.
    pub fn signature(&self, versions: [u16; 2]) -> u32 {
        let [request, reply] = [0, 1].map(|part| match self.parts[part] {
            (None, _) => BYTES_FINGERPRINT,
            (Some(layout), false) => layout.at(versions[part]).fingerprint(),
            (Some(layout), true) => {
                combine(layout.at(versions[part]).fingerprint(), BYTES_FINGERPRINT)
            }
        });
        signature(request, reply)
    }
}

struct Agreed {
    method: Declared,
    versions: [u16; 2],
    older: [Option<Older>; 2],
    own_signature: u32,
    wire_signature: u32,
}

/// Names a method that travels in older versions.
#[derive(Clone, Copy)]
pub(super) struct Translation(u16);

pub(super) struct Versions {
    /// By id.
    methods: Vec<Agreed>,
    pub has_any_older: bool,
    /// Where a layout is turned into an older version.
    scratch: Vec<u8>,
}

impl Versions {
    /// `topics` are those of `methods`, which are in order of id.
    pub fn new(methods: &[Declared], topics: Vec<Topic>) -> Self {
        let (mut dialects, mut longest) = (topics.into_iter().map(|topic| topic.dialect), 0);
        let mut agree = |method: &Declared| {
            let (mut versions, mut older) = ([1; 2], [None; 2]);
            for (part, (layout, _)) in method.parts.iter().enumerate() {
                let Some((layout, dialect)) = layout.and_then(|it| Some((it, dialects.next()?)))
                else {
                    continue;
                };
                versions[part] = dialect.version();
                if !dialect.is_complete() {
                    older[part] =
                        Some(Older { version: dialect.version(), size: dialect.longest() });
                    longest = layout.size().max(longest);
                }
            }
            let [own_signature, wire_signature] =
                [[u16::MAX; 2], versions].map(|it| method.signature(it));
            Agreed { method: *method, versions, older, own_signature, wire_signature }
        };
        let methods: Vec<_> = methods.iter().map(&mut agree).collect();
        let has_any_older = methods.iter().any(|it| it.older.iter().any(Option::is_some));
        Self { methods, has_any_older, scratch: Vec::with_capacity(longest) }
    }

    fn find(&self, id: u16) -> Option<(usize, &Agreed)> {
        let index = self.methods.binary_search_by_key(&id, |it| it.method.id).ok()?;
        Some((index, &self.methods[index]))
    }

    pub fn version(&self, id: u16, part: Part) -> Option<u16> {
        Some(self.find(id)?.1.versions[part as usize])
    }

    /// The label under which a request of ours travels.
    pub fn outbound(&self, label: u64) -> (u64, Option<Translation>) {
        self.translate(label, |it| [it.own_signature, it.wire_signature])
    }

    /// The label by which this end knows a request of the peer's.
    pub fn inbound(&self, label: u64) -> (u64, Option<Translation>) {
        self.translate(label, |it| [it.wire_signature, it.own_signature])
    }

    #[inline]
    fn translate(
        &self,
        packed: u64,
        from_to: impl Fn(&Agreed) -> [u32; 2],
    ) -> (u64, Option<Translation>) {
        let label = Label::unpack(packed);
        let method = self.has_any_older.then(|| self.find(label.subject)).flatten();
        match method.map(|(index, it)| (index, from_to(it))) {
            Some((index, [from, value])) if from == label.value => {
                (Label { value, ..label }.pack(), Some(Translation(index as u16)))
            }
            _ => (packed, None),
        }
    }

    #[inline]
    pub fn older(&self, translation: Option<Translation>, part: Part) -> Option<Older> {
        self.methods.get(usize::from(translation?.0))?.older[part as usize]
    }
}

impl Wire {
    /// Has `send` send `payload` in the version that it travels in.
    #[inline]
    pub fn in_common_version<T>(
        &mut self,
        (translation, part): (Option<Translation>, Part),
        payload: &mut Outbound<'_>,
        send: impl FnOnce(&mut Self, &mut Outbound<'_>) -> T,
    ) -> T {
        let method = translation.and_then(|it| self.versions.methods.get(usize::from(it.0)));
        let older =
            method.and_then(|it| it.method.parts[part as usize].0.zip(it.older[part as usize]));
        let Some((layout, Older { version, size })) = older else { return send(self, payload) };
        let mut head = mem::take(&mut self.versions.scratch);
        head.clear();
        head.extend_from_slice(payload.parts()[1]);
        layout.downgrade(&mut head, version);
        head.truncate(size);
        let sent = payload.with_head(&head, |payload| send(self, payload));
        self.versions.scratch = head;
        sent
    }
}
