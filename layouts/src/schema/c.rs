//! Writing a header for C and C++.

use std::fmt::{self, Write};
use std::format;
use std::string::{String, ToString};

use super::tokens::is_name;
use super::{Schema, SchemaError, print};
use crate::Description;
use crate::field::Field;
use crate::shape::{Kind, Shape};

/// Those of either language that Rust allows as names, and macros that every program has.
const RESERVED: &str = "alignas alignof and asm assert auto bitand bitor bool case catch char class compl concept \
    constexpr decltype default delete do double errno explicit export float friend goto inline int linux long major \
    minor mutable namespace new noexcept not nullptr operator or private protected public register requires restrict \
    short signed sizeof stderr stdin stdout switch template this throw try typedef typeid typename typeof union unix \
    unsigned using virtual void volatile xor break const continue else enum extern false for if return static struct \
    true while";

/// C11 promises only strings of 4,095 bytes, and every compiler for Linux takes more.
const LONG_STRING: &str =
    "#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored \"-Woverlength-strings\"";

fn identifier(name: &str) -> String {
    let name = name.trim_start_matches("r#");
    format!("{name}{}", if RESERVED.split(' ').any(|word| word == name) { "_" } else { "" })
}

/// Declares `declarator` as a `shape`.
fn declare(shape: &Shape, declarator: &str) -> String {
    match (*shape, shape.text_len()) {
        (_, Some(len)) => format!("char {declarator}[{len}]"),
        (Shape::Array { element, len }, _) => declare(element, &format!("{declarator}[{len}]")),
        (Shape::Scalar { name: "f32", .. }, _) => format!("float {declarator}"),
        (Shape::Scalar { name: "f64", .. }, _) => format!("double {declarator}"),
        (Shape::Scalar { name, size: 16 }, _) => format!("bluebell_{name} {declarator}"),
        (Shape::Scalar { name, .. }, _) => {
            format!("{}int{}_t {declarator}", name[..1].replace('i', ""), &name[1..])
        }
        _ if shape.is_flag() => format!("uint8_t {declarator}"),
        _ => format!("{} {declarator}", type_name(shape)),
    }
}

/// With `struct`, so that a field may have the name of a type.
fn type_name(shape: &Shape) -> String {
    let name = identifier(&shape.to_string());
    if let Shape::Struct { .. } = shape {
        format!("struct {name}")
    } else {
        format!("BLUEBELL_GLOBAL({name})")
    }
}

pub(super) fn header(schema: &Schema, name: &str) -> Result<String, SchemaError> {
    if !is_name(name) {
        return Err(SchemaError::new(
            None,
            format!("the header's name, `{name}`, is not a C identifier"),
        ));
    }
    for item in &schema.items {
        let fields = if let Shape::Struct { fields, .. } = *item.shape { fields } else { &[] };
        if let Some(field) = fields.iter().find(|field| field.shape.size() == 0) {
            return Err(SchemaError::new(
                None,
                format!("`{}.{}` has no bytes, which C does not allow", item.name(), field.name),
            ));
        }
    }
    Ok(fmt::from_fn(|f| write_header(schema, name, f)).to_string())
}

fn write_header(schema: &Schema, name: &str, f: &mut impl Write) -> fmt::Result {
    let guard = format!("BLUEBELL_LAYOUTS_{}_H", name.to_uppercase());
    writeln!(
        f,
        "// Written by bluebell. Change the declarations and write it again: an edited struct fails its checks."
    )?;
    writeln!(
        f,
        "#ifndef {guard}\n#define {guard}\n\n#include <bluebell_layout.h>\n\n{LONG_STRING}"
    )?;
    write!(f, "BLUEBELL_CONSTANT char {name}_declarations[] =")?;
    for item in &schema.items {
        write!(f, "\n    \"{}\\n\"", print::declaration(item))?;
    }
    writeln!(
        f,
        "{};\n#pragma GCC diagnostic pop",
        if schema.items.is_empty() { " \"\"" } else { "" }
    )?;
    for item in &schema.items {
        let (own, size) = (identifier(&item.name().to_string()), item.size());
        writeln!(f)?;
        match *item.shape {
            Shape::Set { kinds, .. } => write_set(&own, kinds, f)?,
            _ if size == 0 => {}
            Shape::Struct { fields, .. } => write_struct(&own, fields, f)?,
            Shape::Named { inner, values, .. } => {
                writeln!(
                    f,
                    "typedef {};\nBLUEBELL_CHECK_TYPE({own}, {});",
                    declare(inner, &own),
                    declare(inner, "(*)")
                )?;
                for &(variant, value) in values {
                    // The least value has no literal.
                    let literal = if value < 0 {
                        format!("{}LL - 1", value + 1)
                    } else {
                        format!("{value}ULL")
                    };
                    writeln!(f, "#define {own}_{variant} (({own})({literal}))")?;
                }
            }
            Shape::Scalar { .. } | Shape::Array { .. } => {}
        }
        write_layout(item, &own, name, f)?;
    }
    writeln!(f, "\n#endif")
}

fn write_struct(name: &str, fields: &[Field], f: &mut impl Write) -> fmt::Result {
    writeln!(f, "typedef struct {name} {{")?;
    for field in fields {
        let since = if field.is_added {
            format!(" // since version {}", field.since)
        } else {
            String::new()
        };
        writeln!(f, "  {};{since}", declare(field.shape, &identifier(field.name)))?;
    }
    writeln!(f, "}} {name};")?;
    fields.iter().try_for_each(|Field { name: field, offset, shape, .. }| {
        writeln!(
            f,
            "BLUEBELL_CHECK_FIELD({name}, {}, {offset}, {});",
            identifier(field),
            declare(shape, "(*)")
        )
    })
}

fn write_set(name: &str, kinds: &[Kind], f: &mut impl Write) -> fmt::Result {
    let filled = || kinds.iter().filter(|kind| kind.layout.size() > 0);
    writeln!(f, "typedef struct {name} {{\n  uint16_t tag;\n  union {{")?;
    filled().try_for_each(|kind| {
        writeln!(f, "    {};", declare(kind.layout.shape, &identifier(kind.name)))
    })?;
    writeln!(
        f,
        "{}  }} as;\n}} {name};",
        if filled().next().is_none() { "    char nothing;\n" } else { "" }
    )?;
    for kind in filled() {
        let field = identifier(kind.name);
        writeln!(
            f,
            "BLUEBELL_CHECK_FIELD({name}, as.{field}, offsetof({name}, as), {});",
            declare(kind.layout.shape, "(*)")
        )?;
    }
    kinds.iter().try_for_each(|kind| writeln!(f, "#define {name}_{} {}", kind.name, kind.tag))?;
    writeln!(
        f,
        "// The bytes of a kind.\nBLUEBELL_FUNCTION size_t {name}_size(uint16_t tag) {{\n  switch (tag) {{"
    )?;
    kinds
        .iter()
        .try_for_each(|kind| writeln!(f, "  case {}: return {};", kind.tag, kind.layout.size()))?;
    writeln!(f, "  default: return 0;\n  }}\n}}")
}

fn write_layout(item: &Description, own: &str, header: &str, f: &mut impl Write) -> fmt::Result {
    let (size, is_set) = (item.size(), item.kinds().is_some());
    let fingerprint = if is_set { "0".into() } else { format!("{own}_FINGERPRINT") };
    if !is_set {
        writeln!(f, "#define {fingerprint} UINT64_C({:#018x})", item.fingerprint())?;
    }
    if !is_set && size > 0 {
        writeln!(f, "BLUEBELL_CHECK_SIZE({own}, {size}, {});", item.shape.align())?;
    }
    let name = item.name();
    writeln!(
        f,
        "BLUEBELL_CONSTANT bluebell_layout {own}_layout = {{{header}_declarations, \"{name}\", {fingerprint}, {size}}};"
    )?;
    match item.shape {
        Shape::Set { .. } => writeln!(f, "BLUEBELL_SET_TRAITS({own})"),
        // A `typedef` is no type of its own to C++.
        Shape::Struct { .. } if size > 0 => writeln!(f, "BLUEBELL_TRAITS({own})"),
        _ => Ok(()),
    }
}
