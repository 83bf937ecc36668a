//! Messages about a name that matches nothing, or too much.

use std::collections::BTreeSet;

use slipway_driver::{Error, ErrorKind, Result};

/// A message goes into the report of each request that it fails, and a cloud can have thousands of images.
const MAX_BYTES: usize = 600;

/// Says that a name is unknown, as in "there is no flavor tiny; the cloud has large, small".
pub fn unknown(what: &str, name: &str, owner: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    format!("there is no {what} {name}; {owner} has {}", some_of(known))
}

/// Sorted, so that the same fault has the same words and is logged once.
pub fn some_of(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let names = BTreeSet::from_iter(names.into_iter().map(|name| printable(name.as_ref())));
    let mut bytes = 0;
    let shown = Vec::from_iter(names.iter().map(String::as_str).take_while(|name| {
        bytes += name.len() + ", ".len();
        bytes <= MAX_BYTES
    }));
    match names.len() - shown.len() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Keeps a cloud's text on its line of the log.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Picking one of several would let whoever shares a namesake with the project decide.
pub fn at_most_one<'a>(what: &str, name: &str, ids: Vec<&'a str>) -> Result<Option<&'a str>> {
    if ids.len() > 1 {
        let message = format!("several {what}s are named {name}; give one of the ids {}", some_of(ids));
        return Err(Error::new(ErrorKind::Never, message));
    }
    Ok(ids.first().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_sorted_and_bounded() {
        assert_eq!(unknown("flavor", "x", "it", ["b\n", "a", "a"]), "there is no flavor x; it has a, b ");
        assert_eq!(some_of([""; 0]), "none");
        let many = some_of((0..5000).map(|number| format!("image-{number:04}")));
        assert!(many.ends_with("image-0049 and 4950 more"), "{many}");
    }
}
