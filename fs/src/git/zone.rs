//! What a path means to git, going by its names (gitrepository-layout(5)).

use crate::stat::{FILE, FOLDER};

/// The files of a git folder that name a command, or a place to get commands, config or objects.
const GUARDED_FILES: [&str; 13] = [
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "alternates",
    "http-alternates",
    "git-rebase-todo",
    "strategy",
    "strategy_opts",
    "gpg_sign_opt",
    "todo",
    "opts",
    "apply-opt",
];

/// The kind of place that a folder is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Zone {
    /// Outside every git folder.
    #[default]
    Tree,
    /// The top of a git folder.
    Top,
    /// Below that. Any of these could be a submodule's or a worktree's git folder.
    Inner,
    /// `refs` and `logs`, where the user chooses the names.
    Refs,
    /// Every file in here is guarded.
    Hooks,
}

/// What git makes of one path.
#[derive(Clone, Debug, Default)]
pub struct PathRole {
    /// The last name of the path, folded.
    pub name: String,

    /// Its own zone, should it be a folder.
    pub zone: Zone,
    /// Git passes through it to reach something guarded, so it must not be swapped for another.
    pub waypoint: bool,
}

impl PathRole {
    pub fn child(&self, name: String) -> Self {
        let zone = match (self.zone, name.as_str()) {
            (Zone::Hooks, _) | (Zone::Top | Zone::Inner, "hooks") => Zone::Hooks,
            (_, ".git") => Zone::Top,
            (Zone::Top, "refs" | "logs") => Zone::Refs,
            // Each file in these defines a remote.
            (Zone::Top | Zone::Inner, "remotes" | "branches") if self.name != "refs" => Zone::Hooks,
            (Zone::Top | Zone::Inner, _) => Zone::Inner,
            (zone, _) => zone,
        };
        Self { name, zone, waypoint: false }
    }

    /// Whether a file of this kind, in this role, is the guest's own.
    pub fn is_guarded(&self, kind: u32) -> bool {
        // The host's git renames a lock over the file that it locks.
        let name = self.name.strip_suffix(".lock").unwrap_or(&self.name);
        match (kind, self.zone) {
            (FOLDER, _) => false,
            _ if self.waypoint => true,
            (_, Zone::Tree) => false,
            (_, Zone::Top | Zone::Hooks) => true,
            (FILE, Zone::Inner) => GUARDED_FILES.contains(&name),
            // The host's git would follow a symlink here, to read and to write.
            (_, Zone::Inner | Zone::Refs) => kind != FILE,
        }
    }

    /// Whether a folder can move from here to `other` without changing what git makes of it.
    pub fn is_like(&self, other: &Self) -> bool {
        self.zone == other.zone
            && matches!(self.zone, Zone::Tree | Zone::Refs)
            && !(self.waypoint || other.waypoint)
    }

    /// Whether a git folder in this role would have its config and hooks guarded.
    pub fn can_be_git_folder(&self) -> bool {
        matches!(self.zone, Zone::Top | Zone::Inner)
    }
}
