//! What a client and a host say on a channel.
//!
//! A call has a channel of its own. The client sends its [`Opening`], the host says
//! [`Ready`](FromHost::Ready), and only then does the client send the [`Request`]. So a call that
//! breaks before that can be made again. A variant or a field is only ever added.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use clawk_api::{
    Answer, CommandOptions, DiffOptions, Ending, Event, Fence, FileAccess, Result, RollbackOptions,
    RuleChange, SandboxName, Signal, StartOptions, Tag, Tunnel, Workload,
};
use clawk_sandbox::transfer::{BaseSources, Need, Part, Settings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Those of the caller's variables that a host gets. None holds a secret.
pub(crate) const VARIABLES: [&str; 5] = ["TERM", "COLORTERM", "LANG", "LC_ALL", "TZ"];

/// The first message on a channel.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Opening {
    Call(Box<Context>),
    /// The data that follows is the stdin of the command with this number. An empty frame ends it.
    Input(u64),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Context {
    /// It names the user's home on a machine that several may use.
    pub owner: SandboxName,
    pub sandbox: Option<SandboxName>,
    pub settings: Option<Settings>,
    pub folder: Option<PathBuf>,
    pub variables: Vec<(String, String)>,
    pub approves: bool,
    /// It only looks, so it wakes nothing and keeps no pod.
    pub is_passive: bool,
}

/// Each is about the sandbox of the [`Context`]. Most are methods of `Service`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Only has the host take on the settings.
    Nothing,
    Up(StartOptions),
    Down,
    Pause,
    Hibernate,
    SystemInfo,
    List,
    Status {
        brief: bool,
    },
    Usage,
    Logs {
        follow: bool,
    },
    SetNote {
        note: Value,
        old: Option<Value>,
    },
    Notes,
    Run {
        start: StartOptions,
        workload: Workload,
        command: CommandOptions,
    },
    RunBare {
        command: CommandOptions,
        as_root: bool,
    },
    OpenFile {
        path: String,
        access: FileAccess,
    },
    Tunnel(Tunnel),
    Sessions,
    Peek(String),
    Kill(String),
    ChangeRules(RuleChange, Vec<String>),
    SetFence(Fence),
    Rules,
    Denials,
    Audit,
    Events {
        follow: bool,
    },
    Watch,
    Checkpoint(Option<Tag>),
    Checkpoints,
    Untag(Tag),
    ForgetCheckpoints,
    Diff(DiffOptions),
    Rollback {
        to: Option<String>,
        options: RollbackOptions,
    },
    Transfer(Transfer),
    /// The user is removing the remote.
    Vacate,
}

/// Most are methods of `clawk_sandbox::transfer::Hosted`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Transfer {
    Capabilities(Box<Settings>),
    Settings,
    Arrive(Box<Settings>),
    FetchBase(BaseSources),
    /// On this channel.
    Send(Part),
    Receive {
        part: Part,
        is_seed: bool,
    },
    /// Like `Send`, but to the one pod that connects with this key.
    Offer {
        part: Part,
        key: [u8; 32],
    },
    Fetch {
        part: Part,
        is_seed: bool,
        from: SocketAddr,
        key: [u8; 32],
    },
    Seal,
    Activate,
    Retire,
    Fork {
        name: SandboxName,
        at: Option<String>,
        created: SystemTime,
    },
    Discard {
        stamp: Option<String>,
        keeps_conversations: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FromHost {
    Ready,
    /// Output comes as data. A question gets an [`Answer`](ToHost::Answer).
    Event(Event),
    /// It gets a [`Supply`](ToHost::Supply).
    Need(Need),
    /// One of a series, such as the sandbox's events.
    Item(Value),
    /// The last message, unless the reply is [`Started`].
    Done(Result<Value>),
    /// The command has stopped itself, after this much output.
    Suspended(u64),
    Ended {
        ending: Result<Ending>,
        interruption: Option<String>,
    },
    Finished,
}

/// The reply to a request for a command, whose output follows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Started {
    /// For its [`Input`](Opening::Input).
    pub number: u64,
    pub is_session: bool,
    pub session: Option<String>,
    pub is_agent: bool,
}

/// Closing the channel cancels a call, and lets go of a command.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToHost {
    Request(Box<Request>),
    Answer(Option<Answer>),
    Supply(Value),
    Signal(Signal),
    Resize { rows: u16, columns: u16 },
    CloseStdout,
    CloseStderr,
    Finish,
}
