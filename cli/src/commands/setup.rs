//! `clawk setup`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use clawk_api::{Answer, Code, Error, Preferences, Question, Result, RunnerInfo};
use clawk_message::Context;

use super::{auth, ssh};
use crate::client::Client;
use crate::output::notice;
use crate::terminal::Terminal;

fn agrees(client: &Client, question: &str) -> Result<bool> {
    let answer = client.call.ask(Question::Confirm(question.into())).ok_or_else(|| {
        Error::new(
            Code::ApprovalRequired,
            "setup asks questions, and there is no terminal to ask on",
        )
        .hint("run it in one, or pass --yes to take all that needs no login")
    })?;
    Ok(answer == Answer::Yes)
}

/// Before the first agent that a user starts on a terminal. `--yes` is about that start alone.
pub fn offer(client: &Client) -> Result<()> {
    let Client { service, call, .. } = client;
    let can_ask = Terminal::is_available() && io::stderr().is_terminal() && !call.caller.approves;
    if !can_ask || service.preferences(call)?.is_some() {
        return Ok(());
    }
    if agrees(
        client,
        "Run `clawk setup` first? It can bring your agents' settings along, and sign you in.",
    )? {
        return setup(client);
    }
    notice("you are not asked again; `clawk setup` works at any time");
    service.setup(call, Some(Preferences::default())).map(drop)
}

pub fn setup(client: &Client) -> Result<()> {
    let Client { service, call, .. } = client;
    let runners = service.setup(call, None)?;
    let used: Vec<_> =
        runners.iter().filter(|it| it.has_settings).map(|it| it.name.name()).collect();
    let found = if used.is_empty() {
        "You have none yet.".into()
    } else {
        format!("You have some for {}.", used.join(", "))
    };
    let preferences = Preferences {
        agent_settings: agrees(
            client,
            &format!(
                "Copy your agents' instructions, settings, skills, plugins and MCP servers into every\n\
             sandbox, and let it reach those servers? Credentials stay on this machine. {found}"
            ),
        )?,
        auto_forward: agrees(
            client,
            "Have new sandboxes forward the ports that they listen on to localhost?",
        )?,
        standby: agrees(
            client,
            "Keep a spare VM for a few minutes after each start, so that the next is faster?",
        )?,
    };
    let runners = service.setup(call, Some(preferences))?;
    if let Err(error) = add_ssh_entry(client) {
        notice(error.hint("`clawk ssh-config` prints the entry, for you to add"));
    }
    for runner in runners
        .iter()
        .filter(|it| it.has_settings || (used.is_empty() && it.name == Default::default()))
    {
        if preferences.agent_settings && runner.has_settings && !runner.is_downloaded {
            service.update_runner(call, &runner.name).map(drop).unwrap_or_else(notice);
        }
        sign_in(client, runner)?;
    }
    notice("that is set up; run `clawk setup` again to change it");
    Ok(())
}

fn sign_in(client: &Client, runner: &RunnerInfo) -> Result<()> {
    let name = &runner.name;
    if runner.is_signed_in || !runner.has_login {
        return Ok(());
    }
    if !client.call.caller.approves
        && agrees(client, &format!("Sign in to {name} now, once for all sandboxes?"))?
    {
        match auth::login(client, name.clone(), Vec::new()) {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(error) => notice(error),
        }
    }
    notice(format_args!("`clawk auth login {name}` signs you in to {name}"));
    Ok(())
}

fn add_ssh_entry(client: &Client) -> Result<()> {
    let Some(folder) = client.call.caller.user_home.as_ref().map(|home| home.join(".ssh")) else {
        return Ok(());
    };
    let path = folder.join("config");
    let entry = ssh::entry(client)?;
    let old = fs::read(&path).unwrap_or_default();
    let has_entry =
        String::from_utf8_lossy(&old).lines().any(|line| entry.lines().next() == Some(line.trim()));
    if has_entry
        || !agrees(
            client,
            "Add an entry to ~/.ssh/config, so that ssh and editors reach NAME.clawk?",
        )?
    {
        return Ok(());
    }
    let gap = if old.is_empty() { "" } else { "\n" };
    let append = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        writeln!(File::options().append(true).create(true).mode(0o600).open(&path)?, "{gap}{entry}")
    };
    Ok(append().context(format_args!("write {}", path.display()))?)
}
