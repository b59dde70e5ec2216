//! Settings that every sandbox of a namespace starts from.

use std::collections::BTreeMap;

use clawk_api::{Code, Error};
use clawk_config::{NamespaceSecret, RuleSet};
use serde::{Deserialize, Serialize};

use crate::store::{GuestConfig, Home, NamedStore, Stored};

/// A `namespace` block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    /// Its rules lie beneath a `clawk.mod`'s, but that cannot lift what they deny.
    pub network: RuleSet,
    /// Copied into a sandbox's record when that is created.
    #[serde(rename = "furnishing")]
    pub guest_config: GuestConfig,
    /// These hold in its sandboxes as they now stand.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, NamespaceSecret>,
}

impl Namespace {
    /// The namespace of sandboxes that name none. It need not be stored.
    pub const DEFAULT: &str = "default";
}

impl Stored for Namespace {
    const FILE: &str = "namespace.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl NamedStore for Namespace {
    const FOLDER: &str = "namespaces";
}

impl Home {
    /// The stored namespace of this name.
    pub fn namespace(&self, name: &str) -> Result<Option<Namespace>, Error> {
        Namespace::get(self, name)
    }

    /// Like [`namespace`](Self::namespace), for one that must exist unless it is the default.
    pub(crate) fn require_namespace(&self, name: &str) -> Result<Namespace, Error> {
        let found = self.namespace(name)?.or((name == Namespace::DEFAULT).then(Namespace::default));
        found.ok_or_else(|| {
            Error::new(Code::NotFound, format!("there is no namespace named {name}")).hint(format!(
                "write a `namespace {name} ( … )` block, and store it with `clawk apply -f FILE`"
            ))
        })
    }
}
