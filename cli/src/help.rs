//! The top page of `--help`, with the commands grouped by task, and help with a misspelt one.

use clap::error::ContextKind;
use clap::{Command, CommandFactory};

use crate::args::Cli;

const USAGE: &str = "clawk [OPTIONS] [COMMAND] [-- <ARGS>...]";
const GROUPS: [(&str, &str); 7] = [
    ("Work in a sandbox", "run attach mcp"),
    ("Review and undo", "diff checkpoint rollback accept held fork"),
    ("Manage sandboxes", "list status logs create up down pause resume snapshot destroy"),
    ("Network and credentials", "network policy forward ssh-agent auth"),
    ("Tickets", "work worktree pr"),
    ("Configure", "mod apply update completions"),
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
    error.get(ContextKind::SuggestedSubcommand).is_some().then_some(error)
}

#[cfg(test)]
mod tests {
    use super::*;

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
