//! `slipway config-validate`.

#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use serde_json::{Value, json};
use slipway_yaml::{Finding, Severity, suggestion};

use crate::config::{Files, Loader, Texts};

/// Characters shown on each side of a finding's column.
const REACH: usize = 100;
/// In lower case, the keys whose values are secret, or parts of such keys.
const SECRET_KEYS: &[&str] = &[
    "password",
    "passwd",
    "secret",
    "securevalue",
    "storageaccountkey",
    "custom-data",
    "user-data",
    "userdata",
];

#[derive(clap::Args)]
pub struct Args {
    /// Fail on warnings too, such as those for faults that Nodepool's validator misses
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A finding, with the severity that it has for the validator.
struct Verdict {
    finding: Finding,
    snippet: Option<Snippet>,
}

/// A line as it is written, and so without values from the environment.
struct Snippet {
    text: String,
    /// Characters before the finding's column.
    offset: usize,
}

pub fn run(args: &Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let mut texts = Files { secure: None, ..loader.files.clone() }.read()?;
    let mut unreadable = None;
    if let Some(path) = &loader.files.secure {
        // A gate may well lack the secure file, since Nodepool's validator never opens it.
        match loader.files.read() {
            Ok(both) => texts = both,
            Err(error) => {
                let (severity, file, message) =
                    (Severity::Error, path.display().to_string(), format!("{error:#}"));
                let path = String::new();
                unreadable =
                    Some(Finding { severity, file, line: 1, column: 1, path, message, gated: false });
            }
        }
    }
    let (_, mut findings) = texts.parse(loader.drivers, &loader.environment);
    findings.extend(unreadable);
    let verdicts = judge(findings, &texts, args.strict);
    let valid = verdicts.iter().all(|verdict| verdict.finding.severity != Severity::Error);
    if args.json {
        super::print(
            json!({"valid": valid, "findings": Value::from_iter(verdicts.iter().map(Verdict::json))}),
        )?;
    } else {
        // A reader that has seen enough must not change the exit status.
        let _ = verdicts.iter().try_for_each(|verdict| writeln!(std::io::stderr(), "{verdict}"));
    }
    Ok(if valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Unless `strict`, only what fails Nodepool's validator is an error, so that a site's gate stays green.
fn judge(findings: Vec<Finding>, texts: &Texts, strict: bool) -> Vec<Verdict> {
    let contents = texts.main.contents.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = Vec::from_iter(contents.split(['\n', '\r']));
    let verdict = |mut finding: Finding| {
        finding.severity = match finding.severity {
            Severity::Note => Severity::Note,
            _ if finding.gated || strict => Severity::Error,
            Severity::Warning => Severity::Warning,
            Severity::Error => {
                finding.message.push_str(" (the launcher refuses this file)");
                Severity::Warning
            }
        };
        // No line of the secure file is shown.
        let up_to_line = lines.get(..finding.line.max(1)).filter(|_| finding.file == texts.main.name);
        let line = up_to_line.filter(|lines| !may_end_in_secret(lines)).and_then(<[_]>::last);
        let snippet =
            line.filter(|line| !line.trim().is_empty()).map(|line| Snippet::new(line, finding.column));
        Verdict { finding, snippet }
    };
    findings.into_iter().map(verdict).collect()
}

/// Whether the last line has a secret key, however it is spelt, or is indented below one. The file may not parse, so its
/// text has to tell.
fn may_end_in_secret(lines: &[&str]) -> bool {
    let mut depth = usize::MAX;
    let mut is_outer = |line: &&&str| {
        let indent = line.len() - line.trim_start().len();
        let is_outer = indent < depth && indent < line.len();
        depth = if is_outer { indent } else { depth };
        is_outer
    };
    let mut outer = lines.iter().rev().filter(|line| is_outer(line)).map(|line| line.to_lowercase());
    let is_misspelt = |word: &str| !suggestion(word, SECRET_KEYS).is_empty();
    outer.any(|line| {
        let mut keys = line
            .rsplit(':')
            .skip(1)
            .filter_map(|it| it.split([' ', '{', ',', '"', '\'']).rfind(|it| !it.is_empty()));
        SECRET_KEYS.iter().any(|key| line.contains(key)) || keys.any(is_misspelt)
    })
}

impl Snippet {
    fn new(line: &str, column: usize) -> Self {
        let before = column.saturating_sub(1);
        let offset = before.min(REACH);
        let shown = line.chars().skip(before - offset).take(offset + REACH);
        Self { text: shown.map(|c| if c.is_control() { ' ' } else { c }).collect(), offset }
    }
}

impl Verdict {
    fn json(&self) -> Value {
        let Finding { severity, file, line, column, path, message, .. } = &self.finding;
        json!({
            "severity": severity.to_string(),
            "file": file,
            "line": line,
            "column": column,
            "path": path,
            "message": message,
            "snippet": self.snippet.as_ref().map(|snippet| &snippet.text),
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.finding.severity, self.finding)?;
        let Some(Snippet { text, offset }) = &self.snippet else { return Ok(()) };
        write!(f, "\n{:>5} | {text}\n{:>5} | {}^", self.finding.line, "", " ".repeat(*offset))
    }
}
