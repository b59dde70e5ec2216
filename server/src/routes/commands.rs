//! Commands that are waited for, and sessions.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{
    Code, CommandOptions, Error, Peeked, Process, Result, RunRequest, Runner, SandboxSelector,
    SessionInfo, Sessions, Signal, StartOptions, Workload,
};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::access::reaches;
use crate::context::{Context, clip};
use crate::failure::invalid;
use crate::limits::MAX_OUTPUT;
use crate::table::{Nothing, Table, route};

const USUAL_SECONDS: u32 = 600;
const MAX_SECONDS: u32 = 86_400;
const POLL: Duration = Duration::from_millis(100);
/// A guest that has stalled does not end what it is told to kill.
const GRACE: Duration = Duration::from_secs(10);

pub(super) fn add_to(table: &mut Table) {
    table.add(
        route("POST /v1/sandboxes/{name}/exec run_command", "Run a command, and wait for it"),
        exec,
    );
    table.add(route("GET /v1/sessions list_sessions", "List the sessions of all sandboxes"), list);
    table.add(
        route(
            "POST /v1/sandboxes/{name}/sessions start_session",
            "Start an agent, a command or a shell in the background",
        ),
        start,
    );
    table.add(
        route(
            "GET /v1/sandboxes/{name}/sessions/{session} peek_session",
            "Read the end of a session's output",
        ),
        peek,
    );
    table.add(
        route(
            "DELETE /v1/sandboxes/{name}/sessions/{session} kill_session",
            "End a session with its processes",
        ),
        kill,
    );
}

/// With neither `command` nor `runner`, it is a shell.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NewSession {
    /// A program and its arguments, or the arguments of the `runner`.
    #[serde(deserialize_with = "words")]
    pub(super) command: Vec<String>,
    /// An agent, such as `claude`.
    pub(super) runner: Option<Runner>,
    pub(super) env: BTreeMap<String, String>,
    /// A name to find its session by.
    pub(super) label: Option<String>,
}

pub(super) fn words<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Vec::deserialize(input).map_err(|_| {
        D::Error::custom(r#"`command` is a list of strings, such as ["sh", "-c", "make test"]"#)
    })
}

impl NewSession {
    pub(super) fn request(self, context: &Context) -> Result<RunRequest> {
        let Self { command, runner, env, label } = self;
        let sandbox = SandboxSelector::Existing(Some(context.name()?));
        if env.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(invalid("a variable's name cannot be empty, or hold `=`"));
        }
        if command.iter().chain(env.keys()).chain(env.values()).any(|text| text.contains('\0')) {
            return Err(invalid("a command and its variables cannot hold a NUL"));
        }
        let workload = match runner {
            Some(_) => context
                .require_owner("start an agent with your login")
                .map(|()| Workload::Agent(runner))?,
            None if command.is_empty() => Workload::Shell,
            None => Workload::Program,
        };
        let command = CommandOptions {
            args: command.into_iter().map(Into::into).collect(),
            env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            at_top: true,
            with_agents: context.grant.is_none(),
            label,
            ..CommandOptions::default()
        };
        Ok(RunRequest { sandbox, start: StartOptions::default(), workload, command })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Command {
    /// A program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    stdin: String,
    /// By default, 600. Then its process group is killed.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    timeout_seconds: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Finished {
    /// As a shell would give it.
    exit_code: i32,
    /// Bytes that are not UTF-8 are replaced.
    stdout: String,
    stderr: String,
    timed_out: bool,
    /// One of the streams had more than 4 MiB.
    truncated: bool,
}

/// Reads all, and keeps one byte more than is allowed.
pub(super) fn collect(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let kept = stream.by_ref().take(MAX_OUTPUT as u64 + 1).read_to_end(&mut bytes);
    let _ = kept.and_then(|_| io::copy(&mut stream, &mut io::sink()));
    bytes
}

fn exec(
    context: &Context,
    Command { command, env, stdin: input, timeout_seconds }: Command,
) -> Result<Finished> {
    let seconds = timeout_seconds.unwrap_or(USUAL_SECONDS);
    if command.is_empty() || !(1..=MAX_SECONDS).contains(&seconds) {
        return Err(invalid(format!(
            "`command` needs a program, and `timeout_seconds` is from 1 to {MAX_SECONDS}"
        )));
    }
    let request = NewSession { command, env, ..NewSession::default() }.request(context)?;
    let Process { mut stdin, stdout, stderr, control, .. } =
        context.service().run(&context.call, request)?;
    if input.is_empty() {
        drop(stdin);
    } else {
        thread::spawn(move || stdin.write_all(input.as_bytes()));
    }
    let (done, ended) = mpsc::channel();
    let readers = [stdout, stderr].map(|stream| {
        let done = done.clone();
        thread::spawn(move || (collect(stream), done).0)
    });
    drop::<mpsc::Sender<()>>(done);
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let mut killed = None;
    while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        if killed.is_some_and(|time: Instant| time.elapsed() > GRACE) {
            return Err(Error::new(
                Code::TimedOut,
                "the command does not end, even when it is killed",
            )
            .hint("shut the sandbox down"));
        }
        if killed.is_none() && (Instant::now() > deadline || context.call.is_cancelled()) {
            control.signal(Signal::Kill);
            killed = Some(Instant::now());
        }
    }
    let ending = control.wait();
    control.finish();
    let [(stdout, is_cut), (stderr, is_cut_too)] =
        readers.map(|it| clip(&it.join().unwrap_or_default()));
    let exit_code = ending?.status().ok_or_else(Error::stopped)?;
    Ok(Finished {
        exit_code,
        stdout,
        stderr,
        timed_out: killed.is_some(),
        truncated: is_cut || is_cut_too,
    })
}

fn list(context: &Context, _: Nothing) -> Result<Sessions> {
    let mut all = context.service().sessions(&context.call, None)?;
    all.sessions.retain(|it| reaches(&context.grant, &it.sandbox));
    context.grant.iter().for_each(|_| drop(context.take_notices()));
    Ok(all)
}

/// The newest of the route's sandbox that has this id or label.
pub(super) fn find(context: &Context, session: &str) -> Result<SessionInfo> {
    let name = context.name()?;
    let mut all = context.service().sessions(&context.call, Some(&name))?.sessions.into_iter();
    all.rfind(|it| it.id == session || it.label.as_deref() == Some(session))
        .ok_or_else(|| Error::new(Code::NotFound, format!("{name} has no session {session:?}")))
}

fn start(context: &Context, session: NewSession) -> Result<SessionInfo> {
    let mut request = session.request(context)?;
    request.command.detached = true;
    let Process { session, control, .. } = context.service().run(&context.call, request)?;
    let ending = control.wait();
    control.finish();
    ending.and_then(|_| find(context, &session.unwrap_or_default()))
}

fn peek(context: &Context, _: Nothing) -> Result<Peeked> {
    context.service().peek(&context.call, &find(context, context.parameter("session"))?.id)
}

fn kill(context: &Context, _: Nothing) -> Result<SessionInfo> {
    context.service().kill(&context.call, &find(context, context.parameter("session"))?.id)
}
