//! Virtqueue chains for each device, and the registers in front of them.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use clawk_devices::blk::{Blk, Disk, Durability};
use clawk_devices::net::{Card, Net, Network, Port};
use clawk_devices::vsock::Vsock;

use crate::driver::Driver;
use crate::file_of;
use crate::fuse::Host;

const MTU: u16 = 9000;

pub(crate) fn blk(input: &[u8]) {
    let base = file_of(b"base");
    base.set_len(1 << 20).unwrap();
    let disk = Disk::open(base.try_clone().unwrap(), file_of(b""), Durability::Scratch).unwrap();
    Driver::new(Blk::new(disk)).start(u32::MAX).play(input);
    let mut start = [0; 5];
    base.read_exact_at(&mut start, 0).unwrap();
    assert_eq!(&start, b"base\0", "the base disk was written");
}

pub(crate) fn fs(input: &[u8]) {
    let host = Host::new();
    Driver::new(host.serve()).start(u32::MAX).play(input);
    host.assert_unharmed();
}

/// Sends each frame back.
struct Mirror(UnixStream);

impl Network for Mirror {
    fn events(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn poll(&mut self, port: &mut Port<'_, '_>) -> Option<Instant> {
        let mut frame = [0; MTU as usize];
        while let Some(len) = port.receive(&mut frame) {
            if port.can_transmit() {
                port.transmit(&frame[..len]);
            }
        }
        None
    }

    fn save(&mut self) -> Vec<u8> {
        Vec::new()
    }

    fn restore(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn net(input: &[u8]) {
    let mirror = Box::new(Mirror(UnixStream::pair().unwrap().0));
    Driver::new(Net::new(Card { mac: [2; 6], mtu: MTU }, mirror)).start(u32::MAX).play(input);
}

/// The device listens on port 0, and the host has something to say.
fn vsock_driver() -> (Driver, UnixStream) {
    let (mut host, device) = UnixStream::pair().unwrap();
    host.write_all(&[7; 5000]).unwrap();
    (Driver::new(Vsock::new(0, device).unwrap()), host)
}

pub(crate) fn vsock(input: &[u8]) {
    let (mut driver, _host) = vsock_driver();
    driver.start(u32::MAX).play(input);
}

/// The same device, as it is at power-on.
pub(crate) fn mmio(input: &[u8]) {
    let (mut driver, _host) = vsock_driver();
    driver.play(input);
}
