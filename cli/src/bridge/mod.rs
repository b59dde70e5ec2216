//! What clawk does between the user's terminal and a guest's: the key that detaches, pasted images,
//! dropped files, and addresses for the browser. Each starts with a key of the user's, or asks.

mod browser;
mod clipboard;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{Attachment, Code, Error, Process, ProcessControl, SandboxName};
use clawk_message::sanitize;
use clawk_terminal::{Decoder, Input, Request, Scanner, bracketed, control_key};

use self::browser::Address;
use crate::client::Client;
use crate::screen::Screen;
use crate::terminal::{Standard, Terminal};

const DETACH_VARIABLE: &str = "CLAWK_DETACH_KEY";
const DETACH_KEY: &str = r"ctrl-\";
/// Ctrl-V.
const PASTE_KEY: u8 = 0x16;
/// What was typed before a question, or was the terminal's reply to the guest, is no answer to it.
const SETTLING: Duration = Duration::from_millis(300);
/// The guest's output waits during a question, so after this long the answer is no.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// After so many refusals in a row, the guest may not ask again.
const MAX_REFUSALS: u32 = 3;

enum Message {
    Keys(Vec<u8>),
    Open(Address),
    End,
}

#[derive(Clone, Copy)]
pub struct Options {
    detach_key: Option<u8>,
    /// The user has asked for this login, so its first address opens with no question.
    pub is_login: bool,
}

impl Options {
    pub fn of(client: &Client) -> Result<Self, Error> {
        let name = client.call.caller.text(DETACH_VARIABLE).unwrap_or(DETACH_KEY);
        let detach_key = control_key(name);
        if detach_key.is_none() && name != "none" {
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{DETACH_VARIABLE} is {name:?}"),
            )
            .hint("set it to a key such as ctrl-q, or to none"));
        }
        Ok(Self { detach_key, is_login: false })
    }
}

/// The guest's output, on its way to the screen.
struct Watched {
    output: Box<dyn Read + Send>,
    scanner: Scanner,
    messages: SyncSender<Message>,
    has_written_clipboard: Arc<AtomicBool>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.output.read(buffer)?;
        for request in self.scanner.scan(&mut buffer[..len]) {
            match request {
                Request::Open(text) => {
                    _ = Address::parse(&text).map(|it| self.messages.try_send(Message::Open(it)))
                }
                Request::WriteClipboard => self.has_written_clipboard.store(true, Ordering::SeqCst),
            }
        }
        Ok(len)
    }
}

/// The user's keys, on their way to the guest.
struct Typed(SyncSender<Message>);

impl Write for Typed {
    fn write(&mut self, keys: &[u8]) -> io::Result<usize> {
        self.0.send(Message::Keys(keys.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(keys.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Typed {
    fn drop(&mut self) {
        let _ = self.0.send(Message::End);
    }
}

struct Bridge {
    client: Client,
    sandbox: SandboxName,
    options: Options,
    is_agent: bool,
    screen: Arc<Screen<Standard>>,
    control: Arc<dyn ProcessControl>,
    messages: Receiver<Message>,
    has_written_clipboard: Arc<AtomicBool>,
    refusals: u32,
    forwarded: BTreeSet<u16>,
}

/// Returns `process` with the bridge in its streams. `detach` is called at the key for that.
pub fn insert(
    client: &Client,
    process: Process,
    screen: Arc<Screen<Standard>>,
    mut options: Options,
    detach: impl FnOnce() + Send + 'static,
) -> io::Result<Process> {
    let (sender, messages) = mpsc::sync_channel(16);
    let has_written_clipboard = Arc::<AtomicBool>::default();
    options.detach_key = options.detach_key.filter(|_| process.is_session);
    let bridge = Bridge {
        client: client.clone(),
        sandbox: process.sandbox.clone(),
        options,
        is_agent: process.is_agent,
        screen,
        control: process.control.clone(),
        messages,
        has_written_clipboard: has_written_clipboard.clone(),
        refusals: 0,
        forwarded: BTreeSet::new(),
    };
    let stdin = process.stdin;
    thread::Builder::new().spawn(move || bridge.serve(stdin, detach))?;
    let scanner = Scanner::new(process.is_agent);
    let stdout = Watched {
        output: process.stdout,
        scanner,
        messages: sender.clone(),
        has_written_clipboard,
    };
    Ok(Process { stdin: Box::new(Typed(sender)), stdout: Box::new(stdout), ..process })
}

impl Bridge {
    fn serve(mut self, mut guest: Box<dyn Write + Send>, detach: impl FnOnce()) -> io::Result<()> {
        let mut decoder = Decoder::default();
        loop {
            let keys = match self.messages.recv() {
                Ok(Message::Keys(keys)) => keys,
                Ok(Message::Open(address)) => {
                    self.open(&address);
                    continue;
                }
                Ok(Message::End) | Err(_) => return Ok(()),
            };
            if !self.is_agent && self.options.detach_key.is_none() {
                guest.write_all(&keys)?;
                continue;
            }
            // In one piece, since a program tells Escape from a sequence by what comes with it.
            let mut passed = Vec::new();
            for input in decoder.feed(&keys) {
                passed.extend(match input {
                    Input::Control(key, _) if Some(key) == self.options.detach_key => {
                        return guest.write_all(&passed).map(|()| detach());
                    }
                    Input::Control(PASTE_KEY, key) if self.is_agent => {
                        self.paste_image().unwrap_or(key)
                    }
                    Input::Paste(text) if self.is_agent => {
                        bracketed(&self.drop_files(&text).unwrap_or(text))
                    }
                    Input::Paste(text) => bracketed(&text),
                    Input::Control(_, bytes) | Input::Other(bytes) => bytes,
                });
            }
            guest.write_all(&passed)?;
        }
    }

    fn attach(&self, attachment: Attachment) -> Result<Option<String>, Error> {
        self.client.service.attach_file(&self.client.call, &self.sandbox, attachment)
    }

    /// Agents take the pasted path of an image for the image.
    fn paste_image(&self) -> Option<Vec<u8>> {
        let image = clipboard::image(&self.client).map_err(|why| self.tell(&why)).ok()??;
        let path = self
            .attach(Attachment::Png(image))
            .map_err(|error| self.tell(&error.to_string()))
            .ok()??;
        Some(bracketed(path.as_bytes()))
    }

    /// The text to paste instead, if `text` names files that the guest has now been given.
    fn drop_files(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut words = Vec::new();
        let mut has_copied = false;
        for path in clipboard::dropped_files(text) {
            let attach =
                |is_confirmed| self.attach(Attachment::File { path: path.clone(), is_confirmed });
            let confirm = |why: &str| {
                let question =
                    format!("Give {} a copy of {}?\n{why}", self.sandbox, sanitize(path.display()));
                if self.confirm(&question) { attach(true) } else { Ok(None) }
            };
            let outcome = match self.has_written_clipboard.load(Ordering::SeqCst) {
                true => confirm("The guest may have put that path on your clipboard."),
                false => attach(false).or_else(|error| match error.code {
                    Code::ApprovalRequired => confirm("It is a hidden file."),
                    _ => Err(error),
                }),
            };
            let copy = outcome.map_err(|error| self.tell(&error.to_string())).ok().flatten();
            has_copied |= copy.is_some();
            words.push(copy.or_else(|| Some(shlex::try_quote(path.to_str()?).ok()?.into()))?);
        }
        has_copied.then(|| words.join(" ").into_bytes())
    }

    fn open(&mut self, address: &Address) {
        let Self { sandbox, .. } = &*self;
        let host = address.url.host_str().unwrap_or_default();
        let mut question = format!(
            "{sandbox} asks to open a page of {host} in your browser:\n\n{:.1500}\n",
            address.url.as_str()
        );
        question.extend(
            address.callback.map(|port| {
                format!("\nFor 10 minutes, localhost:{port} would lead into {sandbox}.")
            }),
        );
        let is_wanted = std::mem::take(&mut self.options.is_login)
            || (self.refusals < MAX_REFUSALS && self.confirm(&(question + "\nOpen it?")));
        self.refusals = if is_wanted { 0 } else { self.refusals.saturating_add(1) };
        if !is_wanted {
            return;
        }
        if let Some(port) = address.callback.filter(|port| !self.forwarded.contains(port)) {
            match browser::forward(&self.client, &self.sandbox, port) {
                Ok(()) => _ = self.forwarded.insert(port),
                Err(_) if self.is_forwarded_already(port) => {}
                Err(why) => return self.tell(&format!("the login could not come back: {why}")),
            }
        }
        if let Err(why) = address.open(&self.client) {
            self.tell(&format!("{why}, or open this yourself:\n\n{}\n", address.url));
        }
    }

    /// By `forward auto`, which may have seen the guest's server first.
    fn is_forwarded_already(&self, port: u16) -> bool {
        let status = self.client.service.status(&self.client.call, Some(&self.sandbox), false);
        let mut listeners = status.into_iter().filter_map(|it| it.listening).flatten();
        listeners.any(|it| it.port == port && it.host_port == Some(port))
    }

    fn confirm(&self, question: &str) -> bool {
        matches!(self.ask(&format!("{question} [y/N] ")).to_lowercase().trim(), "y" | "yes")
    }

    fn tell(&self, text: &str) {
        self.ask(&format!("{text}\nPress Enter. "));
    }

    /// It ends early if the terminal is gone.
    fn keys_within(&self, time: Duration) -> impl Iterator<Item = Vec<u8>> {
        let deadline = Instant::now() + time;
        let next = move || {
            self.messages.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
        };
        let keys = std::iter::from_fn(next).map_while(|message| match message {
            Message::Keys(keys) => Some(keys),
            Message::Open(_) => Some(Vec::new()),
            Message::End => None,
        });
        keys.filter(|keys| !keys.is_empty())
    }

    /// Shows `text` on a screen of its own, on which the guest cannot draw, and returns the line
    /// that the user types.
    fn ask(&self, text: &str) -> String {
        let mut line = String::new();
        let was_erased = self.screen.aside(|terminal| {
            self.keys_within(SETTLING).for_each(drop);
            write!(terminal, "clawk: {}", text.replace('\n', "\r\n"))?;
            for keys in self.keys_within(ANSWER_TIMEOUT) {
                for &key in keys.iter().filter(|_| keys.len() == 1 || keys[0] != 0x1b) {
                    match key {
                        b'\r' | b'\n' => return Ok(()),
                        0x03 | 0x04 | 0x1b => {
                            line.clear();
                            return Ok(());
                        }
                        0x08 | 0x7f if line.pop().is_some() => terminal.write_all(b"\x08 \x08")?,
                        b' '..=b'~' => {
                            terminal.write_all(&[key]).map(|()| line.push(key.into()))?
                        }
                        _ => {}
                    }
                }
            }
            line.clear();
            Ok(())
        });
        // Only a new size makes a program draw all of itself again.
        if was_erased {
            let (rows, columns) = Terminal::size();
            self.control.resize(rows, columns.saturating_sub(1));
            thread::sleep(SETTLING);
            self.control.resize(rows, columns);
        }
        line
    }
}
