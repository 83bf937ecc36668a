//! `slipway completions` and `slipway manpage`.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, print};

pub fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "slipway", &mut script);
    print(String::from_utf8(script)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// One page for all commands. clap_mangen would refer to a page for each.
pub fn manpage() -> anyhow::Result<ExitCode> {
    let command = Cli::command();
    let (man, mut roff) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut roff)?;
    man.render_name_section(&mut roff)?;
    man.render_synopsis_section(&mut roff)?;
    man.render_description_section(&mut roff)?;
    man.render_options_section(&mut roff)?;
    let mut page = String::from_utf8(roff)? + ".SH COMMANDS\n";
    describe_commands(&command, "slipway", &mut page)?;
    print(page.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

fn describe_commands(parent: &clap::Command, prefix: &str, page: &mut String) -> anyhow::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = format!("{prefix} {}", command.get_name());
        let (man, mut roff) = (Man::new(command.clone().bin_name(&name).disable_help_flag(true)), Vec::new());
        man.render_synopsis_section(&mut roff)?;
        man.render_description_section(&mut roff)?;
        man.render_options_section(&mut roff)?;
        *page += &format!(".SS {}\n", name.replace('-', "\\-"));
        for line in String::from_utf8(roff)?.lines() {
            match line {
                ".SH DESCRIPTION" => *page += ".PP\n",
                heading if heading.starts_with(".SH") => {}
                line => page.extend([line, "\n"]),
            }
        }
        describe_commands(command, &name, page)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_has_help() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{}: {}", command.get_name(), argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
