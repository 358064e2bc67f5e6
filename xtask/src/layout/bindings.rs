//! What `hw/sys` declares, as claims about the C headers and the libraries.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use bluebell_sys::layout::{self, Extent, Struct, Symbol};
use bluebell_sys::{Mlx5, RdmaCm, Verbs};

use super::probe::{Subject, size_of_member};
use crate::workspace::output;

const LIBRARIES: [(&str, &[Symbol]); 3] =
    [(Verbs::FILE, Verbs::SYMBOLS), (Mlx5::FILE, Mlx5::SYMBOLS), (RdmaCm::FILE, RdmaCm::SYMBOLS)];

pub fn subjects() -> Vec<Subject> {
    layout::structs().map(structure).chain([constants(), functions()]).collect()
}

fn structure(declared: &Struct) -> Subject {
    let Struct { c_type, size, .. } = *declared;
    let mut subject = Subject { size: Some(size), ..Subject::new(declared.name) };
    let (c_size, start) = match declared.extent {
        Extent::Whole => (format!("sizeof({c_type})"), "0".into()),
        Extent::Prefix | Extent::Suffix => (
            format!("sizeof({c_type}) < {size} ? sizeof({c_type}) : {size}"),
            if declared.extent == Extent::Prefix {
                "0".into()
            } else {
                format!("(sizeof({c_type}) - {size})")
            },
        ),
    };
    subject.claim("the size", size as u64, c_size);
    for field in declared.fields.iter().filter(|field| !field.name.starts_with('_')) {
        let name = field.name.trim_start_matches("r#");
        let offset = format!("offsetof({c_type}, {name}) - {start}");
        let bytes = field.offset..field.offset + field.size;
        subject.field(name, bytes, offset, size_of_member(c_type, name));
    }
    subject
}

fn constants() -> Subject {
    let mut subject = Subject::new("constants");
    for constant in layout::constants() {
        if constant.name.starts_with("IBV_QUERY_QP_DATA_IN_ORDER") {
            subject.claim_recent(constant.name, constant.value);
        } else {
            subject.claim(constant.name, constant.value, constant.name);
        }
    }
    subject
}

fn functions() -> Subject {
    let mut subject = Subject::new("functions");
    for Symbol { name, arguments, result, .. } in LIBRARIES.iter().flat_map(|it| it.1) {
        let arguments: Vec<_> = arguments.iter().map(|argument| in_c(argument)).collect();
        let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
        let pointer = format!("{} (*)({arguments})", in_c(result));
        let matches = format!("__builtin_types_compatible_p(__typeof__(&{name}), {pointer})");
        subject.claim(format!("whether {name} is a `{pointer}`"), 1, matches);
    }
    subject
}

fn in_c(rust_type: &str) -> String {
    if let Some(target) = rust_type.strip_prefix("*mut ") {
        return in_c(target) + " *";
    }
    if let Some(target) = rust_type.strip_prefix("*const ") {
        return format!("const {} *", in_c(target));
    }
    match rust_type {
        "" | "c_void" => "void".into(),
        "c_int" => "int".into(),
        "c_uint" => "unsigned".into(),
        "bool" => "bool".into(),
        "usize" => "size_t".into(),
        "isize" => "ssize_t".into(),
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &rust_type[1..]),
        // The exported function's header hides its argument under this name.
        "ibv_port_attr" => "struct _compat_ibv_port_attr".into(),
        "ibv_gid" => "union ibv_gid".into(),
        name => format!("struct {name}"),
    }
}

/// The functions whose pinned version is not the one that the headers describe, the default one.
pub fn wrong_versions(prefix: Option<&Path>) -> Result<Vec<String>> {
    let mut wrong = Vec::new();
    for (file, symbols) in LIBRARIES {
        let path = match prefix {
            Some(prefix) => prefix.join("lib").join(file),
            None => {
                output(Command::new("gcc").arg(format!("-print-file-name={file}")))?.trim().into()
            }
        };
        let exported = output(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(path))?;
        for Symbol { name, version, .. } in symbols {
            let pinned = format!("{name}@@{version}");
            if !exported.split_whitespace().any(|symbol| symbol == pinned) {
                wrong.push(format!("{file} does not export {pinned}"));
            }
        }
    }
    Ok(wrong)
}
