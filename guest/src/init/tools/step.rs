//! Running one command of a build, as a container would.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clawk_guest::tool::{Step, StepMount};
use clawk_message::Context;
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::process::{Gid, Pid, Uid, WaitOptions};
use rustix::thread::{UnshareFlags, set_thread_gid, set_thread_groups, set_thread_uid};

use super::layers;
use crate::init::setup::files;

/// A step sees the VM's own.
const FROM_THE_VM: [&str; 4] = ["/dev", "/sys", "/etc/resolv.conf", "/etc/hosts"];

/// The step gets a namespace of processes, so that none of them outlives it.
pub fn run(step: &Step) -> io::Result<ExitCode> {
    // SAFETY: only unsharing the table of descriptors is a hazard.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWPID) }?;
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => be_its_init(step),
        child => wait_for(Pid::from_raw(child)),
    }
}

/// Reaps orphans meanwhile.
fn wait_for(child: Option<Pid>) -> io::Result<ExitCode> {
    loop {
        if let Some((pid, status)) = rustix::process::wait(WaitOptions::empty())?
            && Some(pid) == child
        {
            let code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
            return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX).into());
        }
    }
}

fn be_its_init(step: &Step) -> io::Result<ExitCode> {
    let root = layers::mount(step.layer)?;
    let own = FROM_THE_VM.map(|path| StepMount { source: path.into(), target: path.into() });
    let mut trees = Vec::new();
    for mount in own.iter().chain(&step.mounts) {
        trees.push((open_tree(mount.source.as_ref())?, Path::new(&mount.target)));
    }
    rustix::process::chroot(root)?;
    std::env::set_current_dir("/")?;

    let mut mounts = Mounts::default();
    mounts.prepare("/proc".as_ref(), true)?;
    rustix::mount::mount("proc", "/proc", "proc", MountFlags::empty(), None)?;
    for ((tree, is_folder), target) in trees {
        let attach = |mounts: &mut Mounts| -> io::Result<()> {
            let target = mounts.prepare(target, is_folder)?;
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            Ok(rustix::mount::move_mount(&tree, "", CWD, target, flags)?)
        };
        attach(&mut mounts).context(format_args!("mount {}", target.display()))?;
    }
    let child = command(step)?
        .spawn()
        .context(format_args!("run {:?}", step.words.first().map_or("", |it| it)))?;
    let status = wait_for(Some(Pid::from_child(&child)));
    mounts.remove();
    status
}

/// Also says whether it is a folder.
fn open_tree(source: &Path) -> io::Result<(OwnedFd, bool)> {
    if !source.exists() {
        fs::create_dir_all(source)?;
        fs::set_permissions(source, Permissions::from_mode(0o1777))?;
    }
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = rustix::mount::open_tree(CWD, source, flags | OpenTreeFlags::AT_RECURSIVE)?;
    Ok((tree, source.is_dir()))
}

#[derive(Default)]
struct Mounts {
    targets: Vec<PathBuf>,
    /// What was made to mount on, and must not stay in the layer.
    made: Vec<PathBuf>,
}

impl Mounts {
    /// Returns the path to mount on. A file goes on top of a symlink, which may lead nowhere.
    fn prepare(&mut self, target: &Path, is_folder: bool) -> io::Result<PathBuf> {
        let missing = target.ancestors().take_while(|path| path.symlink_metadata().is_err());
        for path in missing.collect::<Vec<_>>().into_iter().rev() {
            if path == target && !is_folder {
                File::create(path)?;
            } else {
                fs::create_dir(path)?;
            }
            self.made.push(path.into());
        }
        let target = if is_folder { target.canonicalize()? } else { target.into() };
        self.targets.push(target.clone());
        Ok(target)
    }

    /// A folder that the step has put something in stays.
    fn remove(self) {
        for target in self.targets.iter().rev() {
            let _ = rustix::mount::unmount(target, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
        for path in self.made.iter().rev() {
            let _ = fs::remove_dir(path).or_else(|_| fs::remove_file(path));
        }
    }
}

fn command(step: &Step) -> io::Result<Command> {
    let (program, args) = step.words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let user = User::find(&step.user, &files::read("/etc/passwd"), &files::read("/etc/group"))?;
    fs::create_dir_all(&step.directory)?;
    let mut command = Command::new(program);
    command.args(args).env_clear().env("HOME", &user.home).envs(step.env.iter().cloned());
    command.current_dir(&step.directory).stdin(Stdio::null());
    // Or it could not open `/dev/stdout`.
    for stream in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        rustix::fs::fchown(stream, Some(Uid::from_raw_unchecked(user.uid)), None)?;
    }
    let groups: Vec<Gid> = user.groups.into_iter().map(Gid::from_raw_unchecked).collect();
    let enter = move || {
        set_thread_groups(&groups)?;
        set_thread_gid(Gid::from_raw_unchecked(user.gid))?;
        Ok(set_thread_uid(Uid::from_raw_unchecked(user.uid))?)
    };
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

#[derive(Debug, PartialEq, Eq)]
struct User {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    home: String,
}

impl User {
    /// As Docker reads `USER[:GROUP]`. A number needs no entry.
    fn find(text: &str, passwd: &str, groups: &str) -> io::Result<Self> {
        let unknown = |kind, name| io::Error::other(format!("the image has no {kind} {name}"));
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let fields = |line| str::split(line, ':').collect::<Vec<_>>();
        let number = |entry: &[&str], index: usize| entry.get(index)?.parse::<u32>().ok();
        let entry = passwd.lines().map(fields).find(|it| it[0] == user || it.get(2) == Some(&user));
        let entry = entry.unwrap_or_default();
        let uid = number(&entry, 2).or(user.parse().ok()).or((user == "root").then_some(0));
        let mut found = Self {
            uid: uid.ok_or_else(|| unknown("user", user))?,
            gid: number(&entry, 3).unwrap_or(0),
            groups: Vec::new(),
            home: (*entry.get(5).unwrap_or(if uid == Some(0) { &"/root" } else { &"/" })).into(),
        };
        let mut groups = groups.lines().map(fields);
        if group.is_empty() {
            let is_member =
                |members: &&str| members.split(',').any(|it| Some(&it) == entry.first());
            let own = groups.filter(|group| group.get(3).is_some_and(is_member));
            found.groups.extend(own.filter_map(|group| number(&group, 2)));
        } else {
            let named = groups.find(|it| it[0] == group).and_then(|it| number(&it, 2));
            found.gid = group.parse().ok().or(named).ok_or_else(|| unknown("group", group))?;
        }
        found.groups.push(found.gid);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_as_docker_finds_it() {
        let find = |text| User::find(text, "app:x:7:8::/app:/bin/sh\n", "ops:x:9:x,app\n");
        let user = |uid, gid, groups: &[u32], home: &str| User {
            uid,
            gid,
            groups: groups.into(),
            home: home.into(),
        };
        assert_eq!(find("app").unwrap(), user(7, 8, &[9, 8], "/app"));
        assert_eq!(find("7:ops").unwrap(), user(7, 9, &[9], "/app"));
        assert_eq!(find("55").unwrap(), user(55, 0, &[0], "/"));
        assert_eq!(find("").unwrap(), user(0, 0, &[0], "/root"));
        assert_eq!(find("web").unwrap_err().to_string(), "the image has no user web");
    }
}
