//! Has the user's package clients keep their downloads in one folder, and agents their state in
//! another.

use std::fs;
use std::io;
use std::os::unix::fs::{chown, lchown, symlink};
use std::path::Path;

use clawk_guest::protocol::UserFile;
use clawk_guest::{DOWNLOAD_FOLDERS, DOWNLOADS, HOME, KEPT, KEPT_FOLDERS};

use super::files;

/// pnpm would otherwise put its store on the project's filesystem, which means in the repository.
/// Releases before 11 read the first file, and later ones the second.
const PNPM: [(&str, &str); 2] = [("rc", "store-dir="), ("config.yaml", "storeDir: ")];

/// Only a disk's first boot does this, so what the user then changes stays.
pub fn link(uid: u32) -> io::Result<()> {
    if !Path::new(KEPT).exists() {
        KEPT_FOLDERS
            .iter()
            .try_for_each(|name| link_one(&Path::new(KEPT).join(name), name, uid))?;
        chown(KEPT, Some(uid), Some(uid))?;
    }
    if Path::new(DOWNLOADS).exists() {
        return Ok(());
    }
    for (name, place) in DOWNLOAD_FOLDERS {
        link_one(&Path::new(DOWNLOADS).join(name), place, uid)?;
    }
    for (name, key) in PNPM {
        let file = UserFile {
            path: format!("{HOME}/.config/pnpm/{name}").into(),
            contents: format!("{key}{HOME}/.local/share/pnpm/store\n").into(),
            mode: 0o644,
            keep_existing: true,
        };
        files::write_for_user(&file, uid)?;
    }
    Ok(())
}

/// Whatever is at `place` in the home already stays.
fn link_one(folder: &Path, place: &str, uid: u32) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    chown(folder, Some(uid), Some(uid))?;
    let link = Path::new(HOME).join(place);
    link.parent().map(|parent| files::create_folder(parent, uid)).transpose()?;
    if symlink(folder, &link).is_ok() {
        lchown(link, Some(uid), Some(uid))?;
    }
    Ok(())
}
