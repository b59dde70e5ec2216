//! The virtio-fs device (virtio 1.2, section 5.11). It carries FUSE requests to a [`FileServer`] on
//! the same thread.

use std::os::fd::BorrowedFd;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Device, Fault, Kind, Queue, Reader, Request, SavedState, StateError, Writer};

/// What the guest mounts: `mount -t virtiofs clawk FOLDER`.
pub const TAG: &str = "clawk";

const TAG_FIELD_LEN: usize = 36;
const REQUEST_QUEUES: u32 = 1;
/// The queue that carries the FORGETs (the "high priority" one), and that for all other requests.
const FORGETS: usize = 0;
const REQUESTS: usize = 1;
/// A deleted file costs a FORGET, for which nobody waits. While they keep coming, they are taken
/// this often, or this many at once, which saves the guest a kick and an interrupt for each.
const FORGET_INTERVAL: Duration = Duration::from_millis(10);
const FORGET_BATCH: u16 = 64;
/// While a request is put off, the others are looked for this often.
const NAP: Duration = Duration::from_micros(100);
/// A run ends only once it has answered all that it has put off, and the device cannot be paused
/// before that. So after this long it puts off no more.
const MAX_PUTTING_OFF: Duration = Duration::from_secs(20);
const MAX_PUT_OFF: usize = 256;

/// Answers FUSE requests. Every file server is a [`Device`].
pub trait FileServer: Send {
    /// Answers one request, and returns the length of the reply, which is 0 if it takes none.
    ///
    /// If it `may_put_off` the request, it can instead start a slow job for it on another thread,
    /// and return `None`. It then gets the same request again once a job has ended.
    fn serve(
        &mut self,
        request: &mut Reader<'_>,
        reply: &mut Writer<'_>,
        may_put_off: bool,
    ) -> Option<usize>;

    /// How many jobs have ended so far.
    fn jobs_ended(&self) -> usize;

    /// No request is put off any more, so the jobs that are left serve nobody.
    fn drop_jobs(&mut self);

    /// Becomes readable when [`poll`](Self::poll) has work that the guest did not cause.
    fn events(&self) -> Option<BorrowedFd<'_>>;

    /// Takes note of the host's changes. It is called on waking, and after each reply.
    fn poll(&mut self);

    /// Forgets the guest's mount.
    fn end_session(&mut self);

    /// Captures what must survive a snapshot.
    fn save_session(&mut self) -> Result<SavedState, StateError>;

    /// Continues from what [`save_session`](Self::save_session) returned.
    fn restore_session(&mut self, state: &SavedState) -> Result<(), StateError>;
}

impl<S: FileServer> Device for S {
    fn kind(&self) -> Kind {
        Kind::Fs
    }

    fn queue_count(&self) -> usize {
        1 + REQUEST_QUEUES as usize
    }

    fn features(&self) -> u64 {
        0
    }

    fn config(&self) -> Vec<u8> {
        let mut config = TAG.as_bytes().to_vec();
        config.resize(TAG_FIELD_LEN, 0);
        config.extend(REQUEST_QUEUES.to_le_bytes());
        config
    }

    fn reset(&mut self) {
        self.end_session();
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        self.events()
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        self.poll();
        Run::new(self, queues).serve_all()
    }

    fn save(&mut self) -> Result<SavedState, StateError> {
        self.save_session()
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        self.restore_session(state)
    }
}

/// One run of the device.
struct Run<'r, 'a, S> {
    server: &'r mut S,
    queues: &'r mut [Queue<'a>],
    /// Each with the index of its queue.
    put_off: Vec<(usize, Request<'a>)>,
    /// How many jobs had ended before those were last tried.
    jobs_ended: usize,
    began: Instant,
    has_served: bool,
}

impl<'r, 'a, S: FileServer> Run<'r, 'a, S> {
    fn new(server: &'r mut S, queues: &'r mut [Queue<'a>]) -> Self {
        let jobs_ended = server.jobs_ended();
        Self {
            server,
            queues,
            put_off: Vec::new(),
            jobs_ended,
            began: Instant::now(),
            has_served: false,
        }
    }

    /// Returns when to look for FORGETs, if the driver may not kick the device for them.
    fn serve_all(mut self) -> Result<Option<Instant>, Fault> {
        loop {
            if !self.put_off.is_empty() && self.may_put_off() {
                self.queues.iter_mut().for_each(Queue::extend_turn);
            }
            self.serve_forgets(FORGET_BATCH)?;
            if self.serve_next(REQUESTS)? | self.retry()? {
                continue;
            }
            if self.put_off.is_empty() {
                break;
            }
            self.server.poll();
            thread::sleep(NAP);
        }
        // It was the timer then, or a kick for them.
        if !self.has_served && !self.serve_forgets(1)? {
            self.serve_next(FORGETS)?;
        }
        Ok(self.has_served.then(|| Instant::now() + FORGET_INTERVAL))
    }

    fn may_put_off(&self) -> bool {
        self.began.elapsed() < MAX_PUTTING_OFF
    }

    /// Serves all that wait, if there are `enough`.
    fn serve_forgets(&mut self, enough: u16) -> Result<bool, Fault> {
        let waiting = self.queues[FORGETS].waiting()?;
        if waiting >= enough {
            (0..waiting).try_for_each(|_| self.serve_next(FORGETS).map(drop))?;
        }
        Ok(waiting >= enough)
    }

    /// Says whether there was a request.
    fn serve_next(&mut self, index: usize) -> Result<bool, Fault> {
        let Some(request) = self.queues[index].pop()? else { return Ok(false) };
        self.serve(index, request).map(|()| true)
    }

    /// Says whether any were tried again.
    fn retry(&mut self) -> Result<bool, Fault> {
        let jobs_ended = self.server.jobs_ended();
        if std::mem::replace(&mut self.jobs_ended, jobs_ended) == jobs_ended
            || self.put_off.is_empty()
        {
            return Ok(false);
        }
        for (index, request) in std::mem::take(&mut self.put_off) {
            self.serve(index, request)?;
        }
        if self.put_off.is_empty() {
            self.server.drop_jobs();
        }
        Ok(true)
    }

    fn serve(&mut self, index: usize, request: Request<'a>) -> Result<(), Fault> {
        let may_put_off = self.may_put_off() && self.put_off.len() < MAX_PUT_OFF;
        let mut input = request.input.clone();
        match self.server.serve(&mut input, &mut request.output.clone(), may_put_off) {
            None => self.put_off.push((index, request)),
            Some(written) => {
                let queue = &mut self.queues[index];
                queue.complete(request, written)?;
                if written > 0 {
                    queue.notify()?;
                }
            }
        }
        self.server.poll();
        self.has_served = true;
        Ok(())
    }
}
