//! Sees a command to its end, within bounds on its time and its output.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use clawk_api::{Error, InputFrame, OutputFrame, Process, Result, Signal};

use crate::excerpt::Excerpt;
use crate::request::{POLL, Request};

/// How long a command gets to die, and its streams to end.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Outcome {
    /// As a shell would give it; `None` if the time ran out.
    pub status: Option<i32>,
    pub stdout: Excerpt,
    pub stderr: Excerpt,
}

/// The command is killed after `timeout`, or when the request is cancelled.
pub fn execute(
    request: &Request,
    process: Process,
    stdin: Vec<u8>,
    timeout: Duration,
) -> Result<Outcome> {
    let (input, output) = process.into_frames();
    // These fail only if the command has ended, which the output says.
    let send = |frame| _ = input.send(frame);
    send(InputFrame::Stdin(stdin));
    send(InputFrame::CloseStdin);
    let deadline = Instant::now() + timeout;
    let mut killed: Option<Instant> = None;
    let mut outcome = Outcome::default();
    while killed.is_none_or(|time| time.elapsed() < GRACE) {
        if killed.is_none() && (Instant::now() >= deadline || request.check_cancelled().is_err()) {
            send(InputFrame::Signal(Signal::Kill));
            killed = Some(Instant::now());
        }
        match output.recv_timeout(POLL) {
            Ok(OutputFrame::Stdout(bytes)) => outcome.stdout.push(&bytes),
            Ok(OutputFrame::Stderr(bytes)) => outcome.stderr.push(&bytes),
            Ok(OutputFrame::Ended(ending)) => {
                outcome.status = ending?.status().filter(|_| killed.is_none());
                break;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::stopped()),
        }
    }
    request.check_cancelled().map(|()| outcome)
}
