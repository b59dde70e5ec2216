//! A TAP device with the checksum offload that a guest's virtio-net device has.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};

pub(crate) const NAME: &str = "eth0";
/// `struct virtio_net_hdr`.
const HEADER_LEN: usize = 10;

pub(crate) struct Tap(pub(crate) File);

impl Tap {
    /// Makes the device in the calling thread's network namespace.
    pub(crate) fn create() -> io::Result<Self> {
        crate::sys::open_tap(NAME).map(Self)
    }

    pub(crate) fn read(&self, frame: &mut [u8]) -> Option<usize> {
        let mut header = [0; HEADER_LEN];
        match (&self.0).read_vectored(&mut [IoSliceMut::new(&mut header), IoSliceMut::new(frame)]) {
            Ok(len) => Some(len - HEADER_LEN),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Err(error) => panic!("cannot read the TAP device: {error}"),
        }
    }

    pub(crate) fn write(&self, frame: &[u8]) {
        const NEEDS_CSUM: u8 = 1;
        const TRANSPORT_START: u16 = 14 + 20;
        // TAP ignores DATA_VALID, but trusts a packet whose checksum is said to be still to come.
        let checksum_offset: Option<u16> = match (&frame[12..14], frame[23]) {
            ([8, 0], 6) => Some(16),
            ([8, 0], 17) => Some(6),
            _ => None,
        };
        let mut header = [0; HEADER_LEN];
        if let Some(offset) = checksum_offset {
            header[0] = NEEDS_CSUM;
            header[6..8].copy_from_slice(&TRANSPORT_START.to_ne_bytes());
            header[8..].copy_from_slice(&offset.to_ne_bytes());
        }
        let written = (&self.0).write_vectored(&[IoSlice::new(&header), IoSlice::new(frame)]);
        assert_eq!(written.expect("write to the TAP device"), HEADER_LEN + frame.len());
    }
}
