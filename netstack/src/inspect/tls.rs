//! The server name in a TLS ClientHello (RFC 8446, section 4.1.2; RFC 6066, section 3).

use super::{Step, Violation};
use crate::name::Name;

const RECORD_HEADER: usize = 5;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: [u8; 2] = [0, 0];
/// Hellos with post-quantum keys are under 2 KiB.
const MAX_HELD: usize = 32 << 10;

pub(super) fn is_record_type(byte: u8) -> bool {
    (20..=23).contains(&byte)
}

/// Holds back a hello until all of it is in, however it is split over segments and records.
pub(crate) struct Hello {
    name: Name,
    port: u16,
    held: Vec<u8>,
    /// How much of `held` is whole records.
    unpacked: usize,
    /// The contents of those records.
    message: Vec<u8>,
}

impl Hello {
    pub(super) fn new(name: Name, port: u16) -> Self {
        Self { name, port, held: Vec::new(), unpacked: 0, message: Vec::new() }
    }

    pub(super) fn inspect(
        &mut self,
        bytes: &[u8],
        cleared: &mut Vec<u8>,
    ) -> Result<Step, Violation> {
        let taken = bytes.len().min(MAX_HELD.saturating_sub(self.held.len()));
        self.held.extend(bytes.iter().take(taken));
        // Servers are lax about the version, so on the port of HTTPS it proves nothing.
        let is_other_protocol = self.port != 443 && self.held.get(1).is_some_and(|&v| v != 3);
        let step = match if is_other_protocol { Some(false) } else { self.check()? } {
            Some(true) => Step::Greeted(taken, self.name.clone(), self.port),
            Some(false) => Step::Finished(taken),
            None if self.held.len() < MAX_HELD => return Ok(Step::Took(taken)),
            None => return Err(Violation::Unreadable),
        };
        cleared.append(&mut self.held);
        Ok(step)
    }

    /// Whether the hello carries a name. `None` until it is whole.
    fn check(&mut self) -> Result<Option<bool>, Violation> {
        loop {
            let mut records = Reader(self.held.get(self.unpacked..).unwrap_or_default());
            match records.take(3) {
                Some([HANDSHAKE, ..]) => {}
                Some(_) => return Err(Violation::Unreadable),
                None => return Ok(None),
            }
            let Some(Reader(fragment)) = records.vector(2) else { return Ok(None) };
            self.message.extend_from_slice(fragment);
            self.unpacked += RECORD_HEADER + fragment.len();

            let mut message = Reader(&self.message);
            if message.take(1) != Some(&[CLIENT_HELLO]) {
                return Err(Violation::Unreadable);
            }
            if let Some(hello) = message.vector(3) {
                let names = server_names(hello).ok_or(Violation::Unreadable)?;
                names.iter().try_for_each(|claim| Violation::unless_named(&self.name, claim))?;
                return Ok(Some(!names.is_empty()));
            }
        }
    }
}

/// Every name in the hello, since servers differ on which of several counts.
fn server_names(mut hello: Reader<'_>) -> Option<Vec<&[u8]>> {
    let _version_and_random = hello.take(2 + 32)?;
    let _session = hello.vector(1)?;
    let _cipher_suites = hello.vector(2)?;
    let _compression = hello.vector(1)?;
    let mut names = Vec::new();
    if hello.0.is_empty() {
        return Some(names);
    }
    let mut extensions = hello.vector(2)?;
    while !extensions.0.is_empty() {
        let kind = extensions.take(2)?;
        let mut body = extensions.vector(2)?;
        if kind == SERVER_NAME {
            let mut list = body.vector(2).filter(|_| body.0.is_empty())?;
            while list.take(1).is_some() {
                names.push(list.vector(2)?.0);
            }
        }
    }
    hello.0.is_empty().then_some(names)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// Bytes behind a big-endian length of `width` bytes.
    fn vector(&mut self, width: usize) -> Option<Self> {
        let len = self.take(width)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        self.take(len).map(Reader)
    }
}
