//! Reads YAML as PyYAML does, and keeps each value's place.
//!
//! [`read`] loads a document and hands its root [`Section`] to a function that asks for the keys it knows.
//! A fault does not stop that function: it becomes a [`Finding`], so that one run reports them all. Whatever
//! nobody asked for is then reported as a stray key.

mod field;
mod finding;
mod load;
mod node;
mod report;
mod scalar;
mod section;
#[cfg(test)]
mod tests;

pub use field::{Field, FromYaml};
pub use finding::{Finding, Severity};
pub use load::{MAX_BYTES, MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_VALUES};
pub use section::Section;

use report::Report;

/// Reads a document whose top level is a mapping, or blank. The value is `None` if any finding is an error.
///
/// The findings come in the order of the file.
pub fn read<T>(file_name: &str, text: &str, reader: impl FnOnce(&Section) -> T) -> (Option<T>, Vec<Finding>) {
    let report = Report::new(file_name);
    let value = match load::load(text) {
        Ok(root) => Section::root(Field::root(root, &report)).map(|root| reader(&root)),
        Err(fault) => {
            report.add(Severity::Error, fault.place, "", fault.message);
            None
        }
    };
    (value.filter(|_| report.errors() == 0), report.finish())
}
