//! Checks Debian's signature on a release's `InRelease` file, on a host with no OpenPGP program.
//!
//! Only what that one signature uses is understood: a cleartext message (RFC 9580, section 7) with
//! a version 4 Ed25519 signature by a key that is known in advance.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{self, SHA256, SHA512};
use ring::signature::{ED25519, UnparsedPublicKey};

/// "Debian Stable Release Key (13/trixie)", 4158 7F7D B8C7 74BC CF13 1416 762F 67A0 B2C3 9DE4.
pub(crate) const RELEASE_KEY: [u8; 32] = [
    0x46, 0x58, 0x75, 0x39, 0x7f, 0x38, 0x28, 0xf2, 0x51, 0x79, 0xd0, 0x0f, 0xfc, 0xce, 0xd6, 0xc4,
    0xf1, 0x44, 0xb6, 0x15, 0xb2, 0xa4, 0x0a, 0x7c, 0x9e, 0xf7, 0x9d, 0x16, 0x1a, 0x9a, 0x5f, 0x4a,
];

const BEGIN_MESSAGE: &str = "-----BEGIN PGP SIGNED MESSAGE-----";
const BEGIN_SIGNATURE: &str = "-----BEGIN PGP SIGNATURE-----";
const VERSION: u8 = 4;
const OF_TEXT: u8 = 1;
const EDDSA: u8 = 22;
/// Debian has three.
const MAX_SIGNATURES: usize = 16;

/// The lines that `key` has signed, and nothing else of `message`.
pub(crate) fn signed_lines<'a>(message: &'a str, key: &[u8; 32]) -> Option<Vec<&'a str>> {
    let mut lines = message.lines().map(|line| line.trim_end_matches([' ', '\t']));
    lines.next().filter(|&line| line == BEGIN_MESSAGE)?;
    lines.find(|line| line.is_empty())?;
    let text = lines.by_ref().take_while(|&line| line != BEGIN_SIGNATURE);
    let text: Vec<_> = text.map(|line| line.strip_prefix("- ").unwrap_or(line)).collect();
    lines.find(|line| line.is_empty())?;
    let armour: String = lines.take_while(|line| !line.starts_with(['=', '-'])).collect();
    let packets = BASE64_STANDARD.decode(armour).ok()?;

    let canonical = text.join("\r\n");
    let mut rest = &packets[..];
    let mut signatures = std::iter::from_fn(|| next_packet(&mut rest)).take(MAX_SIGNATURES);
    signatures.find_map(|signature| verify(signature, canonical.as_bytes(), key))?;
    Some(text)
}

fn take<'a>(input: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    input.split_off(..count)
}

fn take_number(input: &mut &[u8], bytes: usize) -> Option<usize> {
    Some(take(input, bytes)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Section 4.2, in both of its formats.
fn next_packet<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let header = take_number(input, 1)?;
    let len = if header & 0x40 == 0 {
        take_number(input, *[1, 2, 4].get(header & 3)?)?
    } else {
        match take_number(input, 1)? {
            first @ 0..192 => first,
            first @ 192..224 => ((first - 192) << 8) + take_number(input, 1)? + 192,
            255 => take_number(input, 4)?,
            _ => return None,
        }
    };
    take(input, len)
}

/// Sections 5.2.3 and 5.2.4.
fn verify(packet: &[u8], text: &[u8], key: &[u8; 32]) -> Option<()> {
    let mut rest = packet;
    let algorithm = match take(&mut rest, 4)? {
        [VERSION, OF_TEXT, EDDSA, 8] => &SHA256,
        [VERSION, OF_TEXT, EDDSA, 10] => &SHA512,
        _ => return None,
    };
    let hashed_len = take_number(&mut rest, 2)?;
    take(&mut rest, hashed_len)?;
    let hashed = packet.get(..packet.len() - rest.len())?;
    let unhashed_len = take_number(&mut rest, 2)?;
    // The start of the hash follows, which only serves to reject a signature sooner.
    take(&mut rest, unhashed_len + 2)?;

    let mut signature = [0; 64];
    for half in signature.chunks_exact_mut(32) {
        // A number is stored without its leading zeros.
        let len = take_number(&mut rest, 2)?.div_ceil(8);
        half.get_mut(32usize.checked_sub(len)?..)?.copy_from_slice(take(&mut rest, len)?);
    }
    let mut hash = digest::Context::new(algorithm);
    hash.update(text);
    hash.update(hashed);
    hash.update(&[VERSION, 0xff]);
    hash.update(&u32::try_from(hashed.len()).ok()?.to_be_bytes());
    UnparsedPublicKey::new(&ED25519, key).verify(hash.finish().as_ref(), &signature).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// GnuPG has signed it with an RSA key, and with this one.
    const MESSAGE: &str = include_str!("../../../fuzz/inputs/debian/signed");
    const KEY: &str = "R/lIfla1HXmNhJ5MyHolGQRtCN8yReuqbT4O0AIm+vA=";

    fn check(message: &str) -> Option<Vec<&str>> {
        signed_lines(message, &BASE64_STANDARD.decode(KEY).unwrap().try_into().unwrap())
    }

    #[test]
    fn only_the_signed_lines_are_returned_and_only_for_their_key() {
        let lines = check(MESSAGE).unwrap();
        assert_eq!(lines[..3], ["Origin: Test", "- dashed", "SHA256:"]);
        assert_eq!(check(&MESSAGE.replace('\n', "\r\n")).unwrap(), lines);
        assert_eq!(check(&format!("{MESSAGE}SHA256:\n added 1 later\n")).unwrap(), lines);
        assert_eq!(check(&format!("Origin: Other\n{MESSAGE}")), None);
        assert_eq!(signed_lines(MESSAGE, &RELEASE_KEY), None);
    }

    #[test]
    fn no_changed_byte_gives_other_lines() {
        let lines = check(MESSAGE).unwrap();
        for at in 0..MESSAGE.len() {
            let mut changed = MESSAGE.to_owned();
            changed.replace_range(at..=at, "7");
            assert!(check(&changed).is_none_or(|found| found == lines), "{changed}");
        }
    }
}
