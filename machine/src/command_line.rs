//! The kernel's command line.

use crate::Error;

/// `COMMAND_LINE_SIZE` in Linux, on both architectures. It counts the closing zero.
const MAX_SIZE: usize = 2048;

/// Returns the line if the kernel would see all of it.
pub(crate) fn check(line: &str) -> Result<&str, Error> {
    if line.len() >= MAX_SIZE || line.contains('\0') {
        return Err(Error::Shape("the kernel's command line is too long".into()));
    }
    Ok(line)
}
