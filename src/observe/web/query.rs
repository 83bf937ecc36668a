//! What the status page's routes are asked.

use std::ops::Range;

use slipway_model::text::short;
use slipway_planner::explain::Term;

use super::Request;

/// The rows in one answer.
pub const PAGE_SIZE: usize = 50;

pub struct Query {
    /// What is looked for, from `?id=` or `?find=`.
    pub term: Option<Term>,
    /// The rows that are wanted, from `?offset=`.
    pub part: Range<usize>,
}

impl Query {
    pub fn of(request: &Request) -> Self {
        let pairs = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let value =
            |keys: &[&str]| pairs.clone().find(|(key, _)| keys.contains(&&**key)).map(|(_, value)| value);
        let offset =
            value(&["offset"]).and_then(|offset| offset.parse::<u32>().ok()).unwrap_or_default() as usize;
        let term = value(&["id", "find"])
            .map(|typed| Term::new(&short(&typed)))
            .filter(|term| !term.id().is_empty());
        Self { term, part: offset..offset + PAGE_SIZE }
    }
}
