//! `slipway resource-template`.

use std::process::ExitCode;

use anyhow::Context;
use serde_json::Value;
use slipway_driver::{HIDDEN, Part};
use slipway_launcher::Setup;
use slipway_model::text::line;

use super::sample::{Choice, Chosen};
use crate::cli::{Format, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Show the variables that the label's templates can use
    #[arg(long)]
    print_vars: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: &Args, config: &Setup) -> anyhow::Result<ExitCode> {
    let Chosen { key, provider, backend, launch, .. } = args.choice.among(config)?;
    let settings = &backend.settings;
    if args.print_vars {
        let mut variables = settings.variables(&launch);
        // Any of the label's `vars` may be what goes into its Secret.
        let shows_all = |parts: Vec<Part>| parts.iter().all(|part| !part.body.to_string().contains(HIDDEN));
        if let Some(Value::Object(vars)) =
            variables.get_mut("vars").filter(|_| !settings.preview(&launch).is_ok_and(shows_all))
        {
            vars.values_mut()
                .filter(|it| !it.is_number() && !it.is_boolean())
                .for_each(|it| *it = HIDDEN.into());
        }
        print(if args.format.json { variables.to_string() } else { yaml(&variables)? })?;
        return Ok(ExitCode::SUCCESS);
    }
    let parts = settings.preview(&launch).with_context(|| format!("label {} of {key}", launch.label))?;
    if args.format.json {
        print(Value::from_iter(parts.into_iter().map(|part| part.body)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut lines = vec![line(&format!("# Label {} of {key} ({})", launch.label, provider.driver))];
    if parts.is_empty() {
        lines.push("# Nothing is sent: its nodes exist already.".to_owned());
    }
    for part in parts {
        lines.push("---".to_owned());
        lines.extend(part.file.map(|file| line(&format!("# {file}"))));
        lines.push(yaml(&part.body)?);
    }
    print(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn yaml(value: &Value) -> anyhow::Result<String> {
    let text = serde_saphyr::to_string(value)?;
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn odd_text_is_read_back_as_it_was() {
        let odd = [
            "0000000007",
            "0600",
            "yes",
            "on",
            "1:30",
            "1_000",
            "~",
            "2024-01-01",
            "a: b\n---\n",
            "\u{1b}[2J",
            "<<",
            "=",
        ];
        for text in odd {
            let written = yaml(&json!({"it": [text]})).unwrap() + "\n";
            let (read, _) = slipway_yaml::read("f", &written, |root| root.get::<Value>("it"));
            assert_eq!(read.flatten(), Some(json!([text])), "{written}");
            assert!(!written.contains('\u{1b}'));
        }
    }
}
