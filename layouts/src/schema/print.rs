//! Writing a declaration as `layout!` takes it.

use std::{fmt, vec};

use crate::Description;
use crate::field::Field;
use crate::shape::Shape;

pub(super) fn type_name(shape: &Shape) -> impl fmt::Display {
    fmt::from_fn(move |f| match (shape, shape.text_len()) {
        (_, Some(len)) => write!(f, "Text<{len}>"),
        (Shape::Array { element, len }, _) => {
            write!(f, "[{}; {len}]", &type_name(element) as &dyn fmt::Display)
        }
        _ => write!(f, "{shape}"),
    })
}

/// On one line.
pub(super) fn declaration(item: &Description) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        match *item.shape {
            Shape::Named { name, inner, values: [] } => {
                return write!(f, "struct {name}({});", type_name(inner));
            }
            Shape::Named { name, inner, values } => {
                write!(f, "enum {name}: {inner} {{")?;
                values
                    .iter()
                    .try_for_each(|(variant, value)| write!(f, " {variant} = {value},"))?;
            }
            Shape::Set { name, kinds } => {
                write!(f, "enum {name} {{")?;
                kinds.iter().try_for_each(|kind| {
                    write!(f, " {}({}) = {},", kind.name, type_name(kind.layout.shape), kind.tag)
                })?;
            }
            Shape::Struct { name, fields } => {
                write!(f, "struct {name} where line = {}", item.line)?;
                item.slot.iter().try_for_each(|slot| write!(f, ", slot = {slot}"))?;
                f.write_str(" {")?;
                fields.iter().try_for_each(|field| write_field(field, f))?;
            }
            Shape::Scalar { .. } | Shape::Array { .. } => return Ok(()),
        }
        f.write_str(" }")
    })
}

fn write_field(field: &Field, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if field.identity != field.name {
        write!(f, " #[was({})]", field.identity)?;
    }
    if field.is_added {
        write!(f, " #[since({}", field.since)?;
        if let Some((name, shape)) = field.reserve {
            write!(f, ", within = {name}")?;
            shape.iter().try_for_each(|shape| write!(f, ": {}", type_name(shape)))?;
        }
        let mut default = vec![0; field.shape.size()];
        field.write_default(&mut default);
        if default.iter().any(|&byte| byte != 0) {
            f.write_str(", default = bytes(")?;
            default.iter().try_for_each(|byte| write!(f, "{byte},"))?;
            f.write_str(")")?;
        }
        f.write_str(")]")?;
    }
    write!(f, " {}: {},", field.name, type_name(field.shape))
}
