//! A client's network settings, which can only take away from the server's.

use std::collections::BTreeMap;

use clawk_api::{Fence, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::reply::{is_set, unsupported};
use crate::failure::invalid;

const EVERYTHING: [&str; 2] = ["0.0.0.0/0", "::/0"];
const MAX_RULES: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Network {
    pub(super) allow_out: Vec<String>,
    pub(super) deny_out: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) allow_public_traffic: Option<bool>,
    /// The `Host` that a guest's port gets, with `${PORT}` for its number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) mask_request_host: Option<String>,
    #[serde(flatten, skip_serializing)]
    others: BTreeMap<String, Value>,
}

impl Network {
    pub(super) fn is_public(&self) -> bool {
        self.allow_public_traffic != Some(false)
    }

    pub(super) fn fence(&self, allows_internet: Option<bool>) -> Result<Fence> {
        if let Some((name, _)) = self.others.iter().find(|(_, value)| is_set(value)) {
            return Err(unsupported(format_args!("the network setting {name:?}")));
        }
        if self.allow_out.len() + self.deny_out.len() > MAX_RULES {
            return Err(invalid(format!("a sandbox can have at most {MAX_RULES} network rules")));
        }
        let (all, deny): (Vec<_>, _) =
            self.deny_out.iter().cloned().partition(|it| EVERYTHING.contains(&it.as_str()));
        // A guest has no IPv6 to deny.
        let denies_rest =
            allows_internet == Some(false) || all.iter().any(|it| it == EVERYTHING[0]);
        Ok(Fence { allow: self.allow_out.clone(), deny, denies_rest })
    }
}
