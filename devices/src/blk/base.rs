//! The read-only base of a disk.

use std::os::unix::fs::FileExt;
use std::{fs, io};

use imago::file::File;
use imago::qcow2::Qcow2;
use imago::raw::Raw;
use imago::{DenyImplicitOpenGate, FormatAccess, FormatDriverBuilder, Mapping};

const QCOW2_MAGIC: [u8; 4] = *b"QFI\xfb";
const CHUNK: u64 = 1 << 20;

/// A raw image with holes, or else the same *packed* as a qcow2 file. A container's image needs the
/// second, since container runtimes fill holes with zeroes. No raw base starts like a packed one:
/// ext4 leaves its first kilobyte empty.
pub struct Base(pub(super) FormatAccess<File>);

impl Base {
    /// Whether `file` is a qcow2 file.
    pub fn is_packed(file: &fs::File) -> bool {
        let mut start = [0; 4];
        file.read_exact_at(&mut start, 0).is_ok() && start == QCOW2_MAGIC
    }

    /// A packed one is never trusted to name another file.
    pub fn open(file: fs::File) -> io::Result<Self> {
        let gate = DenyImplicitOpenGate::default();
        Ok(Self(if Self::is_packed(&file) {
            let builder = Qcow2::<File>::builder(File::try_from(file)?);
            FormatAccess::new(builder.backing(None).open(gate)?)
        } else {
            FormatAccess::new(Raw::builder(File::try_from(file)?).open(gate)?)
        }))
    }

    /// In bytes, as the guest sees it.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// Makes the empty file `raw` a raw image of a packed one.
    pub fn unpack(&self, raw: &fs::File) -> io::Result<()> {
        let mut offset = 0;
        while offset < self.size() {
            let (mapping, len) = self.0.get_mapping(offset, CHUNK)?;
            if !matches!(mapping, Mapping::Zero { .. }) {
                let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
                self.0.read(&mut bytes[..], offset)?;
                raw.write_all_at(&bytes, offset)?;
            }
            offset += len.max(1);
        }
        raw.set_len(self.size())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_base_that_qemu_has_packed_unpacks_to_the_same_bytes_with_holes() {
        let folder = tempfile::tempdir().unwrap();
        let [raw, packed, again] = ["raw", "packed", "again"].map(|it| folder.path().join(it));
        let file = fs::File::create(&raw).unwrap();
        file.write_all_at(b"data", 5 << 20).unwrap();
        file.set_len(16 << 20).unwrap();
        let mut convert = Command::new("qemu-img");
        convert.args(["convert", "-f", "raw", "-O", "qcow2"]).args([&raw, &packed]);
        assert!(convert.status().unwrap().success());

        let base = Base::open(fs::File::open(packed).unwrap()).unwrap();
        assert_eq!(base.size(), 16 << 20);
        base.unpack(&fs::File::create(&again).unwrap()).unwrap();
        assert!(fs::read(&again).unwrap() == fs::read(raw).unwrap());
        assert!(again.metadata().unwrap().blocks() * 512 <= 1 << 20);
    }
}
