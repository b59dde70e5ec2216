//! Running the host's own programs without running the guest's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::store::Home;

fn find_in(path: &OsStr, program: &str) -> Option<PathBuf> {
    let is_program =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    env::split_paths(path).map(|folder| folder.join(program)).find(is_program)
}

impl Home {
    /// A command that starts in `/`, with the caller's variables and no input. Its `PATH` lacks
    /// every folder that a guest can write to, such as a workspace's `.venv/bin` or `node_modules/.bin`.
    pub(crate) fn host_command(&self, program: &str) -> Command {
        let path = self.safe_path();
        // With a whole path, the standard library starts it without a fork.
        let mut command = Command::new(find_in(&path, program).unwrap_or(program.into()));
        command.env_clear().envs(&self.caller().variables);
        command.env("PATH", path).current_dir("/").stdin(Stdio::null());
        command
    }

    /// Where `program` is on the `PATH` of [`host_command`](Self::host_command).
    pub(crate) fn find_program(&self, program: &str) -> Option<PathBuf> {
        find_in(&self.safe_path(), program)
    }

    /// The folders that a guest can write to, or soon may.
    pub(crate) fn writable_folders(&self) -> Vec<PathBuf> {
        let records = self.list().into_iter().flatten().filter_map(|sandbox| sandbox.record().ok());
        let mut writable: Vec<PathBuf> = Vec::new();
        for record in records {
            let shares = record.guest_config.shares.into_iter().filter(|share| !share.read_only);
            writable.extend(shares.map(|share| share.host));
            writable.extend(record.trees.into_iter().map(|tree| tree.original().into()));
        }
        let here = self.workspace().ok().filter(|here| !self.holds_user_home(here.root()));
        writable.extend(here.map(|here| here.root().into()));
        writable
    }

    fn safe_path(&self) -> OsString {
        let writable = self.writable_folders();
        let is_writable = |path: &Path| writable.iter().any(|tree| path.starts_with(tree));
        let is_safe = |folder: &PathBuf| {
            folder.is_absolute()
                && !is_writable(folder)
                && folder.canonicalize().is_ok_and(|real| !is_writable(&real))
        };
        let path = self.caller().variable("PATH").unwrap_or_default();
        env::join_paths(env::split_paths(path).filter(is_safe)).unwrap_or_default()
    }
}
