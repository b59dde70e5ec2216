//! Copying a command's streams.

use std::io::{self, Read, Write};

/// Copies until the end of `from`, passing each read on at once.
///
/// `io::copy` is no substitute: it would use a small buffer for most streams and `splice` for
/// pipes, and a blocked `splice` locks out every other user of the pipe.
pub fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    // Most commands say little, and each new page is a fault.
    let mut buffer = vec![0; 4 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(len) => {
                to.write_all(&buffer[..len])?;
                if len == buffer.len() {
                    buffer.resize(64 << 10, 0);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
