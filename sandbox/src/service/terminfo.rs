//! The host's description of a terminal, where terminfo(5) says to look.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clawk_api::Caller;

const SYSTEM_FOLDERS: [&str; 7] = [
    "/etc/terminfo",
    "/lib/terminfo",
    "/usr/share/terminfo",
    "/usr/lib/terminfo",
    "/usr/local/share/terminfo",
    "/opt/homebrew/opt/ncurses/share/terminfo",
    "/run/current-system/sw/share/terminfo",
];
/// The limit and the two first bytes of a compiled entry, from term(5).
const MAX_SIZE: u64 = 32 << 10;
const MAGIC: [[u8; 2]; 2] = [0o432_u16.to_le_bytes(), 0o1036_u16.to_le_bytes()];

pub(super) fn find(caller: &Caller, name: &str) -> Option<Vec<u8>> {
    let first = name.chars().next().filter(|&first| first != '.' && !name.contains('/'))?;
    let own = caller.variable("TERMINFO").map(PathBuf::from);
    let in_home = caller.variable("HOME").map(|home| Path::new(home).join(".terminfo"));
    let listed = caller.variable("TERMINFO_DIRS").into_iter().flat_map(std::env::split_paths);
    let folders =
        own.into_iter().chain(in_home).chain(listed).chain(SYSTEM_FOLDERS.map(Into::into));
    // macOS names the folder of a letter by its code.
    let letters = [first.to_string(), format!("{:02x}", u32::from(first))];
    (folders.filter(|folder| folder.is_absolute()))
        .find_map(|folder| letters.iter().find_map(|letter| read(&folder.join(letter).join(name))))
}

/// The workspace may hold one of the folders, so a guest may have put a link there.
fn read(path: &Path) -> Option<Vec<u8>> {
    let mut entry = Vec::new();
    path.is_file().then(|| File::open(path))?.ok()?.take(MAX_SIZE).read_to_end(&mut entry).ok()?;
    MAGIC.iter().any(|magic| entry.starts_with(magic)).then_some(entry)
}
