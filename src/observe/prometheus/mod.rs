//! `/metrics`: the totals of what has happened, and gauges of what is.

mod gauges;
mod totals;

pub(super) use self::gauges::{Program, gauges};
pub use self::totals::Totals;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The value of `label` for all labels that no pool offers. A request can name anything, and each would be a series.
const UNKNOWN_LABEL: &str = "(unknown)";

type Labels = Vec<(&'static str, String)>;

fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}
