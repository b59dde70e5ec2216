//! A `run --rm` on a remote. The client ends the sandbox, so that its work can be fetched first.

use std::sync::Arc;

use clawk_api::{Call, Ending, Process, ProcessControl, Result, Service, Signal};

use super::far::RemoteSandbox;

/// Has the sandbox end with its command, or now if that has not `started`.
pub(super) fn end_with(
    far: &RemoteSandbox,
    call: &Call,
    started: Result<Process>,
) -> Result<Process> {
    let ending = Ephemeral { far: far.clone(), call: call.beyond_cancellation() };
    let process = started.inspect_err(|_| ending.destroy())?;
    let control = Arc::new(EndsSandbox { command: process.control, ending });
    Ok(Process { control, is_session: false, ..process })
}

struct Ephemeral {
    far: RemoteSandbox,
    call: Call,
}

impl Ephemeral {
    fn destroy(&self) {
        let Self { far, call } = self;
        match far.router.destroy(call, Some(&far.name), false) {
            Ok(destroyed) => {
                destroyed.iter().flat_map(|it| &it.warnings).for_each(|it| call.notice(it))
            }
            Err(error) => call.notice(format_args!(
                "{} stays until `clawk destroy {0}`: {}",
                far.name, error.message
            )),
        }
    }
}

struct EndsSandbox {
    command: Arc<dyn ProcessControl>,
    ending: Ephemeral,
}

impl ProcessControl for EndsSandbox {
    fn signal(&self, signal: Signal) {
        self.command.signal(signal);
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.command.resize(rows, columns);
    }

    fn wait_for_suspension(&self) -> Option<u64> {
        self.command.wait_for_suspension()
    }

    fn wait(&self) -> Result<Ending> {
        self.command.wait()
    }

    fn interruption(&self) -> Option<String> {
        self.command.interruption()
    }

    fn finish(&self) {
        self.command.finish();
        self.ending.destroy();
    }

    fn let_go(&self) {
        self.command.let_go();
    }
}
