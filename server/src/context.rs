//! What one request is served with.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use clawk_api::{Call, Caller, Code, Error, Event, Result, SandboxName, Service};

use crate::access::{Grant, reaches};
use crate::failure::invalid;
use crate::limits::MAX_OUTPUT;
use crate::{Server, locked};

const MAX_NOTICES: usize = 100;

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) server: Arc<Server>,
    pub(crate) grant: Grant,
    pub(crate) call: Call,
    /// Those in the route's path.
    parameters: HashMap<String, String>,
    said: Arc<Mutex<Said>>,
}

#[derive(Default)]
struct Said {
    notices: Vec<String>,
    /// Up to one byte more than is allowed.
    output: Vec<u8>,
}

/// Dropping it cancels a call, as when the client has hung up.
pub(crate) struct Presence(Arc<AtomicBool>);

impl Presence {
    pub(crate) fn of(call: &Call) -> Self {
        Self(call.cancel.clone())
    }

    /// Leaves the call as it is.
    pub(crate) fn stay(mut self) {
        self.0 = Arc::default();
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

impl Context {
    pub(crate) fn new(
        server: Arc<Server>,
        grant: Grant,
        parameters: HashMap<String, String>,
    ) -> Self {
        let said = Arc::new(Mutex::new(Said::default()));
        let listener = said.clone();
        let call = Call::new(server.call.caller.clone(), move |event| {
            let Said { notices, output } = &mut *locked(&listener);
            match event {
                Event::Notice(text) if notices.len() < MAX_NOTICES => notices.push(text),
                Event::Output(bytes) => {
                    output.extend(bytes.iter().take(MAX_OUTPUT + 1 - output.len()))
                }
                _ => {}
            }
            None
        });
        Self { server, grant, call, parameters, said }
    }

    pub(crate) fn service(&self) -> &dyn Service {
        &*self.server.service
    }

    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// The sandbox in the route's path.
    pub(crate) fn name(&self) -> Result<SandboxName> {
        self.own(self.parameter("name"))
    }

    /// To a limited token, other sandboxes do not exist.
    pub(crate) fn own(&self, name: &str) -> Result<SandboxName> {
        name.parse()
            .ok()
            .filter(|it| reaches(&self.grant, it))
            .ok_or_else(|| Error::no_such_sandbox(name.escape_debug()))
    }

    /// What a new sandbox is called, if the client has `wanted` that.
    pub(crate) fn with_prefix(&self, wanted: &SandboxName) -> Result<SandboxName> {
        self.grant.as_ref().map_or(Ok(wanted.clone()), |it| format!("{}-{wanted}", it.id).parse())
    }

    /// Fails for a limited token. `what` completes "cannot".
    pub(crate) fn require_owner(&self, what: &str) -> Result<()> {
        self.grant.as_ref().map_or(Ok(()), |_| {
            Err(Error::new(Code::Forbidden, format!("a limited token cannot {what}"))
                .hint("ask the server's owner"))
        })
    }

    /// The call of one who stands in `folder`, and `approves` whatever would be asked or not.
    pub(crate) fn call_in(&self, folder: Option<PathBuf>, approves: bool) -> Result<Call> {
        if let Some(folder) = folder.as_ref().filter(|it| !it.is_absolute() || !it.is_dir()) {
            let hint = if folder.is_absolute() {
                "check the path, or make the folder"
            } else {
                "give an absolute path"
            };
            return Err(
                invalid(format!("{folder:?} is no folder of the server's machine")).hint(hint)
            );
        }
        let mut call = self.call.clone();
        let folder = folder.or(call.caller.folder.clone());
        call.caller = Caller { folder, approves, ..Caller::clone(&call.caller) }.into();
        Ok(call)
    }

    /// Returns once the request's token no longer exists, which ends a stream.
    pub(crate) async fn token_deleted(&self) -> Error {
        while self.server.tokens.is_valid(&self.grant) {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        Error::new(Code::Unauthorized, "the token has been deleted")
    }

    pub(crate) fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut locked(&self.said).notices)
    }

    /// What the call has put out, and whether that was cut short.
    pub(crate) fn take_output(&self) -> (String, bool) {
        clip(&std::mem::take(&mut locked(&self.said).output))
    }
}

pub(crate) fn clip(bytes: &[u8]) -> (String, bool) {
    (
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_OUTPUT)]).into(),
        bytes.len() > MAX_OUTPUT,
    )
}
