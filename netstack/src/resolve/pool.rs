//! Runs blocking lookups on a few threads, which start when they are first needed.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use mio::Waker;

use super::{Address, Answer, Question, Resolver};
use crate::FlowId;
use crate::dns::Request;

const MAX_THREADS: usize = 16;
/// Flows are bounded elsewhere; this bounds the guest's DNS queries.
const MAX_REQUESTS: usize = 512;
const MAX_RECENT: usize = 1024;
/// Long enough for the connections that follow a query, and too short to hide a move.
const RECENT_FOR: Duration = Duration::from_secs(5);

pub(crate) enum Waiter {
    Flow(FlowId),
    Request(Box<Request>),
}

pub(crate) struct Lookups {
    /// Everyone who asks the same thing shares one lookup.
    waiting: HashMap<Question, Vec<Waiter>>,
    requests: usize,
    recent: HashMap<String, (Instant, Arc<[Address]>)>,
    questions: Sender<Question>,
    answers: Receiver<(Question, Answer)>,
    worker: Worker,
    threads: usize,
}

#[derive(Clone)]
struct Worker {
    resolver: Arc<dyn Resolver>,
    questions: Arc<Mutex<Receiver<Question>>>,
    answers: Sender<(Question, Answer)>,
    waker: Arc<Waker>,
}

impl Lookups {
    pub(crate) fn new(resolver: Arc<dyn Resolver>, waker: Arc<Waker>) -> Self {
        let (questions, queue) = mpsc::channel();
        let (results, answers) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        Self {
            waiting: HashMap::new(),
            requests: 0,
            recent: HashMap::new(),
            questions,
            answers,
            worker: Worker { resolver, questions: queue, answers: results, waker },
            threads: 0,
        }
    }

    pub(crate) fn recent(&self, name: &str, now: Instant) -> Option<Arc<[Address]>> {
        let (expiry, addresses) = self.recent.get(name)?;
        (now < *expiry).then(|| Arc::clone(addresses))
    }

    pub(crate) fn forget(&mut self, name: &str) {
        self.recent.remove(name);
    }

    /// Lets the lookups under way end unheard.
    pub(crate) fn abandon(&mut self) {
        self.waiting.clear();
        self.requests = 0;
    }

    /// Whether another of the guest's queries may wait.
    pub(crate) fn has_room(&self) -> bool {
        self.requests < MAX_REQUESTS
    }

    pub(crate) fn ask(&mut self, question: Question, waiter: Waiter) {
        self.requests += usize::from(matches!(waiter, Waiter::Request(_)));
        let waiters = self.waiting.entry(question.clone()).or_default();
        waiters.push(waiter);
        if waiters.len() > 1 {
            return;
        }
        if self.threads < self.waiting.len().min(MAX_THREADS) {
            let worker = self.worker.clone();
            match thread::Builder::new().name("net-lookup".into()).spawn(move || worker.run()) {
                Ok(_) => self.threads += 1,
                Err(error) if self.threads == 0 => {
                    return self.worker.deliver(question, Answer::failure(error));
                }
                Err(_) => {}
            }
        }
        // This cannot fail, since `self.worker` keeps the other end.
        let _ = self.questions.send(question);
    }

    pub(crate) fn next_answer(&mut self, now: Instant) -> Option<(Answer, Vec<Waiter>)> {
        let (question, answer) = self.answers.try_recv().ok()?;
        let waiters = self.waiting.remove(&question).unwrap_or_default();
        self.requests -= waiters.iter().filter(|w| matches!(w, Waiter::Request(_))).count();
        if let Question::Addresses(name) = question {
            self.forget(&name);
            if self.recent.len() >= MAX_RECENT {
                self.recent.clear();
            }
            if let Answer::Addresses(addresses) = &answer {
                self.recent.insert(name, (now + RECENT_FOR, Arc::clone(addresses)));
            }
        }
        Some((answer, waiters))
    }
}

impl Worker {
    fn run(self) {
        while let Some(question) = self.next_question() {
            let answer = self.resolver.look_up(&question);
            self.deliver(question, answer);
        }
    }

    /// `None` once the stack is gone.
    fn next_question(&self) -> Option<Question> {
        self.questions.lock().ok()?.recv().ok()
    }

    fn deliver(&self, question: Question, answer: Answer) {
        if self.answers.send((question, answer)).is_ok()
            && let Err(error) = self.waker.wake()
        {
            tracing::warn!("cannot wake the network stack: {error}");
        }
    }
}
