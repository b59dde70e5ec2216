//! A command's input, which can be stopped between two bytes so that another worker goes on with it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use clawk_vmm::ChildStdin;
use rustix::event::{PollFd, PollFlags, poll};

use super::clients::Clients;
use crate::lock::Locked;

#[derive(Clone)]
pub(super) struct Input(Arc<Mutex<Rest>>);

/// What the guest has yet to get.
#[derive(Default)]
pub(super) struct Rest {
    pub(super) unsent: Vec<u8>,
    pub(super) pipe: Option<Arc<File>>,
}

impl Input {
    pub(super) fn new(pipe: Option<File>, unsent: Vec<u8>) -> Self {
        Self(Arc::new(Rest { unsent, pipe: pipe.map(Arc::new) }.into()))
    }

    /// Returns when the client has closed its end, which may be long after the command, or when the
    /// command takes no more.
    pub(super) fn relay(&self, mut command: ChildStdin, clients: &Clients) {
        // Most commands get little, and each new page is a fault.
        let mut buffer = vec![0; 4 << 10];
        let mut copy = || -> io::Result<()> {
            loop {
                let mut rest = self.0.locked();
                while !rest.unsent.is_empty() {
                    let len = command.write(&rest.unsent)?;
                    rest.unsent.drain(..len);
                }
                let Some(pipe) = rest.pipe.clone() else { return Ok(()) };
                drop(rest);
                rustix::io::retry_on_intr(|| {
                    poll(&mut [PollFd::new(&*pipe, PollFlags::IN)], None)
                })?;
                let mut rest = self.0.locked();
                if rest.pipe.is_none() {
                    return Ok(());
                }
                match (&*pipe).read(&mut buffer)? {
                    0 => return Ok(()),
                    len => rest.unsent.extend_from_slice(&buffer[..len]),
                }
                if rest.unsent.len() == buffer.len() {
                    buffer.resize(64 << 10, 0);
                }
            }
        };
        let _ = copy();
        drop(command);
        // During a handover, neither the last bytes nor the end of file may have reached the guest.
        if !clients.is_handing_over() {
            self.stop();
        }
    }

    /// Nothing more is read.
    pub(super) fn stop(&self) -> Rest {
        std::mem::take(&mut *self.0.locked())
    }
}
