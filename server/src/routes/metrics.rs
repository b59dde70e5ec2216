//! Figures for Prometheus, in its text format.

use std::sync::atomic::Ordering;

use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use clawk_api::{SessionState, Usage, VmState};
use serde_json::json;

use crate::context::Context;
use crate::hub::Overview;
use crate::table::{Nothing, Outcome, Table, blocking, route};

pub(super) fn add_to(table: &mut Table) {
    let content = json!({ "text/plain": { "schema": { "type": "string" } } });
    table.add_raw(
        route("GET /metrics get_metrics", "Read figures for Prometheus"),
        content,
        metrics,
    );
}

/// Each sample has its labels. No name that goes into one can hold a quote.
fn family(
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, impl ToString)>,
) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines = samples
        .into_iter()
        .map(|(labels, value)| format!("clawk_{name}{labels} {}\n", value.to_string()));
    format!("# HELP clawk_{name} {help}\n# TYPE clawk_{name} {kind}\n{}", lines.collect::<String>())
}

async fn metrics(context: Context, _: Nothing, _: Request) -> Outcome {
    context.require_owner("read the metrics of all sandboxes")?;
    let Overview { sandboxes, sessions, usage } =
        blocking(&context, |it| Overview::take(&it.server)).await?;
    let limits = &context.server.limits;
    let in_state = |state| format!("{{state={state}}}");
    let vms =
        [VmState::Running, VmState::Paused, VmState::Stopped, VmState::Unknown].map(|state| {
            (in_state(json!(state)), sandboxes.iter().filter(|it| it.vm_state == state).count())
        });
    let agents =
        [SessionState::Working, SessionState::Waiting, SessionState::Exited].map(|state| {
            (in_state(json!(state)), sessions.iter().filter(|it| it.state == state).count())
        });
    let of_guests = |figure: fn(&Usage) -> f64| {
        usage.iter().map(move |(name, it)| (format!("{{sandbox=\"{name}\"}}"), figure(it)))
    };
    let responses = limits.responses.iter().enumerate().skip(1);
    let responses = responses
        .map(|(class, count)| (format!("{{status=\"{class}xx\"}}"), count.load(Ordering::Relaxed)));
    let text = [
        family("sandboxes", "Sandboxes, by state.", vms),
        family("sessions", "Sessions, by state.", agents),
        family(
            "guest_cpu_seconds_total",
            "The time that a guest's CPUs have worked.",
            of_guests(|it| it.cpu_seconds),
        ),
        family(
            "guest_memory_bytes",
            "The memory that a guest uses, with its caches.",
            of_guests(|it| it.memory_bytes as f64),
        ),
        family(
            "guest_traffic_bytes_total",
            "Bytes through a guest's network.",
            of_guests(|it| it.traffic_bytes as f64),
        ),
        family("http_responses_total", "This server's responses.", responses),
        family("http_streams", "Its open streams.", [(String::new(), limits.open_streams())]),
    ];
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text.concat()).into_response())
}
