//! The control protocol.

use clawk_guest::framing;
use clawk_guest::protocol::ToGuest;

/// The input is messages, each behind a length of one byte. The host takes them as the guest's,
/// and the guest's decoder as the host's.
pub(crate) fn both_ways(mut input: &[u8]) {
    let mut stream = Vec::new();
    while let Some((&len, rest)) = input.split_first() {
        let body;
        (body, input) = rest.split_at(rest.len().min(len.into()));
        let frame = [&u32::from(len).to_le_bytes(), body].concat();
        if let Ok(message) = framing::read::<ToGuest>(&frame[..]) {
            let mut again = Vec::new();
            framing::write(&mut again, &message).unwrap();
            assert_eq!(framing::read::<ToGuest>(&again[..]).unwrap(), message);
        }
        stream.extend(frame);
    }
    clawk_vmm::fuzz::hear_from_guest(&stream);
}
