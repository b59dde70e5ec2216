//! Calls on files and sockets that need more care on macOS.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown, sockopt};

/// Four of the control stream's largest messages.
const SOCKET_BUFFER: usize = 256 << 10;

/// Ends both directions of a socket, and wakes whoever waits on it. It may have ended already.
pub fn hang_up(socket: impl AsFd) {
    // xnu refuses to end both once one has ended, and then leaves the other open.
    let steps: &[_] = if cfg!(target_os = "macos") {
        &[Shutdown::Read, Shutdown::Write]
    } else {
        &[Shutdown::Both]
    };
    steps.iter().for_each(|&how| _ = shutdown(&socket, how));
}

/// Two connected sockets for bulk data. On macOS each would hold only 8 KiB.
pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (one, other) = UnixStream::pair()?;
    if cfg!(target_os = "macos") {
        for socket in [&one, &other] {
            // A small buffer only costs time.
            let _ = sockopt::set_socket_send_buffer_size(socket, SOCKET_BUFFER);
            let _ = sockopt::set_socket_recv_buffer_size(socket, SOCKET_BUFFER);
        }
    }
    Ok((one, other))
}

/// Makes the data of `file` reach the storage before anything that is written later.
///
/// On Linux it has arrived when this returns. On macOS it may still be in the drive's cache:
/// emptying that, as [`File::sync_data`] does there, is too slow for each of a guest's flushes.
pub fn sync_in_order(file: &File) -> io::Result<()> {
    #[cfg(target_os = "macos")]
    {
        use std::os::fd::AsRawFd;
        // SAFETY: it takes no pointers.
        let is_done = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_BARRIERFSYNC) } == 0;
        // Network volumes have no barriers.
        if is_done { Ok(()) } else { Ok(rustix::fs::fsync(file)?) }
    }
    #[cfg(not(target_os = "macos"))]
    file.sync_data()
}

/// Makes `to` a copy of `from`, holes included.
pub fn copy_sparse(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut end = 0;
    to.set_len(0)?;
    loop {
        let start = match seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return to.set_len(from.metadata()?.len()),
            start => start?,
        };
        end = seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end.saturating_sub(start)), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_hang_up_after_a_half_close_ends_the_other_half() {
        let (mut ours, theirs) = socket_pair().unwrap();
        ours.shutdown(std::net::Shutdown::Write).unwrap();
        hang_up(&ours);
        ours.set_nonblocking(true).unwrap();
        assert_eq!(ours.read(&mut [0]).unwrap(), 0);
        drop(theirs);
    }

    #[test]
    fn a_pair_holds_a_whole_message() {
        let (mut ours, _theirs) = socket_pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        ours.write_all(&vec![0; 64 << 10]).unwrap();
    }
}
