//! Runs a command in a guest, within bounds on its time and its output.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use clawk_sandbox::{CommandSpec, Ending, Error, Pipes, Program, Sandbox};
use clawk_vmm::Signal;

/// How much of each stream a client gets.
pub const MAX_OUTPUT: usize = 64 << 10;
/// How long a command gets to die, and its streams to end.
const GRACE: Duration = Duration::from_secs(5);

/// The start and the end of a stream.
#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub omitted: usize,
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(MAX_OUTPUT / 2 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.omitted += self.tail.drain(..self.tail.len().saturating_sub(MAX_OUTPUT / 2)).len();
    }

    fn of(mut stream: impl Read) -> Self {
        let (mut excerpt, mut buffer) = (Self::default(), vec![0; MAX_OUTPUT]);
        while let Ok(len @ 1..) = stream.read(&mut buffer) {
            excerpt.push(&buffer[..len]);
        }
        excerpt
    }

    /// The text, and if it is full, how many bytes that is: a character that is cut in two is left
    /// for the next page.
    pub fn into_page(mut self) -> (String, Option<usize>) {
        self.head.extend(self.tail);
        let is_full = self.head.len() == MAX_OUTPUT;
        let cut =
            self.head.utf8_chunks().last().filter(|_| is_full).map_or(0, |end| end.invalid().len());
        self.head.truncate(self.head.len() - cut);
        (String::from_utf8_lossy(&self.head).into_owned(), is_full.then_some(self.head.len()))
    }

    pub fn text(mut self) -> String {
        if self.omitted > 0 {
            self.head.extend(format!("\n[{} bytes omitted]\n", self.omitted).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

pub struct Outcome {
    /// As a shell would give it; `None` if the time ran out.
    pub status: Option<i32>,
    pub stdout: Excerpt,
    pub stderr: Excerpt,
}

/// Runs `script` in the guest's shell, which gets `args` as `$1` and so on.
pub fn execute(
    sandbox: &Sandbox,
    script: &str,
    args: &[&str],
    input: Vec<u8>,
    timeout: Duration,
) -> Result<Outcome, Error> {
    let record = sandbox.record()?;
    let mut spec = CommandSpec::new(Program::Shell, &record.workspace);
    spec.args.extend(["-c", script, "sh"].iter().chain(args).map(Into::into));
    spec.env.extend(sandbox.lend_credentials(&record, None)?);
    let (running, Pipes { mut stdin, stdout, stderr }) = sandbox.run(spec)?;
    let running = Arc::new(running);
    thread::spawn(move || stdin.write_all(&input));
    let streams = [stdout, stderr].map(|stream| in_background(|| Excerpt::of(stream)));
    let ending = in_background({
        let running = running.clone();
        move || running.wait()
    });
    let status = match ending.recv_timeout(timeout).ok().transpose()? {
        Some(Ending::Exited(status)) => {
            status.code().or(status.signal().map(|signal| 128 + signal))
        }
        _ => {
            running.signal(Signal::Kill);
            None
        }
    };
    let [stdout, stderr] = streams.map(|stream| stream.recv_timeout(GRACE).unwrap_or_default());
    Ok(Outcome { status, stdout, stderr })
}

fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> mpsc::Receiver<T> {
    let (done, result) = mpsc::channel();
    thread::spawn(move || _ = done.send(work()));
    result
}
