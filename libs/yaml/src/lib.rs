//! Reads YAML as PyYAML does, and keeps each value's place.
//!
//! [`read`] loads a document and hands its root [`Section`] to a function that asks for the keys it knows.
//! A fault does not stop that function: it becomes a [`Finding`], so that one run reports them all. Whatever
//! nobody asked for is then reported as a stray key.

mod field;
mod finding;
mod hints;
mod include;
mod load;
mod node;
mod report;
mod scalar;
mod schema;
mod section;
#[cfg(test)]
mod tests;

pub use field::{Field, FromYaml};
pub use finding::{Finding, Severity};
pub use hints::suggestion;
pub use include::{Included, read_bytes, read_text};
pub use load::{MAX_BYTES, MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_VALUES, documents};
pub use report::MAX_FINDINGS;
use report::Report;
pub use schema::schema;
pub use section::{Names, Section};

/// Reads a document whose top level is a mapping, or blank. The value is `None` if any finding is an error.
///
/// The findings come in the order of the file.
pub fn read<T>(file_name: &str, text: &str, reader: impl FnOnce(&Section) -> T) -> (Option<T>, Vec<Finding>) {
    let report = Report::new(file_name);
    let value = run(&report, text, reader).filter(|_| report.errors() == 0);
    let mut findings = report.finish();
    hints::name_no_break_spaces(file_name, text, &mut findings);
    (value, findings)
}

fn run<T>(report: &Report, text: &str, reader: impl FnOnce(&Section) -> T) -> Option<T> {
    match load::load(text) {
        Ok(root) => Section::root(Field::root(root, report)).map(|root| reader(&root)),
        Err(fault) => {
            report.add(Severity::Error, true, fault.place, "", fault.message);
            None
        }
    }
}
