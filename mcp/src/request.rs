//! One call of a tool: its blocking work, its progress, and its cancellation.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clawk_api::{Call, Code, Error, Event, Result};
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::Value;

use crate::excerpt::Excerpt;

/// How soon work that waits notices a cancellation.
pub const POLL: Duration = Duration::from_millis(50);
/// How often a client that has asked for progress hears of it.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub type Reply = Result<CallToolResult, String>;

/// What the blocking work sees of its request.
pub struct Request {
    pub call: Call,
    state: Arc<Mutex<State>>,
    is_cancelled: Box<dyn Fn() -> bool + Send>,
}

#[derive(Default)]
struct State {
    output: Excerpt,
    notices: Vec<String>,
    /// What the work is at.
    step: Option<String>,
}

impl Request {
    pub fn check_cancelled(&self) -> Result<()> {
        if (self.is_cancelled)() {
            Err(Error::new(Code::Cancelled, "the request was cancelled"))
        } else {
            Ok(())
        }
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.state).notices)
    }

    pub fn take_output(&self) -> Excerpt {
        std::mem::take(&mut lock(&self.state).output)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work` on a thread of its own. `log` gets the events, but for output and questions.
pub async fn answer(
    log: &Call,
    context: RequestContext<RoleServer>,
    work: impl FnOnce(&Request) -> Result<Value> + Send + 'static,
) -> Reply {
    let state = Arc::new(Mutex::new(State::default()));
    let cancellation = context.ct.clone();
    let request = Request {
        call: listen(log.clone(), state.clone()),
        state: state.clone(),
        is_cancelled: Box::new(move || cancellation.is_cancelled()),
    };
    let mut work = tokio::task::spawn_blocking(move || {
        request.check_cancelled().and_then(|()| work(&request))
    });
    let mut beats = 0.0;
    loop {
        if let Ok(outcome) = tokio::time::timeout(HEARTBEAT, &mut work).await {
            return outcome
                .map_err(|panic| panic.to_string())?
                .map(CallToolResult::structured)
                .map_err(brief);
        }
        if let Some(token) = context.meta.get_progress_token() {
            beats += 1.0;
            let mut progress = ProgressNotificationParam::new(token, beats);
            progress.message = lock(&state).step.clone();
            // It fails once the request is cancelled.
            let _ = context.peer.notify_progress(progress).await;
        }
    }
}

fn listen(log: Call, state: Arc<Mutex<State>>) -> Call {
    Call::new(log.caller.clone(), move |event| {
        match &event {
            Event::Notice(text) => {
                let mut state = lock(&state);
                state.step = Some(text.clone());
                state.notices.push(text.clone());
            }
            Event::TaskStarted { name, .. } => lock(&state).step = Some(name.clone()),
            Event::TaskFinished => lock(&state).step = None,
            _ => {}
        }
        match event {
            Event::Output(bytes) => lock(&state).output.push(&bytes),
            Event::Question(_) => {}
            event => log.send(event),
        }
        None
    })
}

/// An error may list every file of a project.
fn brief(error: Error) -> String {
    let mut text = Excerpt::default();
    text.push(error.to_string().as_bytes());
    text.text()
}
