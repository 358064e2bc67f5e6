//! The checks that `layout!` runs at compile time.

#![expect(clippy::result_large_err, reason = "a `const fn` cannot box its complaint")]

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

/// `?`, which a `const fn` cannot use.
macro_rules! pass {
    ($verdict:expr) => {
        if let Err(complaint) = $verdict {
            return Err(complaint);
        }
    };
}

type Verdict = Result<(), Complaint>;

/// Fails the build, saying what to change, unless a declaration is sound.
pub const fn check(declared: &Description) -> bool {
    if let Err(complaint) = judge(declared) {
        complaint.fail();
    }
    true
}

/// Says what to change, unless a declaration is sound.
pub(crate) const fn judge(declared: &Description) -> Verdict {
    match *declared.shape {
        Shape::Struct { name, fields } => {
            let complaint = Complaint::about(name);
            pass!(check_fields(fields, declared.shape.align(), &complaint));
            pass!(check_versions(fields, &complaint));
            check_slot(declared, complaint)
        }
        Shape::Named { name, values, .. } => check_values(values, name),
        Shape::Set { name, kinds } => check_kinds(kinds, name),
        Shape::Scalar { .. } | Shape::Array { .. } => Ok(()),
    }
}

/// Fails the build if an attribute such as `repr(align)` has padded `T`.
pub const fn check_size<T: Layout>() {
    if let Shape::Struct { name, .. } | Shape::Named { name, .. } = *T::SHAPE
        && let Err(complaint) = check_end(T::SHAPE.size(), align_of::<T>(), &Complaint::about(name))
    {
        complaint.fail();
    }
}

const fn check_end(size: usize, align: usize, complaint: &Complaint) -> Verdict {
    if !size.is_multiple_of(align) {
        let gap = size.next_multiple_of(align) - size;
        return Err(complaint.number(gap).text(" bytes of padding at the end; add").filler(gap));
    }
    Ok(())
}

const fn check_slot(declared: &Description, complaint: Complaint) -> Verdict {
    let (size, line) = (declared.size(), declared.line);
    if line != 64 && line != 128 {
        return Err(complaint.text("`line` is ").number(line).text("; make it 64 or 128"));
    }
    let Some(slot) = declared.slot else { return Ok(()) };
    if !slot.is_multiple_of(line) {
        let complaint =
            complaint.text("slots would share a cache line; make `slot` a multiple of ");
        return Err(complaint.number(line));
    }
    let stamped = Framing::Stamped.footprint(size, line);
    let checksummed = Framing::Checksummed.footprint(size, line);
    let needed = if stamped > checksummed { stamped } else { checksummed };
    if needed > slot {
        let complaint =
            complaint.number(size).text(" bytes and their framing do not fit a slot of ");
        return Err(complaint
            .number(slot)
            .text("; shrink the message or set `slot = ")
            .number(needed)
            .text("`"));
    }
    Ok(())
}

/// Padding is judged by the wire's alignments, so that every target agrees.
const fn check_fields(mut fields: &[Field], align: usize, complaint: &Complaint) -> Verdict {
    let mut end: usize = 0;
    while let [field, rest @ ..] = fields {
        let aligned = end.next_multiple_of(field.shape.align());
        if aligned != end {
            let complaint = complaint.number(aligned - end).text(" bytes of padding before `");
            let complaint = complaint.text(field.name).text("`; put wider fields first or add");
            return Err(complaint.filler(aligned - end));
        }
        if let Some(pinned) = field.pinned
            && pinned != field.offset
        {
            let complaint =
                complaint.text("`").text(field.name).text("` is pinned at ").number(pinned);
            let complaint = complaint.text(" but lies at ").number(field.offset);
            return Err(complaint.text("; restore the fields before it or change its `#[at]`"));
        }
        end += field.shape.size();
        fields = rest;
    }
    check_end(end, align, complaint)
}

const fn check_versions(all: &[Field], complaint: &Complaint) -> Verdict {
    let (mut fields, mut newest) = (all, 1);
    while let [field, rest @ ..] = fields {
        if field.is_added && field.since < 2 {
            let complaint = complaint.name(field.name).text(" is added in version ");
            return Err(complaint
                .number(field.since as usize)
                .text("; versions after the first count from 2"));
        }
        if field.reserve.is_none() && field.since < newest {
            let complaint =
                complaint.name(field.name).text(" follows a field that was added in version ");
            let complaint =
                complaint.number(newest as usize).text(", and would move; add fields at the end, ");
            return Err(complaint.text("or in reserved space by `within = NAME`"));
        } else if field.reserve.is_none() {
            newest = field.since;
        }
        if !is_same(field.name, field.identity) {
            let mut others = all;
            while let [other, rest @ ..] = others {
                if is_same(other.identity, field.identity) && !is_same(other.name, field.name) {
                    let complaint = complaint.name(field.name).text(" and ").name(other.name);
                    return Err(complaint
                        .text(" are both known to peers as ")
                        .name(field.identity));
                }
                others = rest;
            }
        }
        fields = rest;
    }
    Ok(())
}

const fn check_values(mut values: &[(&str, i128)], owner: &str) -> Verdict {
    while let [(name, value), rest @ ..] = values {
        let mut others = rest;
        while let [(other, same), rest @ ..] = others {
            if *value == *same {
                return Err(Complaint::about(owner)
                    .name(name)
                    .text(" and ")
                    .name(other)
                    .text(" have the same value"));
            }
            others = rest;
        }
        values = rest;
    }
    Ok(())
}

const fn check_kinds(mut kinds: &[Kind], set: &str) -> Verdict {
    if kinds.is_empty() || kinds.len() > crate::message::MAX_KINDS {
        let complaint = Complaint::about(set).text("a set has from 1 to ");
        return Err(complaint.number(crate::message::MAX_KINDS).text(" kinds"));
    }
    while let [kind, rest @ ..] = kinds {
        if kind.layout.size() > LONGEST_KIND {
            let complaint =
                Complaint::about(set).name(kind.name).text(" has ").number(kind.layout.size());
            return Err(complaint
                .text(" bytes, and a kind can have at most ")
                .number(LONGEST_KIND));
        }
        let mut others = rest;
        while let [other, rest @ ..] = others {
            if other.tag == kind.tag {
                let complaint =
                    Complaint::about(set).name(kind.name).text(" and ").name(other.name);
                return Err(complaint.text(" both have tag ").number(kind.tag as usize));
            }
            others = rest;
        }
        kinds = rest;
    }
    Ok(())
}

/// A message built at compile time, where `panic!` cannot format numbers.
#[derive(Clone, Copy)]
pub(crate) struct Complaint {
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

    pub(crate) const fn message(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(message) => message,
            Err(_) => "a layout has padding, a misplaced field or a slot that is too small",
        }
    }

    const fn fail(&self) -> ! {
        panic!("{}", self.message())
    }
}
