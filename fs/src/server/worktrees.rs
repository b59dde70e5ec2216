//! Protects the worktrees that share a git folder with the guest, but that it cannot see.
//!
//! Git takes a worktree whose folder is missing for deleted, and prunes its `HEAD` and its index.

use std::path::{Path, PathBuf};

use super::Server;
use super::gate::Act;
use crate::git::{MAX_TEXT, normalise, pointer_target};
use crate::name::{Name, fold};
use crate::{Export, Result};

const MAX_PACKED_REFS: u64 = 16 * MAX_TEXT;

fn read(export: &Export, folder: &[Name], path: &[u8], limit: u64) -> Result<Vec<u8>> {
    let names = path.split(|&byte| byte == b'/').map(Name::new);
    let start = export.root.descend(folder)?;
    names.into_iter().try_fold(start, |folder, name| folder.pin(&name?))?.contents(limit)
}

/// Whether the branch that a worktree is on has been renamed, for which its `HEAD` must follow.
fn has_lost_its_branch(export: &Export, own_folder: &[Name], common_folder: &[Name]) -> bool {
    let head = read(export, own_folder, b"HEAD", MAX_TEXT).unwrap_or_default();
    let Some(branch) = head.strip_prefix(b"ref: ").map(<[u8]>::trim_ascii) else { return false };
    let packed = read(export, common_folder, b"packed-refs", MAX_PACKED_REFS).unwrap_or_default();
    read(export, common_folder, branch, MAX_TEXT).is_err()
        && !packed.split(u8::is_ascii_whitespace).any(|word| word == branch)
}

impl Server {
    /// Where the worktree is whose entry in a git folder's `worktrees` is at `entry`.
    fn location(&self, export: &Export, entry: &[Name]) -> Option<PathBuf> {
        let [git_folder @ .., list, _] = entry else { return None };
        (fold(list.as_bytes()) == "worktrees").then_some(())?;
        self.guard.role(&export.host_path(git_folder)).can_be_git_folder().then_some(())?;
        pointer_target(&read(export, entry, b"gitdir", MAX_TEXT).ok()?, "")
    }

    /// Whether the guest finds nothing of the host's at that `location`.
    fn is_out_of_sight(&self, export: &Export, entry: &[Name], location: &Path) -> bool {
        let mut path = export.guest_path.clone();
        path.extend(entry.iter().map(Name::as_os_str));
        let path = normalise(&path.join(location));
        !self.exports.iter().enumerate().any(|(index, export)| {
            let Ok(rest) = path.strip_prefix(&export.guest_path) else { return false };
            let names = rest.iter().map(|name| Name::new(name.as_encoded_bytes()));
            let names: Result<Vec<_>> = names.collect();
            !export.read_only && names.is_ok_and(|names| self.hiding(index, &names).is_some())
        })
    }

    /// Whether the folder `entry` is that of a worktree that the guest's git could take for gone.
    /// Before 2.48, it does not find one by a relative path.
    pub(super) fn needs_lock(&self, export: usize, entry: &[Name]) -> bool {
        let Ok(export) = self.export(export) else { return false };
        self.location(export, entry).is_some_and(|location| {
            location.is_relative() || self.is_out_of_sight(export, entry, &location)
        })
    }

    /// Whether `act` on `path` would harm a worktree that the guest cannot see.
    pub(super) fn harms_a_worktree(&self, export: &Export, path: &[Name], act: Act) -> bool {
        if export.own_worktree.is_some()
            && let [name] = path
        {
            // These are the main worktree's.
            return match fold(name.as_bytes()).as_str() {
                "head" => act != Act::Replace || !has_lost_its_branch(export, &[], &[]),
                "index" | "worktrees" => true,
                _ => false,
            };
        }
        let is_unseen = |&len: &usize| {
            let entry = &path[..len];
            !export.is_own_worktree(entry)
                && (self.location(export, entry))
                    .is_some_and(|location| self.is_out_of_sight(export, entry, &location))
        };
        let Some(len) = (2..=path.len()).find(is_unseen) else { return false };
        let (entry, rest) = path.split_at(len);
        let names: Vec<_> = rest.iter().map(|name| fold(name.as_bytes())).collect();
        let is_temporary = |name: &str| name.ends_with(".lock") || name.contains(".temp");
        // `git gc` expires every worktree's reflog, and `git branch -m` mends every `HEAD`.
        match names.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["head"] => {
                act != Act::Replace || !has_lost_its_branch(export, entry, &path[..len - 2])
            }
            ["head.lock"] => false,
            ["logs" | "reftable", .., name] => act == Act::Remove && !is_temporary(name),
            ["refs", .., name] => !is_temporary(name),
            _ => true,
        }
    }
}
