//! Name lookups, which the keeper does for its worker. The host's resolver may read any file and
//! ask any daemon, and the worker may not.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use clawk_vmm::dns::{Answer, Question, Resolver, SystemResolver};

use crate::client::Connection;

/// Twice what a worker that is in order asks at once.
const MAX_AT_ONCE: usize = 32;

/// The worker's end. `post` sends a question, with the socket on which it is to be answered.
pub(super) fn resolver(post: impl Fn(Question, OwnedFd) + Send + Sync) -> impl Resolver {
    move |question: &Question| {
        let answer = UnixStream::pair().and_then(|(ours, theirs)| {
            post(question.clone(), theirs.into());
            Connection::new(ours).receive()
        });
        answer.unwrap_or_else(Answer::failure)
    }
}

/// The keeper's end. Each lookup under way holds a reference.
#[derive(Default)]
pub(super) struct LookupServer(Arc<()>);

impl LookupServer {
    pub(super) fn answer(&self, question: Question, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        let worker = Connection::new(fds.pop().ok_or(io::ErrorKind::InvalidInput)?);
        if Arc::strong_count(&self.0) > MAX_AT_ONCE {
            return Err(io::Error::other("the worker asks for too many names at once"));
        }
        let seat = self.0.clone();
        let answer = move || {
            let _seat = seat;
            worker.send(&SystemResolver.look_up(&question))
        };
        thread::Builder::new().name("lookup".into()).spawn(answer).map(drop)
    }
}
