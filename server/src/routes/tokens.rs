//! Tokens for clients that are to have only sandboxes of their own.

use clawk_api::{Code, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sandboxes::Shape;
use crate::access::{Limited, random};
use crate::context::Context;
use crate::table::{Nothing, Table, route};

const USUAL_SANDBOXES: u16 = 8;

pub(super) fn add_to(table: &mut Table) {
    table.add(route("POST /v1/tokens create_token", "Make a limited token"), create);
    table.add(
        route("DELETE /v1/tokens/{id} delete_token", "End a limited token; its sandboxes stay"),
        delete,
    );
}

/// The settings of each sandbox that the token makes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    /// Each works on a copy of the workspace.
    #[serde(default)]
    isolated: bool,
    /// By default, 8.
    max_sandboxes: Option<u16>,
    #[serde(flatten)]
    shape: Shape,
}

#[derive(Serialize, JsonSchema)]
struct Token {
    /// The names of its sandboxes start with this.
    id: String,
    token: String,
}

#[derive(Serialize, JsonSchema)]
struct DeletedToken {
    id: String,
}

fn create(
    context: &Context,
    NewToken { isolated, max_sandboxes, shape }: NewToken,
) -> Result<Token> {
    context.require_owner("make tokens")?;
    if context.server.settings.is_replica {
        let message =
            "a limited token would work on one server only, and a cluster may have several";
        return Err(Error::new(Code::Unsupported, message)
            .hint("give that client a namespace and a server of its own"));
    }
    let (call, options) = shape.settle(context, isolated)?;
    let factory = context.service().factory(&call, &options)?;
    let id = format!("t{}", random(5)?);
    let max_sandboxes = max_sandboxes.unwrap_or(USUAL_SANDBOXES).into();
    let token = context.server.tokens.add(Limited { id: id.clone(), factory, max_sandboxes })?;
    Ok(Token { id, token })
}

fn delete(context: &Context, _: Nothing) -> Result<DeletedToken> {
    context.require_owner("delete tokens")?;
    let id = context.parameter("id");
    match context.server.tokens.remove(id) {
        true => Ok(DeletedToken { id: id.into() }),
        false => Err(Error::new(Code::NotFound, format!("there is no token with the id {id:?}"))),
    }
}
