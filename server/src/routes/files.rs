//! Reading and writing a guest's files, in bounded memory.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use clawk_api::{Code, Ending, Error, FileAccess, Process, ProcessControl, Result, Signal};
use clawk_message::sanitize;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::commands::collect;
use crate::context::Context;
use crate::failure::invalid;
use crate::limits::MAX_UPLOAD;
use crate::table::{Outcome, Reply, Table, blocking, check_length, reply, route, too_large};

const OCTETS: &str = "application/octet-stream";
const CHUNK: u64 = 64 << 10;
const BACKLOG: usize = 8;
const PAUSE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn add_to(table: &mut Table) {
    let octets = json!({ OCTETS: { "schema": { "type": "string", "format": "binary" } } });
    table.add_raw(
        route("GET /v1/sandboxes/{name}/files read_file", "Read a file of the guest"),
        octets.clone(),
        read,
    );
    let content = table.description.json_reply::<Reply<Written>>();
    let line = "PUT /v1/sandboxes/{name}/files write_file";
    let described = table.add_raw(
        route(line, "Write a file of the guest, and make the folders above it"),
        content,
        write,
    );
    described["requestBody"] = json!({ "content": octets });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    /// Absolute, or from `~/`, or from the top of the workspace.
    #[schemars(length(min = 1))]
    path: String,
}

#[derive(Serialize, JsonSchema)]
struct Written {
    bytes: u64,
}

fn open(context: &Context, path: &str, access: FileAccess) -> Result<Process> {
    if path.is_empty() || path.contains('\0') {
        return Err(invalid("a path cannot be empty, or hold a NUL"));
    }
    context.service().open_file(&context.call, Some(&context.name()?), path, access)
}

/// The process that reads or writes says on its stderr why it has failed.
fn finish(control: &dyn ProcessControl, stderr: impl Read) -> Result<()> {
    let said = String::from_utf8_lossy(&collect(stderr)).into_owned();
    match control.wait()? {
        Ending::Exited(0) => Ok(()),
        _ => {
            let code =
                if said.contains("No such file") { Code::NotFound } else { Code::CommandFailed };
            Err(Error::new(code, sanitize(format_args!("{:.500}", said.trim()))))
        }
    }
}

async fn read(context: Context, File { path }: File, _: Request) -> Outcome {
    let permit = context.server.limits.stream()?;
    let access = FileAccess::Read { offset: 0, len: i64::MAX as u64 };
    let Process { mut stdout, stderr, control, .. } =
        blocking(&context, move |it| open(it, &path, access)).await?;
    let (sender, mut chunks) = mpsc::channel::<Result<Bytes>>(BACKLOG);
    thread::spawn(move || {
        let _permit = permit;
        loop {
            let mut chunk = Vec::new();
            if !matches!(stdout.by_ref().take(CHUNK).read_to_end(&mut chunk), Ok(1..)) {
                break finish(&*control, stderr)
                    .unwrap_or_else(|error| _ = sender.blocking_send(Err(error)));
            }
            if sender.blocking_send(Ok(chunk.into())).is_err() {
                break;
            }
        }
    });
    // A later failure can only break the response off.
    let first = chunks.recv().await.transpose()?;
    let body = stream::iter(first.map(Ok)).chain(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    Ok(([(CONTENT_TYPE, OCTETS), (CONTENT_DISPOSITION, "attachment")], Body::from_stream(body))
        .into_response())
}

async fn write(context: Context, File { path }: File, request: Request) -> Outcome {
    check_length(&request, MAX_UPLOAD)?;
    let _permit = context.server.limits.stream()?;
    let Process { mut stdin, stderr, control, .. } =
        blocking(&context, move |it| open(it, &path, FileAccess::Write)).await?;
    // `None` is the end of the body.
    let (sender, mut chunks) = mpsc::channel::<Option<Bytes>>(BACKLOG);
    let writer = control.clone();
    thread::spawn(move || -> io::Result<()> {
        while let Some(chunk) = chunks.blocking_recv() {
            let Some(chunk) = chunk else { return Ok(()) };
            stdin.write_all(&chunk)?;
        }
        // It must not see the end of its input, or it would take a part for the whole.
        writer.signal(Signal::Kill);
        let _ = writer.wait();
        Ok(())
    });
    let mut body = request.into_body().into_data_stream();
    let mut bytes = 0;
    let broken = || invalid("the body has broken off, so the file is as it was");
    while let Some(chunk) = timeout(PAUSE_TIMEOUT, body.next()).await.map_err(|_| broken())? {
        let chunk = chunk.map_err(|_| broken())?;
        bytes += chunk.len() as u64;
        if bytes > MAX_UPLOAD {
            return Err(too_large(MAX_UPLOAD));
        }
        if sender.send(Some(chunk)).await.is_err() {
            break;
        }
    }
    let _ = sender.send(None).await;
    let outcome = blocking(&context, move |_| finish(&*control, stderr)).await;
    reply(&context, outcome.map(|()| Written { bytes }))
}
