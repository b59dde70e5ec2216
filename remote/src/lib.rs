//! The service of `clawk-api` over ssh and on Kubernetes.
//!
//! A [`Router`] sends each call to where its sandbox is. It reaches a remote through one byte
//! stream, the `link`: the user's `ssh`, or an exec into a pod. At the far end, clawk runs as a
//! `host`, which serves the calls with a `Local` of its own. Folders travel by `sync`.
//!
//! The user's machine decides, and trusts nothing that a host says. `clawk_sandbox::transfer` has
//! the rules for what each side keeps.

mod channel;
mod client;
#[cfg(feature = "kubernetes")]
mod cluster;
mod forwarder;
mod host;
mod link;
mod protocol;
mod registry;
mod router;
mod site;
mod ssh;
mod sync;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[doc(hidden)]
pub use self::client::fuzz as fuzz_replies;
pub use self::registry::{RemoteInfo, Remotes};
pub use self::router::{Place, Router};
#[doc(hidden)]
pub use self::sync::fuzz as fuzz_sync;

/// If this process was started to serve a link, a pod or a sandbox's forwards, does that and returns
/// the status to exit with.
///
/// # Safety
///
/// The process must have opened nothing yet, since a forwarder closes inherited descriptors.
pub unsafe fn run_if_asked() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let outcome = match words.next()?.to_str()? {
        host::ARGUMENT => host::serve(false),
        host::ARGUMENT_IN_POD => host::serve(true),
        host::pod::ARGUMENT => host::pod::run(),
        forwarder::ARGUMENT => {
            // SAFETY: the caller vouches for that.
            unsafe { clawk_sandbox::close_inherited() };
            forwarder::run(&words.next()?.to_string_lossy())
        }
        _ => return None,
    };
    let outcome = outcome.inspect_err(|error| eprintln!("clawk: {error}"));
    Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// No holder leaves what a lock guards half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random<const N: usize>() -> clawk_api::Result<[u8; N]> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new());
    let none =
        |_| clawk_api::Error::new(clawk_api::Code::HostError, "the host has no random numbers");
    let bytes: [u8; 32] = bytes.map_err(none)?.expose();
    Ok(std::array::from_fn(|index| bytes[index]))
}
