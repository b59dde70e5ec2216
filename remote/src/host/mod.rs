//! The far end of a link, on stdin and stdout. It listens nowhere, and ends with the link.

mod dispatch;
pub(crate) mod pod;
mod process;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{Answer, Call, Caller, Code, Error, Event, Result, relay};
use clawk_message::Context as _;
use clawk_sandbox::Local;
use clawk_sandbox::transfer::{Need, Owner};
use serde_json::Value;
use yamux::Stream;

use self::dispatch::Reply;
use self::process::Inputs;
use crate::channel::{self, Frame, MAX_FRAME, Receiver, Sender};
use crate::link::{self, Hello, runtime};
use crate::locked;
use crate::protocol::{Context, FromHost, Opening, ToHost, VARIABLES};
use crate::sync::Pipe;

pub(crate) const ARGUMENT: &str = "__remote";
pub(crate) const ARGUMENT_IN_POD: &str = "__remote_in_pod";
/// How many frames may wait for a call to take them.
const BACKLOG: usize = 16;
const HANGUP_TIMEOUT: Duration = Duration::from_secs(2);

struct Host {
    local: Local,
    caller: Caller,
    is_in_pod: bool,
    inputs: Inputs,
}

/// One call's channel.
struct Client {
    sender: Sender,
    /// Held from a question until its answer.
    inbox: Mutex<mpsc::Receiver<Frame<ToHost>>>,
}

fn gone() -> Error {
    Error::new(Code::Cancelled, "the client has gone")
}

fn open_local(caller: &Caller) -> Result<Local> {
    let provider = caller.text("CLAWK_PROVIDER").and_then(|it| it.parse().ok());
    Local::open(caller, provider)
}

pub(crate) fn serve(is_in_pod: bool) -> Result<()> {
    let caller = Caller::of_this_process();
    let host = Arc::new(Host {
        local: open_local(&caller)?,
        caller,
        is_in_pod,
        inputs: Inputs::default(),
    });
    let (from, to) = standard_streams().context("serve the link")?.into_split();
    let served = host.clone();
    link::serve(from, to, move |stream| {
        let host = served.clone();
        thread::spawn(move || host.accept(stream));
    });
    // Each command is hung up on before its input ends.
    let deadline = Instant::now() + HANGUP_TIMEOUT;
    while !host.inputs.is_empty() && Instant::now() < deadline {
        thread::sleep(HANGUP_TIMEOUT / 200);
    }
    Ok(())
}

/// They may be pipes or sockets, and must not be made non-blocking for whoever else has them.
fn standard_streams() -> io::Result<tokio::net::UnixStream> {
    let mut stdout = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    stdout.write_all(Hello::line().as_bytes())?;
    let (ours, theirs) = UnixStream::pair()?;
    let writer = theirs.try_clone()?;
    thread::spawn(move || {
        let _ = relay(io::stdin(), &writer);
        writer.shutdown(std::net::Shutdown::Write)
    });
    thread::spawn(move || relay(theirs, stdout));
    ours.set_nonblocking(true)?;
    let _inside = runtime().enter();
    tokio::net::UnixStream::from_std(ours)
}

impl Host {
    fn accept(&self, stream: Stream) {
        let (sender, mut receiver) = channel::split(stream);
        let outcome = match channel::receive(&mut receiver) {
            Ok(Frame::Message(Opening::Input(number))) => {
                return self.inputs.feed(number, receiver);
            }
            Ok(Frame::Message(Opening::Call(context))) => self.call(*context, &sender, receiver),
            Ok(_) => return,
            Err(why) => Err(newer_client(&why)),
        };
        if let Err(error) = outcome {
            let _ = sender.message(&FromHost::Done(Err(error)));
        }
        sender.close();
    }

    fn call(&self, context: Context, sender: &Sender, mut receiver: Receiver) -> Result<()> {
        let _busy = (self.is_in_pod && !context.is_passive).then(pod::Busy::begin).transpose()?;
        let (frames, inbox) = mpsc::sync_channel(BACKLOG);
        let client = Arc::new(Client { sender: sender.clone(), inbox: inbox.into() });
        let listener = client.clone();
        let call = Call::new(self.caller_of(&context), move |event| listener.tell(event));
        let cancel = call.cancel.clone();
        let unreadable = sender.clone();
        thread::spawn(move || {
            loop {
                match channel::receive(&mut receiver).map(|frame| frames.send(frame)) {
                    Ok(Ok(())) => continue,
                    Err(why) if why.kind() == io::ErrorKind::InvalidData => {
                        let _ = unreadable.message(&FromHost::Done(Err(newer_client(&why))));
                    }
                    _ => {}
                }
                return cancel.store(true, Ordering::SeqCst);
            }
        });

        let id = Some(&context.owner).filter(|_| !self.is_in_pod);
        let local = self.local.hosting(id, client.clone());
        if let Some((name, settings)) = context.sandbox.as_ref().zip(context.settings.as_ref()) {
            local.hosted(&call, name).admit(settings, !context.is_passive)?;
        }
        let ToHost::Request(request) = client.ask(&FromHost::Ready)? else { return Err(gone()) };
        match dispatch::dispatch(&local, &call, &client, context.sandbox.as_ref(), *request)? {
            Reply::Value(value) => client.say(&FromHost::Done(Ok(value))),
            Reply::Process(process) => process::serve(process, &client, &self.inputs),
        }
    }

    /// The user of this machine, on the client's terminal.
    fn caller_of(&self, context: &Context) -> Caller {
        let mut variables = self.caller.variables.clone();
        variables.retain(|name, _| !VARIABLES.iter().any(|it| name == it));
        let theirs =
            context.variables.iter().filter(|(name, _)| VARIABLES.contains(&name.as_str()));
        variables.extend(theirs.map(|(name, value)| (name.into(), value.into())));
        Caller {
            folder: Some(context.folder.clone().unwrap_or("/".into())),
            user_home: self.caller.user_home.clone(),
            variables,
            has_terminal: false,
            approves: context.approves,
            reaches_destroyed: false,
        }
    }
}

fn newer_client(why: &io::Error) -> Error {
    let version = env!("CARGO_PKG_VERSION");
    Error::new(
        Code::Unsupported,
        format!("clawk {version} on the remote cannot read the request: {why}"),
    )
    .hint("`clawk remote add` offers to upgrade it")
}

impl Client {
    fn say(&self, message: &FromHost) -> Result<()> {
        self.sender.message(message).map_err(|why| Error::new(Code::Cancelled, why))
    }

    fn ask(&self, message: &FromHost) -> Result<ToHost> {
        let inbox = locked(&self.inbox);
        self.say(message)?;
        match inbox.recv() {
            Ok(Frame::Message(answer)) => Ok(answer),
            _ => Err(gone()),
        }
    }

    fn tell(&self, event: Event) -> Option<Answer> {
        match event {
            Event::Output(bytes) => {
                bytes.chunks(MAX_FRAME).try_for_each(|piece| self.sender.data(piece)).ok().and(None)
            }
            Event::Question(_) => match self.ask(&FromHost::Event(event)) {
                Ok(ToHost::Answer(answer)) => answer,
                // With nobody to ask, some requests would go ahead.
                _ => Some(Answer::No),
            },
            _ => self.say(&FromHost::Event(event)).ok().and(None),
        }
    }
}

impl Owner for Client {
    fn supply(&self, need: Need) -> Result<Value> {
        match self.ask(&FromHost::Need(need))? {
            ToHost::Supply(value) => Ok(value),
            _ => Err(gone()),
        }
    }
}

impl Pipe for &Client {
    fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.sender.data(frame).map_err(|_| gone())
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        match locked(&self.inbox).recv() {
            Ok(Frame::Data(bytes)) => Ok(bytes),
            _ => Err(gone()),
        }
    }
}
