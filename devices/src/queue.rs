//! A virtqueue as devices see it: requests out, completions in.

use std::mem::take;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use virtio_queue::{DescriptorChain, QueueOwnedT, QueueT};
use vm_memory::{Address, Bytes, GuestAddress, GuestMemoryBackend};

use crate::buffer::Scatter;
use crate::{Fault, Memory, Reader, Writer};

/// How long a queue hands out requests in one run. A driver can lay its ring out so that each reply
/// offers the next request, and the device must still let go to be paused or ended.
const TURN: Duration = Duration::from_secs(1);

/// One descriptor chain, checked against guest memory.
pub struct Request<'a> {
    head: u16,
    /// The part that the driver wrote.
    pub input: Reader<'a>,
    /// The part that the device may write.
    pub output: Writer<'a>,
}

/// A virtqueue, handed to a device for one [`run`](crate::Device::run).
pub struct Queue<'a> {
    ring: &'a mut virtio_queue::Queue,
    memory: &'a Memory,
    interrupt: Box<dyn Fn() + 'a>,
    unannounced: bool,
    /// virtio-queue has not counted every completion, so it cannot say that no interrupt is due.
    uncounted: bool,
    first_request: Option<Instant>,
    is_turn_over: bool,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(
        ring: &'a mut virtio_queue::Queue,
        memory: &'a Memory,
        interrupt: impl Fn() + 'a,
    ) -> Self {
        Self {
            ring,
            memory,
            interrupt: Box::new(interrupt),
            unannounced: false,
            uncounted: false,
            first_request: None,
            is_turn_over: false,
        }
    }

    /// Whether requests may be left, for which no kick will come.
    pub(crate) fn is_turn_over(&self) -> bool {
        self.is_turn_over
    }

    /// How many requests wait. Unlike a [`pop`](Self::pop) that finds none, this does not ask the
    /// driver to kick the device for the next.
    pub fn waiting(&self) -> Result<u16, Fault> {
        if !self.ring.ready() || self.is_turn_over {
            return Ok(0);
        }
        let offered = self.ring.avail_idx(self.memory, Ordering::Acquire)?.0;
        Ok(offered.wrapping_sub(self.ring.next_avail()))
    }

    /// Starts its turn afresh, for a device that cannot let go yet anyway.
    pub fn extend_turn(&mut self) {
        self.first_request = None;
        self.is_turn_over = false;
    }

    /// Takes the next request. After `None`, the device is run again when there is one.
    pub fn pop(&mut self) -> Result<Option<Request<'a>>, Fault> {
        if !self.ring.ready() || self.is_turn_over {
            return Ok(None);
        }
        let mut chain = self.ring.iter(self.memory)?.next();
        // A request that is added while kicks are being turned on comes with no kick.
        if chain.is_none() && self.ring.enable_notification(self.memory)? {
            chain = self.ring.iter(self.memory)?.next();
        }
        let Some(chain) = chain else { return Ok(None) };
        let now = Instant::now();
        self.is_turn_over = now - *self.first_request.get_or_insert(now) > TURN;
        self.resolve(chain).map(Some)
    }

    fn resolve(&self, chain: DescriptorChain<&Memory>) -> Result<Request<'a>, Fault> {
        let head = chain.head_index();
        let mut input = Scatter::default();
        let mut output = Scatter::default();
        // virtio-queue ends the walk at the queue's size and at 4 GiB, so loops are harmless.
        for descriptor in chain.filter(|descriptor| descriptor.len() > 0) {
            let side = if descriptor.is_write_only() { &mut output } else { &mut input };
            for slice in self.memory.get_slices(descriptor.addr(), descriptor.len() as usize) {
                side.push(
                    slice.map_err(|_| Fault::Malformed("a buffer lies outside guest memory"))?,
                );
            }
        }
        Ok(Request { head, input: Reader::new(input), output: Writer::new(output) })
    }

    /// Returns the most recently popped request to the queue, untouched.
    pub fn put_back(&mut self, _request: Request<'a>) {
        self.ring.go_to_previous_position();
    }

    /// Hands `request` back to the driver, with `written` bytes of its output filled in.
    pub fn complete(&mut self, request: Request<'a>, written: usize) -> Result<(), Fault> {
        self.unannounced = true;
        Ok(self.ring.add_used(self.memory, request.head, used_length(written)?)?)
    }

    /// Like [`complete`](Self::complete), but the driver sees `request` only together with the
    /// next one that is completed.
    pub fn complete_with_next(
        &mut self,
        request: Request<'a>,
        written: usize,
    ) -> Result<(), Fault> {
        // The used ring is a 4-byte header, then (id, length) pairs (virtio 1.2, section 2.7.8).
        let next = self.ring.next_used();
        let offset = 4 + 8 * u64::from(next % self.ring.size());
        let element = [u32::from(request.head).to_le(), used_length(written)?.to_le()];
        GuestAddress(self.ring.used_ring())
            .checked_add(offset)
            .and_then(|address| self.memory.write_obj(element, address).ok())
            .ok_or(Fault::Malformed("the used ring lies outside guest memory"))?;
        self.ring.set_next_used(next.wrapping_add(1));
        self.uncounted = true;
        Ok(())
    }

    /// Interrupts the guest for the completions so far, if the driver wants that. The transport
    /// calls this after each run; a device calls it only so that the guest need not wait as long.
    pub fn notify(&mut self) -> Result<(), Fault> {
        if take(&mut self.unannounced)
            && (self.ring.needs_notification(self.memory)? | take(&mut self.uncounted))
        {
            (self.interrupt)();
        }
        Ok(())
    }
}

fn used_length(written: usize) -> Result<u32, Fault> {
    written.try_into().map_err(|_| Fault::Malformed("a reply exceeds 4 GiB"))
}
