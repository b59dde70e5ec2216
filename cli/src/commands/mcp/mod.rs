//! `clawk mcp`: sandboxes as tools, for a client of the Model Context Protocol on stdin and stdout.

mod execute;
mod session;
mod tools;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use clawk_sandbox::Error;
use rmcp::ServiceExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::session::Session;
use self::tools::Tools;
use crate::args::Shape;
use crate::host::Host;

pub fn serve(host: Host, shape: Shape) -> Result<ExitCode, Error> {
    let session = Arc::new(Session::new(host, shape)?);
    let outcome = listen(Tools(session.clone()));
    session.close();
    outcome
        .map(|()| ExitCode::SUCCESS)
        .map_err(|cause| Error::Host { action: "serve MCP".into(), cause })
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
