//! Edits to the image's configuration files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use crate::context::Context;

/// A file's text, or nothing if the image lacks it.
pub fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Replaces a file with what `change` makes of it. One that needs no change is not written, so
/// only a disk's first boot pays. A symlink, as `/etc/resolv.conf` often is, is replaced too.
pub fn edit(path: &str, mode: u32, change: impl FnOnce(&str) -> String) -> io::Result<()> {
    let old = read(path);
    let new = change(&old);
    if new == old {
        return Ok(());
    }
    let draft = format!("{path}.clawk");
    (File::options().write(true).create(true).truncate(true).mode(mode).open(&draft))
        .and_then(|mut file| file.write_all(new.as_bytes()))
        .and_then(|()| fs::rename(&draft, path))
        .context(format_args!("write {path}"))
}

/// `text` with `line` at its end, unless it has that line already.
pub fn with_line(text: &str, line: &str) -> String {
    let missing = text.lines().all(|existing| existing != line);
    text.lines().chain(missing.then_some(line)).flat_map(|line| [line, "\n"]).collect()
}
