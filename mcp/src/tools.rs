//! The tools. Doc comments here are what the client's model reads.

use std::sync::Arc;
use std::time::Duration;

use clawk_api::{
    Code, CommandOptions, DiffOptions, Error, FileAccess, PatchStyle, Result, RollbackOptions,
    RunRequest, SandboxSelector, StartOptions, Workload,
};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::excerpt::{Excerpt, MAX_OUTPUT};
use crate::execute::{Outcome, execute};
use crate::request::{self, Reply, Request};
use crate::session::Session;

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
    /// In the sandbox: absolute, from `~/`, or from the top of the project.
    path: String,
    /// The byte to start at.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    sandbox: String,
    /// In the sandbox: absolute, from `~/`, or from the top of the project.
    path: String,
    content: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct AtCheckpoint {
    sandbox: String,
    /// A checkpoint's tag, or its number as a string.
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

pub struct Tools(pub Arc<Session>);

impl Session {
    fn use_file(
        &self,
        request: &Request,
        sandbox: &str,
        path: &str,
        access: FileAccess,
        input: Vec<u8>,
    ) -> Result<Excerpt> {
        let name = self.get(request, sandbox)?;
        let process = self.service.open_file(&request.call, Some(&name), path, access)?;
        match execute(request, process, input, FILE_TIMEOUT)? {
            Outcome { status: Some(0), stdout, .. } => Ok(stdout),
            Outcome { status: Some(_), stderr, .. } => {
                Err(Error::new(Code::CommandFailed, stderr.text()))
            }
            Outcome { status: None, .. } => Err(Error::new(Code::TimedOut, "the time ran out")),
        }
    }
}

#[tool_router]
impl Tools {
    async fn answer(
        &self,
        context: RequestContext<RoleServer>,
        work: impl FnOnce(&Arc<Session>, &Request) -> Result<Value> + Send + 'static,
    ) -> Reply {
        let session = self.0.clone();
        request::answer(&self.0.log, context, move |request| work(&session, request)).await
    }

    /// Boot a Linux VM with the project mounted in it. What it can see and reach was set by the user.
    /// The first one on a machine can take minutes. If `state` is `starting`, other tools wait for
    /// it, and `list` shows when it runs.
    #[tool]
    async fn create(
        &self,
        Parameters(args): Parameters<Create>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            session.create(request, args.name.as_deref(), args.isolated)
        })
        .await
    }

    /// List your sandboxes, each with its `state`: starting, running, paused, stopped or failed.
    /// Using one that is paused or stopped starts it again.
    #[tool(annotations(read_only_hint = true))]
    async fn list(&self, context: RequestContext<RoleServer>) -> Reply {
        self.answer(context, |session, request| Ok(json!({ "sandboxes": session.list(request) })))
            .await
    }

    /// Run a shell command. Of each stream you get the first and the last 32 KiB. `notices` says
    /// what clawk has blocked or held back, and what the user can do about it.
    #[tool]
    async fn run(
        &self,
        Parameters(args): Parameters<Run>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            let timeout = Duration::from_secs(
                args.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT),
            );
            let words = ["-c", &args.command, "sh"].map(Into::into).into();
            let run = RunRequest {
                sandbox: SandboxSelector::Existing(Some(session.get(request, &args.sandbox)?)),
                start: StartOptions::default(),
                workload: Workload::Shell,
                command: CommandOptions { args: words, at_top: true, ..CommandOptions::default() },
            };
            let process = session.service.run(&request.call, run)?;
            // Those of the start may name the user's other sandboxes.
            request.take_notices();
            let Outcome { status, stdout, stderr } =
                execute(request, process, args.stdin.into(), timeout)?;
            Ok(json!({
                "exit_code": status,
                "timed_out": status.is_none(),
                "truncated": stdout.omitted + stderr.omitted > 0,
                "stdout": stdout.text(),
                "stderr": stderr.text(),
                "notices": request.take_notices(),
            }))
        })
        .await
    }

    /// Read up to 64 KiB of a text file. If `next_offset` is not null, more may follow from there.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(
        &self,
        Parameters(args): Parameters<ReadFile>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            let access = FileAccess::Read { offset: args.offset, len: MAX_OUTPUT as u64 };
            let page = session.use_file(request, &args.sandbox, &args.path, access, Vec::new())?;
            let (content, len) = page.into_page();
            let next_offset = len.map(|len| args.offset.saturating_add(len as u64));
            Ok(json!({ "content": content, "next_offset": next_offset }))
        })
        .await
    }

    /// Create or replace a text file, and the folders above it.
    #[tool]
    async fn write_file(
        &self,
        Parameters(args): Parameters<WriteFile>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            let bytes = args.content.len();
            session.use_file(
                request,
                &args.sandbox,
                &args.path,
                FileAccess::Write,
                args.content.into(),
            )?;
            Ok(json!({ "bytes": bytes }))
        })
        .await
    }

    /// List and show what the sandbox has changed in the project since a checkpoint, by default the newest.
    #[tool(annotations(read_only_hint = true))]
    async fn diff(
        &self,
        Parameters(args): Parameters<AtCheckpoint>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            let name = session.get(request, &args.sandbox)?;
            let patch = Some(PatchStyle::Sanitized);
            let options = DiffOptions { since: args.tag, patch, ..DiffOptions::default() };
            let diff = session.service.diff(&request.call, Some(&name), &options)?;
            let patch = request.take_output();
            let mut list = Excerpt::default();
            diff.changes.iter().for_each(|change| list.push(format!("{change}\n").as_bytes()));
            let truncated = list.omitted + patch.omitted > 0;
            Ok(json!({
                "since": diff.since,
                "changes": list.text(),
                "patch": patch.text(),
                "truncated": truncated,
                "held": diff.held,
            }))
        })
        .await
    }

    /// Mark the state of the project and the sandbox's disk, to roll back to. The tag is optional.
    #[tool]
    async fn checkpoint(
        &self,
        Parameters(args): Parameters<AtCheckpoint>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            let tag = args.tag.as_deref().map(str::parse).transpose()?;
            let name = session.get(request, &args.sandbox)?;
            let checkpoint = session.service.checkpoint(&request.call, Some(&name), tag)?;
            Ok(json!({ "number": checkpoint.number, "tag": checkpoint.tag }))
        })
        .await
    }

    /// Return the project and the disk to a checkpoint, by default the newest that has changes after
    /// it, and reboot. It fails if the user has changed one of the same files.
    #[tool]
    async fn rollback(
        &self,
        Parameters(args): Parameters<AtCheckpoint>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            let name = session.get(request, &args.sandbox)?;
            let options = RollbackOptions::default();
            let tag = args.tag.as_deref();
            match session.service.rollback(&request.call, Some(&name), tag, options) {
                Ok(done) => Ok(json!({ "report": done.report })),
                // The usual hint names flags, which this tool lacks.
                Err(error) if error.code == Code::Conflict => {
                    Err(error.hint(format!("Ask the user to run `clawk rollback {name}`.")))
                }
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// Clone a sandbox, with its running processes and its disk, onto its own copy of the project.
    #[tool]
    async fn fork(
        &self,
        Parameters(args): Parameters<Fork>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, request| {
            session.fork(request, &args.sandbox, args.name.as_deref())
        })
        .await
    }

    /// Delete a sandbox. The user can still take or undo its changes to the project for a week.
    #[tool]
    async fn destroy(
        &self,
        Parameters(args): Parameters<Destroy>,
        context: RequestContext<RoleServer>,
    ) -> Reply {
        self.answer(context, move |session, _| {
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
