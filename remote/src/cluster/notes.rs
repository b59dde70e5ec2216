//! The notes of a server's clients. Each is in a secret, since it has their variables and tokens.

use clawk_api::{Code, Error, Result, SandboxName};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::api::{Api, Kind};
use super::objects::{self, ALL, NAME, object_name};

/// The key has the format's version.
const KEY: &str = "note.v1";

fn note_in(secret: &Value) -> Option<(SandboxName, Value)> {
    let ByteString(bytes) = serde_json::from_value(secret["data"][KEY].clone()).ok()?;
    let name = secret["metadata"]["annotations"][NAME].as_str()?.parse().ok()?;
    Some((name, serde_json::from_slice(&bytes).ok()?))
}

pub(super) fn read(api: &Api, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Value)>> {
    let secrets = match only {
        Some(name) => Vec::from_iter(api.get(Kind::Secret, &object_name(name))?),
        None => api.list(Kind::Secret, ALL)?.0,
    };
    Ok(secrets.iter().filter_map(note_in).collect())
}

pub(super) fn write(
    api: &Api,
    name: &SandboxName,
    note: &Value,
    old: Option<&Value>,
) -> Result<bool> {
    let object = object_name(name);
    let data = json!({ KEY: ByteString(note.to_string().into_bytes()) });
    let mut patch = json!({ "data": data });
    if let Some(old) = old {
        let secret = api.get(Kind::Secret, &object)?.unwrap_or_default();
        if note_in(&secret).is_none_or(|(_, note)| note != *old) {
            return Ok(false);
        }
        patch["metadata"]["resourceVersion"] = secret["metadata"]["resourceVersion"].clone();
    }
    match api.patch(Kind::Secret, &object, &patch) {
        Err(Error { code: Code::Conflict, .. }) => return Ok(false),
        Ok(None) if old.is_none() => {}
        outcome => return outcome.map(|secret| secret.is_some()),
    }
    let claim = api.get(Kind::Claim, &object)?.ok_or_else(|| Error::no_such_sandbox(name))?;
    let mut metadata = objects::metadata(name);
    let owner = json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": object, "uid": claim["metadata"]["uid"] });
    metadata["ownerReferences"] = json!([owner]);
    let secret =
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
    api.create(Kind::Secret, &secret).map(|made| made.is_some())
}
