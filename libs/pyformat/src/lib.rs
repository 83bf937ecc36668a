//! Python's format strings, filled from JSON.
//!
//! A [`Template`] gives what `str.format` gives for one keyword argument. It differs in two ways: only the
//! argument itself has attributes, so a template cannot reach into Python's internals, and sizes are limited.

mod notation;
mod number;
mod spec;
mod template;
#[cfg(test)]
mod tests;

pub use notation::{repr, to_str};
pub use template::{Argument, Template};

/// The largest width or precision in a format spec.
pub const MAX_WIDTH: usize = 1024;
/// The size of a template as written. Each field may cost a walk through the whole argument.
pub const MAX_TEMPLATE: usize = 4 << 10;
/// The most that a filled template may hold, in bytes.
pub const MAX_OUTPUT: usize = 64 << 10;

/// Why a template is not valid, or does not suit its argument.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn fail<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(Error(message.into()))
}
