//! A struct's fields: as they are declared, and as each version has them.

use crate::Layout;
use crate::shape::Shape;

/// One field of a [`Shape::Struct`]. `layout!` calls a method for each of its attributes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// As declared.
    pub(crate) name: &'static str,
    /// The name that peers and records know it by.
    pub(crate) identity: &'static str,
    pub(crate) offset: usize,
    pub(crate) pinned: Option<usize>,
    pub(crate) shape: &'static Shape,
    pub(crate) is_added: bool,
    /// The first version that has it.
    pub(crate) since: u16,
    /// The field whose bytes it took, and that field's type if it was not `[u8; N]`.
    pub(crate) reserve: Option<(&'static str, Option<&'static Shape>)>,
    /// Writes its default into its bytes.
    pub(crate) default: fn(&mut [u8]),
    /// In its place, for a declaration that was read at run time.
    pub(crate) default_bytes: &'static [u8],
}

#[expect(missing_docs, reason = "each sets the field of its name")]
impl Field {
    pub const fn new(name: &'static str, shape: &'static Shape) -> Self {
        let (identity, default) = (name, |bytes: &mut [u8]| bytes.fill(0));
        Self {
            name,
            identity,
            offset: 0,
            pinned: None,
            shape,
            is_added: false,
            since: 1,
            reserve: None,
            default,
            default_bytes: &[],
        }
    }

    pub const fn pinned(self, offset: usize) -> Self {
        Self { pinned: Some(offset), ..self }
    }

    pub const fn identity(self, identity: &'static str) -> Self {
        Self { identity, ..self }
    }

    pub const fn since(self, since: u16) -> Self {
        Self { is_added: true, since, ..self }
    }

    pub const fn reserve(self, name: &'static str, shape: &[&'static Shape]) -> Self {
        Self { reserve: Some((name, shape.first().copied())), ..self }
    }

    pub const fn default(self, default: fn(&mut [u8])) -> Self {
        Self { default, ..self }
    }

    pub(crate) fn write_default(&self, bytes: &mut [u8]) {
        if self.default_bytes.is_empty() {
            (self.default)(bytes)
        } else {
            bytes.copy_from_slice(self.default_bytes)
        }
    }
}

/// Lays fields end to end.
pub const fn place<const N: usize>(mut fields: [Field; N]) -> [Field; N] {
    let mut index = 1;
    while index < N {
        fields[index].offset = fields[index - 1].offset + fields[index - 1].shape.size();
        index += 1;
    }
    fields
}

/// A field as one version has it.
#[derive(Clone, Copy)]
pub(crate) struct Present {
    /// Its identity.
    pub name: &'static str,
    /// Its name in this program.
    pub label: &'static str,
    pub offset: usize,
    pub shape: Shape,
}

/// The fields of one version. Later ones are left off the end, or given back to the space that they took.
#[derive(Clone, Copy)]
pub(crate) struct Fields {
    rest: &'static [Field],
    version: u16,
}

impl Fields {
    pub const fn at(fields: &'static [Field], version: u16) -> Self {
        Self { rest: fields, version }
    }

    pub const fn latest(fields: &'static [Field]) -> Self {
        Self::at(fields, u16::MAX)
    }

    /// `next`, for a `const fn`.
    pub const fn advance(&mut self) -> Option<Present> {
        let [first, ..] = self.rest else { return None };
        let (name, offset) = (self.owner_of(first), first.offset);
        let (mut len, mut was_carved, mut declared) = (0, false, None);
        while let [field, rest @ ..] = self.rest
            && is_same(self.owner_of(field), name)
        {
            match field.reserve {
                _ if field.since <= self.version => {}
                None => return None,
                Some((_, None)) => was_carved = true,
                Some((_, shape)) => (was_carved, declared) = (true, shape),
            }
            (len, self.rest) = (len + field.shape.size(), rest);
        }
        let shape = match declared {
            _ if !was_carved => {
                return Some(Present { name, label: first.name, offset, shape: *first.shape });
            }
            Some(shape) if shape.size() == len => *shape,
            _ => Shape::Array { element: u8::SHAPE, len },
        };
        Some(Present { name, label: name, offset, shape })
    }

    /// The field that has this one's bytes in this version.
    const fn owner_of(&self, field: &Field) -> &'static str {
        match field.reserve {
            Some((name, _)) if field.since > self.version => name,
            _ => field.identity,
        }
    }
}

impl Iterator for Fields {
    type Item = Present;

    fn next(&mut self) -> Option<Present> {
        self.advance()
    }
}

/// `==`, for a `const fn`.
pub(crate) const fn is_same(first: &str, second: &str) -> bool {
    let (mut first, mut second) = (first.as_bytes(), second.as_bytes());
    while let ([one, first_rest @ ..], [other, second_rest @ ..]) = (first, second)
        && *one == *other
    {
        (first, second) = (first_rest, second_rest);
    }
    first.is_empty() && second.is_empty()
}
