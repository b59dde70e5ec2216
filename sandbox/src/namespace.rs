//! Settings that every sandbox of a namespace starts from.

use serde::{Deserialize, Serialize};

use crate::shelf::Shelved;
use crate::stored::Stored;
use crate::{Error, Furnishing, Home, RuleSet};

/// A `namespace` block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    /// Its rules lie beneath a `clawk.mod`'s, but that cannot lift what they deny.
    pub network: RuleSet,
    /// Copied into a sandbox's record when that is created.
    pub furnishing: Furnishing,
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

impl Shelved for Namespace {
    const SHELF: &str = "namespaces";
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
            Error::Invalid(format!(
                "there is no namespace named {name}; write a `namespace {name} ( … )` block, and store it with `clawk apply -f FILE`"
            ))
        })
    }

    /// Stores a namespace, in place of any of that name. Running sandboxes are not told.
    pub fn store_namespace(&self, name: &str, namespace: &Namespace) -> Result<(), Error> {
        namespace.put(self, name)
    }
}
