//! The agent protocol's messages and fields (draft-ietf-sshm-ssh-agent; RFC 4251, section 5).

use std::io::{self, Read, Write};

pub(super) const FAILURE: u8 = 5;
pub(super) const SUCCESS: u8 = 6;
pub(super) const REQUEST_IDENTITIES: u8 = 11;
pub(super) const IDENTITIES_ANSWER: u8 = 12;
pub(super) const SIGN_REQUEST: u8 = 13;
pub(super) const SIGN_RESPONSE: u8 = 14;
pub(super) const EXTENSION: u8 = 27;

/// OpenSSH's own limit.
const MAX_MESSAGE: u32 = 256 << 10;

/// `None` at the end of the stream.
pub(super) fn receive(stream: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut len = [0; 4];
    match stream.read_exact(&mut len) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        outcome => outcome?,
    }
    let len = u32::from_be_bytes(len);
    if len > MAX_MESSAGE {
        let reason = "an ssh-agent message is over 256 KiB";
        return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
    }
    let mut message = Vec::new();
    if stream.take(len.into()).read_to_end(&mut message)? < len as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Some(message))
}

pub(super) fn send(stream: &mut impl Write, message: &[u8]) -> io::Result<()> {
    stream.write_all(&string(message))?;
    stream.flush()
}

/// Nothing here is longer than a message, so every count fits.
pub(super) fn number(count: usize) -> [u8; 4] {
    u32::try_from(count).unwrap_or(u32::MAX).to_be_bytes()
}

pub(super) fn string(bytes: &[u8]) -> Vec<u8> {
    [&number(bytes.len()), bytes].concat()
}

pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(super) fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len as usize)
    }
}

/// The requests that may reach the agent.
pub(super) enum Request<'a> {
    List,
    Sign { key: &'a [u8], data: &'a [u8] },
    Bind,
}

impl<'a> Request<'a> {
    pub(super) fn parse(message: &'a [u8]) -> Option<Self> {
        let mut fields = Reader(message);
        let request = match fields.byte()? {
            REQUEST_IDENTITIES => Self::List,
            SIGN_REQUEST => {
                let key = fields.string()?;
                let data = fields.string()?;
                let _flags = fields.number()?;
                Self::Sign { key, data }
            }
            // A binding names the server that this one connection logs in to, and the agent checks
            // that server's signature on it. It grants nothing lasting, and without it the agent
            // refuses every key added with `ssh-add -h` (OpenSSH's PROTOCOL.agent, section 1).
            EXTENSION if fields.string()? == b"session-bind@openssh.com" => {
                let _key_session_and_signature =
                    (fields.string()?, fields.string()?, fields.string()?);
                let _is_forwarding = fields.byte()?;
                Self::Bind
            }
            _ => return None,
        };
        fields.0.is_empty().then_some(request)
    }
}
