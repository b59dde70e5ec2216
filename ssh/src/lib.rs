//! An ssh server for one sandbox, on stdin and stdout. An ssh client starts it as its
//! `ProxyCommand`, and each channel becomes a call of the [`Service`]. So no image needs an sshd, and
//! no port is open.

mod channel;
mod handler;

use std::sync::Arc;

use clawk_api::{Call, Code, Error, Result, SandboxName, Service};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::Config;

use self::handler::Handler;

/// The connection is a pipe between two processes of one user, so the host key protects nothing. It
/// is always the same, for clients that insist on remembering one.
const HOST_KEY_SEED: [u8; 32] = [0; 32];

/// The sandbox that a connection leads to.
#[derive(Clone)]
struct Target {
    service: Arc<dyn Service>,
    call: Call,
    name: SandboxName,
}

/// Returns when the client has gone.
pub fn serve(service: Arc<dyn Service>, call: &Call, name: SandboxName) -> Result<()> {
    let failure = |why: &dyn std::fmt::Display| {
        Error::new(Code::HostError, format!("cannot serve ssh: {why}"))
    };
    let mut config = Config::default();
    config.keys = vec![Ed25519Keypair::from_seed(&HOST_KEY_SEED).into()];
    config.inactivity_timeout = None;
    let handler = Handler::new(Target { service, call: call.clone(), name });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.map_err(|error| failure(&error))?;
    let outcome = runtime.block_on(async {
        let stream = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
        russh::server::run_stream(config.into(), stream, handler).await?.await
    });
    // A read of stdin cannot be cancelled.
    runtime.shutdown_background();
    match outcome {
        // OpenSSH often just closes the pipe.
        Ok(()) | Err(russh::Error::IO(_) | russh::Error::Disconnect) => Ok(()),
        Err(error) => Err(failure(&error)),
    }
}
