//! Name lookups for a confined network stack.

use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use clawk_netstack::{Answer, Question, Resolver, SystemResolver};

/// The host's resolver. A lookup may need any file and any daemon, so it
/// runs on a thread that descends from the one that calls this.
pub(crate) fn outside() -> io::Result<impl Resolver> {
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
