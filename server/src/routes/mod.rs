//! The routes under `/v1`, one module for each topic.

mod commands;
mod events;
mod files;
mod metrics;
mod network;
mod review;
mod sandboxes;
mod stream;
mod tokens;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

pub(crate) use self::sandboxes::add as add_sandbox;
pub(crate) use self::watch::Questions;
use crate::Server;
use crate::failure::json;
use crate::openapi::Description;
use crate::table::{Table, no_method, no_route};

pub(crate) fn all() -> Router<Arc<Server>> {
    let mut table = Table { router: Router::new(), description: Description::new() };
    let topics = [
        sandboxes::add_to,
        commands::add_to,
        stream::add_to,
        files::add_to,
        network::add_to,
        watch::add_to,
        review::add_to,
        events::add_to,
        tokens::add_to,
        metrics::add_to,
    ];
    topics.iter().for_each(|add_to| add_to(&mut table));
    let description = Arc::new(table.description.finish());
    let router = table.router.route("/v1/openapi.json", get(async move || json(&*description)));
    router.fallback(no_route).method_not_allowed_fallback(no_method)
}
