//! A hostile virtio driver, which reaches a device through its MMIO registers and real rings.

use arbitrary::Arbitrary;
use clawk_devices::mmio::{Transport, Wires};
use clawk_devices::{Device, Memory};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use vm_memory::{Bytes, GuestAddress};

const RAM: u32 = 256 << 10;
const RING_SIZE: u16 = 16;
const QUEUES: u8 = 3;
/// Each queue has this much, with its three parts a quarter apart. Buffers follow the last.
const RING_SPAN: u32 = 0x400;
const FEATURES_OK: u32 = 1 | 2 | 8;
const DRIVER_OK: u32 = 4;

#[derive(Arbitrary)]
enum Part<'a> {
    Input(&'a [u8]),
    Output(u16),
    Raw { address: u32, len: u32, flags: u8, next: u8 },
}

#[derive(Arbitrary)]
enum Step<'a> {
    Offer(u8, Vec<Part<'a>>),
    /// Brings the device up, with those of the features on offer that are in this mask.
    Start(u32),
    WriteRegister(u8, u32),
    Access {
        offset: u16,
        len: u8,
    },
    /// Reaches all the rings.
    Scribble(u16, u8),
    /// Saves the device, changes these bytes of its state, and restores it.
    Restore(Vec<(u16, u8)>),
}

struct Unwired;

impl Wires for Unwired {
    fn interrupt(&self) {}
    fn kick(&self) {}
}

pub(crate) struct Driver {
    memory: Memory,
    transport: Transport,
    /// For each queue, how many descriptors and how many chains it has been given.
    offered: [(u16, u16); QUEUES as usize],
    free: u32,
}

fn ring_part(queue: u8, part: u32) -> u32 {
    u32::from(queue) * RING_SPAN + part * RING_SPAN / 4
}

impl Driver {
    pub(crate) fn new(device: impl Device + 'static) -> Self {
        let memory = Memory::from_ranges(&[(GuestAddress(0), RAM as usize)]).unwrap();
        let transport = Transport::new(Box::new(device), memory.clone(), Box::new(Unwired));
        Self { memory, transport, offered: Default::default(), free: 0 }
    }

    fn set(&self, register: u32, value: u32) {
        self.transport.write(register.into(), &value.to_le_bytes());
    }

    fn put(&self, address: u32, bytes: &[u8]) {
        // What does not fit is for the device to notice.
        let _ = self.memory.write(bytes, GuestAddress(address.into()));
    }

    pub(crate) fn start(&mut self, mask: u32) -> &mut Self {
        self.set(VIRTIO_MMIO_STATUS, 0);
        self.put(0, &[0; (RING_SPAN * QUEUES as u32) as usize]);
        self.offered = Default::default();
        for (half, mask) in [(0, mask), (1, u32::MAX)] {
            let mut features = [0; 4];
            self.set(VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
            self.transport.read(VIRTIO_MMIO_DEVICE_FEATURES.into(), &mut features);
            self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
            self.set(VIRTIO_MMIO_DRIVER_FEATURES, u32::from_le_bytes(features) & mask);
        }
        self.set(VIRTIO_MMIO_STATUS, FEATURES_OK);
        for queue in 0..QUEUES {
            self.set(VIRTIO_MMIO_QUEUE_SEL, queue.into());
            self.set(VIRTIO_MMIO_QUEUE_NUM, RING_SIZE.into());
            self.set(VIRTIO_MMIO_QUEUE_DESC_LOW, ring_part(queue, 0));
            self.set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, ring_part(queue, 1));
            self.set(VIRTIO_MMIO_QUEUE_USED_LOW, ring_part(queue, 2));
            self.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        self.set(VIRTIO_MMIO_STATUS, FEATURES_OK | DRIVER_OK);
        self
    }

    /// Buffers are used again once half of the memory has been handed out.
    fn allocate(&mut self, len: u32) -> u32 {
        let address = ring_part(QUEUES, 0) + self.free;
        self.free = (self.free + len) % (RAM / 2);
        address
    }

    fn offer(&mut self, queue: u8, parts: &[Part]) {
        let (mut slot, chains) = self.offered[usize::from(queue)];
        let head = slot;
        for (index, part) in parts.iter().enumerate() {
            let following = (slot + 1) % RING_SIZE;
            let link = if index + 1 < parts.len() { VRING_DESC_F_NEXT } else { 0 };
            let (address, len, flags, next) = match *part {
                Part::Input(bytes) => {
                    let len = u32::try_from(bytes.len()).unwrap();
                    let address = self.allocate(len);
                    self.put(address, bytes);
                    (address, len, link, following)
                }
                Part::Output(len) => {
                    (self.allocate(len.into()), len.into(), link | VRING_DESC_F_WRITE, following)
                }
                Part::Raw { address, len, flags, next } => {
                    (address, len, flags.into(), next.into())
                }
            };
            let words = [address, 0, len, flags | u32::from(next) << 16].map(u32::to_le_bytes);
            self.put(ring_part(queue, 0) + 16 * u32::from(slot), words.as_flattened());
            slot = following;
        }
        let available = ring_part(queue, 1);
        let count = chains.wrapping_add(1);
        self.put(available + 4 + 2 * u32::from(chains % RING_SIZE), &head.to_le_bytes());
        self.put(available + 2, &count.to_le_bytes());
        self.offered[usize::from(queue)] = (slot, count);
    }

    fn restore(&self, damage: &[(u16, u8)]) {
        let Ok(state) = self.transport.save() else { return };
        let mut bytes = postcard::to_stdvec(&state).unwrap();
        let len = bytes.len();
        damage.iter().for_each(|&(at, byte)| bytes[usize::from(at) % len] = byte);
        if let Ok(state) = postcard::from_bytes(&bytes) {
            let _ = self.transport.restore(&state);
        }
    }

    pub(crate) fn play(&mut self, input: &[u8]) {
        for step in crate::steps(input) {
            match step {
                Step::Offer(queue, parts) => self.offer(queue % QUEUES, &parts),
                Step::Start(mask) => _ = self.start(mask),
                Step::WriteRegister(index, value) => self.set(4 * u32::from(index), value),
                Step::Access { offset, len } => {
                    let data = &mut [0; 8][..usize::from(len % 9)];
                    self.transport.read(offset.into(), data);
                    self.transport.write(offset.into(), data);
                }
                Step::Scribble(at, byte) => self.put(u32::from(at) % ring_part(QUEUES, 0), &[byte]),
                Step::Restore(damage) => self.restore(&damage),
            }
            self.transport.run();
        }
    }
}
