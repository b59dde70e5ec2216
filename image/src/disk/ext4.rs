//! Writes a tree as an ext4 filesystem. The only module that knows `mkext4`.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use mkext4::{FsBuilder, InodeHandle, Meta, Options, RegionSink, SpecialKind};

use super::acl;
use super::tar::Kind;
use super::tree::{self, Node, Tree};
use crate::error::{At, invalid_image};
use crate::progress::Task;
use crate::region::Region;
use crate::{Error, Progress, Result, folder};

const SIZE: u64 = 64 << 30;
const BLOCK: usize = 4096;
/// 64 MiB. A busy guest writes all of the journal in time, and each overlay then holds it.
const JOURNAL_BLOCKS: u32 = 16384;
/// The time of whatever has none of its own. Fixed, so that the same layers give the same bytes.
const EPOCH: i64 = 1_735_689_600;
/// The last second that ext4 can store, in the year 2446.
const MAX_TIME: i64 = (1 << 34) - (1 << 31) - 1;

pub(super) fn write(tree: &Tree, id: &str, path: &Path, progress: &dyn Progress) -> Result<()> {
    let uuid = u128::from_str_radix(id, 16).unwrap_or_default().to_be_bytes();
    let mut options = Options::new(SIZE, uuid, EPOCH);
    options.label = Some("clawk".into());
    options.reserved_percent = 0;
    options.journal_blocks = Some(JOURNAL_BLOCKS);
    let mut builder = FsBuilder::new(options).map_err(invalid_image)?;
    let files = declare(tree, &mut builder)?;
    let layout = builder.seal().map_err(invalid_image)?;

    let total = files.iter().map(|(_, content)| content.len()).sum();
    let task = Task::start(progress, "Writing the disk", Some(total));
    let failed = |error| match error {
        mkext4::Error::Io(cause) => Error::Io { action: "write", path: path.into(), cause },
        other => invalid_image(other),
    };
    let file = File::create(path).at("create", path)?;
    file.set_len(SIZE).at("write", path)?;
    let mut sink = SparseSink { file: &file, start: 0, pending: Vec::new() };
    let mut writer = layout.writer(&mut sink).map_err(failed)?;
    for (inode, content) in files {
        writer.fill(inode, &mut task.meter(content)).map_err(failed)?;
    }
    writer.finish().map_err(failed)?;
    sink.flush().and_then(|()| folder::seal(&file)).at("write", path)
}

/// Declares every name, and returns the files that await content.
fn declare(tree: &Tree, builder: &mut FsBuilder) -> Result<Vec<(InodeHandle, Region)>> {
    let root = tree.node(tree::ROOT);
    builder.set_meta(mkext4::ROOT, meta(root)).map_err(invalid_image)?;
    set_xattrs(builder, mkext4::ROOT, root).map_err(invalid_image)?;

    let mut files = Vec::new();
    let mut inodes = HashMap::new();
    let mut folders = VecDeque::from([(root, mkext4::ROOT)]);
    while let Some((folder, parent)) = folders.pop_front() {
        for (name, id) in folder.children() {
            // The filesystem has its own, and mkext4 would list the name twice.
            if parent == mkext4::ROOT && name == "lost+found" {
                continue;
            }
            let node = tree.node(id);
            let refused = |error| {
                let path = node.header.map_or(name, |header| &header.path);
                invalid_image(format!("ext4 cannot hold {path:?}: {error}"))
            };
            if let Some(inode) = inodes.get(&id) {
                builder.hardlink(parent, name, *inode).map_err(refused)?;
                continue;
            }
            let inode = create(builder, parent, name, node).map_err(refused)?;
            inodes.insert(id, inode);
            files.extend(node.content.clone().map(|content| (inode, content)));
            if *node.kind() == Kind::Folder {
                folders.push_back((node, inode));
            }
        }
    }
    Ok(files)
}

fn create(
    builder: &mut FsBuilder,
    parent: InodeHandle,
    name: &str,
    node: &Node,
) -> mkext4::Result<InodeHandle> {
    let meta = meta(node);
    let inode = match *node.kind() {
        Kind::Folder => builder.mkdir(parent, name, meta),
        // The tree has turned hard links into names of their targets.
        Kind::File | Kind::HardLink(_) => {
            builder.file(parent, name, meta, node.content.as_ref().map_or(0, Region::len))
        }
        Kind::Symlink(ref target) => {
            builder.symlink(parent, name, target, Meta { mode: 0o777, ..meta })
        }
        Kind::CharDevice { major, minor } => {
            builder.mknod(parent, name, meta, SpecialKind::Char { major, minor })
        }
        Kind::BlockDevice { major, minor } => {
            builder.mknod(parent, name, meta, SpecialKind::Block { major, minor })
        }
        Kind::Fifo => builder.mknod(parent, name, meta, SpecialKind::Fifo),
    }?;
    set_xattrs(builder, inode, node)?;
    Ok(inode)
}

fn meta(node: &Node) -> Meta {
    node.header.map_or(Meta::new(0o755, 0, 0, (EPOCH, 0)), |header| {
        let (seconds, nanoseconds) = header.mtime;
        Meta::new(header.mode, header.uid, header.gid, (seconds.clamp(0, MAX_TIME), nanoseconds))
    })
}

fn set_xattrs(builder: &mut FsBuilder, inode: InodeHandle, node: &Node) -> mkext4::Result<()> {
    for (name, value) in node.header.iter().flat_map(|header| &header.xattrs) {
        match name.split_once('.') {
            Some(("system", "posix_acl_access" | "posix_acl_default")) => {
                let malformed = || mkext4::Error::Invalid(format!("{name} is not an ACL"));
                builder.set_xattr(inode, name, &acl::to_ext4(value).ok_or_else(malformed)?)?;
            }
            // A label from the machine that built the image means nothing in the guest.
            Some(("security", "selinux")) => {}
            Some(("user" | "trusted" | "security", rest))
                if !rest.is_empty() && !rest.contains('\0') =>
            {
                builder.set_xattr(inode, name, value)?;
            }
            // Linux has no other namespaces. Tars from macOS carry `com.apple.*`.
            _ => {}
        }
    }
    Ok(())
}

/// Joins neighbouring writes, since most files are small, and leaves holes for long runs of zeros.
struct SparseSink<'a> {
    file: &'a File,
    start: u64,
    pending: Vec<u8>,
}

impl SparseSink<'_> {
    const BATCH: usize = 1 << 20;

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.pending, self.start)?;
        self.pending.clear();
        Ok(())
    }

    fn append(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset != self.start + self.pending.len() as u64 || self.pending.len() >= Self::BATCH {
            self.flush()?;
            self.start = offset;
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }
}

static ZEROS: [u8; 16 * BLOCK] = [0; _];

impl RegionSink for SparseSink<'_> {
    fn data(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        (bytes.chunks(ZEROS.len()).zip((offset..).step_by(ZEROS.len())))
            .filter(|(chunk, _)| **chunk != ZEROS)
            .try_for_each(|(chunk, offset)| self.append(offset, chunk))
    }

    fn zeros(&mut self, offset: u64, len: u64) -> io::Result<()> {
        match usize::try_from(len) {
            // The rest of a file's last block, which joins it to the next file.
            Ok(len) if len < BLOCK => self.append(offset, &ZEROS[..len]),
            _ => Ok(()),
        }
    }
}
