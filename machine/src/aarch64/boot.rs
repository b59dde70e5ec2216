//! Loading an arm64 `Image`. See `Documentation/arch/arm64/booting.rst` in Linux.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;

use clawk_devices::Memory;
use clawk_message::Context;
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, ReadVolatile};

use super::{fdt, layout};
use crate::{Error, command_line};

const MAGIC: &[u8] = b"ARM\x64";
const BIG_ENDIAN: u64 = 1;
/// The kernel maps the device tree in blocks of this size, and it may fill one.
const FDT_ROOM: u64 = 2 << 20;

/// The registers with which a vCPU starts. Its MMU is off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The first instruction.
    pub pc: u64,
    /// For the first vCPU, the device tree.
    pub x0: u64,
}

impl Entry {
    /// EL1 on its own stack, with debug exceptions, SError, IRQ and FIQ masked.
    pub const PSTATE: u64 = 0b1111 << 6 | 0b0101;
}

/// Writes everything that the kernel expects into `memory`, for a machine with `cpus` vCPUs and
/// the first `devices` of [`layout::slots`] filled.
pub fn load(
    memory: &Memory,
    kernel: &mut File,
    initrd: &[u8],
    command_line: &str,
    cpus: u8,
    devices: usize,
) -> Result<Entry, Error> {
    let too_small = || Error::Shape("the guest's memory is too small for its kernel".into());
    let (text_offset, image_size) = read_header(kernel)?;
    let file_size = kernel.metadata().context("read the kernel")?.len();
    let pc = layout::RAM.checked_add(text_offset).ok_or_else(too_small)?;
    // The header's size includes the zeroed data that follows the file's.
    let tree_address = (pc.checked_add(image_size.max(file_size)))
        .and_then(|end| end.checked_next_multiple_of(FDT_ROOM))
        .filter(|&address| memory.address_in_range(GuestAddress(address)))
        .ok_or_else(too_small)?;

    let len = file_size.try_into().map_err(|_| too_small())?;
    let mut place = memory.get_slice(GuestAddress(pc), len).map_err(|_| too_small())?;
    kernel.rewind().context("read the kernel")?;
    kernel.read_exact_volatile(&mut place).map_err(|error| Error::Kernel(error.to_string()))?;

    let initrd_address = tree_address + FDT_ROOM;
    let tree = fdt::Description {
        ram: layout::RAM..memory.last_addr().0 + 1,
        initrd: initrd_address..initrd_address + initrd.len() as u64,
        command_line: command_line::check(command_line)?,
        cpus,
        devices,
    };
    let tree = tree.flatten().map_err(|error| Error::Shape(error.to_string()))?;
    for (bytes, address) in [(&tree[..], tree_address), (initrd, initrd_address)] {
        memory.write_slice(bytes, GuestAddress(address)).map_err(|_| too_small())?;
    }
    Ok(Entry { pc, x0: tree_address })
}

/// Returns how far into RAM the kernel goes, and how much it needs there.
fn read_header(kernel: &File) -> Result<(u64, u64), Error> {
    let refuse = |reason: &str| Err(Error::Kernel(reason.into()));
    let mut header = [[0; 8]; 8];
    let is_read = kernel.read_exact_at(header.as_flattened_mut(), 0).is_ok();
    if !is_read || !header[7].starts_with(MAGIC) {
        return refuse("it is no arm64 Image");
    }
    match header.map(u64::from_le_bytes) {
        [_, _, 0, ..] => refuse("it is older than Linux 3.17"),
        [_, _, _, flags, ..] if flags & BIG_ENDIAN != 0 => refuse("it is big-endian"),
        [_, text_offset, image_size, ..] => Ok((text_offset, image_size)),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn image(text_offset: u64, image_size: u64, flags: u64) -> Vec<u8> {
        let words = [0, text_offset, image_size, flags, 0, 0, 0].map(u64::to_le_bytes);
        [words.as_flattened(), MAGIC, b"\0\0\0\0text"].concat()
    }

    fn boot(kernel: &[u8]) -> Result<(Memory, Entry), Error> {
        let ram = layout::ram(16 << 20)?;
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(kernel).unwrap();
        let entry = load(ram.memory(), &mut file, b"cpio", "quiet", 2, 4)?;
        Ok((ram.memory().clone(), entry))
    }

    #[test]
    fn the_tree_and_the_initramfs_lie_past_the_kernels_zeroed_data() {
        let (memory, entry) = boot(&image(0x8_0000, 4 << 20, 0)).unwrap();
        assert_eq!(entry, Entry { pc: layout::RAM + 0x8_0000, x0: layout::RAM + (6 << 20) });
        let at = |address| memory.read_obj::<[u8; 4]>(GuestAddress(address)).unwrap();
        let found = [entry.pc + 64, entry.x0, entry.x0 + FDT_ROOM].map(at);
        assert_eq!(found, [*b"text", [0xd0, 0x0d, 0xfe, 0xed], *b"cpio"]);
    }

    #[test]
    fn what_cannot_boot_is_refused_with_the_reason() {
        for (kernel, reason) in [
            (vec![b'x'; 4096], "no arm64 Image"),
            (image(0, 4096, 0)[..60].to_vec(), "no arm64 Image"),
            (image(0, 0, 0), "older"),
            (image(0, 4096, 1), "big-endian"),
            (image(0, 14 << 20, 0), "too small"),
        ] {
            let error = boot(&kernel).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_header_makes_the_parts_overlap(offset in size(), len in size()) {
            if let Ok((_, entry)) = boot(&image(offset, len, 0)) {
                prop_assert!(entry.pc + len <= entry.x0 && entry.x0 < layout::RAM + (14 << 20));
            }
        }
    }

    fn size() -> impl Strategy<Value = u64> {
        prop_oneof![0..8u64 << 20, any::<u64>(), u64::MAX - (2 << 30)..]
    }
}
