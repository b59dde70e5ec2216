//! The calls on processes and terminals.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clawk_api::Result;
use clawk_guest::errand::{Description, Launch, Order, Pairs, Report, Selector, Stream, Task};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Answer, Call};
use super::{Visit, collect};
use crate::failure::invalid;

/// The fields that the calls have between them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Request {
    process: Process,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
    input: Input,
    signal: Value,
    /// The first message of a stream of input, and each later one.
    start: Option<Box<Request>>,
    data: Option<Box<Request>>,
}

/// One to start, or one that runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    cmd: String,
    args: Vec<String>,
    envs: Pairs,
    cwd: Option<String>,
    pid: Option<u32>,
    tag: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

/// In base64.
#[derive(Default, Deserialize)]
struct Input {
    #[serde(default, alias = "pty")]
    stdin: String,
}

impl Input {
    fn bytes(&self) -> Result<Vec<u8>> {
        BASE64_STANDARD
            .decode(&self.stdin)
            .map_err(|why| invalid(format!("the input is no base64: {why}")))
    }
}

impl Request {
    pub(super) fn launch(self) -> Launch {
        let Process { cmd, args, envs, cwd, .. } = self.process;
        Launch {
            description: Description {
                program: cmd,
                args,
                env: envs,
                directory: cwd,
                tag: self.tag,
            },
            usual_env: Pairs::new(),
            terminal: self.pty.map(|Terminal { size }| (size.rows, size.cols)),
            has_stdin: self.stdin != Some(false),
            timeout: None,
        }
    }

    fn steer(&self, order: Order) -> Result<Task> {
        let Process { pid, tag, .. } = &self.process;
        let selector = pid.map(Selector::Pid).or(tag.clone().map(Selector::Tag));
        Ok(Task::Steer(selector.ok_or_else(|| invalid("the request names no process"))?, order))
    }

    fn signal(&self) -> Result<i32> {
        match (self.signal.as_str(), self.signal.as_i64()) {
            (Some("SIGNAL_SIGKILL"), _) | (_, Some(9)) => Ok(9),
            (Some("SIGNAL_SIGTERM"), _) | (_, Some(15)) => Ok(15),
            _ => Err(invalid("the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")),
        }
    }
}

pub(super) fn describe(
    pid: u32,
    Description { program, args, env, directory, tag }: &Description,
) -> Value {
    json!({ "pid": pid, "tag": tag, "config": { "cmd": program, "args": args, "envs": env, "cwd": directory } })
}

fn event(report: Option<Report>) -> Value {
    let event = match report {
        Some(Report::Process(pid, _)) => json!({ "start": { "pid": pid } }),
        Some(Report::Output(stream, bytes)) => {
            let name = match stream {
                Stream::Stdout => "stdout",
                Stream::Stderr => "stderr",
                Stream::Terminal => "pty",
            };
            json!({ "data": { name: BASE64_STANDARD.encode(bytes) } })
        }
        Some(Report::Ended(status)) => {
            let status = ExitStatus::from_raw(status);
            let text = status
                .code()
                .map_or_else(|| status.to_string(), |code| format!("exit status {code}"));
            json!({ "end": {
                "exitCode": status.code().unwrap_or(-1),
                "exited": status.code().is_some(),
                "status": text,
                "error": (!status.success()).then_some(&text),
            } })
        }
        _ => json!({ "keepalive": {} }),
    };
    json!({ "event": event })
}

fn usual_env(Visit { name, lease, .. }: &Visit) -> Pairs {
    let ours = [
        ("E2B_SANDBOX", "true"),
        ("E2B_SANDBOX_ID", name.as_str()),
        ("E2B_TEMPLATE_ID", &lease.template),
    ];
    ours.into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .chain(lease.env.clone())
        .collect()
}

pub(super) async fn call(mut call: Call) -> Result<Answer> {
    let request: Request = call.first().await?;
    let visit = call.visit.clone();
    let task = match call.method.as_str() {
        "List" => {
            return Ok(Answer::One(json!({ "processes": visit.ask(Task::ListProcesses).await? })));
        }
        "Start" => {
            let launch =
                Launch { usual_env: usual_env(&visit), timeout: call.timeout, ..request.launch() };
            return Ok(Answer::Many(visit.start(Task::Start(launch)).await?, event));
        }
        "Connect" => {
            return Ok(Answer::Many(visit.start(request.steer(Order::Follow)?).await?, event));
        }
        "SendInput" | "StreamInput" => return feed(call, request).await,
        "SendSignal" => request.steer(Order::Signal(request.signal()?)),
        "CloseStdin" => request.steer(Order::CloseStdin),
        "Update" => {
            let Size { rows, cols } =
                request.pty.ok_or_else(|| invalid("the request has no size"))?.size;
            request.steer(Order::Resize(rows, cols))
        }
        _ => Err(call.unknown()),
    };
    visit.ask(task?).await.map(|_| Answer::One(json!({})))
}

async fn feed(mut call: Call, first: Request) -> Result<Answer> {
    let bytes = first.input.bytes()?;
    let errand =
        call.visit.start(first.start.as_deref().unwrap_or(&first).steer(Order::Feed)?).await?;
    let mut listens = errand.feed(&bytes).await;
    while listens
        && first.start.is_some()
        && let Some(Request { data, .. }) = call.next().await?
    {
        listens = errand.feed(&data.unwrap_or_default().input.bytes()?).await;
    }
    errand.end_input().await;
    collect(errand).await.map(|_| Answer::One(json!({})))
}
