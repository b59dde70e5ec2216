//! Sandboxes as tools, for a client of the Model Context Protocol on stdin and stdout.

mod excerpt;
mod execute;
mod request;
mod session;
mod tools;

use std::io;
use std::sync::Arc;

use clawk_api::{Call, Result, Service, StartOptions};
use clawk_message::Context;
use rmcp::ServiceExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::session::Session;
use self::tools::Tools;

/// Serves one client, and then destroys its sandboxes. They are for the folder of `call`, which
/// also gets the notices.
pub fn serve(service: Arc<dyn Service>, call: &Call, options: &StartOptions) -> Result<()> {
    let session = Arc::new(Session::new(service, call, options)?);
    let outcome = listen(Tools(session.clone()));
    session.close();
    Ok(outcome.context("serve MCP")?)
}

/// Returns when the client hangs up, or a signal comes.
fn listen(tools: Tools) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let service = tools.serve(rmcp::transport::stdio()).await.map_err(io::Error::other)?;
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
        let stop = service.cancellation_token();
        std::thread::spawn(move || signals.forever().next().map(|_| stop.cancel()));
        service.waiting().await.map(drop).map_err(io::Error::other)
    });
    // A command that still runs ends with its sandbox.
    runtime.shutdown_background();
    outcome
}
