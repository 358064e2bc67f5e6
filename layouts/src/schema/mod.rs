//! Layouts that are known only at run time, for programs in other languages.

mod c;
mod parse;
mod print;
mod recorded;
mod tokens;

use std::boxed::Box;
use std::string::{String, ToString};
use std::sync::{Mutex, PoisonError};
use std::vec::Vec;
use std::{fmt, format};

use crate::Description;
use crate::shape::Shape;

/// Named layouts and message sets, from which a C header can be written.
///
/// Its text form is what `layout!` takes. What it reads is kept until the program ends.
///
/// ```
/// use bluebell_layouts::{Layout, Schema};
///
/// bluebell_layouts::layout! { struct Fill { order: u64, price: i64 } }
///
/// let from_text: Schema = "struct Fill { order: u64, price: i64 }".parse()?;
/// assert_eq!(from_text.c_header("fills")?, Schema::of(&[Fill::DESCRIPTION])?.c_header("fills")?);
/// # Ok::<(), bluebell_layouts::SchemaError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Schema {
    /// Each comes after those that it is made of.
    items: Vec<Description>,
}

/// Why declarations cannot be read, or cannot be written in C.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaError {
    line: Option<usize>,
    problem: String,
}

impl SchemaError {
    fn new(line: Option<usize>, problem: impl fmt::Display) -> Self {
        // It may quote a file, and ends up on a terminal.
        let tame =
            |letter: char| if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter };
        Self { line, problem: problem.to_string().chars().take(400).map(tame).collect() }
    }

    /// The line of the text, from 1, if the fault is in one.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.problem)
    }
}

impl std::error::Error for SchemaError {}

impl Schema {
    /// These layouts and sets, and all that they are made of. Two types may not have one name.
    pub fn of(descriptions: &[Description]) -> Result<Self, SchemaError> {
        let mut schema = Self::default();
        descriptions.iter().try_for_each(|&description| schema.collect(description, true))?;
        Ok(schema)
    }

    /// The layouts in the text of a [`Record`](crate::Record), which has to list the nested ones too.
    ///
    /// A record has no defaults, so a field that an older peer lacks reads as zero.
    pub fn from_record(record: &str) -> Result<Self, SchemaError> {
        recorded::read(record)
    }

    /// A type as `layout!` would spell it, such as `Order` or `[u64; 4]`.
    pub fn find(&self, name: &str) -> Result<Description, SchemaError> {
        parse::type_in(self, name)
    }

    /// A header for C11 and C++17, with each struct, a check of its every size, alignment, offset and type,
    /// and its fingerprint. `name` is an identifier that no other such header of the program has.
    pub fn c_header(&self, name: &str) -> Result<String, SchemaError> {
        c::header(self, name)
    }

    /// A nested layout's line and slot are unknown, and matter only if it is `named` as well.
    fn collect(&mut self, description: Description, is_named: bool) -> Result<(), SchemaError> {
        let mut nested = |shape| self.collect(Description::new(shape, 64, None), false);
        match *description.shape {
            Shape::Array { element, .. } => return nested(element),
            shape if shape.is_built_in() => return Ok(()),
            Shape::Named { inner, .. } => {
                self.collect(Description::new(inner, description.line, description.slot), false)?
            }
            Shape::Struct { fields, .. } => {
                let reserves = fields.iter().filter_map(|field| field.reserve?.1);
                fields.iter().map(|field| field.shape).chain(reserves).try_for_each(nested)?;
            }
            Shape::Set { kinds, .. } => {
                kinds.iter().try_for_each(|kind| self.collect(kind.layout, true))?
            }
            Shape::Scalar { .. } => {}
        }
        let name = description.name().to_string();
        let Some(known) = self.items.iter_mut().find(|item| item.name().to_string() == name) else {
            self.items.push(description);
            return Ok(());
        };
        let plain = |it: &Description| {
            print::declaration(&Description::new(it.shape, 64, None)).to_string()
        };
        if plain(known) != plain(&description) {
            return Err(SchemaError::new(None, format!("two different types are called `{name}`")));
        }
        if is_named || (description.line, description.slot) != (64, None) {
            *known = description;
        }
        Ok(())
    }
}

impl Shape {
    /// Whether it needs no declaration.
    fn is_built_in(&self) -> bool {
        matches!(self, Self::Scalar { .. } | Self::Struct { name: "()", .. })
            || self.text_len().is_some()
            || self.is_flag()
    }

    fn is_flag(&self) -> bool {
        matches!(
            self,
            Self::Named { name: "Flag", inner: Self::Scalar { name: "u8", .. }, values: [] }
        )
    }

    /// The `N` of a `Text<N>`.
    fn text_len(&self) -> Option<usize> {
        match *self {
            Self::Named {
                name: "Text",
                inner: &Self::Array { element: Self::Scalar { name: "u8", .. }, len },
                ..
            } => Some(len),
            _ => None,
        }
    }
}

/// Reads declarations, or a Rust file that has them in `layout!`. They are checked as the macro checks them.
impl core::str::FromStr for Schema {
    type Err = SchemaError;

    fn from_str(text: &str) -> Result<Self, SchemaError> {
        parse::schema(text)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.iter().try_for_each(|item| writeln!(f, "{}", print::declaration(item)))
    }
}

/// Keeps a value until the program ends, and within reach, so that a leak checker does not report it.
fn leak<T: Sync + 'static>(value: T) -> &'static T {
    static KEPT: Mutex<Vec<&'static dyn Sync>> = Mutex::new(Vec::new());
    let value: &T = Box::leak(value.into());
    KEPT.lock().unwrap_or_else(PoisonError::into_inner).push(value);
    value
}
