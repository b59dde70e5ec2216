//! Content digests, as the OCI image specification writes them (descriptor.md, "Digests").

use std::fmt;
use std::io::{self, Read};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::Deserialize;

use crate::error::invalid_image;
use crate::{Error, Result};

/// A well-formed digest, so its parts are safe in paths and URLs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest {
    kind: Kind,
    hex: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Sha256,
    Sha512,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }

    fn algorithm(self) -> &'static Algorithm {
        match self {
            Self::Sha256 => &SHA256,
            Self::Sha512 => &SHA512,
        }
    }
}

impl Digest {
    pub fn of(kind: Kind, bytes: &[u8]) -> Self {
        Self::from_raw(kind, ring::digest::digest(kind.algorithm(), bytes))
    }

    fn from_raw(kind: Kind, raw: ring::digest::Digest) -> Self {
        Self { kind, hex: raw.as_ref().iter().map(|byte| format!("{byte:02x}")).collect() }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn hex(&self) -> &str {
        &self.hex
    }

    pub fn verify(&self, actual: &Self) -> Result<()> {
        if self == actual {
            return Ok(());
        }
        Err(Error::DigestMismatch { expected: self.to_string(), actual: actual.to_string() })
    }

    pub fn verify_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.verify(&Self::of(self.kind, bytes))
    }
}

/// 128 bits of SHA-256 in hex: the name of something in the cache.
pub(crate) fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    let mut hex = Digest::of(Kind::Sha256, bytes.as_ref()).hex;
    hex.truncate(32);
    hex
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        [Kind::Sha256, Kind::Sha512]
            .into_iter()
            .find_map(|kind| {
                let hex = text.strip_prefix(kind.name())?.strip_prefix(':')?;
                let is_hex = hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
                (is_hex && hex.len() == 2 * kind.algorithm().output_len())
                    .then(|| Self { kind, hex: hex.into() })
            })
            .ok_or_else(|| invalid_image(format!("{text:?} is not a sha256 or sha512 digest")))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind.name(), self.hex)
    }
}

/// Hashes and counts what is read through it.
pub(crate) struct Hashing<R> {
    inner: R,
    kind: Kind,
    context: Context,
    count: u64,
}

impl<R: Read> Hashing<R> {
    pub fn new(inner: R, kind: Kind) -> Self {
        Self { inner, kind, context: Context::new(kind.algorithm()), count: 0 }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Reads whatever is left, and returns the digest of it all.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Digest::from_raw(self.kind, self.context.finish()))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buf)?;
        self.context.update(&buf[..count]);
        self.count += count as u64;
        Ok(count)
    }
}
