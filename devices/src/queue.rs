//! A virtqueue as devices see it: requests out, completions in.

use virtio_queue::{DescriptorChain, QueueOwnedT, QueueT};
use vm_memory::GuestMemoryBackend;

use crate::buffer::Scatter;
use crate::{Fault, Memory, Reader, Writer};

/// One descriptor chain, checked against guest memory.
pub struct Request<'a> {
    head: u16,
    /// The part that the driver wrote.
    pub input: Reader<'a>,
    /// The part that the device may write.
    pub output: Writer<'a>,
}

/// A virtqueue, lent to a device for one [`run`](crate::Device::run).
pub struct Queue<'a> {
    ring: &'a mut virtio_queue::Queue,
    memory: &'a Memory,
    interrupt: Box<dyn Fn() + 'a>,
    unannounced: bool,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(
        ring: &'a mut virtio_queue::Queue,
        memory: &'a Memory,
        interrupt: impl Fn() + 'a,
    ) -> Self {
        Self { ring, memory, interrupt: Box::new(interrupt), unannounced: false }
    }

    /// Takes the next request. `None` also asks the driver for a kick when it adds one.
    pub fn pop(&mut self) -> Result<Option<Request<'a>>, Fault> {
        if !self.ring.ready() {
            return Ok(None);
        }
        let mut chain = self.ring.iter(self.memory)?.next();
        // A request that is added while kicks are being turned on comes with no kick.
        if chain.is_none() && self.ring.enable_notification(self.memory)? {
            chain = self.ring.iter(self.memory)?.next();
        }
        chain.map(|chain| self.resolve(chain)).transpose()
    }

    fn resolve(&self, chain: DescriptorChain<&Memory>) -> Result<Request<'a>, Fault> {
        let head = chain.head_index();
        let (mut input, mut output) = (Scatter::default(), Scatter::default());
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
        let written =
            u32::try_from(written).map_err(|_| Fault::Malformed("a reply exceeds 4 GiB"))?;
        self.unannounced = true;
        Ok(self.ring.add_used(self.memory, request.head, written)?)
    }

    /// Interrupts the guest for the completions so far, if the driver wants that. The transport
    /// calls this after each run; a device calls it only so that the guest need not wait as long.
    pub fn notify(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.unannounced) && self.ring.needs_notification(self.memory)? {
            (self.interrupt)();
        }
        Ok(())
    }
}
