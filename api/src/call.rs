//! What comes with every request: who asks, and where the events go.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The context of whoever makes a request. It stands in for the service's own environment.
#[derive(Clone, Default)]
pub struct Caller {
    /// The current directory, unless that is gone. It implies a sandbox, and starts relative paths.
    pub folder: Option<PathBuf>,
    pub user_home: Option<PathBuf>,
    /// The environment, and so the caller's secrets too.
    pub variables: BTreeMap<OsString, OsString>,
    /// Programs such as git may prompt on the terminal of this process.
    pub has_terminal: bool,
    /// Whatever would be asked is approved, as by `--yes`.
    pub approves: bool,
    /// A name also reaches the checkpoints of destroyed sandboxes that had it, in any workspace.
    pub reaches_destroyed: bool,
}

impl Caller {
    /// The user who has started this process.
    pub fn of_this_process() -> Self {
        Self {
            folder: std::env::current_dir().ok(),
            user_home: std::env::home_dir(),
            variables: std::env::vars_os().collect(),
            has_terminal: io::stdin().is_terminal(),
            approves: false,
            reaches_destroyed: true,
        }
    }

    /// A variable that is set, and not empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|it| !it.is_empty())
    }

    /// Like [`variable`](Self::variable), for one that must be text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    /// `path` as the caller means it. Without a folder, a relative path leads nowhere.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.as_deref().unwrap_or(Path::new("/dev/null")).join(path).components().collect()
    }
}

/// What a request has to say while it is served.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A sentence for the user.
    Notice(String),
    /// A piece of a result that is too long for a reply, such as a patch or a log.
    Output(Vec<u8>),
    /// A piece of what a hook prints, sanitized.
    HookOutput(String),
    /// Slow work begins. One task runs at a time.
    TaskStarted {
        name: String,
        total_bytes: Option<u64>,
    },
    /// It has got through this many bytes more.
    TaskAdvanced(u64),
    /// A line about its current step, in place of the one before.
    TaskDetail(String),
    TaskFinished,
    /// The request waits for an [`Answer`].
    Question(Question),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Yes or no, about what the events before it have shown.
    Confirm(String),
    /// Whether the guest may reach a host that no rule mentions.
    Connection { host: String, port: u16 },
    /// Whether a request may go out that would be refused for this `reason`. An approval in advance
    /// does not answer it. A lasting answer is about all that the `rule` matches.
    Request { host: String, request: String, reason: String, rule: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Yes,
    No,
    /// Yes, and from now on.
    Always,
    /// No, and from now on.
    Never,
}

type Handler = dyn Fn(Event) -> Option<Answer> + Send + Sync;

/// One request's caller, and the stream of its events.
#[derive(Clone)]
pub struct Call {
    pub caller: Arc<Caller>,
    listener: Arc<Handler>,
    /// Setting this asks a request that takes long to stop what it has started, and to return.
    pub cancel: Arc<AtomicBool>,
}

impl Call {
    /// `listener` gets each event, from any thread. It answers a question if there is anyone to ask.
    pub fn new(
        caller: impl Into<Arc<Caller>>,
        listener: impl Fn(Event) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        Self { caller: caller.into(), listener: Arc::new(listener), cancel: Arc::default() }
    }

    /// The same call, for cleaning up after it is cancelled.
    #[must_use]
    pub fn beyond_cancellation(&self) -> Self {
        Self { cancel: Arc::default(), ..self.clone() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::SeqCst)
    }

    pub fn send(&self, event: Event) {
        (self.listener)(event);
    }

    pub fn notice(&self, text: impl Display) {
        self.send(Event::Notice(text.to_string()));
    }

    /// `None` if there is nobody to ask.
    pub fn ask(&self, question: Question) -> Option<Answer> {
        if self.caller.approves {
            let is_request = matches!(question, Question::Request { .. });
            return Some(if is_request { Answer::No } else { Answer::Yes });
        }
        (self.listener)(Event::Question(question))
    }
}

/// The caller's variables hold secrets, so they are left out.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("folder", &self.caller.folder).finish_non_exhaustive()
    }
}
