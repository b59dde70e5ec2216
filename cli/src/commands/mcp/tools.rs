//! The tools. Doc comments here are what the client's model reads.

use std::sync::Arc;
use std::time::Duration;

use clawk_sandbox::undo::{Cause, OnConflict, RollbackRequest, Style};
use clawk_sandbox::{Error, Sandbox};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::execute::{Excerpt, MAX_OUTPUT, Outcome, execute};
use super::session::Session;
use crate::commands::undo::{diff, held, rollback};

const DEFAULT_TIMEOUT: u64 = 120;
const MAX_TIMEOUT: u64 = 3600;
const FILE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Create {
    /// A name for it. By default one is made up.
    name: Option<String>,
    /// Work on a copy of the project, and leave the user's files alone.
    #[serde(default)]
    isolated: bool,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Run {
    sandbox: String,
    /// A shell command. It starts at the top of the project.
    command: String,
    /// Its input.
    #[serde(default)]
    stdin: String,
    /// It is killed after this long: 120 by default, and at most 3600.
    timeout_seconds: Option<u64>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    sandbox: String,
    /// In the sandbox: absolute, or from the top of the project.
    path: String,
    /// The byte to start at.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    sandbox: String,
    /// In the sandbox: absolute, or from the top of the project.
    path: String,
    content: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct AtCheckpoint {
    sandbox: String,
    /// A checkpoint's tag, or its number.
    tag: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fork {
    sandbox: String,
    /// A name for the clone. By default one is made up.
    name: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Destroy {
    sandbox: String,
}

type Reply = Result<CallToolResult, String>;

pub struct Tools(pub Arc<Session>);

/// An error may list every file of a project.
fn brief(error: &Error) -> String {
    let mut text = Excerpt::default();
    text.push(error.to_string().as_bytes());
    text.text()
}

fn introduce(sandbox: &Sandbox) -> Result<Value, Error> {
    let record = sandbox.record()?;
    Ok(
        json!({ "sandbox": sandbox.name(), "workspace": record.workspace, "isolated": record.isolated }),
    )
}

/// Files are reached from inside the guest, so a path can lead nowhere that the guest cannot go.
fn use_file(
    sandbox: &Sandbox,
    script: &str,
    args: &[&str],
    input: Vec<u8>,
) -> Result<Excerpt, Error> {
    match execute(sandbox, script, args, input, FILE_TIMEOUT)? {
        Outcome { status: Some(0), stdout, .. } => Ok(stdout),
        Outcome { status: Some(_), stderr, .. } => Err(Error::Invalid(stderr.text())),
        Outcome { status: None, .. } => Err(Error::Invalid("the time ran out".into())),
    }
}

#[tool_router]
impl Tools {
    async fn answer(
        &self,
        work: impl FnOnce(&Session) -> Result<Value, Error> + Send + 'static,
    ) -> Reply {
        let session = self.0.clone();
        let outcome =
            tokio::task::spawn_blocking(move || work(&session).map_err(|error| brief(&error)));
        outcome.await.map_err(|error| error.to_string())?.map(CallToolResult::structured)
    }

    /// Boot a Linux VM with the project mounted in it. What it can see and reach was set by the user.
    #[tool]
    async fn create(&self, Parameters(args): Parameters<Create>) -> Reply {
        self.answer(move |session| introduce(&session.create(args.name.as_deref(), args.isolated)?))
            .await
    }

    /// Run a shell command. Of each stream you get the first and the last 32 KiB.
    #[tool]
    async fn run(&self, Parameters(args): Parameters<Run>) -> Reply {
        self.answer(move |session| {
            let timeout = Duration::from_secs(
                args.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT),
            );
            let Outcome { status, stdout, stderr } = execute(
                &session.running(&args.sandbox)?,
                &args.command,
                &[],
                args.stdin.into(),
                timeout,
            )?;
            Ok(json!({
                "exit_code": status,
                "timed_out": status.is_none(),
                "truncated": stdout.omitted + stderr.omitted > 0,
                "stdout": stdout.text(),
                "stderr": stderr.text(),
            }))
        })
        .await
    }

    /// Read up to 64 KiB of a text file. If `next_offset` is not null, more may follow from there.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(args): Parameters<ReadFile>) -> Reply {
        self.answer(move |session| {
            let script = r#"[ ! -d "$1" ] || { echo "$1 is a folder" >&2; exit 1; }
                { tail -c "+$2" | head -c "$3"; } <"$1""#;
            let (start, len) = (args.offset.saturating_add(1).to_string(), MAX_OUTPUT.to_string());
            let page = use_file(&session.running(&args.sandbox)?, script, &[&args.path, &start, &len], Vec::new())?;
            let (content, len) = page.into_page();
            Ok(json!({ "content": content, "next_offset": len.map(|len| args.offset.saturating_add(len as u64)) }))
        })
        .await
    }

    /// Create or replace a text file, and the folders above it.
    #[tool]
    async fn write_file(&self, Parameters(args): Parameters<WriteFile>) -> Reply {
        self.answer(move |session| {
            let (script, bytes) =
                (r#"mkdir -p -- "$(dirname -- "$1")" && cat >"$1""#, args.content.len());
            use_file(&session.running(&args.sandbox)?, script, &[&args.path], args.content.into())?;
            Ok(json!({ "bytes": bytes }))
        })
        .await
    }

    /// List and show what the sandbox has changed in the project since a checkpoint, by default the newest.
    #[tool(annotations(read_only_hint = true))]
    async fn diff(&self, Parameters(args): Parameters<AtCheckpoint>) -> Reply {
        self.answer(move |session| {
            let timeline = session.get(&args.sandbox)?.timeline()?;
            let timelines = [timeline];
            let (timeline, checkpoint, differences) = diff::compare(&timelines, args.tag.as_deref())?;
            let held = held::describe(&timeline.held()?);
            let (mut list, mut patch) = (Excerpt::default(), Excerpt::default());
            for difference in &differences {
                list.push((diff::summary(difference) + "\n").as_bytes());
                patch.push(&difference.patch(Style::Inert).unwrap_or_default());
            }
            let truncated = list.omitted + patch.omitted > 0;
            Ok(json!({ "since": checkpoint.number, "changes": list.text(), "patch": patch.text(), "truncated": truncated, "held": held }))
        })
        .await
    }

    /// Mark the state of the project and the sandbox's disk, to roll back to. The tag is optional.
    #[tool]
    async fn checkpoint(&self, Parameters(args): Parameters<AtCheckpoint>) -> Reply {
        self.answer(move |session| {
            let tag = args.tag.as_deref().map(str::parse).transpose()?;
            let checkpoint = session.get(&args.sandbox)?.checkpoint(
                Cause::Request,
                tag,
                crate::output::notice,
            )?;
            Ok(json!({ "number": checkpoint.number, "tag": checkpoint.tag }))
        })
        .await
    }

    /// Return the project and the disk to a checkpoint, by default the newest that has changes after
    /// it, and reboot. It fails if the user has changed one of the same files.
    #[tool]
    async fn rollback(&self, Parameters(args): Parameters<AtCheckpoint>) -> Reply {
        self.answer(move |session| {
            let timeline = session.get(&args.sandbox)?.timeline()?;
            let report = rollback::roll_back(
                &session.host,
                &[timeline],
                args.tag.as_deref(),
                RollbackRequest { on_conflict: OnConflict::Stop, without_undo: false },
                |_, _| Ok(()),
            )?;
            Ok(json!({ "report": report }))
        })
        .await
    }

    /// Clone a sandbox, with its running processes and its disk, onto its own copy of the project.
    #[tool]
    async fn fork(&self, Parameters(args): Parameters<Fork>) -> Reply {
        self.answer(move |session| introduce(&session.fork(&args.sandbox, args.name.as_deref())?))
            .await
    }

    /// Delete a sandbox. The user can still take or undo its changes to the project for a week.
    #[tool]
    async fn destroy(&self, Parameters(args): Parameters<Destroy>) -> Reply {
        self.answer(move |session| {
            session.destroy(&args.sandbox).map(|()| json!({ "destroyed": args.sandbox }))
        })
        .await
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("clawk", env!("CARGO_PKG_VERSION")))
            .with_instructions("Disposable Linux VMs for one project. Call `create` first; the other tools take the name that it returns.")
    }
}
