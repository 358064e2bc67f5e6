//! The checks that `layout!` runs at compile time.

use crate::Layout;
use crate::mailbox::Framing;
use crate::shape::{Field, Shape};

/// Fails the build, saying what to change, unless `T` is a sound layout.
pub const fn check<T: Layout>() {
    let Shape::Struct { name, fields } = *T::SHAPE else { return };
    let complaint = Complaint::EMPTY.text("layout `").text(name).text("`: ");
    let size = check_fields(fields, complaint);

    // Judged by the wire's alignments as well as the target's, so that every target agrees.
    let align = if align_of::<T>() > T::SHAPE.align() { align_of::<T>() } else { T::SHAPE.align() };
    if !size.is_multiple_of(align) {
        let gap = size.next_multiple_of(align) - size;
        complaint.number(gap).text(" bytes of padding at the end; add").filler(gap).fail();
    }
    if T::LINE != 64 && T::LINE != 128 {
        complaint.text("`line` is ").number(T::LINE).text("; make it 64 or 128").fail();
    }
    let Some(slot) = T::SLOT else { return };
    if !slot.is_multiple_of(T::LINE) {
        let complaint =
            complaint.text("slots would share a cache line; make `slot` a multiple of ");
        complaint.number(T::LINE).fail();
    }
    let stamped = Framing::Stamped.footprint(size, T::LINE);
    let checksummed = Framing::Checksummed.footprint(size, T::LINE);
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

/// Returns where the last field ends.
const fn check_fields(mut fields: &[Field], complaint: Complaint) -> usize {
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

/// A message built at compile time, where `panic!` cannot format numbers.
#[derive(Clone, Copy)]
struct Complaint {
    bytes: [u8; 400],
    len: usize,
}

impl Complaint {
    const EMPTY: Self = Self { bytes: [0; 400], len: 0 };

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
