//! File names for things that are known by a long text.

use sha2::{Digest, Sha256};

/// 32 hexadecimal digits that depend on `text`.
pub(crate) fn short(text: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(text)[..16])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
