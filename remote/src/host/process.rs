//! A command's streams, on the host's side. Its input has a channel of its own, so that a signal is
//! delivered even while that is left unread.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use clawk_api::{Process, ProcessControl, Result};
use serde_json::json;

use super::Client;
use crate::channel::{self, Frame, Receiver};
use crate::locked;
use crate::protocol::{FromHost, Started, ToHost};

type Stdin = Arc<Mutex<Option<Box<dyn Write + Send>>>>;

/// The inputs of the commands that run, by their numbers.
#[derive(Default)]
pub(super) struct Inputs {
    all: Mutex<HashMap<u64, Stdin>>,
    last: AtomicU64,
}

impl Inputs {
    pub(super) fn is_empty(&self) -> bool {
        locked(&self.all).is_empty()
    }

    /// Only the client's own word is the end of file. After a broken link, a command that replaces a
    /// file would otherwise take half of it for the whole.
    pub(super) fn feed(&self, number: u64, mut receiver: Receiver) {
        let Some(stdin) = locked(&self.all).get(&number).cloned() else { return };
        while let Ok(Frame::<()>::Data(bytes)) = channel::receive(&mut receiver) {
            let mut stdin = locked(&stdin);
            if bytes.is_empty() || stdin.as_mut().is_none_or(|it| it.write_all(&bytes).is_err()) {
                return *stdin = None;
            }
        }
    }
}

fn pass_on(mut from: impl Read, is_closed: &AtomicBool, send: impl Fn(&[u8]) -> io::Result<()>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer)
        && !is_closed.load(Ordering::SeqCst)
        && send(&buffer[..len]).is_ok()
    {}
    // A tunnel's output may end long before its input does.
    let _ = send(&[]);
}

/// Returns when the client has let go.
pub(super) fn serve(process: Process, client: &Arc<Client>, inputs: &Inputs) -> Result<()> {
    let Process { is_session, session, is_agent, stdin, stdout, stderr, control, .. } = process;
    let number = inputs.last.fetch_add(1, Ordering::SeqCst);
    locked(&inputs.all).insert(number, Arc::new(Some(stdin).into()));
    let started = json!(Started { number, is_session, session, is_agent });
    let is_closed = [AtomicBool::new(false), AtomicBool::new(false)];
    let outcome = client.say(&FromHost::Done(Ok(started)));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::scope(|scope| {
                scope.spawn(|| pass_on(stdout, &is_closed[0], |bytes| client.sender.data(bytes)));
                scope.spawn(|| pass_on(stderr, &is_closed[1], |bytes| client.sender.errors(bytes)));
                while let Some(after) = control.wait_for_suspension() {
                    let _ = client.say(&FromHost::Suspended(after));
                }
            });
            client.say(&FromHost::Ended {
                ending: control.wait(),
                interruption: control.interruption(),
            })
        });
        handle_messages(client, &*control, &is_closed);
        is_closed.iter().for_each(|it| it.store(true, Ordering::SeqCst));
        control.let_go();
    });
    locked(&inputs.all).remove(&number);
    outcome
}

fn handle_messages(client: &Client, control: &dyn ProcessControl, is_closed: &[AtomicBool; 2]) {
    let next = || locked(&client.inbox).recv();
    while let Ok(Frame::Message(message)) = next() {
        match message {
            ToHost::Signal(signal) => control.signal(signal),
            ToHost::Resize { rows, columns } => control.resize(rows, columns),
            ToHost::CloseStdout => is_closed[0].store(true, Ordering::SeqCst),
            ToHost::CloseStderr => is_closed[1].store(true, Ordering::SeqCst),
            ToHost::Finish => {
                control.finish();
                let _ = client.say(&FromHost::Finished);
            }
            ToHost::Request(_) | ToHost::Answer(_) | ToHost::Supply(_) => {}
        }
    }
}
