//! Likely causes of a fault.

use std::sync::LazyLock;

use regex::Regex;

use crate::report::shorten;
use crate::{Finding, MAX_FINDINGS, Severity};

/// Finds a no-break space in the indentation, after a list's dash, or after a key's colon.
static NO_BREAK_SPACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:[ -]*|(?:[ -]*|[^#]*?[{,] *)[\w./-]+: *)([\u{a0}\u{2007}\u{202f}])")
        .expect("the pattern is a constant")
});

/// "; did you mean x?" for the known word that is nearest, or nothing if none is near.
pub fn suggestion(word: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    let word = shorten(word).to_lowercase();
    let distances = known.into_iter().map(|known| {
        let known = known.as_ref();
        (strsim::osa_distance(&word, &shorten(known).to_lowercase()), known.to_owned())
    });
    let nearest = distances.filter(|(distance, _)| *distance <= (word.len() / 3).min(3)).min();
    nearest.map(|(_, nearest)| format!("; did you mean {nearest}?")).unwrap_or_default()
}

/// Text that is pasted from a web page has these. They look right, and the fault shows somewhere else or not at
/// all. So they weigh as much as the file's worst finding, but never refuse a file by themselves.
pub(crate) fn name_no_break_spaces(file: &str, text: &str, findings: &mut Vec<Finding>) {
    let severity = findings.iter().map(|finding| finding.severity).fold(Severity::Warning, Ord::max);
    let gated = findings.iter().any(|finding| finding.gated);
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.is_ascii());
    let spaces =
        lines.filter_map(|(line, written)| Some((line, written, NO_BREAK_SPACE.captures(written)?.get(1)?)));
    for (line, written, space) in spaces.take(MAX_FINDINGS) {
        findings.push(Finding {
            severity,
            file: file.to_owned(),
            line,
            column: written[..space.start()].chars().count() + 1,
            path: String::new(),
            message: "this is a no-break space, which YAML reads as text; type a plain space".to_owned(),
            gated,
        });
    }
    findings.sort_by_key(|finding| finding.line);
}
