//! The checks that `layout!` runs at compile time.

use crate::field::{Field, is_same};
use crate::mailbox::Framing;
use crate::shape::{Kind, Shape};
use crate::{Description, Layout};

/// A kind's length and its tag share half of a record's header.
const LONGEST_KIND: usize = u16::MAX as usize;

/// Gives the type itself, once a declaration's [`check`] has passed.
///
/// A declaration names its fields' types through this. If the check fails they are then errors already,
/// which keeps the compiler from reporting the same mistake again for each derive.
pub trait Checked<const HAS_PASSED: bool> {
    /// `Self`.
    type Type;
}

impl<T, const HAS_PASSED: bool> Checked<HAS_PASSED> for T {
    type Type = T;
}

/// Fails the build, saying what to change, unless a declaration is sound.
pub const fn check(declared: &Description) -> bool {
    match *declared.shape {
        Shape::Struct { name, fields } => {
            let complaint = Complaint::about(name);
            let size = check_fields(fields, &complaint);
            check_end(size, declared.shape.align(), &complaint);
            check_versions(fields, &complaint);
            check_slot(declared, complaint);
        }
        Shape::Named { name, values, .. } => check_values(values, name),
        Shape::Set { name, kinds } => check_kinds(kinds, name),
        Shape::Scalar { .. } | Shape::Array { .. } => {}
    }
    true
}

/// Fails the build if an attribute such as `repr(align)` has padded `T`.
pub const fn check_size<T: Layout>() {
    if let Shape::Struct { name, .. } | Shape::Named { name, .. } = *T::SHAPE {
        check_end(T::SHAPE.size(), align_of::<T>(), &Complaint::about(name));
    }
}

const fn check_end(size: usize, align: usize, complaint: &Complaint) {
    if !size.is_multiple_of(align) {
        let gap = size.next_multiple_of(align) - size;
        complaint.number(gap).text(" bytes of padding at the end; add").filler(gap).fail();
    }
}

const fn check_slot(declared: &Description, complaint: Complaint) {
    let (size, line) = (declared.size(), declared.line);
    if line != 64 && line != 128 {
        complaint.text("`line` is ").number(line).text("; make it 64 or 128").fail();
    }
    let Some(slot) = declared.slot else { return };
    if !slot.is_multiple_of(line) {
        let complaint =
            complaint.text("slots would share a cache line; make `slot` a multiple of ");
        complaint.number(line).fail();
    }
    let stamped = Framing::Stamped.footprint(size, line);
    let checksummed = Framing::Checksummed.footprint(size, line);
    let needed = if stamped > checksummed { stamped } else { checksummed };
    if needed > slot {
        let complaint =
            complaint.number(size).text(" bytes and their framing do not fit a slot of ");
        complaint
            .number(slot)
            .text("; shrink the message or set `slot = ")
            .number(needed)
            .text("`")
            .fail();
    }
}

/// Returns where the last field ends. Padding is judged by the wire's alignments, so that every target agrees.
const fn check_fields(mut fields: &[Field], complaint: &Complaint) -> usize {
    let mut end: usize = 0;
    while let [field, rest @ ..] = fields {
        let aligned = end.next_multiple_of(field.shape.align());
        if aligned != end {
            let complaint = complaint.number(aligned - end).text(" bytes of padding before `");
            let complaint = complaint.text(field.name).text("`; put wider fields first or add");
            complaint.filler(aligned - end).fail();
        }
        if let Some(pinned) = field.pinned
            && pinned != field.offset
        {
            let complaint =
                complaint.text("`").text(field.name).text("` is pinned at ").number(pinned);
            let complaint = complaint.text(" but lies at ").number(field.offset);
            complaint.text("; restore the fields before it or change its `#[at]`").fail();
        }
        end += field.shape.size();
        fields = rest;
    }
    end
}

const fn check_versions(all: &[Field], complaint: &Complaint) {
    let (mut fields, mut newest) = (all, 1);
    while let [field, rest @ ..] = fields {
        if field.is_added && field.since < 2 {
            let complaint = complaint.name(field.name).text(" is added in version ");
            complaint
                .number(field.since as usize)
                .text("; versions after the first count from 2")
                .fail();
        }
        if field.reserve.is_none() && field.since < newest {
            let complaint =
                complaint.name(field.name).text(" follows a field that was added in version ");
            let complaint =
                complaint.number(newest as usize).text(", and would move; add fields at the end, ");
            complaint.text("or in reserved space by `within = NAME`").fail();
        } else if field.reserve.is_none() {
            newest = field.since;
        }
        if !is_same(field.name, field.identity) {
            let mut others = all;
            while let [other, rest @ ..] = others {
                if is_same(other.identity, field.identity) && !is_same(other.name, field.name) {
                    let complaint = complaint.name(field.name).text(" and ").name(other.name);
                    complaint.text(" are both known to peers as ").name(field.identity).fail();
                }
                others = rest;
            }
        }
        fields = rest;
    }
}

const fn check_values(mut values: &[(&str, i128)], owner: &str) {
    while let [(name, value), rest @ ..] = values {
        let mut others = rest;
        while let [(other, same), rest @ ..] = others {
            if *value == *same {
                Complaint::about(owner)
                    .name(name)
                    .text(" and ")
                    .name(other)
                    .text(" have the same value")
                    .fail();
            }
            others = rest;
        }
        values = rest;
    }
}

const fn check_kinds(mut kinds: &[Kind], set: &str) {
    if kinds.is_empty() || kinds.len() > crate::message::MAX_KINDS {
        let complaint = Complaint::about(set).text("a set has from 1 to ");
        complaint.number(crate::message::MAX_KINDS).text(" kinds").fail();
    }
    while let [kind, rest @ ..] = kinds {
        if kind.layout.size() > LONGEST_KIND {
            let complaint =
                Complaint::about(set).name(kind.name).text(" has ").number(kind.layout.size());
            complaint.text(" bytes, and a kind can have at most ").number(LONGEST_KIND).fail();
        }
        let mut others = rest;
        while let [other, rest @ ..] = others {
            if other.tag == kind.tag {
                let complaint =
                    Complaint::about(set).name(kind.name).text(" and ").name(other.name);
                complaint.text(" both have tag ").number(kind.tag as usize).fail();
            }
            others = rest;
        }
        kinds = rest;
    }
}

/// A message built at compile time, where `panic!` cannot format numbers.
#[derive(Clone, Copy)]
struct Complaint {
    bytes: [u8; 400],
    len: usize,
}

impl Complaint {
    const fn about(layout: &str) -> Self {
        Self { bytes: [0; 400], len: 0 }.text("layout ").name(layout).text(": ")
    }

    const fn name(self, name: &str) -> Self {
        self.text("`").text(name).text("`")
    }

    const fn byte(mut self, byte: u8) -> Self {
        if self.len < self.bytes.len() {
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        self
    }

    const fn text(mut self, text: &str) -> Self {
        let mut bytes = text.as_bytes();
        while let [byte, rest @ ..] = bytes {
            self = self.byte(*byte);
            bytes = rest;
        }
        self
    }

    const fn number(self, number: usize) -> Self {
        let leading = if number >= 10 { self.number(number / 10) } else { self };
        leading.byte(b'0' + (number % 10) as u8)
    }

    const fn filler(self, gap: usize) -> Self {
        self.text(" a field `reserved: [u8; ").number(gap).text("]` there")
    }

    const fn fail(self) -> ! {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(message) => panic!("{}", message),
            Err(_) => panic!("a layout has padding, a misplaced field or a slot that is too small"),
        }
    }
}
