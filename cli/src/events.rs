//! A request's events: output on stdout, and notices, progress and questions on the terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use clawk_api::{Answer, Error, Event, Question, Result};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::termios::{QueueSelector, tcflush};

use crate::output;

const WITH_TOTAL: &str = "{prefix} [{bar:24}] {bytes}/{total_bytes} {elapsed} {wide_msg}";
const WITHOUT_TOTAL: &str = "{spinner} {prefix} {elapsed} {wide_msg}";

#[derive(Default)]
pub struct Renderer {
    bar: Mutex<Option<ProgressBar>>,
    write_error: OnceLock<Error>,
}

impl Renderer {
    pub fn render(&self, event: Event) -> Option<Answer> {
        let bar = || self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Notice(text) => match bar().as_ref() {
                Some(bar) => bar.suspend(|| output::notice(text)),
                None => output::notice(text),
            },
            Event::Output(bytes) => {
                _ = output::write(&bytes).map_err(|error| self.write_error.set(error))
            }
            Event::HookOutput(text) => _ = io::stderr().write_all(text.as_bytes()),
            Event::TaskStarted { name, total_bytes } => *bar() = start_task(name, total_bytes),
            Event::TaskAdvanced(bytes) => bar().iter().for_each(|bar| bar.inc(bytes)),
            Event::TaskDetail(line) => bar().as_ref()?.set_message(line),
            Event::TaskFinished => bar().take()?.finish_and_clear(),
            Event::Question(Question::Confirm(question)) => return confirm(&question),
            Event::Question(Question::Connection { host, port }) => {
                return ask_about(&format!("{host}:{port}"));
            }
            Event::Question(Question::Request { host, request, reason, rule }) => {
                let lasting =
                    format!("Always and block are about every request that '{rule}' matches.");
                return ask_about(&format!("{request} to {host}: {reason}\n{lasting}\n"));
            }
        }
        None
    }

    /// Fails if some output could not be written.
    pub fn finish(&self) -> Result<()> {
        self.write_error.get().cloned().map_or(Ok(()), Err)
    }
}

/// A bar on a terminal, and one plain line elsewhere.
fn start_task(name: String, total_bytes: Option<u64>) -> Option<ProgressBar> {
    let bar = total_bytes.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
    if !io::stderr().is_terminal() || bar.is_hidden() {
        output::notice(name);
        return None;
    }
    let template = if total_bytes.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL };
    bar.set_style(ProgressStyle::with_template(template).ok()?.progress_chars("=> "));
    bar.set_prefix(name);
    bar.enable_steady_tick(Duration::from_millis(120));
    Some(bar)
}

fn prompt(text: &str) -> Option<String> {
    write!(io::stderr(), "{text}").ok()?;
    Some(io::stdin().lines().next()?.ok()?.trim().to_lowercase())
}

fn confirm(question: &str) -> Option<Answer> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    let is_yes = matches!(prompt(&format!("{question} [y/N] ")).as_deref(), Some("y" | "yes"));
    Some(if is_yes { Answer::Yes } else { Answer::No })
}

/// `None` at the end of input.
fn ask_about(what: &str) -> Option<Answer> {
    // What was typed before the question is no answer to it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    let choices = [
        ("deny", Answer::No),
        ("once", Answer::Yes),
        ("always", Answer::Always),
        ("block", Answer::Never),
    ];
    loop {
        let line = prompt(&format!("{what}  allow [o]nce, [a]lways, [d]eny, or [b]lock? [d] "))?;
        if let Some((_, answer)) = choices.iter().find(|(word, _)| word.starts_with(&line)) {
            return Some(*answer);
        }
    }
}
