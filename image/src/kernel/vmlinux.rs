//! Gets what the machine loads out of a kernel file, so that no boot pays for decompressing it.

use std::io::{self, Read};

use super::arch::GUEST;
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

// Linux, Documentation/arch/arm64/booting.rst, and drivers/firmware/efi/libstub/zboot-header.S.
const IMAGE_MAGIC: usize = 0x38;
const ZBOOT_MAGIC: &[u8] = b"MZ\0\0zimg";
const ZBOOT_PAYLOAD_OFFSET: usize = 8;
const ZBOOT_PAYLOAD_LENGTH: usize = 12;

fn invalid(reason: &str) -> Error {
    Error::InvalidKernel(reason.into())
}

fn damaged(cause: io::Error) -> Error {
    Error::InvalidKernel(format!("it does not decompress: {cause}"))
}

/// Takes a kernel for the guest's architecture, which may be compressed as a whole.
pub(super) fn unpack(file: Vec<u8>) -> Result<Vec<u8>> {
    (GUEST.unpack)(expand(file).map_err(damaged)?)
}

/// Takes an arm64 `Image`, bare or inside the decompressor for EFI.
pub(super) fn to_image(mut file: Vec<u8>) -> Result<Vec<u8>> {
    if file.starts_with(ZBOOT_MAGIC) {
        let payload = section(&file, &file, ZBOOT_PAYLOAD_OFFSET, ZBOOT_PAYLOAD_LENGTH);
        let payload = payload.ok_or_else(|| invalid("the compressed Image is cut short"))?;
        file = expand(payload.to_vec()).map_err(damaged)?;
    }
    if field(&file, IMAGE_MAGIC) != Some(*b"ARM\x64") {
        return Err(invalid(
            "it is no arm64 Image, bare or in gzip, xz or zstd: use arch/arm64/boot/Image",
        ));
    }
    Ok(file)
}

/// Takes an x86-64 ELF or a bzImage.
pub(super) fn to_elf(mut file: Vec<u8>) -> Result<Vec<u8>> {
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

/// The part of `body` whose offset and length are in two fields of `header`.
fn section<'a>(header: &[u8], body: &'a [u8], offset: usize, length: usize) -> Option<&'a [u8]> {
    let word = |at| usize::try_from(u32::from_le_bytes(field(header, at)?)).ok();
    body.get(word(offset)?..)?.get(..word(length)?)
}

fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    let setup_sectors = match field(bzimage, SETUP_SECTS)? {
        [0] => 4,
        [count] => usize::from(count),
    };
    let protected_mode = bzimage.get((setup_sectors + 1) * 512..)?;
    let payload = section(bzimage, protected_mode, PAYLOAD_OFFSET, PAYLOAD_LENGTH)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arm64_image_is_taken_bare_or_out_of_its_decompressor() {
        let image = [&[b'M'; IMAGE_MAGIC][..], b"ARM\x64 and the kernel"].concat();
        let payload = zstd::encode_all(&image[..], 1).unwrap();
        let length = u32::try_from(payload.len()).unwrap().to_le_bytes();
        let zboot = [ZBOOT_MAGIC, &[20, 0, 0, 0], &length, b"code", &payload, b"size"].concat();
        assert_eq!(to_image(image.clone()).unwrap(), image);
        assert_eq!(to_image(zboot.clone()).unwrap(), image);
        for len in 0..zboot.len() - 4 {
            assert!(to_image(zboot[..len].to_vec()).is_err(), "{len}");
        }
        assert!(to_image(ELF_MAGIC.into()).unwrap_err().to_string().contains("boot/Image"));
    }
}
