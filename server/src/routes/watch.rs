//! Holding a guest's connections and requests until a client answers.

use std::collections::HashMap;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use axum::extract::Request;
use clawk_api::{Answer, Call, Code, Error, Event, Question, Result};
use futures_util::stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{Sender, channel};

use super::events::send_events;
use crate::access::random;
use crate::context::{Context, Presence};
use crate::locked;
use crate::table::{Nothing, Outcome, Table, route};

/// The guest's connection waits no longer.
const PATIENCE: Duration = Duration::from_secs(100);
const POLL: Duration = Duration::from_millis(200);

/// Those that wait for an answer, by their ids.
#[derive(Default)]
pub(crate) struct Questions(Mutex<HashMap<String, mpsc::Sender<Answer>>>);

pub(super) fn add_to(table: &mut Table) {
    let content = table.description.event_stream::<WatchUpdate>();
    let summary = "Hold what no rule mentions while this stream of server-sent events is open";
    table.add_raw(route("GET /v1/sandboxes/{name}/watch watch_network", summary), content, watch);
    table.add(route("POST /v1/questions/{id} answer_question", "Settle what is held"), answer);
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum WatchUpdate {
    /// The first one says that holding has begun.
    Notice { text: String },
    /// One is asked at a time.
    Question {
        id: String,
        host: String,
        /// The method and the path, unless it is a connection that waits.
        request: Option<String>,
        reason: Option<String>,
        /// What the answer `always` allows from then on.
        rule: String,
    },
    /// It was answered, or has waited too long.
    Settled { id: String },
}

/// `None` if the client has gone.
fn ask(
    context: &Context,
    updates: &Sender<Result<WatchUpdate>>,
    question: Question,
) -> Option<Answer> {
    let id = random(8).ok()?;
    let (host, request, reason, rule) = match question {
        Question::Connection { host, port } => (host.clone(), None, None, format!("{host}:{port}")),
        Question::Request { host, request, reason, rule } => {
            (host, Some(request), Some(reason), rule)
        }
        Question::Confirm(_) => return None,
    };
    let (sender, answers) = mpsc::channel();
    let open = &context.server.questions.0;
    locked(open).insert(id.clone(), sender);
    let _ = updates.blocking_send(Ok(WatchUpdate::Question {
        id: id.clone(),
        host,
        request,
        reason,
        rule,
    }));
    let asked = Instant::now();
    let mut answer = None;
    while answer.is_none() && !updates.is_closed() && asked.elapsed() < PATIENCE {
        answer = answers.recv_timeout(POLL).ok();
    }
    locked(open).remove(&id);
    updates
        .blocking_send(Ok(WatchUpdate::Settled { id }))
        .ok()
        .map(|()| answer.unwrap_or(Answer::No))
}

async fn watch(context: Context, _: Nothing, _: Request) -> Outcome {
    context.require_owner("decide on connections")?;
    let name = context.name()?;
    let permit = context.server.limits.stream()?;
    let (sender, mut updates) = channel(16);
    let (asker, listener) = (context.clone(), sender.clone());
    let call = Call::new(context.call.caller.clone(), move |event| match event {
        Event::Question(question) => ask(&asker, &listener, question),
        Event::Notice(text) => {
            listener.blocking_send(Ok(WatchUpdate::Notice { text })).ok().and(None)
        }
        _ => None,
    });
    let presence = Presence::of(&call);
    let service = context.server.service.clone();
    thread::spawn(move || {
        let _permit = permit;
        service
            .watch(&call, Some(&name))
            .unwrap_or_else(|error| _ = sender.blocking_send(Err(error)));
    });
    let mut first = updates.recv().await.transpose()?;
    let all = stream::poll_fn(move |cx| {
        let _held = &presence;
        match first.take() {
            Some(update) => Some(update).into(),
            None => updates.poll_recv(cx).map(|it| it?.ok()),
        }
    });
    Ok(send_events(context, all))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Decision {
    answer: Answer,
}

#[derive(Serialize, JsonSchema)]
struct Answered {
    id: String,
}

fn answer(context: &Context, Decision { answer }: Decision) -> Result<Answered> {
    context.require_owner("decide on connections")?;
    let id = context.parameter("id");
    let sent = locked(&context.server.questions.0).remove(id).and_then(|it| it.send(answer).ok());
    sent.map(|()| Answered { id: id.into() })
        .ok_or_else(|| Error::new(Code::NotFound, "that no longer waits"))
}
