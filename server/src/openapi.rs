//! The OpenAPI description, which grows with the table of routes.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::table::Route;

pub(crate) struct Description {
    inputs: SchemaGenerator,
    replies: SchemaGenerator,
    paths: Value,
}

impl Description {
    pub(crate) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            inputs: settings.clone().for_deserialize().into_generator(),
            replies: settings.for_serialize().into_generator(),
            paths: json!({}),
        }
    }

    pub(crate) fn json_reply<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.replies.subschema_for::<T>() } })
    }

    /// Describes a stream of server-sent events, the `data` of each of which is a `T`.
    pub(crate) fn event_stream<T: JsonSchema>(&mut self) -> Value {
        json!({ "text/event-stream": { "schema": { "type": "string" }, "x-data": self.replies.subschema_for::<T>() } })
    }

    /// `I` is its query, or its JSON body. `reply` is the content of a success.
    pub(crate) fn add<I: JsonSchema>(&mut self, route: &Route, reply: Value) -> &mut Value {
        let input = I::json_schema(&mut self.inputs).to_value();
        let fields = input["properties"].as_object().cloned().unwrap_or_default();
        let is_required =
            |name: &str| input["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        let in_path =
            route.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = in_path
            .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } }))
            .collect();
        let failure =
            json!({ "description": "It has failed.", "content": self.json_reply::<Failure>() });
        let mut operation = json!({
            "operationId": route.id,
            "summary": route.summary,
            "responses": { "200": { "description": "It has succeeded.", "content": reply }, "4XX": failure, "5XX": failure },
        });
        if !route.has_json_body() {
            parameters.extend(fields.into_iter().map(|(name, mut schema)| {
                // A query has no null.
                if let Some(kind) = schema["type"].get(0).cloned() {
                    schema["type"] = kind;
                }
                json!({ "name": name, "in": "query", "required": is_required(&name), "schema": schema })
            }));
        } else if !fields.is_empty() {
            let content =
                json!({ "application/json": { "schema": self.inputs.subschema_for::<I>() } });
            operation["requestBody"] =
                json!({ "required": fields.keys().any(|it| is_required(it)), "content": content });
        }
        operation["parameters"] = parameters.into();
        let slot = &mut self.paths[route.path][route.method.as_str().to_lowercase()];
        *slot = operation;
        slot
    }

    pub(crate) fn finish(mut self) -> Value {
        let mut schemas: Map<_, _> = self.inputs.take_definitions(true);
        schemas.extend(self.replies.take_definitions(true));
        json!({
            "openapi": "3.1.0",
            "info": { "title": "clawk", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
        })
    }
}
