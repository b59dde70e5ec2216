//! `clawk ps`, `peek` and `kill`.

use clap::Subcommand;
use clawk_api::{Result, SandboxName, SessionInfo, SessionState};

use crate::args::Format;
use crate::client::Client;
use crate::output::{self, notice};

const MAX_COMMAND: usize = 60;

#[derive(Subcommand)]
pub enum Command {
    /// List the agents and terminals, and whether each works, waits for you or has exited
    Ps {
        /// Only those of this sandbox
        name: Option<SandboxName>,
        #[command(flatten)]
        format: Format,
    },
    /// Print a session's screen, or the end of its output
    Peek {
        /// The session's id or label
        #[arg(value_name = "ID")]
        session: String,
        /// How many lines to print at most
        #[arg(short = 'n', long, value_name = "N", default_value_t = 60)]
        lines: usize,
        #[command(flatten)]
        format: Format,
    },
    /// End sessions, or take those that have exited off the list
    Kill {
        /// Their ids or labels
        #[arg(required = true, value_name = "ID")]
        sessions: Vec<String>,
    },
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Ps { name, format } => {
            format.print(service.sessions(call, name.as_ref())?, |reply| {
                let header = ["ID", "LABEL", "SANDBOX", "STATE", "ATTACHED", "STARTED", "COMMAND"];
                output::table_with_header(header, reply.sessions.into_iter().map(row))
            })
        }
        Command::Peek { session, lines, format } => {
            let mut peeked = service.peek(call, &session)?;
            let all: Vec<_> = peeked.text.lines().collect();
            peeked.text = all[all.len().saturating_sub(lines)..]
                .iter()
                .flat_map(|line| [line.trim_end(), "\n"])
                .collect();
            format.print(peeked, |peeked| output::write(peeked.text.as_bytes()))
        }
        Command::Kill { sessions } => sessions.iter().try_for_each(|session| {
            let SessionInfo { id, sandbox, .. } = service.kill(call, session)?;
            notice(format_args!("{id} in {sandbox} has ended"));
            Ok(())
        }),
    }
}

fn row(session: SessionInfo) -> [String; 7] {
    let state = match session.exit_code {
        Some(code) => format!("exited ({code})"),
        None if session.asleep && session.state != SessionState::Exited => {
            format!("{} (asleep)", output::name_of(session.state))
        }
        None => output::name_of(session.state),
    };
    let more = if session.command.chars().count() > MAX_COMMAND { "…" } else { "" };
    [
        session.id,
        session.label.unwrap_or("-".into()),
        session.sandbox.to_string(),
        state,
        if session.attached { "yes" } else { "no" }.into(),
        session.started,
        format!("{:.MAX_COMMAND$}{more}", session.command),
    ]
}
