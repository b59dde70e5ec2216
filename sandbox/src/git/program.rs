//! Giving a guest a program of the host, such as `git-lfs`, with its libraries, so that it runs in any image.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Stamp;
use crate::digest;
use crate::store::{Home, SharedFolder};

/// The name of the copy of the dynamic loader, if the program has one.
const LOADER: &str = "loader";

/// A shell command that runs the host's `name` from the share `programs`, if a guest could.
pub(crate) fn lend_program(home: &Home, name: &str, programs: &SharedFolder) -> Option<String> {
    cfg!(target_os = "linux").then_some(())?;
    let program = home.find_program(name)?.canonicalize().ok()?;
    let release = format!("{name}-{}", digest::short(format!("{:?}", Stamp::of(&program))));
    let folder = programs.host.join(&release);
    if !folder.exists() {
        copy(home, &program, name, &folder).ok()?;
    }
    let there = programs.guest.join(release);
    let there = there.display();
    Some(if folder.join(LOADER).exists() {
        format!("{there}/{LOADER} --library-path {there} {there}/{name}")
    } else {
        format!("{there}/{name}")
    })
}

fn copy(home: &Home, program: &Path, name: &str, to: &Path) -> io::Result<()> {
    let draft = tempfile::tempdir_in(to.parent().unwrap_or(to))?;
    fs::copy(program, draft.path().join(name))?;
    // It lists nothing for a static program.
    let libraries = home.host_command("ldd").arg(program).output()?.stdout;
    for line in String::from_utf8_lossy(&libraries).lines() {
        let (name, file) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "=>", file, _] if !name.contains('/') => (name, PathBuf::from(file)),
            [file, ..] if file.starts_with('/') => (LOADER, file.into()),
            _ => continue,
        };
        fs::copy(file, draft.path().join(name))?;
    }
    fs::set_permissions(draft.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    // Another client may have been quicker.
    fs::rename(draft.path(), to).or_else(|error| if to.exists() { Ok(()) } else { Err(error) })
}
