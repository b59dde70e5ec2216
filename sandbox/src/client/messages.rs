//! What a client says to the keeper and to the worker.
//!
//! A daemon outlives an upgrade, so a client also speaks to that of every earlier release. No name
//! on the wire ever changes. A new message raises [`PROTOCOL`], and is sent only to a daemon whose
//! status gives that version or a later one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clawk_api::StopReason;
use clawk_broker::Secret;
use clawk_guard::Refusal;
use clawk_guest::protocol::SessionTag;
use clawk_vmm::{Attach, Decision, FlowId, FlowInfo, Handover, Signal};
use serde::{Deserialize, Serialize};

use crate::policy::Plan;
use crate::store::Tree;

pub(crate) const PROTOCOL: u32 = 2;

/// A client's one question on a connection to the keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a `Status`.
    Status,
    /// Answered with `()` once the guest is up, awake and not paused, or by hanging up.
    WaitUntilReady,
    /// Answered with a `Vec<Denied>`.
    Denials,
    /// Answered with a `RunWarnings`.
    #[serde(rename = "TroubleSince")]
    WarningsSince(SystemTime),
    /// Answered with a `Result<Vec<(String, String)>, String>`: each secret's name and placeholder.
    #[serde(rename = "Lend")]
    SetCredentials(Credentials),
    /// Forget the value of this secret. Answered with `()`.
    Forget(String),
    /// Hold unlisted connections until the client hangs up. Answered with a `None` once they are,
    /// and then with a `Some(Held)` for each.
    Watch,
    /// Answered with whether the connection still waited.
    Decide(FlowId, Decision),
    /// The record has changed. Answered with a `Result<(), String>`.
    Reload,
    /// Answered with a `Result<(), String>`.
    Pause,
    /// Likewise. For any reason but the user's wish, only an idle guest hibernates.
    Hibernate(StopReason),
    /// Answered by the keeper's exit.
    Stop {
        #[serde(rename = "patience")]
        timeout: Duration,
    },
    /// The record has other shares. A worker is confined to those that it starts with, so a new one
    /// takes the guest over, with its commands. Answered with a `Result<(), String>`. It is new in
    /// version 2.
    ReplaceWorker,
    /// Answered with a `Vec<SocketAddr>`, and wakes nothing. It is new in version 2.
    Listening,
    /// Answered with an `Option<SessionList>`, and wakes nothing. It is new in version 2.
    Sessions,
    /// Whether the held request with this id may go out. Answered with whether it still waited. It
    /// is new in version 2.
    Settle(u64, bool),
    /// Answered with an `Option<Usage>`, and wakes nothing. It is new in version 2.
    Usage,
    /// Hand this connection to the worker; a [`WorkerRequest`] follows.
    Worker,
}

/// What waits for a watcher's word.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Held {
    Connection(FlowInfo),
    /// It is new in version 2.
    Request {
        id: u64,
        refusal: Refusal,
    },
}

/// A client's credentials. What it lacks stays as an earlier client left it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub(crate) secrets: Vec<(Secret, Option<String>)>,
    pub(crate) ssh_agent: Option<PathBuf>,
    pub(crate) certificates: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) notifier: Option<Notifier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) commands: Option<SecretCommands>,
}

/// The `from` commands of secrets.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SecretCommands {
    /// By the secret's name.
    pub(crate) lines: BTreeMap<String, String>,
    /// All that they get.
    pub(crate) env: Vec<(OsString, OsString)>,
}

/// A command that shows a desktop notification. The title and the text are added to its arguments.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notifier {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: Vec<(OsString, OsString)>,
}

/// What the worker needs to know of the credentials, which is none of them.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BrokerConfig {
    pub(crate) secrets: Vec<Secret>,
    pub(crate) ssh_agent: bool,
    pub(crate) certificates: String,
}

/// The one task of a connection to the worker.
#[derive(Serialize, Deserialize)]
pub(crate) enum WorkerRequest {
    /// Comes with stdin, stdout and stderr. Answered with a `Result<(), SpawnError>`; then the
    /// client may send [`ProcessInput`]s until the worker sends [`ProcessEvent::Ended`].
    Run(CommandSpec),
    /// Likewise.
    Attach { which: Attach, size: (u16, u16) },
    /// Comes with a socket, to be relayed to this port of the guest. Not answered.
    Forward(u16),
    /// Answered with a `Vec<Denied>`.
    Denials,
    /// Answered with a `Result<(), String>` once it holds.
    SetPlan(Plan),
    /// Answered with `()`.
    #[serde(rename = "Wire")]
    SetBroker(BrokerConfig),
    /// Whether to hold unlisted connections. Answered with `()`.
    Hold(bool),
    /// Pause, or resume. Answered with a `Result<(), String>`.
    Pause(bool),
    /// Likewise, unless the worker exits first.
    Hibernate,
    /// Answered with a `Result<(), String>` once the guest has written out its disk. It then stands
    /// still until the client hangs up.
    HoldStill,
    /// Likewise, once a clone's disk and snapshot lie beside the guest's own.
    Fork,
    /// Answered with a [`Usage`](clawk_vmm::Usage), and the number of commands that have a client.
    Usage,
    /// Likewise, once that is done.
    ReleaseMemory,
    /// Answered with a `bool`.
    Decide(FlowId, Decision),
    /// Hide what these trees hide. Answered with whether the guest is now as they would have it.
    /// It is new in version 2.
    Narrow(Vec<Tree>),
    /// Answered with a `Vec<SocketAddr>`. This and those below are new in version 2.
    Listening,
    /// Like `Hibernate`, but each command that has a client is given to the keeper.
    HandOver,
    /// Go on with such a command. It comes with its descriptors, and is not answered.
    TakeOver(Parked),
    /// Answered with a `Vec<SessionStatus>`.
    Sessions,
    /// About the session with this key. Answered with a `Result<Option<String>, String>`.
    Peek(u64),
    /// Answered with a `Result<(), String>`.
    SignalSession(u64, i32),
    /// Like `Attach`.
    AttachByKey { key: u64, size: (u16, u16) },
}

/// A command on its way to the next worker. Its descriptors are its client's connection, and those
/// of its three streams that are still open.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parked {
    pub(crate) handover: Handover,
    pub(crate) is_open: [bool; 3],
    /// Input that has been read, and that the guest has yet to get.
    pub(crate) unsent: Vec<u8>,
    pub(crate) has_terminal: bool,
    pub(crate) outlasts_client: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SpawnError {
    NotFound(String),
    NotExecutable(String),
    Other(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ProcessInput {
    Signal(Signal),
    Resize { rows: u16, columns: u16 },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum ProcessEvent {
    /// With this wait status, or `None` if it was detached.
    Ended(Option<i32>),
    /// A [job](CommandSpec::job) has stopped itself, after so many bytes of stdout.
    Suspended { after: u64 },
}

/// What to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// The user's shell.
    Shell,
    /// A path, or a name on the guest's `PATH`.
    Named(OsString),
    /// Init's own binary, which does the [`Tool`](clawk_guest::tool::Tool) that its input starts
    /// with. It is new in version 2.
    Tool,
}

/// A command for the guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandSpec {
    /// The program.
    pub program: Program,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Variables on top of the image's.
    pub env: Vec<(OsString, OsString)>,
    /// Its working directory.
    pub directory: OsString,
    /// The rows and columns of its terminal, if it is to have one.
    pub terminal: Option<(u16, u16)>,
    /// With a terminal: keep stderr off it.
    pub separate_stderr: bool,
    /// With a terminal: what an attach finds it by, once it is detached. A hibernation
    /// detaches any.
    pub label: String,
    /// With a terminal: the loss of the client detaches it too, and does not hang it up.
    pub outlasts_client: bool,
    /// As the guest's root, without asking its sudo.
    pub as_root: bool,
    /// With a terminal: it can suspend itself. A worker before version 2 ignores this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// It is listed as a session. A worker before version 2 ignores this too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<SessionTag>,
}

/// What a command needs to run on a user's terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The host's compiled description of its `TERM`.
    pub terminfo: Option<Vec<u8>>,
}

impl CommandSpec {
    /// `program` on pipes, with no arguments.
    pub fn new(program: Program, directory: impl Into<OsString>) -> Self {
        let directory = directory.into();
        Self {
            program,
            args: Vec::new(),
            env: Vec::new(),
            directory,
            terminal: None,
            separate_stderr: false,
            label: String::new(),
            outlasts_client: false,
            as_root: false,
            job: None,
            tag: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    #[track_caller]
    fn assert_round_trip<T: Serialize + DeserializeOwned>(message: Value) {
        assert_eq!(json!(serde_json::from_value::<T>(message.clone()).unwrap()), message);
    }

    #[test]
    fn version_1_keeps_its_names() {
        let time = json!({ "secs_since_epoch": 1, "nanos_since_epoch": 0 });
        assert_round_trip::<Request>(json!({ "TroubleSince": time }));
        assert_round_trip::<Request>(json!({ "Stop": { "patience": { "secs": 3, "nanos": 0 } } }));
        assert_round_trip::<Request>(json!({ "Hibernate": "low_memory" }));
        assert_round_trip::<Request>(
            json!({ "Lend": { "secrets": [], "ssh_agent": null, "certificates": "" } }),
        );
        assert_round_trip::<WorkerRequest>(
            json!({ "Wire": { "secrets": [], "ssh_agent": true, "certificates": "" } }),
        );
    }
}
