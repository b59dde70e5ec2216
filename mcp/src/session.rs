//! The sandboxes of one client.
//!
//! What they may share and reach is settled before the client speaks. So nothing that it sends, and
//! nothing that it writes to `clawk.mod`, can widen that; and it can name no sandbox but its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{
    Call, Caller, Code, Error, Result, SandboxFactory, SandboxName, Service, StartOptions,
};
use serde_json::{Value, json};

use crate::request::{POLL, Request, lock};

const MAX_SANDBOXES: usize = 8;
/// `create` answers after this long, ready or not. Clients give up after 30 or 60 seconds.
const MAX_CREATE_TIME: Duration = Duration::from_secs(20);

pub struct Session {
    pub service: Arc<dyn Service>,
    /// For the server's own log. Nothing is asked through it.
    pub log: Call,
    factory: Box<dyn SandboxFactory>,
    isolates_all: bool,
    sandboxes: Mutex<BTreeMap<SandboxName, Entry>>,
    changed: Condvar,
    count: AtomicU32,
}

struct Entry {
    state: State,
    isolated: bool,
}

#[derive(PartialEq)]
enum State {
    Starting,
    /// Nobody wants it any more, so it is destroyed once it has started.
    Abandoned,
    Ready,
    /// It stays until the client has been told.
    Failed(Error),
}

/// With a name of the user's, a sandbox would get the conversations and logins kept under that.
fn full_name(name: &str) -> String {
    format!("mcp-{}", name.strip_prefix("mcp-").unwrap_or(name))
}

fn unknown(name: &str) -> Error {
    Error::new(Code::NoSuchSandbox, format!("you have no sandbox named {name:?}"))
        .hint("call `create` first")
}

impl Session {
    pub fn new(service: Arc<dyn Service>, call: &Call, options: &StartOptions) -> Result<Self> {
        let factory = service.factory(call, options)?;
        let mut log = call.clone();
        log.caller = Arc::new(Caller {
            has_terminal: false,
            approves: false,
            reaches_destroyed: false,
            ..(*call.caller).clone()
        });
        Ok(Self {
            service,
            log,
            factory,
            isolates_all: options.isolated,
            sandboxes: Mutex::default(),
            changed: Condvar::new(),
            count: AtomicU32::new(1),
        })
    }

    pub fn create(
        self: &Arc<Self>,
        request: &Request,
        name: Option<&str>,
        isolated: bool,
    ) -> Result<Value> {
        let isolated = isolated || self.isolates_all;
        self.add(request, name, isolated, move |session, call, name| {
            session.factory.create(call, name, isolated)
        })
    }

    pub fn fork(
        self: &Arc<Self>,
        request: &Request,
        original: &str,
        name: Option<&str>,
    ) -> Result<Value> {
        let original = self.get(request, original)?;
        self.add(request, name, true, move |session, call, name| {
            session.service.fork(call, &original, name, None)
        })
    }

    /// Has `make` boot a sandbox, on a thread that may outlast the request.
    fn add(
        self: &Arc<Self>,
        request: &Request,
        name: Option<&str>,
        isolated: bool,
        make: impl FnOnce(&Self, &Call, &SandboxName) -> Result<()> + Send + 'static,
    ) -> Result<Value> {
        let name = self.reserve(name, isolated)?;
        thread::spawn({
            let session = self.clone();
            let call = request.call.clone();
            let name = name.clone();
            move || session.finish_starting(&name, make(&session, &call, &name))
        });
        match self.wait_for(request, &name, Some(Instant::now() + MAX_CREATE_TIME)) {
            Ok(is_ready) => {
                Ok(self.describe(&name, isolated, if is_ready { "running" } else { "starting" }))
            }
            Err(error) => {
                if error.code == Code::Cancelled {
                    self.discard(&name)?;
                }
                Err(error)
            }
        }
    }

    fn reserve(&self, name: Option<&str>, isolated: bool) -> Result<SandboxName> {
        let made_up =
            format!("{}-{}", std::process::id(), self.count.fetch_add(1, Ordering::Relaxed));
        let name: SandboxName = full_name(name.unwrap_or(&made_up)).parse()?;
        let mut sandboxes = lock(&self.sandboxes);
        let is_alive = |entry: &&Entry| !matches!(entry.state, State::Failed(_));
        if sandboxes.values().filter(is_alive).count() >= MAX_SANDBOXES {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("you have {MAX_SANDBOXES} sandboxes already"),
            )
            .hint("destroy one first"));
        }
        if sandboxes.get(&name).filter(is_alive).is_some() || self.service.exists(&self.log, &name)
        {
            return Err(Error::new(Code::AlreadyExists, format!("the name {name} is taken"))
                .hint("pick another"));
        }
        sandboxes.insert(name.clone(), Entry { state: State::Starting, isolated });
        Ok(name)
    }

    fn finish_starting(&self, name: &SandboxName, outcome: Result<()>) {
        let mut sandboxes = lock(&self.sandboxes);
        if let Some(entry) = sandboxes.get_mut(name).filter(|it| it.state == State::Starting) {
            entry.state = outcome.map_or_else(State::Failed, |()| State::Ready);
        } else {
            drop(sandboxes);
            if outcome.is_ok()
                && let Err(error) = self.service.destroy(&self.log, Some(name), true)
            {
                self.log.notice(error);
            }
            lock(&self.sandboxes).remove(name);
        }
        self.changed.notify_all();
    }

    /// Says whether it is ready, which it may not be by the `deadline`.
    fn wait_for(
        &self,
        request: &Request,
        name: &SandboxName,
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let mut sandboxes = lock(&self.sandboxes);
        loop {
            request.check_cancelled()?;
            match sandboxes.get(name).map(|entry| &entry.state) {
                None | Some(State::Abandoned) => return Err(unknown(name.as_str())),
                Some(State::Ready) => return Ok(true),
                Some(State::Failed(error)) => {
                    let error = error.clone();
                    sandboxes.remove(name);
                    return Err(error);
                }
                Some(State::Starting) if deadline.is_some_and(|it| Instant::now() >= it) => {
                    return Ok(false);
                }
                Some(State::Starting) => {}
            }
            sandboxes = self
                .changed
                .wait_timeout(sandboxes, POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    fn own(&self, name: &str) -> Result<SandboxName> {
        let full = full_name(name).parse().ok();
        full.filter(|full| lock(&self.sandboxes).contains_key(full)).ok_or_else(|| unknown(name))
    }

    /// The full name of one of the client's sandboxes, once that has started.
    pub fn get(&self, request: &Request, name: &str) -> Result<SandboxName> {
        let name = self.own(name)?;
        self.wait_for(request, &name, None).map(|_| name)
    }

    fn describe(&self, name: &SandboxName, isolated: bool, state: &str) -> Value {
        json!({ "sandbox": name, "workspace": self.factory.workspace(), "isolated": isolated, "state": state })
    }

    pub fn list(&self, request: &Request) -> Vec<Value> {
        let describe = |(name, entry): (&SandboxName, &Entry)| {
            let state = match entry.state {
                State::Abandoned => return None,
                State::Starting => "starting",
                State::Failed(_) => "failed",
                State::Ready => "running",
            };
            Some((name.clone(), self.describe(name, entry.isolated, state)))
        };
        let mut listed: Vec<_> = lock(&self.sandboxes).iter().filter_map(describe).collect();
        // The user may have stopped or destroyed one.
        for (name, entry) in listed.iter_mut().filter(|(_, entry)| entry["state"] == "running") {
            let status = self.service.status(&request.call, Some(name), true);
            entry["state"] = status.map_or("failed".into(), |status| json!(status.vm_state));
        }
        listed.into_iter().map(|(_, entry)| entry).collect()
    }

    pub fn destroy(&self, name: &str) -> Result<()> {
        self.discard(&self.own(name)?)
    }

    fn discard(&self, name: &SandboxName) -> Result<()> {
        let is_ready = match lock(&self.sandboxes).get_mut(name).map(|entry| &mut entry.state) {
            Some(state @ (State::Starting | State::Abandoned)) => {
                *state = State::Abandoned;
                return Ok(());
            }
            state => state.is_some_and(|state| *state == State::Ready),
        };
        if is_ready {
            self.service.destroy(&self.log, Some(name), true)?;
        }
        lock(&self.sandboxes).remove(name);
        Ok(())
    }

    /// Destroys the sandboxes that are left, and waits for those that are still starting.
    pub fn close(&self) {
        let names: Vec<_> = lock(&self.sandboxes).keys().cloned().collect();
        for error in names.iter().filter_map(|name| self.discard(name).err()) {
            self.log.notice(error);
        }
        let any_left =
            |all: &mut BTreeMap<_, Entry>| all.values().any(|it| it.state == State::Abandoned);
        drop(self.changed.wait_while(lock(&self.sandboxes), any_left));
    }
}
