//! Having a guest do an errand. All that it reports is as hostile as the guest.

use std::io::BufReader;
use std::sync::Arc;
use std::thread;

use clawk_api::{Code, Error, Process, ProcessControl, Result, SandboxName, Tunnel};
use clawk_guest::errand::{Errand, Fault, Order, Piece, Report, Task};
use clawk_guest::framing;
use clawk_guest::protocol::CHUNK;
use clawk_message::sanitize;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::lifecycle::{USUAL_TIMEOUT, resume};
use super::note::Lease;
use crate::context::Context;
use crate::table::blocking;

/// How many frames may wait in each direction.
const BACKLOG: usize = 4;

/// The SDKs take a sandbox for stopped if it "was not found".
pub(super) fn not_running(name: &SandboxName) -> Error {
    Error::new(
        Code::NotRunning,
        format!("a running sandbox {name} was not found, since it is paused"),
    )
    .hint("`connect` resumes it")
}

/// The lease of a sandbox that a request is to go into.
pub(super) fn find(context: &Context, name: &SandboxName) -> Result<Lease> {
    context.lease(name).map_err(|error| {
        if error.code == Code::NoSuchSandbox { Error::new(Code::NotRunning, error) } else { error }
    })
}

/// Resumes the sandbox first if its client has asked for that.
pub(super) fn open_tunnel(
    context: &Context,
    name: &SandboxName,
    lease: &Lease,
    tunnel: Tunnel,
) -> Result<Process> {
    if lease.is_paused && lease.resumes_itself {
        resume(context, name, USUAL_TIMEOUT, true)?;
    }
    let open = |_| context.service().open_tunnel(&context.call, Some(name), tunnel);
    context
        .while_running(name, not_running, open)
        .or_else(|error| find(context, name).and(Err(error)))
}

/// Dropping it hangs the errand up. A process that it has started goes on.
pub(super) struct Running {
    reports: mpsc::Receiver<Report>,
    input: mpsc::Sender<Piece>,
    _control: Arc<dyn ProcessControl>,
    _permit: OwnedSemaphorePermit,
}

impl Running {
    pub(super) async fn start(
        context: &Context,
        name: SandboxName,
        lease: Arc<Lease>,
        errand: Errand,
    ) -> Result<Self> {
        let limits = &context.server.limits;
        let is_short =
            !matches!(errand.task, Task::Start(_) | Task::Steer(_, Order::Follow) | Task::Watch(_));
        let permit = if is_short { limits.operation() } else { limits.stream() }?;
        let program = match &errand.task {
            Task::Start(launch) => Some(launch.description.program.clone()),
            _ => None,
        };
        let tunnel = Tunnel::Errand { program, wakes: true };
        let process = blocking(context, move |it| open_tunnel(it, &name, &lease, tunnel)).await?;
        Ok(Self::over(process, errand, permit))
    }

    /// It wakes nothing.
    pub(super) async fn measure(context: &Context, name: SandboxName) -> Result<Self> {
        let permit = context.server.limits.operation()?;
        let tunnel = Tunnel::Errand { program: None, wakes: false };
        let open = move |it: &Context| {
            it.while_running(&name, not_running, |_| {
                it.service().open_tunnel(&it.call, Some(&name), tunnel)
            })
        };
        let errand = Errand { user: "root".into(), task: Task::Measure };
        Ok(Self::over(blocking(context, open).await?, errand, permit))
    }

    fn over(
        Process { mut stdin, stdout, control, .. }: Process,
        errand: Errand,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        let (input, mut pieces) = mpsc::channel(BACKLOG);
        thread::spawn(move || {
            framing::write(&mut stdin, &errand)?;
            std::iter::from_fn(|| pieces.blocking_recv())
                .try_for_each(|piece: Piece| framing::write(&mut stdin, &piece))
        });
        let (sender, reports) = mpsc::channel(BACKLOG);
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            while let Ok(report) = framing::read(&mut stdout)
                && sender.blocking_send(report).is_ok()
            {}
        });
        Self { reports, input, _control: control, _permit: permit }
    }

    /// `None` says that it has succeeded.
    pub(super) async fn next(&mut self) -> Result<Option<Report>> {
        match self.reports.recv().await {
            Some(Report::Done) => Ok(None),
            Some(Report::Failed(fault, text)) => Err(failure(fault, &text)),
            Some(report) => Ok(Some(report)),
            None => Err(Error::new(
                Code::SandboxStopped,
                "the sandbox has stopped in the middle of the request",
            )),
        }
    }

    /// Says whether the errand still listens. If not, its reports say why.
    pub(super) async fn feed(&self, bytes: &[u8]) -> bool {
        for chunk in bytes.chunks(CHUNK) {
            if self.input.send(Piece::Bytes(chunk.into())).await.is_err() {
                return false;
            }
        }
        true
    }

    pub(super) async fn end_input(&self) {
        let _ = self.input.send(Piece::End).await;
    }
}

fn failure(fault: Fault, text: &str) -> Error {
    let code = match fault {
        Fault::NotFound => Code::NotFound,
        Fault::Exists => Code::AlreadyExists,
        Fault::Invalid => Code::InvalidArgument,
        Fault::Denied => Code::Forbidden,
        Fault::Full => Code::DiskFull,
        Fault::Other => Code::HostError,
    };
    Error::new(code, sanitize(format_args!("{text:.2000}")))
}

pub(super) fn unexpected() -> Error {
    Error::new(Code::HostError, "the guest has not answered what it was asked")
}
