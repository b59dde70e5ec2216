//! Which hypervisor runs the guest.

use std::fmt;
use std::str::FromStr;

use clawk_image::Cache;
use serde::{Deserialize, Serialize};

use crate::{Error, sys};

/// What supplies the guest's CPU. The devices, and so the policy, are the same on all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Provider {
    /// The host's own hypervisor if a probe shows that it works, and otherwise [`Qemu`](Self::Qemu).
    #[default]
    Auto,
    /// Linux's KVM.
    Kvm,
    /// macOS's Hypervisor.framework.
    Hvf,
    /// QEMU's emulator, which works anywhere, but is slow and a weaker boundary.
    Qemu,
}

/// What [`Provider::select`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// The provider to use; never [`Provider::Auto`].
    pub provider: Provider,
    /// If `Auto` had to fall back to emulation: why, and how to get the real thing.
    pub fallback: Option<String>,
}

impl Provider {
    /// Checks that this provider works here, or picks one that does. A probe's verdict is kept
    /// in `cache` until the host reboots.
    pub fn select(self, cache: &Cache) -> Result<Selection, Error> {
        let fallback = match self {
            Provider::Qemu => None,
            Provider::Auto | sys::NATIVE => match sys::check_native(cache) {
                Ok(()) => return Ok(Selection { provider: sys::NATIVE, fallback: None }),
                Err(reason) if self == Provider::Auto => Some(reason),
                Err(reason) => return Err(Error::Provider(reason)),
            },
            _ => {
                return Err(Error::Provider(format!(
                    "the {self} provider does not run on this system; use auto"
                )));
            }
        };
        sys::find_qemu()?;
        Ok(Selection { provider: Provider::Qemu, fallback })
    }
}

impl FromStr for Provider {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            // The last two are what the Go clawk calls its providers.
            "auto" | "" | "vz" | "firecracker" => Ok(Provider::Auto),
            "kvm" => Ok(Provider::Kvm),
            "hvf" => Ok(Provider::Hvf),
            "qemu" => Ok(Provider::Qemu),
            _ => Err(Error::Invalid(format!(
                "{text:?} is not a provider; use auto, kvm, hvf or qemu"
            ))),
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Provider::Auto => "auto",
            Provider::Kvm => "kvm",
            Provider::Hvf => "hvf",
            Provider::Qemu => "qemu",
        })
    }
}
