//! Frames on one channel of a link: a kind, a length of four bytes, and that many bytes.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::io::{ReadHalf, WriteHalf};
use futures_util::{AsyncReadExt, AsyncWriteExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use yamux::Stream;

use crate::link::runtime;
use crate::locked;

/// Room for a long list of changes, or for the settings of every agent.
pub(crate) const MAX_FRAME: usize = 128 << 20;
const CANCEL_CHECK: Duration = Duration::from_millis(200);
const MESSAGE: u8 = 0;
const DATA: u8 = 1;
const ERRORS: u8 = 2;

#[derive(Debug)]
pub(crate) enum Frame<T> {
    /// JSON, so that a later release can add to it.
    Message(T),
    /// Input, output, or a piece of a folder. An empty one ends that.
    Data(Vec<u8>),
    /// A command's stderr.
    Errors(Vec<u8>),
}

#[derive(Clone)]
pub(crate) struct Sender(Arc<Mutex<WriteHalf<Stream>>>);

pub(crate) struct Receiver {
    half: ReadHalf<Stream>,
    /// Once this is set, a read that waits fails with `ConnectionAborted`.
    pub cancel: Arc<AtomicBool>,
    /// After this, it fails with `TimedOut`.
    pub deadline: Option<Instant>,
}

pub(crate) fn split(stream: Stream) -> (Sender, Receiver) {
    let (half, writer) = stream.split();
    (Sender(Arc::new(writer.into())), Receiver { half, cancel: Arc::default(), deadline: None })
}

impl Sender {
    fn frame(&self, kind: u8, bytes: &[u8]) -> io::Result<()> {
        let len = u32::try_from(bytes.len()).ok().filter(|_| bytes.len() <= MAX_FRAME);
        let len = len.ok_or_else(|| io::Error::other("a message has over 128 MiB"))?;
        let frame = [&[kind][..], &len.to_le_bytes(), bytes].concat();
        runtime().block_on(locked(&self.0).write_all(&frame))
    }

    pub(crate) fn message(&self, message: &impl Serialize) -> io::Result<()> {
        self.frame(MESSAGE, &serde_json::to_vec(message)?)
    }

    pub(crate) fn data(&self, bytes: &[u8]) -> io::Result<()> {
        self.frame(DATA, bytes)
    }

    pub(crate) fn errors(&self, bytes: &[u8]) -> io::Result<()> {
        self.frame(ERRORS, bytes)
    }

    /// The other side reads an end of file.
    pub(crate) fn close(&self) {
        let _ = runtime().block_on(locked(&self.0).close());
    }
}

impl Read for Receiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.cancel.load(Ordering::SeqCst) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let read = async { timeout(CANCEL_CHECK, self.half.read(buffer)).await };
            if let Ok(outcome) = runtime().block_on(read) {
                return outcome;
            }
        }
    }
}

pub(crate) fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<Frame<T>> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [kind, len @ ..] = header;
    let len = u32::from_le_bytes(len);
    if len as usize > MAX_FRAME {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message has over 128 MiB"));
    }
    let mut bytes = Vec::with_capacity((len as usize).min(1 << 20));
    if from.take(len.into()).read_to_end(&mut bytes)? < len as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, why);
    match kind {
        MESSAGE => serde_json::from_slice(&bytes)
            .map(Frame::Message)
            .map_err(|why| invalid(why.to_string())),
        DATA => Ok(Frame::Data(bytes)),
        ERRORS => Ok(Frame::Errors(bytes)),
        _ => Err(invalid(format!("there is no frame of the kind {kind}"))),
    }
}
