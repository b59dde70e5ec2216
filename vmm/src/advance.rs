//! What is done to a guest that was started before its job was known.

use std::ffi::OsStr;
use std::thread;
use std::time::{Duration, Instant};

use clawk_guest::PREFETCH;
use clawk_guest::protocol::{Answer, Identity, ToGuest};

use crate::console::sanitize_message;
use crate::{Error, GuestFile, Stdio, Vm, file};

/// The image is hostile, so reading its program may never end.
const PREFETCH_TIMEOUT: Duration = Duration::from_secs(5);

impl Vm {
    /// Has the guest read `program`, or else the user's shell, so that it will start sooner. It is
    /// not run, and need not exist. This is meant for a VM that has time to spare.
    pub fn prefetch(&self, program: Option<&OsStr>) -> Result<(), Error> {
        if self.parts.protocol < 2 {
            return Ok(());
        }
        let shell = self.defaults().shell.clone();
        let mut command = self.command("/proc/self/exe");
        command.arg(PREFETCH).arg(program.unwrap_or(shell.as_ref()));
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let deadline = Instant::now() + PREFETCH_TIMEOUT;
        while child.try_wait()?.is_none() {
            if Instant::now() > deadline {
                return child.kill();
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Gives a running guest what [`Builder::hostname`](crate::Builder::hostname) and
    /// [`Builder::file`](crate::Builder::file) give at a boot. It is meant for a VM from a
    /// [`Pool`](crate::Pool).
    pub fn personalise(&self, hostname: &str, files: Vec<GuestFile>) -> Result<(), Error> {
        check_hostname(hostname)?;
        let identity = Identity { hostname: hostname.into(), files: file::check(files)? };
        self.require_current_init()?;
        let mut query = self.parts.control.begin_query()?;
        match query.exchange(|number| ToGuest::Personalise(number, identity))? {
            Answer::Personalised(Ok(())) => Ok(()),
            Answer::Personalised(Err(why)) => Err(Error::Invalid(sanitize_message(&why))),
            _ => Err(Error::Silent),
        }
    }
}

pub(crate) fn check_hostname(name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_plain && (1..64).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name:?} is not a hostname; use up to 63 letters, digits and hyphens"
    )))
}
