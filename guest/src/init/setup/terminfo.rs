//! The user's terminal, in images that have never heard of it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clawk_guest::HOME;
use clawk_guest::protocol::UserFile;

use super::files;

const SHARED: &str = "/usr/share/terminfo";
const FOLDERS: [&str; 3] = ["/etc/terminfo", "/lib/terminfo", SHARED];
/// What nearly every terminal can stand in for.
const COMMON: &str = "xterm-256color";

/// Gives the image `entry` as its description of the `TERM` in `env`, unless it has its own.
/// Without either, `TERM` names a common terminal instead.
pub fn provide(env: &mut [(OsString, OsString)], entry: Option<Vec<u8>>, uid: u32) {
    let Some((_, term)) = env.iter_mut().find(|(name, _)| name == "TERM") else { return };
    let is_known = |name| FOLDERS.iter().filter_map(|it| place(it, name)).any(|it| it.exists());
    let Some(name) = term.to_str().filter(|name| !is_known(name)) else { return };
    let Some(contents) = entry else {
        if name != "dumb" && is_known(COMMON) {
            *term = COMMON.into();
        }
        return;
    };
    // A curses from conda or Nix reads only the second.
    for path in [SHARED, &format!("{HOME}/.terminfo")].iter().filter_map(|it| place(it, name)) {
        let contents = contents.clone();
        let file = UserFile { path: path.into(), contents, mode: 0o644, keep_existing: true };
        // A command must start on a full disk too.
        let _ = files::write_for_user(&file, uid);
    }
}

fn place(folder: &str, name: &str) -> Option<PathBuf> {
    let letter = name.get(..1).filter(|letter| *letter != "." && !name.contains('/'))?;
    Some(Path::new(folder).join(letter).join(name))
}
