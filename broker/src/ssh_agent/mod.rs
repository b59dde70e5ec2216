//! A filter before the host's ssh-agent.

mod keys;
mod signature;
#[cfg(test)]
mod tests;
mod wire;

use std::fmt;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::keys::Identity;
pub use self::keys::Keys;
pub use self::signature::{Outcome, Purpose, Signature};
use self::wire::{FAILURE, REQUEST_IDENTITIES, Request, SIGN_RESPONSE, SUCCESS};
use crate::observer::{Observer, sanitize_bytes};

/// An agent may wait for its user to unlock it, confirm, or touch a key.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Lets a guest list the keys in the host's ssh-agent and sign with them, and nothing else.
///
/// Clones share everything. Changes hold from the next request on, on open connections too.
#[derive(Clone, Default)]
pub struct SshAgent {
    settings: Arc<Mutex<Settings>>,
    observer: Arc<Observer<Signature>>,
}

#[derive(Clone, Debug, Default)]
struct Settings {
    socket: Option<PathBuf>,
    keys: Keys,
}

impl SshAgent {
    /// A filter that offers all keys, and has no agent behind it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the agent's socket. With none, or a dead one, the guest sees an agent with no keys.
    pub fn set_socket(&self, socket: Option<PathBuf>) {
        self.settings().socket = socket;
    }

    /// Sets which keys the guest may use.
    pub fn set_keys(&self, keys: Keys) {
        self.settings().keys = keys;
    }

    /// Sets the one observer. It hears of each request to sign before the guest gets the answer.
    pub fn on_signature(&self, observer: impl Fn(Signature) + Send + Sync + 'static) {
        self.observer.set(observer);
    }

    /// Answers one connection from the guest, and blocks until that ends.
    ///
    /// It fails if the connection does, or if a message is over 256 KiB.
    pub fn serve(&self, mut guest: impl Read + Write) -> io::Result<()> {
        let mut agent = Agent::default();
        while let Some(message) = wire::receive(&mut guest)? {
            let answer = self.answer(&message, &mut agent);
            wire::send(&mut guest, answer.as_deref().unwrap_or(&[FAILURE]))?;
        }
        Ok(())
    }

    fn answer(&self, message: &[u8], agent: &mut Agent) -> Option<Vec<u8>> {
        let Settings { socket, keys } = self.settings().clone();
        agent.follow(socket.filter(|_| keys != Keys::Off));
        match Request::parse(message)? {
            Request::List => {
                let mut identities = agent.identities();
                identities.retain(|identity| keys.include(identity));
                Some(Identity::encode_list(&identities))
            }
            Request::Sign { key, data } => {
                let identity = agent.identities().into_iter().find(|identity| identity.key == key);
                let is_offered = identity.as_ref().is_some_and(|identity| keys.include(identity));
                let answer = is_offered.then(|| agent.ask(message, SIGN_RESPONSE));
                self.observer.tell(Signature {
                    fingerprint: keys::fingerprint(key),
                    comment: sanitize_bytes(
                        &identity.map(|identity| identity.comment).unwrap_or_default(),
                    ),
                    purpose: Purpose::of(data),
                    outcome: match answer {
                        Some(Some(_)) => Outcome::Signed,
                        Some(None) => Outcome::Declined,
                        None => Outcome::Hidden,
                    },
                });
                answer.flatten()
            }
            Request::Bind => agent.ask(message, SUCCESS),
        }
    }

    fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for SshAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SshAgent").field(&*self.settings()).finish()
    }
}

/// The host's agent. Each of the guest's connections has its own, since bindings belong to one.
#[derive(Default)]
struct Agent {
    socket: Option<PathBuf>,
    stream: Option<UnixStream>,
}

impl Agent {
    fn follow(&mut self, socket: Option<PathBuf>) {
        if self.socket != socket {
            *self = Self { socket, stream: None };
        }
    }

    fn identities(&mut self) -> Vec<Identity> {
        let answer = self.ask(&[REQUEST_IDENTITIES], wire::IDENTITIES_ANSWER);
        answer.and_then(|answer| Identity::parse_list(&answer)).unwrap_or_default()
    }

    /// The agent's answer, if it is of the `expected` kind.
    fn ask(&mut self, message: &[u8], expected: u8) -> Option<Vec<u8>> {
        let answer = self.exchange(message);
        let answer = answer.inspect_err(|error| tracing::debug!("no ssh-agent: {error}")).ok()?;
        (answer.first() == Some(&expected)).then_some(answer)
    }

    /// A stream that fails is dropped, so that a late answer is never taken for the next one.
    fn exchange(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = self.stream.take().map_or_else(|| self.connect(), Ok)?;
        wire::send(&mut stream, message)?;
        let answer = wire::receive(&mut stream)?.ok_or(io::ErrorKind::UnexpectedEof)?;
        self.stream = Some(stream);
        Ok(answer)
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let stream = UnixStream::connect(self.socket.as_ref().ok_or(io::ErrorKind::NotFound)?)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(stream)
    }
}
