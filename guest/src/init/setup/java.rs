//! Java's own store of certificate authorities, as Debian keeps it. Java reads no other, and its
//! `keytool` would take seconds to start.
//!
//! The format is JKS: a header that ends in the number of entries, the entries, and a SHA-1.

use std::fs;
use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::{Digest, Sha1};

const STORE: &str = "/etc/ssl/certs/java/cacerts";
const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;
/// The usual password in UTF-16, and the text that the format hashes after it.
const HASH_PREFIX: &[u8] = b"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

/// Takes the `old` PEM certificates out of the store, and puts the `new` ones in.
pub fn replace(old: &str, new: &str) -> io::Result<()> {
    let Some(store) = fs::read(STORE).ok().and_then(|store| edited(&store, old, new)) else {
        return Ok(());
    };
    fs::write(STORE, store)
}

fn edited(store: &[u8], old: &str, new: &str) -> Option<Vec<u8>> {
    let (count, rest) = store.strip_prefix(&MAGIC_AND_VERSION)?.split_first_chunk()?;
    let mut count = u32::from_be_bytes(*count);
    let mut body = rest.split_last_chunk::<20>()?.0.to_vec();
    // Ours are at the end, unless another program has rewritten the store.
    for entry in entries(old).iter().rev() {
        if let Some(rest) = body.strip_suffix(&entry[..]) {
            body.truncate(rest.len());
            count = count.checked_sub(1)?;
        }
    }
    for entry in entries(new) {
        body.extend(entry);
        count = count.checked_add(1)?;
    }
    let mut store = [&MAGIC_AND_VERSION[..], &count.to_be_bytes(), &body].concat();
    store.extend(Sha1::new().chain_update(HASH_PREFIX).chain_update(&store).finalize());
    Some(store)
}

fn entries(pem: &str) -> Vec<Vec<u8>> {
    let entry = |(index, text): (usize, &str)| {
        let der = BASE64_STANDARD.decode(text.split("-----").next()?.replace('\n', "")).ok()?;
        let text = |text: &str| {
            Some([&u16::try_from(text.len()).ok()?.to_be_bytes(), text.as_bytes()].concat())
        };
        let parts: [&[u8]; 6] = [
            &TRUSTED_CERTIFICATE.to_be_bytes(),
            &text(&format!("clawk-{index}"))?,
            // The time at which it was added.
            &[0; 8],
            &text("X.509")?,
            &u32::try_from(der.len()).ok()?.to_be_bytes(),
            &der,
        ];
        Some(parts.concat())
    };
    pem.split("-----BEGIN CERTIFICATE-----").skip(1).enumerate().filter_map(entry).collect()
}
