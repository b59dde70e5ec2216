//! A TAP device with the checksum offload that a guest's virtio-net device has.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

pub(crate) const NAME: &str = "eth0";
/// `struct virtio_net_hdr`.
const HEADER_LEN: usize = 10;

pub(crate) struct Tap(pub(crate) File);

impl Tap {
    /// Makes the device in the calling thread's network namespace.
    pub(crate) fn create() -> io::Result<Self> {
        let mut options = File::options();
        let file =
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
        // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (slot, byte) in request.ifr_name.iter_mut().zip(NAME.bytes()) {
            *slot = libc::c_char::from_ne_bytes([byte]);
        }
        let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
        request.ifr_ifru.ifru_flags = flags.try_into().map_err(io::Error::other)?;
        // SAFETY: the first call takes an `ifreq`, which outlives it, and the second takes flags.
        let failed = unsafe {
            libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) < 0
                || libc::ioctl(
                    file.as_raw_fd(),
                    libc::TUNSETOFFLOAD,
                    libc::c_ulong::from(libc::TUN_F_CSUM),
                ) < 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(Self(file)) }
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
