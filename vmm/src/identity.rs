//! A guest's name and files, for one that was started before they were known.

use clawk_guest::protocol::{Answer, Identity, ToGuest};

use crate::console::sanitize_message;
use crate::{Error, GuestFile, Vm, file};

impl Vm {
    /// Gives a running guest what [`Builder::hostname`](crate::Builder::hostname) and
    /// [`Builder::file`](crate::Builder::file) give at a boot. It is meant for a VM from a
    /// [`Pool`](crate::Pool).
    pub fn personalise(&self, hostname: &str, files: Vec<GuestFile>) -> Result<(), Error> {
        check_hostname(hostname)?;
        let identity = Identity { hostname: hostname.into(), files: file::check(files)? };
        if self.parts.protocol < 2 {
            let why = "this guest was booted by an older clawk; shut it down, and boot it again";
            return Err(Error::Invalid(why.into()));
        }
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
