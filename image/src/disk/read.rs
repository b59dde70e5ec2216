//! Reads a disk that we have written back as one layer, for more layers to go on top.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use mkext4::reader::Fs;
use mkext4::spec::Inode;

use super::tar::{Header, Kind};
use super::{Layer, acl};
use crate::digest::{self, Digest};
use crate::error::{At, invalid_image};
use crate::region::Region;
use crate::{Image, Result};

const BLOCK: u64 = 4096;
const ROOT: u32 = 2;

struct Reader<'a> {
    filesystem: Fs<File>,
    disk: Region,
    scratch: &'a Path,
}

impl Layer {
    /// The image's id stands in for a digest. Files are used where they lie, but one that is in
    /// several pieces is copied to `scratch`.
    pub fn of_image(image: &Image, scratch: &Path) -> Result<Self> {
        let file = File::open(image.disk()).at("read", image.disk())?;
        let filesystem = Fs::open(file).map_err(invalid_image)?;
        let reader = Reader { filesystem, disk: Region::open(image.disk())?, scratch };
        let mut entries = Vec::new();
        let mut first_names: HashMap<u32, String> = HashMap::new();
        let mut pending = vec![(ROOT, String::from("."))];
        while let Some((number, path)) = pending.pop() {
            let inode = reader.filesystem.inode(number).map_err(invalid_image)?;
            let mut header = reader.header(number, &inode, path).map_err(invalid_image)?;
            if let Some(first) = first_names.get(&number) {
                header.kind = Kind::HardLink(first.clone());
                header.size = 0;
            } else if header.kind == Kind::Folder {
                for entry in reader.filesystem.read_dir(number).map_err(invalid_image)? {
                    let name = String::from_utf8_lossy(&entry.name);
                    let is_own = number == ROOT && name == "lost+found";
                    if name != "." && name != ".." && !is_own {
                        pending.push((entry.inode, format!("{}/{name}", header.path)));
                    }
                }
            } else if inode.links_count > 1 {
                first_names.insert(number, header.path.clone());
            }
            let content = (header.size > 0).then(|| reader.content(number, &inode)).transpose()?;
            entries.push((header, content));
        }
        Ok(Self::new(Digest::of(digest::Kind::Sha256, image.id().as_bytes()), entries))
    }
}

impl Reader<'_> {
    fn header(&self, number: u32, inode: &Inode, path: String) -> mkext4::Result<Header> {
        let (major, minor) = inode.dev_numbers().unwrap_or_default();
        let kind = match inode.mode & 0o170000 {
            0o040000 => Kind::Folder,
            0o120000 => {
                let target = self.filesystem.symlink_target(number)?;
                Kind::Symlink(String::from_utf8_lossy(&target).into())
            }
            0o020000 => Kind::CharDevice { major, minor },
            0o060000 => Kind::BlockDevice { major, minor },
            0o010000 => Kind::Fifo,
            _ => Kind::File,
        };
        let mut xattrs = Vec::new();
        for entry in self.filesystem.xattrs(number)? {
            // Linux, fs/ext4/xattr.h.
            let (prefix, value) = match entry.name_index {
                1 => ("user.", Some(entry.value)),
                2 => ("system.posix_acl_access", acl::from_ext4(&entry.value)),
                3 => ("system.posix_acl_default", acl::from_ext4(&entry.value)),
                4 => ("trusted.", Some(entry.value)),
                6 => ("security.", Some(entry.value)),
                _ => continue,
            };
            let name = format!("{prefix}{}", String::from_utf8_lossy(&entry.name));
            xattrs.extend(value.map(|value| (name, value)));
        }
        Ok(Header {
            path,
            size: if kind == Kind::File { inode.size } else { 0 },
            kind,
            mode: inode.mode & 0o7777,
            uid: inode.uid,
            gid: inode.gid,
            mtime: Inode::timestamp(inode.mtime, inode.mtime_extra),
            xattrs,
        })
    }

    fn content(&self, number: u32, inode: &Inode) -> Result<Region> {
        let damaged = || invalid_image("its disk is damaged");
        let extents = self.filesystem.extents(number, inode).map_err(invalid_image)?;
        let piece = |extent: &mkext4::reader::FileExtent| {
            self.disk
                .slice(extent.physical * BLOCK, u64::from(extent.len) * BLOCK)
                .ok_or_else(damaged)
        };
        let whole = match &extents[..] {
            [only] => piece(only)?,
            several => {
                let mut copy = tempfile::tempfile_in(self.scratch).at("write to", self.scratch)?;
                for extent in several {
                    std::io::copy(&mut piece(extent)?, &mut copy).at("write to", self.scratch)?;
                }
                copy.flush().and_then(|()| Region::new(copy)).at("write to", self.scratch)?
            }
        };
        whole.slice(0, inode.size).ok_or_else(damaged)
    }
}
