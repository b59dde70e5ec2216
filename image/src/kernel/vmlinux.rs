//! Gets the ELF out of a kernel file, so that no boot pays for decompressing it.

use std::io::{self, Read};

use crate::compression::Compression;
use crate::{Error, Result};

/// A `vmlinux` with debug information fits.
pub(super) const MAX_SIZE: u64 = 1 << 30;

/// A 64-bit, little-endian ELF.
const ELF_MAGIC: &[u8] = b"\x7fELF\x02\x01";
const E_MACHINE: usize = 0x12;
const EM_X86_64: [u8; 2] = [62, 0];

// Linux, Documentation/arch/x86/boot.rst, "The Real-Mode Kernel Header".
const SETUP_SECTS: usize = 0x1f1;
const HEADER_MAGIC: usize = 0x202;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;

/// Takes an ELF or a bzImage, either of which may be compressed as a whole.
pub(super) fn unpack(file: Vec<u8>) -> Result<Vec<u8>> {
    let invalid = |reason: &str| Error::InvalidKernel(reason.into());
    let damaged = |cause| Error::InvalidKernel(format!("it does not decompress: {cause}"));
    let mut file = expand(file).map_err(damaged)?;
    if field(&file, HEADER_MAGIC) == Some(*b"HdrS") && !file.starts_with(ELF_MAGIC) {
        let payload = payload(&file).ok_or_else(|| invalid("the bzImage is cut short"))?;
        file = expand(payload.to_vec()).map_err(damaged)?;
        if !file.starts_with(ELF_MAGIC) {
            return Err(invalid("the bzImage is not 64-bit gzip, xz or zstd: use its vmlinux"));
        }
    }
    if !file.starts_with(ELF_MAGIC) {
        return Err(invalid("it is neither a 64-bit ELF vmlinux nor a bzImage"));
    }
    if field(&file, E_MACHINE) != Some(EM_X86_64) {
        return Err(invalid("it is not built for x86-64"));
    }
    Ok(file)
}

/// Decompresses data if it is compressed.
pub(super) fn expand(data: Vec<u8>) -> io::Result<Vec<u8>> {
    let Some(compression) = Compression::of(&data) else { return Ok(data) };
    read_bounded(compression.decode(&*data, data.len() as u64)?)
}

pub(super) fn read_bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    if input.take(MAX_SIZE + 1).read_to_end(&mut data)? as u64 > MAX_SIZE {
        return Err(io::Error::other("it is larger than 1 GiB"));
    }
    Ok(data)
}

fn field<const N: usize>(file: &[u8], offset: usize) -> Option<[u8; N]> {
    file.get(offset..)?.first_chunk().copied()
}

fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    let word = |offset| usize::try_from(u32::from_le_bytes(field(bzimage, offset)?)).ok();
    let setup_sectors = match field(bzimage, SETUP_SECTS)? {
        [0] => 4,
        [count] => usize::from(count),
    };
    let protected_mode = bzimage.get((setup_sectors + 1) * 512..)?;
    let payload = protected_mode.get(word(PAYLOAD_OFFSET)?..)?.get(..word(PAYLOAD_LENGTH)?)?;
    // The uncompressed size comes last. Only in gzip is that part of the stream.
    match Compression::of(payload) {
        Some(Compression::Gzip) | None => Some(payload),
        Some(_) => payload.split_last_chunk::<4>().map(|(stream, _)| stream),
    }
}

/// The release in the kernel's banner.
pub(super) fn release(elf: &[u8]) -> Result<String> {
    let is_release = |text: &&[u8]| {
        text.first().is_some_and(u8::is_ascii_digit)
            && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-+_~".contains(byte))
    };
    let banner = b"Linux version ";
    memchr::memmem::find_iter(elf, banner)
        .filter_map(|at| elf.get(at + banner.len()..)?.get(..65)?.split(|b| *b == b' ').next())
        .find(is_release)
        .map(|release| String::from_utf8_lossy(release).into())
        .ok_or_else(|| Error::InvalidKernel("it has no Linux version banner".into()))
}
