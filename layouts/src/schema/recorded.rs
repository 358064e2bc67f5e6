//! Declarations from a record, which lists each version's fields. The fingerprints prove the result.

use std::collections::BTreeMap;
use std::format;
use std::string::{String, ToString};
use std::vec::Vec;

use super::{Schema, SchemaError};
use crate::entry::{Entries, Entry, Line};

/// A field: its offset, its name and its type.
type Listed<'r> = (usize, &'r str, &'r str);

pub(super) fn read(record: &str) -> Result<Schema, SchemaError> {
    let stray = |(line, text): (usize, &str)| {
        SchemaError::new(Some(line), format!("`{text}` is no part of a record"))
    };
    let entries: Vec<_> =
        Entries::new(record.trim_start_matches('\u{feff}')).map_err(stray)?.collect();
    let mut fingerprints = BTreeMap::new();
    for entry in &entries {
        let name = type_of(entry);
        if *fingerprints.entry((name, entry.version)).or_insert(entry.fingerprint)
            != entry.fingerprint
        {
            let problem =
                format!("two layouts are named `{}`; rename one, or record them apart", entry.name);
            return Err(SchemaError::new(None, problem));
        }
    }
    let (mut declarations, mut kinds) = (BTreeMap::new(), BTreeMap::<_, String>::new());
    for versions in entries.chunk_by(|older, newer| {
        (older.name, older.kind) == (newer.name, newer.kind) && older.version < newer.version
    }) {
        let newest = &versions[versions.len() - 1];
        declare(versions, &mut declarations);
        if let Some((kind, tag)) = newest.kind {
            kinds
                .entry(newest.owner)
                .or_default()
                .push_str(&format!("{kind}({}) = {tag}, ", type_of(newest)));
        }
    }
    declarations.extend(
        kinds.into_iter().map(|(set, kinds)| (set.into(), format!("enum {set} {{ {kinds} }}"))),
    );
    let text: String = declarations.into_values().collect();
    let remedy = "list nested layouts in the record too, or use the declarations";
    let schema: Schema = text.parse().map_err(|error: SchemaError| {
        SchemaError::new(None, format!("{}. For a record, {remedy}", error.problem))
    })?;
    for entry in &entries {
        if schema.find(&type_of(entry))?.at(entry.version).fingerprint() != entry.fingerprint {
            let problem = format!(
                "the fields of `{}` do not give its fingerprint, so the record has been edited, or does not say enough; {remedy}",
                entry.name
            );
            return Err(SchemaError::new(None, problem));
        }
    }
    Ok(schema)
}

fn type_of(entry: &Entry<'_>) -> String {
    if entry.name == "Text" { format!("Text<{}>", entry.size) } else { entry.name.into() }
}

fn fields<'r>(entry: &Entry<'r>) -> Vec<Listed<'r>> {
    let field = |line| {
        if let Line::Field { offset, name, type_name } = line {
            Some((offset, name, type_name))
        } else {
            None
        }
    };
    entry.lines().filter_map(field).collect()
}

fn declare(versions: &[Entry<'_>], declarations: &mut BTreeMap<String, String>) {
    let (newest, listed) =
        (&versions[versions.len() - 1], versions.iter().map(fields).collect::<Vec<_>>());
    let mut body = String::new();
    for field @ &(offset, name, type_name) in &listed[listed.len() - 1] {
        // It is as old as the versions that have had it, without a break.
        let since = listed
            .iter()
            .rposition(|fields| fields.binary_search(field).is_err())
            .map_or(0, |index| index + 1);
        if since > 0 {
            let reserve = listed[since - 1]
                .iter()
                .rfind(|older| older.0 <= offset)
                .filter(|_| offset < versions[since - 1].size);
            let within = reserve.map(|(_, name, type_name)| {
                format!(", within = {name}: {}", spelled(type_name, newest, declarations))
            });
            body +=
                &format!("#[since({}{})] ", versions[since].version, within.unwrap_or_default());
        }
        body += &format!("{name}: {}, ", spelled(type_name, newest, declarations));
    }
    let (name, slot) =
        (newest.name, newest.slot.map(|slot| format!(", slot = {slot}")).unwrap_or_default());
    if !body.is_empty() {
        declarations.insert(
            name.into(),
            format!("struct {name} where line = {}{slot} {{ {body} }}", newest.line),
        );
    } else if let Some(inner) =
        bare(newest).filter(|inner| inner != name && !["Text", "Flag"].contains(&name))
    {
        declarations.entry(name.into()).or_insert_with(|| named(name, &inner, newest));
    }
}

/// What a newtype or an enum with no fields is made of. A record says so only by the fingerprint.
fn bare(entry: &Entry<'_>) -> Option<String> {
    let scalars =
        ["u8", "u16", "u32", "u64", "u128", "i8", "i16", "i32", "i64", "i128", "f32", "f64"];
    let is_it = |name: &String| {
        Schema::default().find(name).is_ok_and(|it| it.fingerprint() == entry.fingerprint)
    };
    let forms = |name: &str| {
        let bytes = name[1..].parse::<usize>().unwrap_or(8) / 8;
        [name.to_string(), format!("[{name}; {}]", entry.size / bytes)]
    };
    scalars.into_iter().flat_map(forms).find(is_it).filter(|_| !entry.name.starts_with('['))
}

fn named(name: &str, inner: &str, entry: &Entry<'_>) -> String {
    let mut values = Vec::new();
    for line in entry.lines() {
        if let Line::Value { owner, name: variant, value, .. } = line
            && owner == name
            && !values.iter().any(|&(known, _)| known == variant)
        {
            values.push((variant, value));
        }
    }
    let values: String =
        values.iter().map(|(variant, value)| format!("{variant} = {value}, ")).collect();
    if values.is_empty() {
        format!("struct {name}({inner});")
    } else {
        format!("enum {name}: {inner} {{ {values} }}")
    }
}

/// Turns such as `[u8; 2] ([Side; 2])` into `[Side; 2]`, and declares `Side`.
fn spelled(
    type_name: &str,
    entry: &Entry<'_>,
    declarations: &mut BTreeMap<String, String>,
) -> String {
    let Some((plain, full)) = type_name.strip_suffix(')').and_then(|rest| rest.split_once(" ("))
    else {
        return type_name.into();
    };
    let (arrays, rest) = full.split_at(full.len() - full.trim_start_matches('[').len());
    let (name, lens) = rest.split_at(rest.find(';').unwrap_or(rest.len()));
    let inner =
        plain.strip_prefix(arrays).and_then(|inner| inner.strip_suffix(lens)).unwrap_or(plain);
    match (name, inner.strip_prefix("[u8; ").and_then(|len| len.strip_suffix(']'))) {
        ("Text", Some(len)) => return format!("{arrays}Text<{len}>{lens}"),
        ("Flag", _) => {}
        _ => _ = declarations.entry(name.into()).or_insert_with(|| named(name, inner, entry)),
    }
    full.into()
}
