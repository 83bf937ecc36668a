//! Finds and loads `clouds.yaml` and its companions.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;
use slipway_yaml::{Finding, MAX_BYTES, Section, Severity};

static EXCLUDED: OnceLock<PathBuf> = OnceLock::new();

/// Keeps the process's search for OpenStack's files from taking this one, which is Slipway's own `secure.yaml`.
pub fn exclude_file(path: &Path) {
    EXCLUDED.get_or_init(|| path.to_owned());
}

/// All that a search for a cloud depends on.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// Environment variables.
    pub variables: BTreeMap<String, String>,
    /// Where to look for files, in order.
    pub directories: Vec<PathBuf>,
    /// Passed over in those directories, by whatever path it is reached.
    pub excluded: Option<PathBuf>,
}

/// A file that was found. Every scalar in it is text, as written, so that a password `0123` stays that.
pub(super) struct File {
    pub path: PathBuf,
    pub content: Value,
}

impl Surroundings {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::with_usual_directories(std::env::vars_os().filter_map(text).collect())
    }

    pub(super) fn with_usual_directories(variables: BTreeMap<String, String>) -> Self {
        let mut this = Self { variables, directories: Vec::new(), excluded: EXCLUDED.get().cloned() };
        let user = this.variable("XDG_CONFIG_HOME").map(PathBuf::from);
        let home = this.variable("HOME").map(|home| Path::new(home).join(".config"));
        let system = std::env::split_paths(this.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg"));
        let roots = user.into_iter().chain(home).chain(system).chain(["/etc".into()]);
        this.directories = [".".into()].into_iter().chain(roots.map(|root| root.join("openstack"))).collect();
        this
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The first that exists: the file that `variable` names, or one called `stem` in a directory.
    pub(super) fn load(&self, stem: &str, variable: Option<&str>) -> Result<Option<File>, String> {
        let usual = self.directories.iter().flat_map(|directory| {
            ["yaml", "yml", "json"].map(|extension| directory.join(stem).with_extension(extension))
        });
        let excluded = self.excluded.as_ref().and_then(|path| path.canonicalize().ok());
        let usual = usual.filter(|path| excluded.is_none() || path.canonicalize().ok() != excluded);
        for path in variable.and_then(|name| self.variable(name)).map(PathBuf::from).into_iter().chain(usual)
        {
            match read(&path) {
                Ok(text) => return Ok(Some(File { content: parse(&path.to_string_lossy(), &text)?, path })),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                // A daemon often starts in a directory that it may not enter.
                Err(_) if !path.exists() => {}
                Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
            }
        }
        Ok(None)
    }

    /// Where [`Self::load`] looks for `clouds.yaml`, in words.
    pub(super) fn places(&self) -> String {
        let directories = self.directories.iter().map(|directory| directory.to_string_lossy());
        let named = self.variable("OS_CLIENT_CONFIG_FILE").map(Into::into);
        Vec::from_iter(named.into_iter().chain(directories)).join(", ")
    }
}

fn read(path: &Path) -> std::io::Result<String> {
    // Enough for the parser to see that a file is too large.
    std::io::read_to_string(std::fs::File::open(path)?.take(MAX_BYTES as u64 + 1))
}

pub(super) fn parse(name: &str, text: &str) -> Result<Value, String> {
    let (content, findings) = slipway_yaml::read(name, text, mapping);
    content.ok_or_else(|| {
        let errors = findings.into_iter().filter(|finding| finding.severity == Severity::Error);
        Vec::from_iter(errors.map(|error| without_secrets(error, text).to_string())).join("; ")
    })
}

/// The parser may quote what it stumbled over, such as a password that starts with `!` or `&`.
fn without_secrets(mut finding: Finding, text: &str) -> Finding {
    let line = text.lines().nth(finding.line.saturating_sub(1)).unwrap_or_default();
    if super::SECRETS.iter().any(|key| line.contains(key)) {
        finding.message =
            "this line is no valid YAML; check its indentation, and put the secret in quotes".into();
    }
    finding
}

fn mapping(root: &Section) -> Value {
    root.ignore_rest();
    root.to_texts()
}

/// Lays `upper` over `lower`. Mappings are merged at every depth, and all else is replaced.
pub(super) fn overlay(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                overlay(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Object(_), Value::Null) => {}
        (lower, upper) => *lower = upper,
    }
}
