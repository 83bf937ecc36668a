//! `slipway config-validate`.

use std::process::ExitCode;

use slipway_yaml::Severity;

use crate::launcher::Loader;

/// Stricter than the daemon in one way: a key that nothing reads is an error.
pub fn run(loader: &Loader) -> anyhow::Result<ExitCode> {
    let (_, findings) = loader.files.read()?.parse(loader.drivers, &loader.environment);
    let mut valid = true;
    for finding in findings {
        let severity = if finding.stray { Severity::Error } else { finding.severity };
        valid &= severity != Severity::Error;
        eprintln!("{severity}: {finding}");
    }
    Ok(if valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
