//! A command on a host, as one on this machine.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use clawk_api::{Code, Ending, Error, Process, ProcessControl, Result, SandboxName, Signal};
use clawk_message::Context;

use super::Exchange;
use crate::channel::{self, Frame};
use crate::link::Link;
use crate::locked;
use crate::protocol::{FromHost, Opening, Started, ToHost};

/// The notices of what was blocked are not worth waiting longer for.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

type Ended = Arc<OnceLock<(Result<Ending>, Option<String>)>>;

/// None of its methods but those that wait ever blocks.
struct Control {
    /// `None` closes the channel.
    outbox: Sender<Option<ToHost>>,
    /// It ends with the command.
    suspensions: Mutex<Receiver<u64>>,
    finished: Mutex<Receiver<()>>,
    ended: Ended,
}

/// What the reader of the channel tells.
struct Streams {
    outputs: [Option<PipeWriter>; 2],
    suspensions: Option<Sender<u64>>,
    finished: Sender<()>,
    outbox: Sender<Option<ToHost>>,
    ended: Ended,
}

impl Exchange {
    /// For a request that starts a command in `sandbox`.
    pub(crate) fn into_process(mut self, sandbox: SandboxName) -> Result<Process> {
        let Started { number, is_session, session, is_agent } = self.reply()?;
        self.supplier = None;
        self.receiver.cancel = Arc::default();
        self.set_timeout(None);
        let pipe = || io::pipe().context("create a pipe");
        let (input, stdin) = pipe()?;
        let (stdout, output) = pipe()?;
        let (stderr, errors) = pipe()?;
        let link = self.link.clone();
        thread::spawn(move || send_input(&link, number, input));

        let (outbox, messages) = mpsc::channel();
        let sender = self.sender.clone();
        thread::spawn(move || {
            let _ =
                messages.iter().map_while(|it| it).try_for_each(|it: ToHost| sender.message(&it));
            sender.close();
        });
        let (suspended, suspensions) = mpsc::channel();
        let (has_finished, finished) = mpsc::channel();
        let ended = Ended::default();
        let streams = Streams {
            outputs: [Some(output), Some(errors)],
            suspensions: Some(suspended),
            finished: has_finished,
            outbox: outbox.clone(),
            ended: ended.clone(),
        };
        let way_back = match &session {
            _ if !is_session && !is_agent => None,
            Some(id) if !is_agent => Some(format!("clawk attach {sandbox} --session {id}")),
            _ => Some(format!("clawk attach {sandbox}")),
        };
        thread::spawn(move || streams.receive(self, way_back));
        let control =
            Control { outbox, suspensions: suspensions.into(), finished: finished.into(), ended };
        Ok(Process {
            sandbox,
            is_session,
            session,
            is_agent,
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            control: Arc::new(control),
        })
    }
}

fn send_input(link: &Link, number: u64, mut input: PipeReader) -> io::Result<()> {
    let (sender, _receiver) = channel::split(link.open()?);
    sender.message(&Opening::Input(number))?;
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = input.read(&mut buffer)?;
        sender.data(&buffer[..len])?;
        if len == 0 {
            return Ok(());
        }
    }
}

impl Streams {
    fn receive(mut self, mut exchange: Exchange, way_back: Option<String>) {
        let error = loop {
            match exchange.next() {
                Ok(Frame::Data(bytes)) => self.write(0, &bytes, ToHost::CloseStdout),
                Ok(Frame::Errors(bytes)) => self.write(1, &bytes, ToHost::CloseStderr),
                Ok(Frame::Message(FromHost::Suspended(after))) => {
                    self.suspensions.iter().for_each(|it| _ = it.send(after));
                }
                Ok(Frame::Message(FromHost::Ended { ending, interruption })) => {
                    self.end(ending, interruption);
                }
                Ok(Frame::Message(FromHost::Finished)) => _ = self.finished.send(()),
                Ok(Frame::Message(_)) => break exchange.out_of_turn(),
                Err(error) => break error,
            }
        };
        let error = match way_back.filter(|_| error.code == Code::Unreachable) {
            Some(command) => {
                error.hint(format!("the session goes on there, and `{command}` returns to it"))
            }
            None => error,
        };
        self.end(Err(error), None);
    }

    fn write(&mut self, index: usize, bytes: &[u8], closed: ToHost) {
        if bytes.is_empty() {
            self.outputs[index] = None;
        } else if self.outputs[index].take_if(|pipe| pipe.write_all(bytes).is_err()).is_some() {
            let _ = self.outbox.send(Some(closed));
        }
    }

    fn end(&mut self, ending: Result<Ending>, interruption: Option<String>) {
        let _ = self.ended.set((ending, interruption));
        self.outputs = [None, None];
        self.suspensions = None;
    }
}

impl Control {
    fn send(&self, message: ToHost) {
        let _ = self.outbox.send(Some(message));
    }
}

impl ProcessControl for Control {
    fn signal(&self, signal: Signal) {
        self.send(ToHost::Signal(signal));
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.send(ToHost::Resize { rows, columns });
    }

    fn wait_for_suspension(&self) -> Option<u64> {
        locked(&self.suspensions).recv().ok()
    }

    fn wait(&self) -> Result<Ending> {
        while self.wait_for_suspension().is_some() {
            self.signal(Signal::Continue);
        }
        self.ended.get().map_or_else(|| Err(Error::stopped()), |it| it.0.clone())
    }

    fn interruption(&self) -> Option<String> {
        self.ended.get()?.1.clone()
    }

    fn finish(&self) {
        self.send(ToHost::Finish);
        let _ = locked(&self.finished).recv_timeout(FINISH_TIMEOUT);
    }

    fn let_go(&self) {
        let _ = self.outbox.send(None);
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.let_go();
    }
}
