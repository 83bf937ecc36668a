//! `%(NODEPOOL_NAME)`: plain replacement of text, before the file is read as YAML.

use std::collections::BTreeMap;

use slipway_yaml::{Finding, MAX_BYTES, MAX_FINDINGS, Severity};

use super::Text;

const PREFIX: &str = "NODEPOOL_";
const NOT_SET: &str = "is not set";
const TOKEN_START: &str = "%(NODEPOOL_";
/// A shorter value is no secret, and would match parts of ordinary words.
const SHORTEST_HIDDEN: usize = 6;

#[derive(Default)]
pub(super) struct Substituted {
    pub text: String,
    /// The lines that held a token, in order.
    edits: Vec<Edit>,
    /// A warning for each token that is left.
    unset: Vec<Finding>,
    /// The values that findings must not quote, each with its token.
    hidden: BTreeMap<String, String>,
}

/// One line as written, which became `1 + added` lines.
struct Edit {
    written_line: usize,
    new_line: usize,
    added: usize,
    /// The column of the first token. Later columns have moved, so this stands for them.
    column: usize,
}

/// One pass for each variable, so a token in a value is replaced only if its variable comes later.
pub(super) fn substitute(file: &Text, environment: &[(String, String)]) -> Result<Substituted, Finding> {
    let variables: Vec<_> = environment
        .iter()
        .filter(|(name, _)| name.starts_with(PREFIX))
        .map(|(name, value)| (format!("%({name})"), unix_lines(value)))
        .collect();
    let mut result = Substituted::default();
    let mut lines_added = 0;
    for (line, written) in (1..).zip(unix_lines(&file.contents).split_inclusive('\n')) {
        let Some((before, _)) = written.split_once(TOKEN_START) else {
            result.text.push_str(written);
            continue;
        };
        let column = before.chars().count() + 1;
        let finding = |severity, message| Finding {
            severity,
            file: file.name.clone(),
            line,
            column,
            path: String::new(),
            message,
            gated: severity == Severity::Error,
        };
        let mut text = written.to_owned();
        for (token, value) in &variables {
            let count = text.matches(token).count();
            if result.text.len() + text.len() - count * token.len() + count * value.len() > MAX_BYTES {
                let message =
                    format!("with {token} replaced, the file is larger than {} MiB", MAX_BYTES >> 20);
                return Err(finding(Severity::Error, message));
            }
            if count > 0 && value.trim().len() >= SHORTEST_HIDDEN {
                result.hidden.entry(value.trim().to_owned()).or_insert_with(|| token.clone());
            }
            text = text.replace(token, value);
        }
        let unset = leftovers(&text).map(|name| format!("the environment variable {PREFIX}{name} {NOT_SET}"));
        let room = MAX_FINDINGS - result.unset.len();
        result.unset.extend(unset.take(room).map(|message| finding(Severity::Warning, message)));
        let added = text.matches('\n').count() - usize::from(written.ends_with('\n'));
        result.edits.push(Edit { written_line: line, new_line: line + lines_added, added, column });
        result.text.push_str(&text);
        lines_added += added;
    }
    Ok(result)
}

impl Substituted {
    /// Gives findings the places and the tokens of the file as written, and adds the variables that are not set.
    pub fn relocate(self, mut findings: Vec<Finding>) -> Vec<Finding> {
        for finding in &mut findings {
            // Backwards, so that a value goes before one that it starts with.
            for (value, token) in self.hidden.iter().rev() {
                finding.message = finding.message.replace(value, token);
                finding.path = finding.path.replace(value, token);
            }
            let earlier = &self.edits[..self.edits.partition_point(|edit| edit.new_line <= finding.line)];
            let Some(edit) = earlier.last() else { continue };
            let below = finding.line - edit.new_line;
            finding.line = edit.written_line + below.saturating_sub(edit.added);
            if below <= edit.added && (below > 0 || finding.column > edit.column) {
                finding.column = edit.column;
            }
        }
        findings.splice(..0, self.unset);
        findings.sort_by_key(|finding| finding.line);
        // A token that is left is the likely cause of an error on its line, so the error names it.
        findings.dedup_by(|next, unset| {
            let is_cause = unset.message.ends_with(NOT_SET) && unset.severity == Severity::Warning;
            let explained = is_cause && next.severity == Severity::Error && next.line == unset.line;
            if explained {
                *unset = Finding { message: format!("{}: {}", unset.message, next.message), ..next.clone() };
            }
            explained
        });
        findings
    }
}

/// YAML's three kinds of line break are one to its parser, and have to be one here for lines to match.
fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The names, without [`PREFIX`], of the tokens that stand before any comment.
fn leftovers(text: &str) -> impl Iterator<Item = &str> {
    let live = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    live.flat_map(|line| line.split(" #").next())
        .flat_map(|line| line.split(TOKEN_START).skip(1))
        .filter_map(|rest| Some(rest.split_once(')')?.0))
}
