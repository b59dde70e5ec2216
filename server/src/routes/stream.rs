//! A command's streams or its terminal, over a WebSocket.

use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequest, Request};
use clawk_api::{Code, Error, Process, ProcessControl, Result, Runner, Signal, Terminal, Workload};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::{interval, timeout};

use super::commands::{NewSession, find, words};
use crate::context::Context;
use crate::failure::invalid;
use crate::limits::MAX_BODY;
use crate::table::{Nothing, Outcome, Table, blocking, parse_body, route};

const PROTOCOL: &str = "clawk";
const START_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(15);
/// How many messages may wait in each direction.
const BACKLOG: usize = 8;
/// The first byte of a binary message from the server.
const STDOUT: u8 = 1;
const STDERR: u8 = 2;

pub(super) fn add_to(table: &mut Table) {
    let line = "GET /v1/sandboxes/{name}/stream open_stream";
    let described = table.add_raw(
        route(line, "Open a WebSocket to a command, a terminal or a session"),
        json!({}),
        upgrade,
    );
    described["responses"]["101"] =
        json!({ "description": "The manual's page on the API describes the messages." });
}

/// The client's first message.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Start {
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
    runner: Option<Runner>,
    env: std::collections::BTreeMap<String, String>,
    label: Option<String>,
    /// Return to the session with this id or label.
    session: Option<String>,
    terminal: Option<Size>,
}

#[derive(Clone, Copy, Deserialize)]
struct Size {
    rows: u16,
    columns: u16,
}

/// Its later text messages. A binary one is input.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Order {
    CloseStdin,
    Signal { signal: Signal },
    Resize(Size),
}

fn text(value: Value) -> Message {
    Message::Text(value.to_string().into())
}

async fn upgrade(context: Context, _: Nothing, request: Request) -> Outcome {
    blocking(&context, |it| it.service().status(&it.call, Some(&it.name()?), true)).await?;
    let permit = context.server.limits.stream()?;
    let upgrade = WebSocketUpgrade::from_request(request, &()).await;
    let upgrade = upgrade
        .map_err(|why| Error::new(Code::Usage, format!("this route is a WebSocket: {why}")))?;
    let upgrade = upgrade.protocols([PROTOCOL]).max_message_size(MAX_BODY).max_frame_size(MAX_BODY);
    Ok(upgrade.on_upgrade(async move |mut socket| {
        let _permit = permit;
        let last = match serve(&context, &mut socket).await {
            Ok(Some(exit_code)) => {
                json!({ "type": "exit", "exit_code": exit_code, "notices": context.take_notices() })
            }
            Ok(None) => json!({ "type": "detached" }),
            Err(error) => {
                json!({ "type": "error", "error": error, "notices": context.take_notices() })
            }
        };
        let _ = timeout(START_TIMEOUT, async {
            socket.send(text(last)).await.and(socket.close().await)
        })
        .await;
    }))
}

fn run(context: &Context, start: Start) -> Result<Process> {
    let Start { command, runner, env, label, session, terminal } = start;
    let mut request = NewSession { command, runner, env, label }.request(context)?;
    request.command.terminal =
        terminal.map(|Size { rows, columns }| Terminal { rows, columns, separate_stderr: false });
    if terminal.is_some() {
        // The server's own terminal, if it has one, is not the client's.
        request.command.env.insert(0, ("TERM".into(), "xterm-256color".into()));
    }
    if let Some(session) = session {
        terminal.ok_or_else(|| invalid("a session needs `terminal`, with `rows` and `columns`"))?;
        request.workload = Workload::Session(find(context, &session)?.id);
    }
    context.service().run(&context.call, request)
}

fn pass_on(mut stream: Box<dyn Read + Send>, kind: u8, output: Sender<Bytes>) {
    thread::spawn(move || {
        let mut buffer = vec![kind; 32 << 10];
        while let Ok(len @ 1..) = stream.read(&mut buffer[1..])
            && output.blocking_send(Bytes::copy_from_slice(&buffer[..=len])).is_ok()
        {}
    });
}

/// Returns the exit code, unless the command is detached. When the client goes, dropping the control
/// hangs the command up, or detaches its session.
async fn serve(context: &Context, socket: &mut WebSocket) -> Result<Option<i32>> {
    let Ok(Some(Ok(Message::Text(first)))) = timeout(START_TIMEOUT, socket.recv()).await else {
        return Err(invalid("the first message must be JSON text that says what to run"));
    };
    let start = parse_body(first.as_bytes())?;
    let Process { mut stdin, stdout, stderr, control, session, .. } =
        blocking(context, |context| run(context, start)).await?;
    let (input, mut pending) = mpsc::channel::<Bytes>(BACKLOG);
    thread::spawn(
        move || while pending.blocking_recv().is_some_and(|it| stdin.write_all(&it).is_ok()) {},
    );
    let (sender, mut output) = mpsc::channel(BACKLOG);
    pass_on(stdout, STDOUT, sender.clone());
    pass_on(stderr, STDERR, sender);

    let (mut to_client, from_client) = socket.split();
    let outward = async {
        to_client
            .send(text(
                json!({ "type": "started", "session": session, "notices": context.take_notices() }),
            ))
            .await?;
        let mut pings = interval(PING_INTERVAL);
        loop {
            let message = tokio::select! {
                bytes = output.recv() => match bytes {
                    Some(bytes) => Message::Binary(bytes),
                    None => return Ok::<_, axum::Error>(()),
                },
                _ = pings.tick() => Message::Ping(Bytes::new()),
            };
            to_client.send(message).await?;
        }
    };
    tokio::select! {
        sent = outward => if sent.is_err() { return Ok(None) },
        outcome = take_input(from_client, input, &control) => return outcome.map(|()| None),
        error = context.token_deleted() => return Err(error),
    }
    let finish = move || (control.wait(), control.finish()).0;
    let ending = tokio::task::spawn_blocking(finish).await.map_err(|_| Error::stopped())?;
    Ok(ending?.status())
}

/// Returns when the client has gone.
async fn take_input(
    mut messages: impl StreamExt<Item = Result<Message, axum::Error>> + Unpin,
    input: Sender<Bytes>,
    control: &Arc<dyn ProcessControl>,
) -> Result<()> {
    let mut input = Some(input);
    while let Some(message) = messages.next().await {
        match (message.map_err(|why| invalid(format!("the WebSocket has failed: {why}")))?, &input)
        {
            // A command need not read all of its input.
            (Message::Binary(bytes), Some(input)) => _ = input.send(bytes).await,
            (Message::Text(order), _) => match parse_body(order.as_bytes())? {
                Order::CloseStdin => input = None,
                Order::Signal { signal } => control.signal(signal),
                Order::Resize(Size { rows, columns }) => control.resize(rows, columns),
            },
            _ => {}
        }
    }
    Ok(())
}
