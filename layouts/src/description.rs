//! A layout as data: its fingerprint, its fields and its byte map.

use core::{fmt, iter};

use crate::field::{Field, Fields};
use crate::leaf::Depth;
use crate::shape::{Fnv, Kind, Shape, hash_fields};

/// Everything that peers must agree on about a layout or a message set. It prints as its entries in a
/// record: one for each version of each kind.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    pub(crate) shape: &'static Shape,
    pub(crate) line: usize,
    pub(crate) slot: Option<usize>,
    version: u16,
}

impl Description {
    #[doc(hidden)]
    pub const fn new(shape: &'static Shape, line: usize, slot: Option<usize>) -> Self {
        Self { shape, line, slot, version: u16::MAX }.at(u16::MAX)
    }

    #[doc(hidden)]
    pub const fn line(mut self, line: usize) -> Self {
        self.line = line;
        self
    }

    #[doc(hidden)]
    pub const fn slot(mut self, slot: usize) -> Self {
        self.slot = Some(slot);
        self
    }

    /// The shape, the line and the slot.
    #[doc(hidden)]
    pub const fn parts(&self) -> (&'static Shape, usize, Option<usize>) {
        (self.shape, self.line, self.slot)
    }

    /// The type as it was declared, such as `Order` or `[u8; 4]`.
    pub fn name(&self) -> impl fmt::Display + use<> {
        self.shape
    }

    /// The size in bytes. A set's is that of its longest kind.
    pub const fn size(&self) -> usize {
        let Some(mut fields) = self.fields() else { return self.shape.size() };
        let mut size = 0;
        while let Some(field) = fields.advance() {
            size += field.shape.size();
        }
        size
    }

    /// 64-bit FNV-1a of text such as `{id@0:u64,tag@8:[u8;8],}line=64,slot=0`. All sets have the same,
    /// since it is their kinds that are compared.
    pub const fn fingerprint(&self) -> u64 {
        let slot = match self.slot {
            Some(slot) => slot,
            None => 0,
        };
        let hash = match self.fields() {
            Some(fields) => hash_fields(fields, Fnv::START),
            None => self.shape.hash(Fnv::START),
        };
        hash.text("line=").number(self.line).text(",slot=").number(slot).0
    }

    /// The highest `since` of its fields, or 1 if it has gained none.
    pub const fn version(&self) -> u16 {
        self.version
    }

    /// A picture of which field owns each byte.
    pub const fn byte_map(&self) -> ByteMap {
        ByteMap(*self)
    }

    /// The layout as it was in `version`.
    #[doc(hidden)]
    pub const fn at(mut self, version: u16) -> Self {
        let mut fields = self.declared_fields();
        self.version = 1;
        while let [field, rest @ ..] = fields {
            if field.since <= version && field.since > self.version {
                self.version = field.since;
            }
            fields = rest;
        }
        self
    }

    /// Each of its versions, from the newest.
    #[doc(hidden)]
    pub fn versions(self) -> impl Iterator<Item = Self> + Clone {
        iter::successors(Some(self), |newer| {
            (newer.version > 1).then(|| newer.at(newer.version - 1))
        })
    }

    /// A set's kinds.
    #[doc(hidden)]
    pub const fn kinds(&self) -> Option<&'static [Kind]> {
        if let Shape::Set { kinds, .. } = self.shape { Some(kinds) } else { None }
    }

    /// Gives the fields that `version` lacks their defaults, in the bytes of a whole value.
    #[doc(hidden)]
    pub fn upgrade(&self, value: &mut [u8], version: u16) {
        self.each_added(value, version, Field::write_default);
    }

    /// Clears them, as reserved space is.
    #[doc(hidden)]
    pub fn downgrade(&self, value: &mut [u8], version: u16) {
        self.each_added(value, version, |_, bytes| bytes.fill(0));
    }

    /// The place and the layout of a set's kind. A layout is one kind, with tag 0.
    #[doc(hidden)]
    pub fn kind(&self, tag: u16) -> Option<(usize, Self)> {
        let Some(kinds) = self.kinds() else { return (tag == 0).then_some((0, *self)) };
        kinds
            .iter()
            .enumerate()
            .find(|(_, kind)| kind.tag == tag)
            .map(|(index, kind)| (index, kind.layout))
    }

    fn each_added(&self, value: &mut [u8], version: u16, change: impl Fn(&Field, &mut [u8])) {
        for field in self.declared_fields().iter().filter(|field| field.since > version) {
            if let Some(bytes) = value.get_mut(field.offset..field.offset + field.shape.size()) {
                change(field, bytes);
            }
        }
    }

    const fn declared_fields(&self) -> &'static [Field] {
        if let Shape::Struct { fields, .. } = self.shape { fields } else { &[] }
    }

    /// A struct's fields, as its version has them.
    pub(crate) const fn fields(&self) -> Option<Fields> {
        match *self.shape {
            Shape::Struct { fields, .. } => Some(Fields::at(fields, self.version)),
            Shape::Named { .. } => match *self.shape.unnamed() {
                Shape::Struct { fields, .. } => Some(Fields::latest(fields)),
                _ => None,
            },
            _ => None,
        }
    }

    /// Its entries with the fields of nested layouts spelled out, by which a peer can name any difference.
    #[doc(hidden)]
    pub fn outline(self) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write(f, Depth::Nested))
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: Depth) -> fmt::Result {
        let Some(kinds) = self.kinds() else { return self.write_versions(f, depth, &"") };
        kinds.iter().enumerate().try_for_each(|(index, Kind { name, tag, layout })| {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            layout.write_versions(f, depth, &format_args!("{}::{name} = {tag}, ", self.shape))
        })
    }

    /// The oldest comes first, so that a new version only adds to a record.
    fn write_versions(
        &self,
        f: &mut fmt::Formatter<'_>,
        depth: Depth,
        kind: &dyn fmt::Display,
    ) -> fmt::Result {
        if let Some(older) = self.versions().nth(1) {
            older.write_versions(f, depth, kind)?;
            writeln!(f)?;
        }
        write!(f, "{kind}{}: {} bytes, line {}", self.shape, self.size(), self.line)?;
        if let Some(slot) = self.slot {
            write!(f, ", slot {slot}")?;
        }
        write!(f, ", fingerprint {:016x}", self.fingerprint())?;
        if self.version > 1 {
            write!(f, ", version {}", self.version)?;
        }
        writeln!(f)?;
        self.try_each_leaf(depth, &mut |leaf| {
            writeln!(f, "{:>6}  {}: {}", leaf.offset, leaf.path, leaf.type_name())
        })?;
        self.try_each_value(&mut |offset, owner, (name, value)| {
            writeln!(f, "{offset:>6}  {owner}::{name} = {value}")
        })
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, Depth::Top)
    }
}

/// Prints a layout eight bytes to a row, each field as wide as its bytes.
#[derive(Clone, Copy, Debug)]
pub struct ByteMap(Description);

const ROW: usize = 8;
const COLUMNS_PER_BYTE: usize = 9;

impl fmt::Display for ByteMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kinds) = self.0.kinds() {
            return kinds.iter().try_for_each(|kind| kind.layout.byte_map().fmt(f));
        }
        writeln!(f, "{} ({} bytes)", self.0.shape, self.0.size())?;
        for field in self.0.fields().into_iter().flatten() {
            let end = field.offset + field.shape.size();
            let mut at = field.offset;
            while at < end {
                let rows = if at.is_multiple_of(ROW) { (end - at) / ROW } else { 0 };
                let bytes = (ROW - at % ROW).min(end - at);
                let width = bytes * COLUMNS_PER_BYTE - 1;
                if at.is_multiple_of(ROW) {
                    write!(f, "{at:>6} |")?;
                }
                write!(f, "{:^width$.width$}|", field.label)?;
                if rows > 1 {
                    write!(f, " x{rows}")?;
                }
                at += bytes * rows.max(1);
                if at.is_multiple_of(ROW) || at == self.0.size() {
                    writeln!(f)?;
                }
            }
        }
        Ok(())
    }
}
