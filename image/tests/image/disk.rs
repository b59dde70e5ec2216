//! Lists a disk and a folder in the same form, so that they can be compared.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use clawk_image::Image;
use mkext4::reader::Fs;

use crate::fixture::{program, run};

const TYPE: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const SYMLINK: u32 = 0o120_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub mode: u32,
    pub owner: (u32, u32),
    /// The link count and the time, which for folders depend on how they were unpacked.
    pub links_and_time: Option<(u64, i64)>,
    /// A file's content or a symlink's target.
    pub content: Vec<u8>,
}

pub type Listing = BTreeMap<String, Entry>;

/// Also has e2fsck check the disk.
pub fn list(image: &Image) -> Listing {
    run(program("e2fsck", "e2fsprogs").arg("-fn").arg(image.disk()));
    let disk = Fs::open(File::open(image.disk()).unwrap()).unwrap();
    let mut listing = Listing::new();
    let mut folders = vec![(String::new(), 2)];
    while let Some((parent, number)) = folders.pop() {
        for child in disk.read_dir(number).unwrap() {
            let name = String::from_utf8(child.name).unwrap();
            if [".", "..", "lost+found"].contains(&&*name) {
                continue;
            }
            let path = format!("{parent}{name}");
            let inode = disk.inode(child.inode).unwrap();
            let mode = u32::from(inode.mode);
            let content = match mode & TYPE {
                FILE => disk.read_file(child.inode).unwrap(),
                SYMLINK => disk.symlink_target(child.inode).unwrap(),
                _ => Vec::new(),
            };
            let is_folder = mode & TYPE == FOLDER;
            if is_folder {
                folders.push((format!("{path}/"), child.inode));
            }
            let links_and_time =
                (!is_folder).then(|| (inode.links_count.into(), inode.mtime.into()));
            let owner = (inode.uid, inode.gid);
            listing.insert(path, Entry { mode, owner, links_and_time, content });
        }
    }
    listing
}

pub fn list_folder(root: &Path) -> Listing {
    let mut listing = Listing::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for child in fs::read_dir(folder).unwrap() {
            let path = child.unwrap().path();
            let file = path.symlink_metadata().unwrap();
            let content = match file.mode() & TYPE {
                FILE => fs::read(&path).unwrap(),
                SYMLINK => path.read_link().unwrap().into_os_string().into_encoded_bytes(),
                _ => Vec::new(),
            };
            let links_and_time = (!file.is_dir()).then(|| (file.nlink(), file.mtime()));
            let owner = (file.uid(), file.gid());
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().into();
            listing.insert(name, Entry { mode: file.mode(), owner, links_and_time, content });
            folders.extend(file.is_dir().then_some(path));
        }
    }
    listing
}

/// What `umoci unpack` makes of the image tagged `latest`.
pub fn list_with_umoci(layout: &Path) -> Listing {
    assert!(rustix::process::geteuid().is_root(), "umoci needs root to keep owners and devices");
    let bundle = tempfile::tempdir().unwrap();
    let image = format!("{}:latest", layout.display());
    run(program("umoci", "umoci").args(["unpack", "--image", &image]).arg(bundle.path().join("b")));
    list_folder(&bundle.path().join("b/rootfs"))
}

pub fn paths(image: &Image) -> Vec<String> {
    list(image).into_keys().collect()
}

pub fn debugfs(image: &Image, request: &str) -> String {
    let output = program("debugfs", "e2fsprogs").args(["-R", request]).arg(image.disk()).output();
    String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
}
