//! What the guest's init does for the host in any image, beside running commands.

use std::net::SocketAddr;

use clawk_guest::protocol::{Answer, Question};

use crate::{Command, Error, Stdio, Vm};

/// No guest has a reason to listen on more.
const MAX_LISTENERS: usize = 1024;

impl Vm {
    /// Describes a run of one of init's tools, with its streams piped. The guest's crate says what
    /// must come first on its input.
    #[doc(hidden)]
    pub fn tool(&self) -> Result<Command, Error> {
        self.require_current_init()?;
        let mut command = self.command("/proc/self/exe");
        command.arg(clawk_guest::TOOL).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    /// The TCP addresses that the guest says it listens on, by rising port.
    pub fn listeners(&self) -> Result<Vec<SocketAddr>, Error> {
        self.require_current_init()?;
        let answer = self.parts.control.begin_query()?.ask(Question::Listening)?;
        let Answer::Listening(mut addresses) = answer else { return Err(Error::Silent) };
        addresses.sort_by_key(|address| (address.port(), address.ip()));
        addresses.dedup();
        addresses.truncate(MAX_LISTENERS);
        Ok(addresses)
    }

    pub(crate) fn require_current_init(&self) -> Result<(), Error> {
        if self.parts.protocol < 2 { Err(old_init()) } else { Ok(()) }
    }
}

pub(crate) fn old_init() -> Error {
    Error::Invalid(
        "this guest was booted by an older clawk; shut it down, and boot it again".into(),
    )
}
