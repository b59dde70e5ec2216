//! The allow-list: how much of the guest's copy of a guarded file may reach the host.
//!
//! The host gets text that is written here, from values that were checked. It never gets the
//! guest's own text, which git might read differently than we do.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::config::{Config, Key, Section};
use super::repository::pointer_target;
use super::{Guard, Repository, Spot};

/// Bounds the work of one update. The rest follows with the next.
const MAX_CHANGES: usize = 256;

/// The host's file at the guarded path, as far as it matters here.
pub struct HostFile<'a> {
    pub text: &'a [u8],
    /// There is none, or it holds nothing but what an earlier update put there.
    pub is_new: bool,
}

pub fn may_reach_host(spot: &Spot) -> bool {
    matches!(spot.name.as_str(), "config" | ".git" | "commondir" | "gitdir")
        && spot.can_be_git_folder()
}

/// What the host's file at `path` should hold, now that the guest's copy holds `guest`.
pub fn update(
    guard: &Guard,
    export: &Path,
    path: &Path,
    host: &HostFile<'_>,
    guest: &[u8],
) -> Option<Vec<u8>> {
    let (folder, name) = (path.parent()?, path.file_name()?);
    if name == "config" {
        return config(host, guest);
    }
    // A pointer of the host's own stays as it is.
    host.is_new.then_some(())?;
    let in_worktrees = folder.parent()?.ends_with("worktrees");
    let (prefix, target) = match name.as_bytes() {
        b".git" => ("gitdir: ", pointer_target(guest, "gitdir: ")?),
        _ => ("", pointer_target(guest, "")?),
    };
    let full = resolve_plainly(folder, &target).filter(|full| full.starts_with(export))?;
    let allowed = match name.as_bytes() {
        b".git" => {
            guard.spot(&full).can_be_git_folder()
                && !guard.would_adopt_hooks(&Repository::at(full), folder)
        }
        b"commondir" => {
            in_worktrees && target == Path::new("../..") && guard.spot(&full).can_be_git_folder()
        }
        b"gitdir" => in_worktrees && full.ends_with(".git"),
        _ => false,
    };
    allowed.then(|| [prefix.as_bytes(), target.as_os_str().as_bytes(), b"\n"].concat())
}

/// Where `target` leads from `folder`, unless it has a `..` that a symlink could bend.
fn resolve_plainly(folder: &Path, target: &Path) -> Option<PathBuf> {
    let (mut full, mut descended) = (folder.to_owned(), false);
    for component in target.components() {
        match component {
            Component::ParentDir if descended || !full.pop() => return None,
            Component::ParentDir | Component::CurDir => {}
            _ => {
                full.push(component);
                descended = true;
            }
        }
    }
    Some(full).filter(|_| !target.as_os_str().as_bytes().iter().any(u8::is_ascii_control))
}

fn config(host: &HostFile<'_>, guest: &[u8]) -> Option<Vec<u8>> {
    let mut config = Config::parse(host.text)?;
    let settings = config.settings();
    // Git takes any other name for a path, and pushing to a path runs the hooks that are there.
    let is_remote = |name: &[u8]| {
        let section = Section { name: "remote".into(), subsection: Some(name.to_vec()) };
        name == b"." || settings.contains_key(&(section, "url".into()))
    };
    let mut changes = config.changes_to(&Config::parse(guest)?);
    changes.retain(|(key, values)| match rule(key, host.is_new) {
        None => false,
        Some(Rule::OneOf(words)) => values.iter().all(|v| words.iter().any(|w| w.as_bytes() == v)),
        Some(Rule::Remote) => values.iter().all(|value| is_remote(value)),
        Some(Rule::Ref) => values.iter().all(|value| {
            value.starts_with(b"refs/") && value.iter().all(|&byte| byte > b' ' && byte != 0x7f)
        }),
    });
    changes.iter().take(MAX_CHANGES).for_each(|(key, values)| config.set(key, values));
    (!changes.is_empty()).then(|| config.text())
}

enum Rule {
    OneOf(&'static [&'static str]),
    Remote,
    Ref,
}

fn rule((section, name): &Key, is_new: bool) -> Option<Rule> {
    const BOOLEAN: Rule = Rule::OneOf(&["true", "false"]);
    match (section.name.as_str(), &section.subsection, name.as_str()) {
        ("branch", Some(_), "remote" | "pushremote") => Some(Rule::Remote),
        ("branch", Some(_), "merge") => Some(Rule::Ref),
        ("branch", Some(_), "rebase") => Some(BOOLEAN),
        _ if !is_new => None,
        ("core", None, "repositoryformatversion") => Some(Rule::OneOf(&["0", "1"])),
        ("core", None, "bare" | "filemode" | "ignorecase" | "logallrefupdates") => Some(BOOLEAN),
        ("core", None, "precomposeunicode" | "symlinks") => Some(BOOLEAN),
        ("extensions", None, "objectformat") => Some(Rule::OneOf(&["sha1", "sha256"])),
        ("extensions", None, "refstorage") => Some(Rule::OneOf(&["files", "reftable"])),
        _ => None,
    }
}
