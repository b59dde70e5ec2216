//! The top page of `--help`, with the commands grouped by task, and help with a misspelt one.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, Parser};
use clawk_api::Runner;
use clawk_message::sanitize;

use crate::args::{Cli, Command as Subcommand};

const USAGE: &str = "clawk [OPTIONS] [COMMAND] [-- <ARGS>...]";
const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "fish"];
/// Words that other tools have, and what to type for each. The nearest spelling would mislead.
const SYNONYMS: [(&str, &str); 15] = [
    ("start", "clawk up"),
    ("stop", "clawk down"),
    ("restart", "clawk down && clawk up"),
    ("sessions", "clawk ps"),
    ("exec", "clawk run -- COMMAND"),
    ("rm", "clawk destroy"),
    ("undo", "clawk rollback"),
    ("allow", "clawk network allow HOST:PORT"),
    ("block", "clawk network block HOST"),
    ("prune", "clawk system prune"),
    ("login", "clawk auth login RUNNER"),
    ("build", "clawk image build"),
    ("commit", "clawk image commit TAG"),
    ("mount", "clawk share add FOLDER"),
    ("namespace", "clawk apply -f FILE"),
];
const GROUPS: [(&str, &str); 9] = [
    ("Work in a sandbox", "run attach ssh cp share mcp serve"),
    ("Run many agents", "ui ps peek kill try"),
    ("Review and undo", "diff checkpoint rollback accept held fork"),
    ("Manage sandboxes", "list status events logs create up down pause resume snapshot destroy"),
    ("Run elsewhere", "remote move"),
    ("Network and credentials", "network policy forward ssh-agent auth"),
    ("Tickets", "work worktree pr"),
    ("Configure", "setup init reload mod apply ssh-config update completions"),
    ("Maintain this machine", "doctor image kernel system debug version"),
];

/// clap has no headings for subcommands, so its list is hidden and the template has ours.
pub fn grouped() -> Command {
    let root = Cli::command();
    let heading = *root.get_styles().get_header();
    let literal = *root.get_styles().get_literal();
    let mut list = String::new();
    for (title, names) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for command in names.split(' ').filter_map(|name| root.find_subcommand(name)) {
            let about = command.get_about().unwrap_or_default();
            list += &format!("  {literal}{:11}{literal:#}  {about}", command.get_name());
            list.extend(command.get_visible_aliases().map(|alias| format!(" [alias: {alias}]")));
            list.push('\n');
        }
        list.push('\n');
    }
    root.mut_subcommands(|command| command.hide(true)).override_usage(USAGE).help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{{all-args}}{{after-help}}"
    ))
}

/// The error for a misspelt command, with the nearest that exists. clap gives that only where no
/// positional argument could be meant, so the agent's arguments are made an option here.
pub fn unknown_command() -> Option<clap::Error> {
    let root = Cli::command().mut_arg("args", |args| args.last(false).long("args").hide(true));
    let error = root.override_usage(USAGE).try_get_matches().err()?;
    (error.kind() == ErrorKind::InvalidSubcommand).then_some(error)
}

/// The error for a line that did not parse, if it is plain what was meant.
pub fn line_to_type(words: &[OsString]) -> Option<clap::Error> {
    let first = words.first()?.to_str()?;
    let synonym = SYNONYMS.iter().find(|(word, _)| *word == first);
    let is_plain = |word: &OsString| !word.as_encoded_bytes().starts_with(b"-");
    let advice = match synonym {
        Some((_, line)) => format!("there is no command '{first}'; type `{line}`"),
        None if first == "try" && words[1..].iter().all(is_plain) => {
            "the prompt is one argument, so put it in quotes".into()
        }
        None if first == "diff" && words[1..].iter().all(is_plain) => {
            "to compare two sandboxes, type `clawk diff ONE --against OTHER`; put `--` before paths"
                .into()
        }
        None => format!("that is not how clawk takes it; type `{}`", as_run(first, words)?),
    };
    Some(clap::Error::raw(ErrorKind::UnknownArgument, sanitize(advice) + "\n"))
}

/// Mends a line that lacks only `run` or `--`, as `clawk shell` and `clawk run ls -l` do.
fn as_run(first: &str, words: &[OsString]) -> Option<String> {
    let is_runner = |name: &str| name == "shell" || Runner::BUILT_IN.contains(&name);
    let is_program = |name: &str| !name.starts_with('-') && !is_runner(name);
    let line = ["clawk", "run"].map(OsString::from).into_iter().chain(words.iter().cloned());
    let (start, rest) = match Cli::try_parse_from(line).ok().and_then(|cli| cli.command) {
        _ if first == "run" && is_program(words.get(1)?.to_str()?) => ("clawk run --", &words[1..]),
        _ if first == "run" && words.get(1)? == "-d" && is_program(words.get(2)?.to_str()?) => {
            ("clawk run -d --", &words[2..])
        }
        _ if SHELLS.contains(&first) => ("clawk run --", words),
        // Without a runner's name, `run` would take what follows `--` for a program.
        Some(Subcommand::Run(run)) if run.runner.is_none() && !run.args.is_empty() => {
            ("clawk run claude", words)
        }
        Some(Subcommand::Run(run)) if run.runner.as_deref().is_none_or(is_runner) => {
            ("clawk run", words)
        }
        _ => return None,
    };
    let rest = rest.iter().map(|word| word.to_str()).collect::<Option<Vec<_>>>()?;
    Some(format!("{start} {}", shlex::try_join(rest).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_whose_meaning_is_plain_gets_the_line_to_type() {
        let advice = |line: &str| {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            line_to_type(&words)
                .map(|error| error.to_string().split('`').nth(1).unwrap().to_owned())
        };
        assert_eq!(advice("shell").unwrap(), "clawk run shell");
        assert_eq!(
            advice("--isolated -- --resume").unwrap(),
            "clawk run claude --isolated -- --resume"
        );
        assert_eq!(advice("--memory 2G codex").unwrap(), "clawk run --memory 2G codex");
        assert_eq!(advice("bash -l").unwrap(), "clawk run -- bash -l");
        assert_eq!(advice("run ls -la").unwrap(), "clawk run -- ls -la");
        assert_eq!(advice("run -d ls -la").unwrap(), "clawk run -d -- ls -la");
        assert_eq!(advice("restart").unwrap(), "clawk down && clawk up");
        assert_eq!(advice("stauts"), None);
        assert_eq!(advice("--colour"), None);
    }

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let root = Cli::command();
        let mut shown: Vec<_> =
            root.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name).collect();
        let mut listed: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.split(' ')).collect();
        shown.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, shown);
    }
}
