//! The virtio-fs device (virtio 1.2, section 5.11).

use std::io;
use std::time::Instant;

use vm_memory::VolatileSlice;

use super::server::Server;
use super::{Export, Owner, dispatch};
use crate::buffer::Scatter;
use crate::{Device, Fault, Kind, Queue, Reader, SavedState, StateError, Writer};

/// What the guest mounts: `mount -t virtiofs clawk FOLDER`.
pub const TAG: &str = "clawk";

const TAG_FIELD_LEN: usize = 36;
const REQUEST_QUEUES: u32 = 1;

/// The one device that carries every share.
pub struct Fs {
    pub(super) server: Server,
}

impl Fs {
    /// Serves `exports`, whose names must differ.
    pub fn new(exports: Vec<Export>, owner: Owner) -> io::Result<Self> {
        Ok(Self { server: Server::new(exports, owner)? })
    }

    /// Answers one FUSE request that came by another way than a virtqueue, such as `/dev/fuse`.
    /// Returns the length of the reply, which is 0 for a request that takes none.
    pub fn answer(&mut self, request: &mut [u8], reply: &mut [u8]) -> usize {
        let (mut input, mut output) = (Scatter::default(), Scatter::default());
        input.push(VolatileSlice::from(request));
        output.push(VolatileSlice::from(reply));
        dispatch::answer(&mut self.server, &mut Reader::new(input), &mut Writer::new(output))
    }
}

impl Device for Fs {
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
        self.server.reset();
    }

    fn run(&mut self, queues: &mut [Queue<'_>]) -> Result<Option<Instant>, Fault> {
        // The queues take turns, so that a stream of requests cannot starve the FORGETs.
        let mut busy = true;
        while std::mem::take(&mut busy) {
            for queue in queues.iter_mut() {
                if let Some(mut request) = queue.pop()? {
                    let written =
                        dispatch::answer(&mut self.server, &mut request.input, &mut request.output);
                    queue.complete(request, written)?;
                    if written > 0 {
                        queue.notify()?;
                    }
                    busy = true;
                }
            }
        }
        Ok(None)
    }

    fn save(&mut self) -> Result<SavedState, StateError> {
        self.server.save()
    }

    fn restore(&mut self, state: &SavedState) -> Result<(), StateError> {
        self.server.restore(state)
    }
}
