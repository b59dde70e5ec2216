//! The command line. Doc comments here are the help text.

use std::ffi::OsString;

use clap::{Args, Parser, Subcommand};
use clawk_api::{Error, Runner, SandboxName};
use clawk_vmm::{Builder, ByteSize, ImageRef, KernelRef, Provider, Rule};

use crate::commands::{
    attempts, auth, checkpoints, configuration, forward, maintenance, network, policy, sessions,
    ssh_agent, tickets,
};
use crate::output;

const EXAMPLES: &str = "Examples:
  clawk                                        Claude Code in this repo's sandbox
  clawk run claude -- --resume                 pass arguments to an agent
  clawk attach                                 return to an agent that is still running
  clawk ps                                     see which agents work, and which wait for you
  clawk try --check 'make test' 'fix the bug'  three attempts at once, each in a fork
  clawk run shell                              a shell in this repo's sandbox
  clawk run -- make test                       one command; its status is passed on
  clawk run --allow github.com -- git fetch    open the network to one host
  clawk network denials                        see what was refused
  clawk forward add 3000                       reach the guest's port 3000 at localhost
  clawk diff                                   review what the guest changed
  clawk rollback                               undo it, even after rm -rf
  clawk destroy                                throw the VM away; the repo stays";

/// A disposable Linux VM with this repo mounted live, and nothing else of your machine
#[derive(Parser)]
#[command(name = "clawk", version, after_help = EXAMPLES)]
pub struct Cli {
    /// Keep the agent's own permission prompts
    #[arg(long)]
    pub safe: bool,
    /// The agent's arguments
    #[arg(last = true, value_name = "ARGS")]
    pub args: Vec<OsString>,
    #[command(flatten)]
    pub globals: Globals,
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// `clawk run`, with its name in place of the program's.
#[derive(Parser)]
struct RunAlone {
    #[command(flatten)]
    globals: Globals,
    #[command(flatten)]
    run: Run,
}

impl Cli {
    /// Parses a sound `clawk run …` without setting up all the other commands, which is a fifth of
    /// its work. Help and errors are left to the whole parser.
    pub fn try_parse_run() -> Option<Self> {
        let mut words = std::env::args_os().skip(1).peekable();
        words.peek().filter(|word| *word == "run")?;
        let RunAlone { globals, run } = RunAlone::try_parse_from(words).ok()?;
        Some(Self { safe: false, args: Vec::new(), globals, command: Some(Command::Run(run)) })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The image, Dockerfile or devcontainer.json of a new sandbox [default: Debian with common tools]
    #[arg(long, global = true, value_name = "REF")]
    pub image: Option<ImageRef>,
    /// fast, stock, a path or a URL [default: fast once it is built, else stock]
    #[arg(long, global = true)]
    pub kernel: Option<KernelRef>,
    /// auto, kvm, hvf or qemu [default: auto]
    #[arg(long, global = true, env = "CLAWK_PROVIDER")]
    pub provider: Option<Provider>,
    /// Where to create the sandbox, or to look for it: a remote, or local [env: CLAWK_ON]
    #[arg(long, global = true, value_name = "REMOTE")]
    pub on: Option<String>,
    /// The namespace of a new sandbox [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    pub namespace: Option<SandboxName>,
    /// From now on, let the sandbox install and open pull requests, but publish nowhere else
    #[arg(long, global = true)]
    pub strict: bool,
    /// Take back --strict
    #[arg(long, global = true, conflicts_with = "strict")]
    pub no_strict: bool,
    /// Approve whatever would be asked
    #[arg(short, long, global = true)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run an agent, a shell or a command in the sandbox, creating and booting it if need be
    Run(Run),
    /// Return to the sandbox's agent, or start the one that it ran last
    Attach {
        #[command(flatten)]
        target: Target,
        /// This session, by its id or label; Ctrl-\ detaches again
        #[arg(long, value_name = "ID", conflicts_with_all = ["safe", "args"])]
        session: Option<String>,
        /// Keep the agent's own permission prompts, if it has to be started
        #[arg(long)]
        safe: bool,
        /// Start a new agent, with these arguments
        #[arg(last = true, value_name = "ARGS")]
        args: Vec<OsString>,
    },
    #[command(flatten)]
    Sessions(sessions::Command),
    /// Have several agents try one task, each in a fork of the sandbox
    Try(attempts::Try),
    /// Bring your agents' own settings along, sign in, and choose a few conveniences
    Setup,
    /// Create and boot a sandbox for this directory, under a name of your choice
    Create {
        /// The new sandbox's name
        name: SandboxName,
        #[command(flatten)]
        shape: Shape,
    },
    /// Boot the sandbox, creating this directory's if there is none
    Up {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        shape: Shape,
    },
    /// Shut the sandbox down, and keep its disk but no snapshot
    Down(Target),
    /// Freeze the guest in memory
    Pause(Target),
    /// Continue a sandbox that is paused or saved to disk
    Resume(Target),
    /// Save the guest to disk with all its processes, and free its memory
    #[command(visible_alias = "suspend")]
    Snapshot(Target),
    /// Delete the sandbox and its disk; the workspace stays
    Destroy {
        #[command(flatten)]
        target: Target,
        /// Drop a ticket's unpushed work, and succeed even if there is no such sandbox
        #[arg(short, long)]
        force: bool,
    },
    /// List all sandboxes
    #[command(visible_alias = "ls")]
    List(Format),
    /// Describe the sandbox
    Status {
        #[command(flatten)]
        query: Query,
        /// One line
        #[arg(long, conflicts_with = "json")]
        brief: bool,
    },
    /// Show the guest's console and the daemon's messages
    Logs {
        #[command(flatten)]
        query: Query,
        /// Keep printing until the sandbox stops
        #[arg(short, long, conflicts_with = "json")]
        follow: bool,
    },
    /// Show what the sandbox did: its commands, checkpoints, connections, refusals and secrets used
    Events {
        #[command(flatten)]
        query: Query,
        /// Keep printing until the sandbox is destroyed
        #[arg(short, long)]
        follow: bool,
    },
    /// Change or inspect what the guest may reach
    #[command(subcommand, visible_alias = "net")]
    Network(network::Command),
    /// Inspect or refresh named network policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Reach the guest's ports from this machine
    #[command(subcommand, visible_alias = "fwd")]
    Forward(forward::Command),
    /// Give the guest more of your folders, or take them back
    #[command(subcommand)]
    Share(crate::commands::share::Command),
    /// Add or remove the other machines and clusters that sandboxes can run on
    #[command(subcommand)]
    Remote(crate::commands::remote::Command),
    /// Carry a sandbox to a remote or back, with its disk, workspace, conversations and processes
    Move(crate::commands::remote::Move),
    /// Copy files into or out of a sandbox
    Cp(crate::commands::copy::Copy),
    /// Open a shell in the sandbox over ssh
    Ssh(crate::commands::ssh::Ssh),
    /// Print the entry for ~/.ssh/config that lets ssh and editors reach NAME.clawk
    SshConfig,
    /// Choose which of your ssh keys the guest may sign with
    #[command(subcommand)]
    SshAgent(ssh_agent::Command),
    /// Sign agents in once for all sandboxes, and lend logins for git remotes
    #[command(subcommand)]
    Auth(auth::Command),
    /// Fetch the newest release of agents, as is otherwise done once a week
    Update {
        /// claude, codex, opencode, pi, gemini or copilot
        #[arg(required = true, value_name = "RUNNER")]
        runners: Vec<Runner>,
    },
    #[command(flatten)]
    Configuration(configuration::Command),
    #[command(flatten)]
    Tickets(tickets::Command),
    #[command(flatten)]
    Checkpoints(checkpoints::Command),
    /// Offer sandboxes for this directory to an MCP client, on stdin and stdout
    Mcp(Shape),
    #[cfg(feature = "server")]
    #[command(flatten)]
    Server(crate::commands::serve::Command),
    #[command(flatten)]
    Maintenance(maintenance::Command),
}

#[derive(Args, Default)]
pub struct Run {
    /// claude, codex, opencode, pi, gemini, copilot, a runner of your own, or shell [default: the command after `--`, or else the default agent]
    pub runner: Option<String>,
    /// A sandbox that exists [default: this directory's]
    #[arg(value_name = "NAME", conflicts_with_all = ["name", "rm"])]
    pub sandbox: Option<SandboxName>,
    /// Use this sandbox, creating it for this directory if need be
    #[arg(long)]
    pub name: Option<SandboxName>,
    /// Use a sandbox of its own, which is gone at exit
    #[arg(long)]
    pub rm: bool,
    /// Keep the agent's own permission prompts
    #[arg(long)]
    pub safe: bool,
    /// Start it in the background, and print its session's id
    #[arg(short, long)]
    pub detach: bool,
    /// A name to find its session by
    #[arg(long, value_name = "LABEL")]
    pub session: Option<String>,
    /// Set a variable; without a value, pass on your own
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Boot the kernel, instead of restoring a template or claiming a standby
    #[arg(long)]
    pub cold: bool,
    #[command(flatten)]
    pub shape: Shape,
    /// The command, or the runner's arguments
    #[arg(last = true, value_name = "COMMAND")]
    pub args: Vec<OsString>,
}

/// Settings that stay with the sandbox.
#[derive(Args, Default)]
pub struct Shape {
    /// Let the sandbox reach a host from now on: example.com, *.example.com:443, 'example.com GET /v1/**'
    #[arg(long, value_name = "RULE")]
    pub allow: Vec<Rule>,
    /// The number of vCPUs [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(Builder::MAX_CPUS)))]
    pub cpus: Option<u8>,
    /// The guest's memory, committed as it is used [default: 4GiB]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Give a new sandbox its own copy of the workspace; `clawk accept` brings its work home
    #[arg(long)]
    pub isolated: bool,
}

#[derive(Args)]
pub struct Target {
    /// The sandbox [default: this directory's]
    pub name: Option<SandboxName>,
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub format: Format,
}

impl Query {
    pub fn name(&self) -> Option<&SandboxName> {
        self.target.name.as_ref()
    }
}

impl Format {
    /// Prints `reply` as JSON, or else has `render` print it.
    pub fn print<T: serde::Serialize>(
        self,
        reply: T,
        render: impl FnOnce(T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.json { output::json(reply) } else { render(reply) }
    }
}
