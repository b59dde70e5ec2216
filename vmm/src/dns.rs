//! Looking up the guest's names yourself, with [`Builder::resolver`](crate::Builder::resolver).

use std::sync::mpsc::{self, Sender};
use std::{io, thread};

pub use clawk_netstack::{Address, Answer, Question, ResolveError, Resolver, SystemResolver};

/// The host's resolver, for a confined VM. A lookup may need any file and any daemon, so it
/// runs on a thread that descends from the one that calls this.
pub(crate) fn unconfined_resolver() -> io::Result<impl Resolver> {
    let (questions, queue) = mpsc::channel::<(Question, Sender<Answer>)>();
    // The stack bounds how many wait at once. One that gets no thread is dropped, and so fails.
    let serve = || {
        for (question, reply) in queue {
            let _ =
                thread::Builder::new().spawn(move || reply.send(SystemResolver.look_up(&question)));
        }
    };
    thread::Builder::new().name("resolver".into()).spawn(serve)?;
    Ok(move |question: &Question| {
        let (reply, answer) = mpsc::channel();
        let _ = questions.send((question.clone(), reply));
        answer.recv().unwrap_or_else(|_| Answer::failure("no thread is free for it"))
    })
}
