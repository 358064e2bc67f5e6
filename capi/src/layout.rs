//! The layouts that generated headers describe.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use bluebell::layout::{Description, Layout, Schema, SchemaError};

use crate::arguments::{need, text};
use crate::status::{Outcome, invalid};

/// A layout or a message set. `include/bluebell_layout.h` declares it for C.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_layout {
    /// What `layout!` takes, or null for a type that needs none.
    pub declarations: *const c_char,
    /// The type.
    pub name: *const c_char,
    /// Zero for a set, or to leave it unchecked.
    pub fingerprint: u64,
    /// Of the layout, or of a set's longest kind.
    pub size: usize,
}

/// What a schema reads is never freed, so each text is read once, whether or not it is sound.
static KNOWN: Mutex<BTreeMap<String, Declarations>> = Mutex::new(BTreeMap::new());

struct Declarations {
    schema: Result<Schema, SchemaError>,
    types: BTreeMap<String, Result<Description, SchemaError>>,
}

fn find(text: &str, name: &str) -> Result<Description, SchemaError> {
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let Declarations { schema, types } = known.entry(text.into()).or_insert_with(|| Declarations {
        schema: if text.is_empty() { Ok(Schema::default()) } else { text.parse() },
        types: BTreeMap::new(),
    });
    let schema = schema.as_ref().map_err(Clone::clone)?;
    types.entry(name.into()).or_insert_with(|| schema.find(name)).clone()
}

/// # Safety
///
/// The layout's pointers are null or texts.
pub(crate) unsafe fn describe(layout: Option<&bluebell_layout>) -> Outcome<Option<Description>> {
    let Some(layout) = layout else { return Ok(None) };
    // SAFETY: the caller vouches for both.
    let (declarations, name) =
        unsafe { (text(layout.declarations)?.unwrap_or_default(), need(text(layout.name)?)?) };
    let found = find(declarations, name)
        .map_err(|error| invalid(format_args!("the layout `{name}`: {error}")))?;
    if found.size() != layout.size || ![0, found.fingerprint()].contains(&layout.fingerprint) {
        return Err(invalid(format_args!(
            "`{name}` has another size or fingerprint than its declaration; generate its header again"
        )));
    }
    Ok(Some(found))
}

/// As [`describe`], with null for a direction that carries nothing.
///
/// # Safety
///
/// As there.
pub(crate) unsafe fn describe_or_nothing(layout: Option<&bluebell_layout>) -> Outcome<Description> {
    // SAFETY: the caller's promise is the same.
    Ok(unsafe { describe(layout)? }.unwrap_or(<()>::DESCRIPTION))
}

pub(crate) fn refuse_set(layout: Description) -> Outcome<Description> {
    layout.kinds().map_or(Ok(layout), |_| {
        Err(invalid(format_args!(
            "`{}` is a message set, and a layout is needed here",
            layout.name()
        )))
    })
}

pub(crate) fn check_size(size: usize, expected: usize) -> Outcome {
    if size == expected {
        Ok(())
    } else {
        Err(invalid(format_args!("a value of {size} bytes, where its layout has {expected}")))
    }
}
