//! Returning to a command that runs on a terminal of its own.

use clawk_guest::protocol::{Open, TerminalSize};
use serde::{Deserialize, Serialize};

use super::{Child, Stdio};
use crate::{Error, Vm};

/// Which session [`Vm::attach`] returns to. Of several, it is the newest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Attach {
    /// A detached one with this [`label`](crate::Command::label).
    Detached(String),
    /// A detached one with any label.
    AnyDetached,
    /// One with this label, even if it is attached. Its [`Child`] then loses it.
    TakeOver(String),
}

impl Vm {
    /// Returns a command that [`Builder::rearrange`](crate::Builder::rearrange) was given, with its
    /// streams piped. It is an error if the guest has not resumed.
    #[doc(hidden)]
    pub fn take_over(&self, handover: &crate::Handover) -> Result<Child, Error> {
        let channel = self.parts.control.take_over(handover).ok_or(Error::Stopped)?;
        Child::new(channel, Stdio::piped(), Stdio::piped(), Stdio::piped())
    }

    /// Returns to a session, if there is one, and gives its terminal this size. The child's
    /// streams are piped, and its output begins by drawing the screen as it stands.
    pub fn attach(&self, which: Attach, rows: u16, columns: u16) -> Result<Option<Child>, Error> {
        let (label, take_over) = match which {
            Attach::Detached(label) => (Some(label), false),
            Attach::AnyDetached => (None, false),
            Attach::TakeOver(label) => (Some(label), true),
        };
        let size = TerminalSize { rows, columns };
        match self.parts.control.open(Open::Session { label, take_over, size }) {
            Err(Error::NotFound(_)) => Ok(None),
            channel => {
                Child::new(channel?, Stdio::piped(), Stdio::piped(), Stdio::piped()).map(Some)
            }
        }
    }
}
