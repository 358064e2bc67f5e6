//! Walking a layout's fields, and the variants of the enums among them.

use core::fmt;

use crate::Description;
use crate::field::Fields;
use crate::shape::Shape;

/// How far a walk goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The layout's own fields, as a record lists them.
    Top,
    /// Down to numbers and arrays of numbers, as a catalog does.
    Nested,
}

pub(crate) struct Leaf<'a> {
    /// Such as `levels[].price`, by the names that peers know.
    pub path: &'a dyn fmt::Display,
    /// The same by the names in this program.
    pub label: &'a dyn fmt::Display,
    pub offset: usize,
    pub shape: Shape,
}

/// Stands for the elements of an array, whose fields follow it.
const ELEMENTS: Shape = Shape::Scalar { name: "_", size: 0 };

type Visit<'a, E> = &'a mut dyn FnMut(&Leaf<'_>) -> Result<(), E>;
/// Takes an enum's offset, its name and one of its variants.
type VisitValue<'a, E> =
    &'a mut dyn FnMut(usize, &'static str, (&'static str, i128)) -> Result<(), E>;

impl Leaf<'_> {
    /// Such as `u64`, or `u8 (Side)`.
    pub fn type_name(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            write!(f, "{}", self.shape.plain())?;
            if self.shape.is_named() { write!(f, " ({})", self.shape) } else { Ok(()) }
        })
    }

    fn descend<E>(&self, visit: Visit<'_, E>) -> Result<(), E> {
        let &Self { path, label, offset, .. } = self;
        match *self.shape.unnamed() {
            Shape::Struct { fields, .. } => Fields::latest(fields).try_for_each(|field| {
                let path = &format_args!("{path}.{}", field.name);
                let label = &format_args!("{label}.{}", field.label);
                Leaf { path, label, offset: offset + field.offset, shape: field.shape }
                    .descend(visit)
            }),
            Shape::Array { element, len }
                if matches!(element.innermost(), Shape::Struct { .. }) =>
            {
                visit(&Leaf { shape: Shape::Array { element: &ELEMENTS, len }, ..*self })?;
                let (path, label) = (&format_args!("{path}[]"), &format_args!("{label}[]"));
                Leaf { path, label, offset, shape: *element }.descend(visit)
            }
            _ => visit(self),
        }
    }
}

impl Description {
    pub(crate) fn try_each_leaf<E>(&self, depth: Depth, visit: Visit<'_, E>) -> Result<(), E> {
        match self.fields() {
            Some(mut fields) => fields.try_for_each(|field| {
                let leaf = Leaf {
                    path: &field.name,
                    label: &field.label,
                    offset: field.offset,
                    shape: field.shape,
                };
                if depth == Depth::Top { visit(&leaf) } else { leaf.descend(visit) }
            }),
            None if depth == Depth::Top => Ok(()),
            None => Leaf { path: &"value", label: &"value", offset: 0, shape: *self.shape }
                .descend(visit),
        }
    }

    /// What `look` makes of the leaf at `index`, if there is one.
    pub(crate) fn with_leaf<T>(
        &self,
        depth: Depth,
        index: usize,
        mut look: impl FnMut(&Leaf<'_>) -> T,
    ) -> Option<T> {
        let mut passed = 0..index;
        self.try_each_leaf(depth, &mut |leaf| passed.next().map(drop).ok_or_else(|| look(leaf)))
            .err()
    }

    pub(crate) fn try_each_value<E>(&self, visit: VisitValue<'_, E>) -> Result<(), E> {
        match self.fields() {
            Some(mut fields) => {
                fields.try_for_each(|field| values_of(&field.shape, field.offset, visit))
            }
            None => values_of(self.shape, 0, visit),
        }
    }
}

fn values_of<E>(shape: &Shape, offset: usize, visit: VisitValue<'_, E>) -> Result<(), E> {
    match *shape {
        Shape::Named { name, inner, values } => {
            values.iter().try_for_each(|&value| visit(offset, name, value))?;
            values_of(inner, offset, visit)
        }
        Shape::Array { element, .. } => values_of(element, offset, visit),
        Shape::Struct { fields, .. } => {
            fields.iter().try_for_each(|field| values_of(field.shape, offset + field.offset, visit))
        }
        Shape::Scalar { .. } | Shape::Set { .. } => Ok(()),
    }
}
