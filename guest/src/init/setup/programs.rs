//! Lets the user find the image's programs from any shell, and install more without `sudo`.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::{fs, io};

use super::files;

/// What `npm install --global` and `make install` add to, parents first.
const LOCAL_FOLDERS: [&str; 9] = [
    "/usr/local",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/lib/node_modules",
    "/usr/local/share",
    "/usr/local/share/man",
    "/usr/local/share/man/man1",
    "/usr/local/share/man/man5",
    "/usr/local/share/man/man7",
];

/// Most distributions' `/etc/profile` replaces the `PATH`, and then reads this file.
pub fn keep_path_at_login(path: &str) -> io::Result<()> {
    let path = format!("'{}'", path.replace('\'', r"'\''"));
    let script = format!("case $PATH in {path}*) ;; *) export PATH={path}:\"$PATH\" ;; esac\n");
    fs::create_dir_all("/etc/profile.d")?;
    files::edit("/etc/profile.d/00-clawk.sh", 0o644, |_| script)
}

/// Another prefix for npm would hide the image's global packages, and nvm refuses to work with one.
pub fn let_user_install(uid: u32) -> io::Result<()> {
    for folder in LOCAL_FOLDERS {
        if fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && found.uid() == 0) {
            chown(folder, Some(uid), None)?;
        }
    }
    // An npm that was installed under `/usr` would install there too.
    let settings = "/usr/etc/npmrc";
    if Path::new("/usr/lib/node_modules/npm").exists() && fs::symlink_metadata(settings).is_err() {
        fs::create_dir_all("/usr/etc")?;
        fs::write(settings, "prefix=/usr/local\n")?;
    }
    Ok(())
}
