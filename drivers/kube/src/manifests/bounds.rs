//! Bounds on a template's values, where the engine's fuel sets none.
//!
//! Fuel pays for making a list, but a list may be lazy or hold another many times over. Writing it out then
//! takes any amount of time and memory, so it is measured first.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use slipway_yaml::MAX_DEPTH;

/// The largest size of a rendered file. The API server stores no object much larger.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// One for each instruction, and for each 64 bytes that a template makes.
const FUEL: u64 = 200_000;
const BYTES_PER_FUEL: usize = 64;
const WIDEST_INDENT: usize = 16;

pub(super) fn too_large() -> String {
    format!("the file renders to more than {} MiB", MAX_BYTES >> 20)
}

pub(super) fn refusal(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

pub(super) fn impose(environment: &mut Environment) {
    environment.set_fuel(Some(FUEL));
    // A namespace lets a loop double a list with each turn, and lets a value hold itself.
    environment.remove_global("namespace");
    // These write out whatever they are given.
    environment.remove_global("debug");
    environment.remove_filter("pprint");
    environment.add_filter("string", |state: &State, value: &Value| {
        pay_for(state, value)?;
        filters::string(state, value)
    });
    environment.add_filter("tojson", tojson);
}

fn tojson(state: &State, value: &Value, indent: Option<Value>, named: Kwargs) -> Result<Value, Error> {
    let indent = indent.or(named.get("indent")?);
    if indent.as_ref().and_then(Value::as_usize) > Some(WIDEST_INDENT) {
        return Err(refusal(format!("an indent may be at most {WIDEST_INDENT}")));
    }
    pay_for(state, value)?;
    filters::tojson(value, indent, named)
}

fn pay_for(state: &State, value: &Value) -> Result<(), Error> {
    let mut bytes = 0;
    measure(value, 0, &mut bytes)?;
    state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)
}

/// Adds about what `value` takes as indented text to `bytes`, and gives up as soon as that is too much.
pub(super) fn measure(value: &Value, depth: usize, bytes: &mut usize) -> Result<(), Error> {
    *bytes += 1 + depth + value.as_str().map_or(0, str::len);
    if *bytes > MAX_BYTES {
        return Err(refusal(too_large()));
    }
    if depth > MAX_DEPTH {
        return Err(refusal(format!("a value has more than {MAX_DEPTH} levels of nesting")));
    }
    if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        for item in value.try_iter()? {
            measure(&item, depth + 1, bytes)?;
            if value.kind() == ValueKind::Map {
                measure(&value.get_item(&item)?, depth + 1, bytes)?;
            }
        }
    }
    Ok(())
}
