//! The errors of `config-validate` that a launcher can run with, such as a misspelt key.
//!
//! A start ignores them, since Nodepool's does. A reload must add none: `max_servers` would lift a pool's limit.

use std::collections::HashMap;

use anyhow::ensure;
use slipway_yaml::{Finding, Severity};

pub fn is_error(finding: &Finding) -> bool {
    finding.gated && finding.severity != Severity::Note
}

/// Fails with the errors among the `new` findings that the `running` ones lack.
pub fn ensure_no_new_error(running: &[Finding], new: &[Finding]) -> anyhow::Result<()> {
    let added = new_findings(running, new, is_error);
    ensure!(added.is_empty(), added.join("\n"));
    Ok(())
}

/// The `wanted` findings that `new` has more of than `running`. It cannot be told which of several alike is the new one.
pub fn new_findings(running: &[Finding], new: &[Finding], wanted: impl Fn(&Finding) -> bool) -> Vec<String> {
    let mut surplus = HashMap::<String, i64>::new();
    for (findings, sign) in [(new, 1), (running, -1)] {
        findings
            .iter()
            .filter(|it| wanted(it))
            .for_each(|it| *surplus.entry(identity(it)).or_default() += sign);
    }
    new.iter().filter(|it| wanted(it) && surplus[&identity(it)] > 0).map(Finding::to_string).collect()
}

/// The finding without its line and its places in lists, which an unrelated edit shifts.
fn identity(Finding { path, message, .. }: &Finding) -> String {
    let text = format!("{path}: {message}");
    text.split('[').map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DRIVERS;
    use crate::config::{Text, Texts};

    fn findings(pools: &str) -> Vec<Finding> {
        let contents = format!("providers: [{{name: p, driver: kubernetes, pools: [{pools}]}}]");
        Texts { main: Text { name: "f".into(), contents }, secure: None }.parse(DRIVERS, &[]).1
    }

    #[test]
    fn an_old_error_may_move_but_not_multiply() {
        let running = findings("{name: a, colour: red}");
        for (pools, is_taken) in [
            ("{name: a}", true),
            ("{name: b},\n {name: a, colour: blue}", true),
            ("{name: a, colour: red}, {name: b, colour: red}", false),
            ("{name: a, max_servers: 1}", false),
        ] {
            assert_eq!(ensure_no_new_error(&running, &findings(pools)).is_ok(), is_taken, "{pools}");
        }
    }
}
