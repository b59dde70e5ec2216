//! The large files of a copy's commits, which git keeps outside its objects.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::listing::look;
use crate::digest;

const STORE: &str = "lfs/objects";

/// Gives `git_folder` those objects of the repository `copy` that it lacks, and that are whole.
pub(super) fn copy_objects(copy: &Path, git_folder: &Path) -> io::Result<()> {
    let store = Path::new(".git").join(STORE);
    if !look(copy, &store).is_some_and(|found| found.is_dir()) {
        return Ok(());
    }
    let mut pending = vec![(copy.join(store), 0)];
    while let Some((folder, depth)) = pending.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let kind = entry.file_type()?;
            if kind.is_dir() && depth < 2 {
                pending.push((entry.path(), depth + 1));
            } else if kind.is_file()
                && let Some(id) = entry.file_name().to_str()
            {
                copy_object(&entry.path(), id, &git_folder.join(STORE))?;
            }
        }
    }
    Ok(())
}

fn copy_object(from: &Path, id: &str, store: &Path) -> io::Result<()> {
    if id.len() != 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(());
    }
    let folder = store.join(&id[..2]).join(&id[2..4]);
    if folder.join(id).exists() {
        return Ok(());
    }
    fs::create_dir_all(&folder)?;
    let mut source = File::open(from)?;
    let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = source.read(&mut buffer)? {
        hash.update(&buffer[..count]);
        draft.write_all(&buffer[..count])?;
    }
    if digest::hex(&hash.finalize()) == id {
        draft.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
        draft.as_file().sync_all()?;
        draft.persist(folder.join(id))?;
    }
    Ok(())
}
