//! What has happened, and what happens.

use std::collections::VecDeque;
use std::convert::Infallible;

use axum::extract::Request;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use clawk_api::{EventEntry, Result};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;

use crate::context::Context;
use crate::failure::invalid;
use crate::hub::{self, Update};
use crate::table::{Nothing, Outcome, Table, route};

const MAX_EVENTS: u16 = 10_000;
const USUAL_EVENTS: u16 = 1000;

pub(super) fn add_to(table: &mut Table) {
    table.add(route("GET /v1/sandboxes/{name}/events list_events", "List its latest events"), list);
    let content = table.description.event_stream::<Update>();
    table.add_raw(
        route("GET /v1/events follow_events", "Follow all sandboxes, by server-sent events"),
        content,
        follow,
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Latest {
    /// By default, 1,000.
    #[schemars(range(max = MAX_EVENTS))]
    limit: Option<u16>,
}

#[derive(Serialize, JsonSchema)]
struct EventList {
    /// Oldest first.
    events: VecDeque<EventEntry>,
}

fn list(context: &Context, Latest { limit }: Latest) -> Result<EventList> {
    let limit = limit.unwrap_or(USUAL_EVENTS);
    if limit > MAX_EVENTS {
        return Err(invalid(format!("`limit` can be at most {MAX_EVENTS}")));
    }
    let mut events: VecDeque<_> = context
        .service()
        .events(&context.call, Some(&context.name()?), false)?
        .collect::<Result<_>>()?;
    events.drain(..events.len().saturating_sub(limit.into()));
    Ok(EventList { events })
}

/// Each item's `type` names its event. It ends when the token is deleted.
pub(super) fn send_events<T: Serialize>(
    context: Context,
    items: impl Stream<Item = T> + Send + 'static,
) -> Response {
    let events = items.map(|item| {
        let data = serde_json::to_value(item).unwrap_or_default();
        Ok::<_, Infallible>(
            Event::default()
                .event(data["type"].as_str().unwrap_or_default())
                .data(data.to_string()),
        )
    });
    let events = events.take_until(async move { context.token_deleted().await });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

async fn follow(context: Context, _: Nothing, _: Request) -> Outcome {
    let permit = context.server.limits.stream()?;
    let state = (hub::subscribe(&context.server), context.grant.clone(), permit);
    let updates = stream::unfold(state, async |(mut updates, grant, permit)| {
        let update = match updates.recv().await {
            Ok(update) => update.within(&grant),
            Err(RecvError::Lagged(count)) => Some(Update::Missed { count }),
            Err(RecvError::Closed) => return None,
        };
        Some((stream::iter(update), (updates, grant, permit)))
    });
    Ok(send_events(context, updates.flatten()))
}
