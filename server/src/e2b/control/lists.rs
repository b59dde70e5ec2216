//! The routes that list sandboxes, snapshots and metrics.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::response::{IntoResponse, Response};
use clawk_api::{Result, SandboxName};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::sandboxes::{describe_snapshot, description};
use super::{Input, id};
use crate::context::Context;
use crate::e2b::note::Lease;
use crate::e2b::reply::parse_query;
use crate::failure::{invalid, json};

const USUAL_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    limit: Option<usize>,
    /// The key of the last item of the page before, so that it need not exist any more.
    next_token: Option<String>,
    order: Option<Order>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Order {
    Asc,
    Desc,
}

impl Page {
    /// By default, the newest come first.
    fn of(self, items: impl Iterator<Item = (SystemTime, SandboxName, Value)>) -> Response {
        let is_rising = self.order == Some(Order::Asc);
        let nanos = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
        };
        let sorted: BTreeMap<_, _> =
            items.map(|(time, name, item)| (format!("{:020}-{name}", nanos(time)), item)).collect();
        let is_later = |key: &String| {
            self.next_token.as_ref().is_none_or(|last| key != last && (key > last) == is_rising)
        };
        let mut rest: Vec<_> = sorted.into_iter().filter(|(key, _)| is_later(key)).collect();
        if !is_rising {
            rest.reverse();
        }
        let limit = self.limit.unwrap_or(USUAL_PAGE).max(1);
        let next = (rest.len() > limit).then(|| [("x-next-token", rest[limit - 1].0.clone())]);
        (next, json(&rest.into_iter().take(limit).map(|(_, item)| item).collect::<Vec<_>>()))
            .into_response()
    }
}

pub(super) fn sandboxes(context: &Context, input: &Input) -> Result<Response> {
    let query: Vec<(String, String)> = input.query()?;
    let all = |wanted: &'static str| {
        query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str())
    };
    // The SDKs encode each name and value once more than a query needs.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let metadata: Vec<(String, String)> =
        parse_query(all("metadata").next().unwrap_or_default().as_bytes())?;
    let is_old_route = !input.path.starts_with("/v2");
    let states: Vec<_> = all("state")
        .flat_map(|it| it.split(','))
        .chain(is_old_route.then_some("running"))
        .collect();
    if let Some(state) = states.iter().find(|it| !["running", "paused"].contains(it)) {
        return Err(
            invalid(format!("there is no state {state:?}")).hint("use `running` or `paused`")
        );
    }
    let since = all("startedAfter")
        .next()
        .map(|it| it.parse::<jiff::Timestamp>().map(SystemTime::from))
        .transpose();
    let since =
        since.map_err(|why| invalid(format!("`startedAfter` is no time with a zone: {why}")))?;
    let is_wanted = |lease: &Lease| {
        metadata
            .iter()
            .all(|(name, value)| lease.metadata.get(&decode(name)) == Some(&decode(value)))
            && (states.is_empty()
                || states.contains(&if lease.is_paused { "paused" } else { "running" }))
            && all("template").all(|it| it == lease.template)
            && since.is_none_or(|since| lease.started >= since)
    };
    let found = context.leases(None)?.into_iter().filter(|(_, lease)| is_wanted(lease));
    let page = if is_old_route {
        Page { limit: Some(usize::MAX), ..input.query()? }
    } else {
        input.query()?
    };
    Ok(page.of(found
        .map(|(name, lease)| (lease.started, name.clone(), description(context, &name, &lease)))))
}

pub(super) fn snapshots(context: &Context, input: &Input) -> Result<Response> {
    #[derive(Deserialize)]
    struct Filter {
        #[serde(rename = "sandboxID")]
        source: Option<String>,
        name: Option<String>,
    }
    let Filter { source, name } = input.query()?;
    let found = context.snapshots()?.into_iter().filter(|(id, it)| {
        source.as_ref().is_none_or(|source| source == it.source.as_str())
            && name
                .as_ref()
                .is_none_or(|name| it.name.as_ref() == Some(name) || name == id.as_str())
    });
    Ok(input
        .query::<Page>()?
        .of(found.map(|(id, it)| (it.created, id.clone(), describe_snapshot(&id, &it)))))
}

pub(super) fn metrics(context: &Context, input: &Input) -> Result<Response> {
    /// In seconds since 1970.
    #[derive(Deserialize)]
    struct Span {
        start: Option<u64>,
        end: Option<u64>,
    }
    let (name, Span { start, end }) = (id(context)?, input.query()?);
    context.lease(&name)?;
    let span = start.unwrap_or(0)..=end.unwrap_or(u64::MAX);
    Ok(json(&context.server.e2b.samples.describe(&name, |it| span.contains(&it.seconds()))))
}

pub(super) fn latest_metrics(context: &Context, input: &Input) -> Result<Response> {
    #[derive(Deserialize)]
    struct Wanted {
        sandbox_ids: String,
    }
    let Wanted { sandbox_ids } = input.query()?;
    let latest = |name: SandboxName| {
        context.server.e2b.samples.describe(&name, |_| true).pop().map(|it| (name, it))
    };
    let found: BTreeMap<_, _> =
        sandbox_ids.split(',').filter_map(|it| context.own(it).ok().and_then(latest)).collect();
    Ok(json(&json!({ "sandboxes": found })))
}
