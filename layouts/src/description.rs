//! A layout as data: its fingerprint, its fields and its byte map.

use core::fmt;

use crate::shape::{Field, Fnv, Shape};

/// Everything that peers must agree on about a layout. It prints as the layout's entry in a record.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    shape: &'static Shape,
    line: usize,
    slot: Option<usize>,
}

impl Description {
    pub(crate) const fn new(shape: &'static Shape, line: usize, slot: Option<usize>) -> Self {
        Self { shape, line, slot }
    }

    /// The type as it was declared, such as `Order` or `[u8; 4]`.
    pub fn name(&self) -> impl fmt::Display + use<> {
        self.shape
    }

    /// The size in bytes.
    pub const fn size(&self) -> usize {
        self.shape.size()
    }

    /// 64-bit FNV-1a of text such as `{id@0:u64,tag@8:[u8;8],}line=64,slot=0`.
    pub const fn fingerprint(&self) -> u64 {
        let slot = match self.slot {
            Some(slot) => slot,
            None => 0,
        };
        self.shape.hash(Fnv::START).text("line=").number(self.line).text(",slot=").number(slot).0
    }

    /// A picture of which field owns each byte.
    pub const fn byte_map(&self) -> ByteMap {
        ByteMap(*self)
    }

    fn fields(&self) -> &'static [Field] {
        match self.shape {
            Shape::Struct { fields, .. } => fields,
            _ => &[],
        }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} bytes, line {}", self.shape, self.size(), self.line)?;
        if let Some(slot) = self.slot {
            write!(f, ", slot {slot}")?;
        }
        writeln!(f, ", fingerprint {:016x}", self.fingerprint())?;
        for Field { name, offset, shape, .. } in self.fields() {
            writeln!(f, "{offset:>6}  {name}: {shape}")?;
        }
        Ok(())
    }
}

/// Prints a layout eight bytes to a row, each field as wide as its bytes.
#[derive(Clone, Copy, Debug)]
pub struct ByteMap(Description);

const ROW: usize = 8;
const COLUMNS_PER_BYTE: usize = 9;

impl fmt::Display for ByteMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({} bytes)", self.0.shape, self.0.size())?;
        for field in self.0.fields() {
            let end = field.offset + field.shape.size();
            let mut at = field.offset;
            while at < end {
                let rows = if at.is_multiple_of(ROW) { (end - at) / ROW } else { 0 };
                let bytes = (ROW - at % ROW).min(end - at);
                let width = bytes * COLUMNS_PER_BYTE - 1;
                if at.is_multiple_of(ROW) {
                    write!(f, "{at:>6} |")?;
                }
                write!(f, "{:^width$.width$}|", field.name)?;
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
