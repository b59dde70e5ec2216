//! `clawk try`.

use std::process::ExitCode;

use clap::Args;
use clawk_api::{Attempt, Attempts, Code, Result, Runner, SandboxName, TryRequest};
use clawk_message::Context;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::args::{Format, Shape};
use crate::client::Client;
use crate::output::{self, notice};

const DEFAULT_COUNT: u8 = 3;
const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub struct Try {
    /// What the agents are to do
    #[arg(required_unless_present = "clean")]
    prompt: Option<String>,
    /// The number of attempts [default: one for each of several runners, or else 3]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u8>,
    /// The agent; give several, and they take turns [default: the sandbox's]
    #[arg(long, value_name = "RUNNER")]
    runner: Vec<Runner>,
    /// A shell command that judges each attempt by its status, such as "make test"
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// The sandbox to fork [default: this directory's]
    #[arg(long)]
    name: Option<SandboxName>,
    /// Destroy the attempts instead; their work can still be accepted for 7 days
    #[arg(long, conflicts_with_all = ["prompt", "count", "runner", "check"])]
    clean: bool,
    /// With --clean: leave this one
    #[arg(long, value_name = "NAME", requires = "clean")]
    keep: Vec<SandboxName>,
    #[command(flatten)]
    format: Format,
}

/// It fails if no attempt has succeeded.
pub fn attempt(client: &Client, args: Try) -> Result<ExitCode> {
    let Client { service, call, .. } = client;
    let Try { prompt, count, runner: runners, check, name, keep, format, .. } = args;
    let Some(prompt) = prompt else {
        let removed = service.discard_attempts(call, name.as_ref(), &keep)?;
        notice(format_args!("destroyed {} attempt(s)", removed.len()));
        format
            .print(json!({ "removed": removed }), |_| removed.iter().try_for_each(output::line))?;
        return Ok(ExitCode::SUCCESS);
    };
    let several = u8::try_from(runners.len()).ok().filter(|&count| count > 1);
    let count = count.or(several).unwrap_or(DEFAULT_COUNT);
    let start = client.start_options(&Shape::default());
    // Until the sandbox is up, a signal ends this process at once, and there is nothing to stop.
    let selector = match name {
        Some(_) => clawk_api::SandboxSelector::Existing(name),
        None => clawk_api::SandboxSelector::Any(None),
    };
    let mut request = TryRequest { sandbox: None, start, count, runners, prompt, check };
    request.check_limits()?;
    request.sandbox = Some(service.up(call, &selector, &request.start)?);
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, call.cancel.clone()).context("catch signals")?;
    }
    let attempts = match service.attempt(call, request) {
        Err(error) if error.code == Code::Cancelled && !format.json => {
            notice(error);
            return Ok(INTERRUPTED.into());
        }
        outcome => outcome?,
    };
    let has_winner = attempts.attempts.iter().any(has_succeeded);
    format.print(attempts, table)?;
    Ok(if has_winner { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn has_succeeded(attempt: &Attempt) -> bool {
    attempt.error.is_none() && attempt.check_exit_code.or(attempt.exit_code) == Some(0)
}

fn table(Attempts { attempts, .. }: Attempts) -> Result<()> {
    let status = |code, good: &str| match code {
        None => "-".into(),
        Some(0) => good.into(),
        Some(code) => format!("failed ({code})"),
    };
    let row = |it: &Attempt| {
        let seconds = it.seconds.round();
        [
            it.sandbox.to_string(),
            it.runner.to_string(),
            status(it.exit_code, "done"),
            status(it.check_exit_code, "passed"),
            format!("{}:{:02}", (seconds / 60.0).floor(), seconds % 60.0),
            format!("{} file(s)", it.files_changed),
        ]
    };
    output::table_with_header(
        ["SANDBOX", "RUNNER", "AGENT", "CHECK", "TIME", "CHANGES"],
        attempts.iter().map(row),
    )?;
    for attempt in &attempts {
        attempt.error.iter().for_each(|error| notice(format_args!("{}: {error}", attempt.sandbox)));
    }
    let Some(best) = attempts.iter().find(|it| has_succeeded(it)).or(attempts.first()) else {
        return Ok(());
    };
    let name = &best.sandbox;
    let other = attempts.iter().find(|it| it.sandbox != *name);
    let mut steps = vec![
        (format!("peek {name}.agent"), "what its agent said"),
        (format!("diff {name}"), "what it changed"),
    ];
    steps.extend(
        best.check_session
            .as_ref()
            .map(|_| (format!("peek {name}.check"), "what its check printed")),
    );
    steps.extend(other.map(|it| (format!("diff {name} --against {}", it.sandbox), "compare two")));
    steps.extend([
        (format!("attach {name}"), "go on there"),
        (format!("accept {name}"), "bring its work home"),
        ("try --clean".into(), "destroy the attempts"),
    ]);
    let width = steps.iter().map(|(command, _)| command.chars().count()).max().unwrap_or(0);
    let lines: String =
        steps.iter().map(|(command, what)| format!("\n  clawk {command:width$}  {what}")).collect();
    notice(format_args!("next:{lines}"));
    Ok(())
}
