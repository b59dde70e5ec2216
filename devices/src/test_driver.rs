//! A guest driver for tests: real split rings in real guest memory.

use std::collections::HashMap;
use std::time::Instant;

use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::QueueT;
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, GuestAddress};

use crate::{Device, Fault, Memory, Queue};

pub const RING_SIZE: u16 = 256;
const RING_SPAN: u64 = 0x4000;
const BUFFERS: std::ops::Range<u64> = 0x10_0000..0x400_0000;

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Where queue `index` keeps its descriptor table, available ring and used ring.
pub fn ring_addresses(index: usize) -> [u32; 3] {
    let base = u32::try_from((index as u64 + 1) * RING_SPAN).unwrap();
    [base, base + 0x1000, base + 0x2000]
}

#[derive(Default)]
struct RingState {
    next_descriptor: u16,
    offered: u16,
    collected: u16,
    outputs: HashMap<u16, Vec<(u64, usize)>>,
}

pub struct Driver {
    pub memory: Memory,
    rings: Vec<virtio_queue::Queue>,
    states: Vec<RingState>,
    next_buffer: u64,
}

impl Driver {
    pub fn new(queue_count: usize) -> Self {
        let size = usize::try_from(BUFFERS.end).unwrap();
        let memory = Memory::from_ranges(&[(GuestAddress(0), size)]).unwrap();
        let rings = (0..queue_count).map(|index| {
            let [table, available, used] = ring_addresses(index);
            let mut ring = virtio_queue::Queue::new(RING_SIZE).unwrap();
            ring.set_desc_table_address(Some(table), Some(0));
            ring.set_avail_ring_address(Some(available), Some(0));
            ring.set_used_ring_address(Some(used), Some(0));
            ring.set_ready(true);
            ring
        });
        let states = (0..queue_count).map(|_| RingState::default()).collect();
        Self { memory, rings: rings.collect(), states, next_buffer: BUFFERS.start }
    }

    /// Buffers are handed out round-robin, so an old one is reused after 63 MiB.
    fn allocate(&mut self, len: usize) -> u64 {
        if self.next_buffer + len as u64 > BUFFERS.end {
            self.next_buffer = BUFFERS.start;
        }
        self.next_buffer += len as u64;
        self.next_buffer - len as u64
    }

    /// Offers a chain with one descriptor for each of `inputs`, then one for each of `outputs`.
    pub fn offer(&mut self, queue: usize, inputs: &[&[u8]], outputs: &[usize]) {
        let mut parts = Vec::new();
        for input in inputs {
            let address = self.allocate(input.len());
            self.memory.write_slice(input, GuestAddress(address)).unwrap();
            parts.push((address, input.len(), 0));
        }
        for &len in outputs {
            parts.push((self.allocate(len), len, VRING_DESC_F_WRITE));
        }
        self.offer_raw(queue, &parts);
    }

    /// Offers a chain of (address, length, flags), which need not make sense.
    pub fn offer_raw(&mut self, queue: usize, parts: &[(u64, usize, u32)]) {
        let [table, available, _] = ring_addresses(queue).map(u64::from);
        let state = &mut self.states[queue];
        let head = state.next_descriptor;
        for (position, &(address, len, flags)) in parts.iter().enumerate() {
            let slot = state.next_descriptor;
            state.next_descriptor = (slot + 1) % RING_SIZE;
            let link = if position + 1 < parts.len() { VRING_DESC_F_NEXT } else { 0 };
            let len = len.try_into().unwrap();
            let flags = (flags | link).try_into().unwrap();
            let descriptor = Descriptor::new(address, len, flags, state.next_descriptor);
            self.memory.write_obj(descriptor, GuestAddress(table + 16 * u64::from(slot))).unwrap();
        }
        let writable = parts.iter().filter(|part| part.2 & VRING_DESC_F_WRITE != 0);
        state.outputs.insert(head, writable.map(|part| (part.0, part.1)).collect());
        let entry = available + 4 + 2 * u64::from(state.offered % RING_SIZE);
        state.offered = state.offered.wrapping_add(1);
        self.memory.write_obj(head, GuestAddress(entry)).unwrap();
        self.memory.write_obj(state.offered, GuestAddress(available + 2)).unwrap();
    }

    /// Runs `device` as a transport would, until it has seen all that is on offer.
    pub fn run(&mut self, device: &mut dyn Device) -> Result<Option<Instant>, Fault> {
        let queues = self.rings.iter_mut().map(|ring| Queue::new(ring, &self.memory, || {}));
        let mut queues: Vec<_> = queues.collect();
        let deadline = device.run(&mut queues)?;
        let is_unfinished = queues.into_iter().any(|queue| queue.is_turn_over());
        if is_unfinished { self.run(device) } else { Ok(deadline) }
    }

    /// What the device wrote into the next completed chain.
    pub fn collect(&mut self, queue: usize) -> Option<Vec<u8>> {
        let used = u64::from(ring_addresses(queue)[2]);
        let state = &mut self.states[queue];
        if self.memory.read_obj::<u16>(GuestAddress(used + 2)).unwrap() == state.collected {
            return None;
        }
        let entry = used + 4 + 8 * u64::from(state.collected % RING_SIZE);
        state.collected = state.collected.wrapping_add(1);
        let [head, written]: [u32; 2] = self.memory.read_obj(GuestAddress(entry)).unwrap();
        let mut bytes = Vec::new();
        for (address, len) in state.outputs.remove(&head.try_into().unwrap()).unwrap() {
            let start = bytes.len();
            bytes.resize(start + len.min(written as usize - start), 0);
            self.memory.read_slice(&mut bytes[start..], GuestAddress(address)).unwrap();
        }
        assert_eq!(bytes.len(), written as usize, "the device claims more than there was room for");
        Some(bytes)
    }

    /// One request and its reply.
    pub fn call(
        &mut self,
        device: &mut dyn Device,
        queue: usize,
        inputs: &[&[u8]],
        outputs: &[usize],
    ) -> Vec<u8> {
        self.offer(queue, inputs, outputs);
        self.run(device).unwrap();
        self.collect(queue).expect("the request was not completed")
    }
}
