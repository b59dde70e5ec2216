//! The `agent` user: its entries in the image's account files, its home and its sudo.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use clawk_guest::{HOME, USER};

use super::files;

const SUDO: &str = "/usr/bin/sudo";
const SELF: &str = "/proc/self/exe";
const STAND_IN: &str = "/run/clawk/sudo";
/// What lets root reach the same hosts as the user.
const KEPT_BY_SUDO: &str = "SSH_AUTH_SOCK NODE_EXTRA_CA_CERTS SSL_CERT_FILE REQUESTS_CA_BUNDLE";

/// One line of `/etc/passwd`.
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
}

impl Account {
    pub fn find(name: &str) -> Option<Self> {
        files::read("/etc/passwd").lines().find_map(|line| {
            match line.split(':').collect::<Vec<_>>()[..] {
                [found, _, uid, gid, _, home, shell] if found == name => Some(Self {
                    uid: uid.parse().ok()?,
                    gid: gid.parse().ok()?,
                    home: home.into(),
                    shell: shell.into(),
                }),
                _ => None,
            }
        })
    }
}

/// The groups that list the user as a member, which an install such as Docker's may change.
pub fn extra_groups() -> Vec<u32> {
    groups_of(USER)
}

/// Likewise for any account.
pub fn groups_of(name: &str) -> Vec<u32> {
    let gid_if_member = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [_, _, gid, members] if members.split(',').any(|member| member == name) => gid.parse().ok(),
        _ => None,
    };
    files::read("/etc/group").lines().filter_map(gid_if_member).collect()
}

/// Returns the user's shell.
pub fn add_user(uid: u32) -> io::Result<&'static str> {
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    files::edit("/etc/passwd", 0o644, |text| {
        let text = if text.is_empty() { "root:x:0:0::/root:/bin/sh" } else { text };
        with_entry(text, &format!("{USER}:x:{uid}:{uid}::{HOME}:{shell}"))
    })?;
    files::edit("/etc/group", 0o644, |text| {
        with_entry(if text.is_empty() { "root:x:0:" } else { text }, &format!("{USER}:x:{uid}:"))
    })?;
    // PAM, and so sudo, refuses a user who has no entry here.
    files::edit("/etc/shadow", 0o640, |text| with_entry(text, &format!("{USER}:*:::::::")))?;

    make_home(HOME, uid).map(|()| shell)
}

/// Gives the user a second name and home, which its id then reads as. An account of that name with
/// another id is the image's own, and is left alone.
pub fn add_alias(name: &str) -> io::Result<()> {
    let Account { uid, shell, .. } = Account::find(USER).ok_or(io::ErrorKind::NotFound)?;
    let is_first = || name_in("/etc/passwd", uid) == name;
    if is_first() || Account::find(name).is_some_and(|it| it.uid != uid) {
        return Ok(());
    }
    let lock = fs::File::open("/etc")?;
    lock.lock()?;
    if is_first() {
        return Ok(());
    }
    let home = format!("/home/{name}");
    make_home(&home, uid)?;
    if let Ok(workspace) = fs::read_link(Path::new(HOME).join("workspace"))
        && workspace != Path::new(HOME)
    {
        // Whatever has that name already stays.
        let _ = symlink(workspace, Path::new(&home).join("workspace"));
    }
    files::edit(&format!("/etc/sudoers.d/clawk-{name}"), 0o440, |_| {
        format!("{name} ALL=(ALL:ALL) NOPASSWD: ALL\n")
    })?;
    files::append_line("/etc/shadow", &format!("{name}:*:::::::"))?;
    files::edit("/etc/group", 0o644, |text| with_entry(text, &format!("{name}:x:{uid}:")))?;
    files::edit("/etc/passwd", 0o644, |text| {
        with_entry(text, &format!("{name}:x:{uid}:{uid}::{home}:{shell}"))
    })
}

/// What `id` is called in `/etc/passwd` or `/etc/group`, or else its number.
pub fn name_in(file: &str, id: u32) -> String {
    let id = id.to_string();
    let text = files::read(file);
    let line = text.lines().find(|line| line.split(':').nth(2) == Some(&id));
    line.and_then(|line| line.split(':').next()).map_or(id, String::from)
}

fn make_home(home: &str, uid: u32) -> io::Result<()> {
    if fs::create_dir(home).is_ok() {
        for entry in fs::read_dir("/etc/skel").into_iter().flatten().flatten() {
            let copy = Path::new(home).join(entry.file_name());
            if entry.file_type()?.is_file() {
                fs::copy(entry.path(), &copy)?;
                chown(copy, Some(uid), Some(uid))?;
            }
        }
    }
    chown(home, Some(uid), Some(uid))
}

/// Puts `entry` in place of the line with its name, and before any line with its id: the image's
/// own user keeps working, while the id reads as ours.
fn with_entry(text: &str, entry: &str) -> String {
    let same = |line: &str, field| line.split(':').nth(field) == entry.split(':').nth(field);
    let mut lines: Vec<&str> = text.lines().collect();
    let place = lines.iter().position(|line| same(line, 0) || same(line, 2)).unwrap_or(lines.len());
    lines.retain(|line| !same(line, 0));
    lines.insert(place, entry);
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}

/// The rule is written even without sudo, for the day that it gets installed. Its package then
/// also replaces the link to our stand-in.
pub fn allow_sudo() -> io::Result<()> {
    fs::create_dir_all("/etc/sudoers.d")?;
    files::edit("/etc/sudoers.d/clawk", 0o440, |_| {
        format!("{USER} ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults env_keep += \"{KEPT_BY_SUDO}\"\n")
    })?;
    files::edit("/etc/sudoers", 0o440, |text| {
        match text.is_empty() || text.contains("includedir /etc/sudoers.d") {
            true => text.into(),
            false => files::with_line(text, "#includedir /etc/sudoers.d"),
        }
    })?;

    if fs::symlink_metadata(SUDO).is_err() {
        fs::create_dir_all("/usr/bin")?;
        symlink(STAND_IN, SUDO)?;
    }
    if fs::read_link(SUDO).is_ok_and(|target| target == Path::new(STAND_IN)) {
        fs::create_dir_all("/run/clawk")?;
        fs::set_permissions(SELF, Permissions::from_mode(0o4755))?;
        fs::write(STAND_IN, "")?;
        rustix::mount::mount_bind(SELF, STAND_IN)?;
    }
    Ok(())
}

/// Leaves alone whatever is there already, which may be the workspace itself.
pub fn link_workspace(workspace: &Path) -> io::Result<()> {
    let link = Path::new(HOME).join("workspace");
    // If the workspace contains the home, the link would land on the host.
    if link.starts_with(workspace) || link.symlink_metadata().is_ok() {
        Ok(())
    } else {
        symlink(workspace, link)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_goes_before_another_with_its_uid_and_only_once() {
        let entry = "agent:x:1000:1000::/home/agent:/bin/sh";
        let once = with_entry("root:x:0:0\nnode:x:1000:1000\nagent:x:7:7", entry);
        assert_eq!(once, format!("root:x:0:0\n{entry}\nnode:x:1000:1000\n"));
        assert_eq!(with_entry(&once, entry), once);
        assert_eq!(with_entry("root:x:0:0", entry), format!("root:x:0:0\n{entry}\n"));
    }
}
