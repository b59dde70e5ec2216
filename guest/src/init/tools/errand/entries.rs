//! Describing files and folders.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clawk_guest::errand::{Entry, Pairs, Report};
use clawk_guest::framing;
use rustix::fs::{getxattr, listxattr};

use super::at;
use crate::init::setup::accounts::name_in;

/// In front of a label's name, as an extended attribute.
pub const LABEL: &str = "user.e2b.";
/// What ext4 has room for, in all of a file's attributes.
const MAX_ATTRIBUTES: usize = 4096;

/// Remembers the names of users and groups.
#[derive(Default)]
pub struct Describer(BTreeMap<(&'static str, u32), String>);

impl Describer {
    fn name(&mut self, file: &'static str, id: u32) -> String {
        self.0.entry((file, id)).or_insert_with(|| name_in(file, id)).clone()
    }

    pub fn describe(&mut self, path: &Path) -> io::Result<Entry> {
        let own = fs::symlink_metadata(path)?;
        let target =
            own.is_symlink().then(|| fs::canonicalize(path).or_else(|_| fs::read_link(path)));
        let followed = target.as_ref().and_then(|_| fs::metadata(path).ok());
        Ok(Entry {
            path: path.to_string_lossy().into(),
            mode: followed.as_ref().unwrap_or(&own).mode(),
            size: own.len(),
            owner: self.name("/etc/passwd", own.uid()),
            group: self.name("/etc/group", own.gid()),
            modified: own.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default(),
            target: target.transpose()?.map(|it| it.to_string_lossy().into()),
            labels: labels(path),
        })
    }
}

pub fn labels(path: &Path) -> Pairs {
    let mut names = [0; MAX_ATTRIBUTES];
    let len = listxattr(path, &mut names[..]).unwrap_or(0);
    let label = |name: &[u8]| {
        let name = str::from_utf8(name).ok()?;
        let key = name.strip_prefix(LABEL)?;
        let mut value = [0; MAX_ATTRIBUTES];
        let len = getxattr(path, name, &mut value[..]).ok()?;
        Some((key.into(), String::from_utf8_lossy(&value[..len]).into()))
    };
    names[..len].split(|&byte| byte == 0).filter_map(label).collect()
}

/// What is in a folder, by name, each with whether it is a folder itself.
pub fn children(folder: &Path) -> io::Result<BTreeMap<PathBuf, bool>> {
    let child = |entry: io::Result<fs::DirEntry>| {
        entry.and_then(|it| Ok((it.path(), it.file_type()?.is_dir())))
    };
    fs::read_dir(folder)?.map(child).collect()
}

/// Each folder comes before what is in it. What goes meanwhile is left out.
pub fn list(folder: &Path, depth: u32, output: &File) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    let mut describer = Describer::default();
    let mut open = vec![children(folder).map_err(at(folder))?.into_iter()];
    while let Some(level) = open.last_mut() {
        let Some((path, is_folder)) = level.next() else {
            open.pop();
            continue;
        };
        if let Ok(entry) = describer.describe(&path) {
            framing::write(&mut output, &Report::Entry(entry))?;
        }
        if is_folder && open.len() < depth as usize {
            open.push(children(&path).unwrap_or_default().into_iter());
        }
    }
    output.flush()
}
