//! Messages on a byte stream: a 32-bit little-endian length, then that many bytes of postcard.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for a command with as many arguments as Linux takes by default.
const MAX_FRAME: usize = 4 << 20;

/// Writes one message.
pub fn write(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let (prefix, body) = frame.split_at_mut(4);
    let len = u32::try_from(body.len()).ok().filter(|_| body.len() <= MAX_FRAME);
    prefix.copy_from_slice(&len.ok_or(io::ErrorKind::ArgumentListTooLong)?.to_le_bytes());
    stream.write_all(&frame)
}

/// Reads one message, and not a byte more.
pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let len = u32::from_le_bytes(prefix) as usize;
    if len > MAX_FRAME {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too large"));
    }
    let mut body = vec![0; len];
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::protocol::{Event, FromGuest, Stream};

    #[test]
    fn a_huge_length_is_refused_before_anything_is_allocated() {
        assert_eq!(
            read::<FromGuest>(&[0xff; 4][..]).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
        assert_eq!(
            write(io::sink(), &"x".repeat(MAX_FRAME)).unwrap_err().kind(),
            io::ErrorKind::ArgumentListTooLong
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_frame_reads_back_and_a_cut_one_does_not(id: u32, data: Vec<u8>, cut: prop::sample::Index) {
            let message = FromGuest::Channel(id, Event::Output(Stream::Stderr, data));
            let mut bytes = Vec::new();
            write(&mut bytes, &message).unwrap();
            prop_assert_eq!(read::<FromGuest>(&bytes[..]).unwrap(), message);
            prop_assert!(read::<FromGuest>(&bytes[..cut.index(bytes.len())]).is_err());
        }

        #[test]
        fn any_body_uses_up_exactly_its_frame(body: Vec<u8>) {
            let bytes = [&u32::try_from(body.len()).unwrap().to_le_bytes()[..], &body, b"next"].concat();
            let mut rest = &bytes[..];
            let _ = read::<FromGuest>(&mut rest);
            prop_assert_eq!(rest, b"next");
        }
    }
}
