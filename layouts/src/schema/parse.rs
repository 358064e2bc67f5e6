//! Reading what `layout!` takes.

use std::collections::HashMap;
use std::string::{String, ToString};
use std::vec::Vec;
use std::{format, vec};

use super::tokens::{Cursor, cut};
use super::{Schema, SchemaError, leak};
use crate::check::judge;
use crate::field::Field;
use crate::shape::{Kind, Shape};
use crate::{Description, Flag, Layout};

/// How deep types may nest.
const MAX_DEPTH: usize = 32;
/// The most fields in a layout, with those of nested ones counted each time. Fingerprints walk them all.
const MAX_FIELDS: usize = 1 << 12;
const MAX_SIZE: usize = 1 << 30;

const BUILT_IN: [Description; 13] = [
    u8::DESCRIPTION,
    u16::DESCRIPTION,
    u32::DESCRIPTION,
    u64::DESCRIPTION,
    u128::DESCRIPTION,
    i8::DESCRIPTION,
    i16::DESCRIPTION,
    i32::DESCRIPTION,
    i64::DESCRIPTION,
    i128::DESCRIPTION,
    f32::DESCRIPTION,
    f64::DESCRIPTION,
    Flag::DESCRIPTION,
];

type Parsed<T> = Result<T, SchemaError>;

/// A declaration is read when it is first needed, so they may come in any order.
#[derive(Default)]
struct Parser<'a, 't> {
    unread: HashMap<&'t str, Cursor<'a, 't>>,
    read: HashMap<String, Description>,
    constants: HashMap<&'t str, Cursor<'a, 't>>,
    depth: usize,
    schema: Schema,
}

pub(super) fn schema(text: &str) -> Parsed<Schema> {
    let (tokens, mut parser, mut blocks) = (cut(text)?, Parser::default(), Vec::new());
    let mut file = Cursor::new(&tokens);
    while let Some(token) = file.take() {
        if token == "layout" && file.eat("!") {
            blocks.push(file.group()?);
        } else if token == "const"
            && let (Ok(name), true, Ok(_), true) =
                (file.name(), file.eat(":"), file.name(), file.eat("="))
        {
            parser.constants.insert(name, file);
        }
    }
    let mut names = Vec::new();
    for mut block in if blocks.is_empty() { vec![Cursor::new(&tokens)] } else { blocks } {
        while block.peek().is_some() {
            names.extend(parser.outline(&mut block)?);
        }
    }
    if names.is_empty() {
        return Err(SchemaError::new(
            None,
            "it declares nothing; write such as `struct Fill { order: u64 }`",
        ));
    }
    names.into_iter().try_for_each(|name| parser.declared(name, &file).map(drop))?;
    Ok(parser.schema)
}

pub(super) fn type_in(schema: &Schema, name: &str) -> Parsed<Description> {
    let (tokens, read) =
        (cut(name)?, schema.items.iter().map(|item| (item.name().to_string(), *item)).collect());
    let mut cursor = Cursor::new(&tokens);
    let found = Parser { read, ..Parser::default() }
        .any_type(&mut cursor)
        .and_then(|found| cursor.end().map(|()| found));
    found.map_err(|error| SchemaError { line: None, ..error })
}

/// Takes attributes and a visibility, and gives what is inside each attribute.
fn preamble<'a, 't>(at: &mut Cursor<'a, 't>) -> Parsed<Vec<Cursor<'a, 't>>> {
    let mut attributes = Vec::new();
    while at.eat("#") {
        attributes.push(at.group()?);
    }
    if at.eat("pub") && at.peek() == Some("(") {
        at.group()?;
    }
    Ok(attributes)
}

fn owned(name: &str) -> &'static str {
    leak(String::from(name))
}

fn weight(shape: &Shape) -> usize {
    match *shape {
        Shape::Array { element: inner, .. } | Shape::Named { inner, .. } => weight(inner),
        Shape::Struct { fields, .. } => {
            1 + fields.iter().map(|field| weight(field.shape)).sum::<usize>()
        }
        Shape::Scalar { .. } | Shape::Set { .. } => 1,
    }
}

impl<'a, 't> Parser<'a, 't> {
    /// Passes over one item, and notes where it is if it is a type.
    fn outline(&mut self, at: &mut Cursor<'a, 't>) -> Parsed<Option<&'t str>> {
        preamble(at)?;
        if at.eat("const") {
            while at.take().is_some_and(|token| token != ";") {}
            return Ok(None);
        }
        let start = *at;
        if !(at.eat("struct") || at.eat("enum")) {
            return Err(at.unexpected("`struct` or `enum`"));
        }
        let name = at.name()?;
        if self.unread.insert(name, start).is_some() {
            return Err(at.error(format!("`{name}` is declared twice")));
        }
        while at.peek().is_some_and(|token| !matches!(token, "{" | "(")) {
            at.take();
        }
        at.group()?;
        at.eat(";");
        Ok(Some(name))
    }

    fn declared(&mut self, name: &str, user: &Cursor<'_, '_>) -> Parsed<Description> {
        if let Some(&description) = self.read.get(name) {
            return Ok(description);
        }
        let Some(mut at) = self.unread.remove(name) else {
            let built_in = BUILT_IN.into_iter().find(|it| it.name().to_string() == name);
            let remedy = "use fixed-size numbers, `Flag`, `Text<N>`, arrays, and declared types that do not contain themselves";
            return built_in.ok_or_else(|| {
                user.error(format!("`{name}` cannot be part of a layout; {remedy}"))
            });
        };
        let (is_struct, name, start) = (at.take() == Some("struct"), owned(at.name()?), at);
        let description = match (is_struct, at.peek()) {
            (true, Some("(")) => self.newtype(name, at.group()?)?,
            (true, _) => self.structure(name, &mut at)?,
            (false, Some(":")) => self.enumeration(name, &mut at)?,
            (false, _) => self.set(name, at.group()?)?,
        };
        if weight(description.shape) > MAX_FIELDS || description.size() > MAX_SIZE {
            return Err(start
                .error(format!("`{name}` has more than {MAX_FIELDS} fields, or more than 1 GiB")));
        }
        judge(&description).map_err(|complaint| start.error(complaint.message()))?;
        self.read.insert(name.into(), description);
        self.schema.items.push(description);
        Ok(description)
    }

    /// Bounds the recursion, whatever the text.
    fn deeper<T>(
        &mut self,
        at: Cursor<'_, '_>,
        read: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(at.error(format!("this nests more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    fn any_type(&mut self, at: &mut Cursor<'a, 't>) -> Parsed<Description> {
        self.deeper(*at, |parser| {
            let array = |element: Description, len: usize, at: &Cursor<'_, '_>| match element
                .size()
                .checked_mul(len)
            {
                Some(..=MAX_SIZE) => Ok(leak(Shape::Array { element: element.shape, len })),
                _ => Err(at.error("an array has more than 1 GiB")),
            };
            let shape = match at.peek() {
                Some("(") => at.group()?.end().map(|()| <()>::SHAPE)?,
                Some("[") => {
                    let mut inside = at.group()?;
                    let (element, (), len) = (
                        parser.layout(&mut inside)?,
                        inside.expect(";")?,
                        parser.number(&mut inside)?,
                    );
                    inside.end().and(array(element, len, at))?
                }
                _ => match at.last_name()? {
                    "Text" if at.eat("<") => {
                        let (len, ()) = (parser.number(at)?, at.expect(">")?);
                        leak(Shape::Named {
                            name: "Text",
                            inner: array(u8::DESCRIPTION, len, at)?,
                            values: &[],
                        })
                    }
                    name => return parser.declared(name, at),
                },
            };
            Ok(Description::new(shape, 64, None))
        })
    }

    fn layout(&mut self, at: &mut Cursor<'a, 't>) -> Parsed<Description> {
        let found = self.any_type(at)?;
        found.kinds().map_or(Ok(found), |_| {
            Err(at.error(format!("the message set `{}` cannot be part of a layout", found.name())))
        })
    }

    fn number<N: TryFrom<i128>>(&mut self, at: &mut Cursor<'a, 't>) -> Parsed<N> {
        let (is_negative, wrong) =
            (at.eat("-"), at.unexpected("a whole number, or a `const` that is one"));
        let text = at.take().unwrap_or_default();
        let value: i128 = if let Some(mut definition) = self.constants.get(text).copied() {
            self.deeper(*at, |parser| {
                parser
                    .number(&mut definition)
                    .and_then(|value| definition.expect(";").map(|()| value))
            })?
        } else if let Ok(flag) = text.parse::<bool>() {
            flag.into()
        } else if let ("b", Some(&[b'\'', letter, b'\''])) = (text, at.peek().map(str::as_bytes)) {
            at.take();
            letter.into()
        } else {
            let digits = text.split(['u', 'i']).next().unwrap_or_default().replace('_', "");
            let radix = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)]
                .into_iter()
                .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
            radix
                .and_then(|(digits, radix)| i128::from_str_radix(digits, radix).ok())
                .ok_or(wrong)?
        };
        let value = if is_negative { -value } else { value };
        value.try_into().map_err(|_| at.error(format!("{value} is out of range here")))
    }

    /// A number that `shape`, which is an integer's, can hold.
    fn integer(&mut self, shape: &Shape, at: &mut Cursor<'a, 't>) -> Parsed<i128> {
        let (bits, is_signed) = (8 * shape.size() as u32, shape.to_string().starts_with('i'));
        let most = i128::MAX >> (128 - bits).saturating_sub((!is_signed).into());
        let (least, mut ahead) = (if is_signed { !most } else { 0 }, *at);
        let value = match ahead.last_name() {
            Ok(limit @ ("MAX" | "MIN")) if bits < 128 => {
                *at = ahead;
                if limit == "MAX" { most } else { least }
            }
            _ => self.number(at)?,
        };
        if (least..=most).contains(&value) {
            Ok(value)
        } else {
            Err(at.error(format!("{value} does not fit a `{shape}`")))
        }
    }

    /// The bytes of a default: a number, a variant, a newtype of one, or `bytes(..)`, which spells them out.
    fn value(&mut self, shape: &Shape, at: &mut Cursor<'a, 't>) -> Parsed<Vec<u8>> {
        let mut ahead = *at;
        let (name, size) = (ahead.last_name().unwrap_or_default(), shape.size());
        let bytes = match *shape {
            _ if name == "bytes" => {
                *at = ahead;
                at.group()?.list(|at| self.number::<u8>(at))?
            }
            Shape::Scalar { name: "f32" | "f64", .. } => {
                let (sign, text) = (
                    if at.eat("-") { -1.0 } else { 1.0 },
                    at.take().unwrap_or_default().replace('_', ""),
                );
                let narrow = text.parse().map(|value: f32| (sign as f32 * value).bytes().to_vec());
                if size == 4 {
                    narrow
                } else {
                    text.parse().map(|value: f64| (sign * value).bytes().to_vec())
                }
                .unwrap_or_default()
            }
            Shape::Scalar { .. } => self.integer(shape, at)?.bytes()[..size].to_vec(),
            Shape::Named { inner, values, .. } => {
                *at = ahead;
                match values.iter().find(|(variant, _)| *variant == name) {
                    Some((_, value)) => value.bytes()[..size].to_vec(),
                    None if at.peek() == Some("(") => self.value(inner, &mut at.group()?)?,
                    None => Vec::new(),
                }
            }
            _ => Vec::new(),
        };
        let remedy = "write a number, a variant, or its bytes, as in `bytes(1, 0)`";
        if bytes.len() == size {
            Ok(bytes)
        } else {
            Err(at.error(format!("this default cannot be read; {remedy}")))
        }
    }

    fn newtype(&mut self, name: &'static str, inside: Cursor<'a, 't>) -> Parsed<Description> {
        let [inner] = inside.list(|at| preamble(at).and_then(|_| self.layout(at)))?[..] else {
            return Err(inside.error("a newtype has one field"));
        };
        Ok(Description::new(
            leak(Shape::Named { name, inner: inner.shape, values: &[] }),
            inner.line,
            inner.slot,
        ))
    }

    fn structure(&mut self, name: &'static str, at: &mut Cursor<'a, 't>) -> Parsed<Description> {
        let (mut line, mut slot) = (64, None);
        while (at.eat("where") || at.eat(",")) && at.peek() != Some("{") {
            match (at.name()?, at.expect("=")?, self.number::<u32>(at)? as usize) {
                ("line", (), bytes) => line = bytes,
                ("slot", (), bytes) => slot = Some(bytes),
                _ => return Err(at.error("a layout's options are `line` and `slot`")),
            }
        }
        let (mut fields, mut end) = (at.group()?.list(|at| self.field(at))?, 0);
        for index in 0..fields.len().min(MAX_FIELDS) {
            if fields[..index].iter().any(|earlier| earlier.name == fields[index].name) {
                return Err(
                    at.error(format!("`{name}` has two fields called `{}`", fields[index].name))
                );
            }
            (fields[index].offset, end) = (end, end + fields[index].shape.size());
        }
        Ok(Description::new(leak(Shape::Struct { name, fields: leak(fields) }), line, slot))
    }

    fn field(&mut self, at: &mut Cursor<'a, 't>) -> Parsed<Field> {
        let (attributes, name, ()) = (preamble(at)?, at.name()?, at.expect(":")?);
        let mut field = Field::new(owned(name), self.layout(at)?.shape);
        for mut attribute in attributes {
            field = match attribute.name()? {
                "doc" => field,
                "at" => field.pinned(self.number(&mut attribute.group()?)?),
                "was" => field.identity(owned(attribute.group()?.name()?)),
                "since" => self.since(field, attribute.group()?)?,
                other => {
                    return Err(attribute.error(format!(
                        "a field's attributes are `at`, `was` and `since`, and not `{other}`"
                    )));
                }
            };
        }
        Ok(field)
    }

    fn since(&mut self, field: Field, mut at: Cursor<'a, 't>) -> Parsed<Field> {
        let mut field = field.since(self.number(&mut at)?);
        while at.eat(",") {
            field = match (at.name()?, at.expect("=")?) {
                ("within", ()) => {
                    let name = owned(at.name()?);
                    let shape = at.eat(":").then(|| self.layout(&mut at)).transpose()?;
                    field.reserve(name, shape.map(|it| it.shape).as_slice())
                }
                ("default", ()) => {
                    Field { default_bytes: leak(self.value(field.shape, &mut at)?), ..field }
                }
                _ => return Err(at.error("`since` takes `within` and `default`")),
            };
        }
        at.end().map(|()| field)
    }

    fn enumeration(&mut self, name: &'static str, at: &mut Cursor<'a, 't>) -> Parsed<Description> {
        at.expect(":")?;
        let inner = self.layout(at)?.shape;
        if !matches!(inner, Shape::Scalar { name, size: ..=8 } if !name.starts_with('f')) {
            return Err(
                at.error("an enum's values are integers of 8 to 64 bits, as in `enum Side: u8`")
            );
        }
        let values = at.group()?.list(|at| {
            let (_, variant, ()) = (preamble(at)?, at.name()?, at.expect("=")?);
            Ok((owned(variant), self.integer(inner, at)?))
        })?;
        if values.len() > MAX_FIELDS {
            return Err(at.error(format!("`{name}` has more than {MAX_FIELDS} variants")));
        }
        Ok(Description::new(leak(Shape::Named { name, inner, values: leak(values) }), 64, None))
    }

    fn set(&mut self, name: &'static str, inside: Cursor<'a, 't>) -> Parsed<Description> {
        let kinds = inside.list(|at| {
            let (_, name) = (preamble(at)?, owned(at.name()?));
            if at.peek() != Some("(") {
                return Err(at.error(
                    "a set's kinds are as `New(Order) = 1`, and other enums as `enum Side: u8`",
                ));
            }
            let mut inside = at.group()?;
            let (layout, (), ()) = (self.layout(&mut inside)?, inside.end()?, at.expect("=")?);
            Ok(Kind { name, tag: self.number(at)?, layout })
        })?;
        Ok(Description::new(leak(Shape::Set { name, kinds: leak(kinds) }), 64, None))
    }
}
