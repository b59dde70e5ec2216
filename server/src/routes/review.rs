//! Checkpoints, and reviewing, undoing or accepting what a guest has changed.

use clawk_api::{
    Accepted, CheckpointInfo, Checkpoints, Diff, DiffOptions, Ignored, OnConflict, PatchStyle,
    Result, RollbackOptions, RolledBack,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::table::{Nothing, Table, route};

pub(super) fn add_to(table: &mut Table) {
    table.add(
        route("GET /v1/sandboxes/{name}/checkpoints list_checkpoints", "List its checkpoints"),
        list,
    );
    table.add(
        route("POST /v1/sandboxes/{name}/checkpoints take_checkpoint", "Take a checkpoint"),
        take,
    );
    table.add(
        route("GET /v1/sandboxes/{name}/diff get_diff", "List what its guest has changed"),
        diff,
    );
    table.add(
        route(
            "POST /v1/sandboxes/{name}/rollback roll_back",
            "Stop it, and return its workspace and disk to a checkpoint",
        ),
        roll_back,
    );
    table.add(
        route(
            "POST /v1/sandboxes/{name}/accept accept",
            "Bring an isolated sandbox's work into the workspace",
        ),
        accept,
    );
}

/// A checkpoint's tag or number.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a checkpoint is named by its tag or its number")]
#[schemars(inline)]
pub(super) enum CheckpointName {
    Number(u32),
    Text(String),
}

impl From<CheckpointName> for String {
    fn from(name: CheckpointName) -> Self {
        match name {
            CheckpointName::Number(number) => number.to_string(),
            CheckpointName::Text(text) => text,
        }
    }
}

fn list(context: &Context, _: Nothing) -> Result<Checkpoints> {
    context.service().checkpoints(&context.call, Some(&context.name()?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewCheckpoint {
    tag: Option<String>,
}

fn take(context: &Context, NewCheckpoint { tag }: NewCheckpoint) -> Result<CheckpointInfo> {
    let name = context.name()?;
    context.service().checkpoint(
        &context.call,
        Some(&name),
        tag.as_deref().map(str::parse).transpose()?,
    )
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct DiffQuery {
    /// A checkpoint's tag or number.
    since: Option<String>,
    /// Compare with this sandbox's files, and not with a checkpoint.
    against: Option<String>,
    /// Only this file or folder. It may have wildcards.
    path: Option<String>,
    ignored: Ignored,
    /// Add the patch.
    patch: bool,
}

#[derive(Serialize, JsonSchema)]
struct Review {
    #[serde(flatten)]
    diff: Diff,
    /// In git's format, for a person: it has no binary data, and no control characters.
    patch: String,
    /// The patch had more than 4 MiB. Ask for it by `path`.
    truncated: bool,
}

fn diff(
    context: &Context,
    DiffQuery { since, against, path, ignored, patch }: DiffQuery,
) -> Result<Review> {
    let options = DiffOptions {
        since,
        against: against.map(|name| context.own(&name)).transpose()?,
        paths: path.into_iter().map(Into::into).collect(),
        ignored,
        patch: patch.then_some(PatchStyle::Sanitized),
    };
    let diff = context.service().diff(&context.call, Some(&context.name()?), &options)?;
    let (patch, truncated) = context.take_output();
    Ok(Review { diff, patch, truncated })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Rollback {
    /// A checkpoint's tag or number. By default, the newest that has changes after it.
    to: Option<CheckpointName>,
    on_conflict: OnConflict,
}

fn roll_back(context: &Context, Rollback { to, on_conflict }: Rollback) -> Result<RolledBack> {
    if on_conflict == OnConflict::Force {
        context.require_owner("overwrite the user's own edits")?;
    }
    let options = RollbackOptions { on_conflict, without_undo: false };
    context.service().rollback(
        &context.call,
        Some(&context.name()?),
        to.map(String::from).as_deref(),
        options,
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Accept {
    /// Only say what would come home.
    #[serde(default)]
    dry_run: bool,
    /// That of a dry run. If the work has changed since, nothing is accepted.
    digest: Option<String>,
}

fn accept(context: &Context, Accept { dry_run, digest }: Accept) -> Result<Accepted> {
    context.require_owner("write into the workspace")?;
    context.service().accept(&context.call, Some(&context.name()?), dry_run, digest.as_deref())
}
