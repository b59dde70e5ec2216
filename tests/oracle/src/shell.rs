//! Running scripts so that the same steps give the same commits.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// What every script needs, on either side.
pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("GIT_AUTHOR_DATE", "1700000000 +0000"),
    ("GIT_COMMITTER_DATE", "1700000000 +0000"),
    ("GIT_EDITOR", "true"),
    ("GIT_ALLOW_PROTOCOL", "file"),
    ("LC_ALL", "C"),
];

/// A folder to run scripts in, as a user with a home of their own.
#[derive(Clone)]
pub struct Shell {
    /// Where scripts start.
    pub folder: PathBuf,
    /// Holds git's global settings.
    pub home: PathBuf,
}

impl Shell {
    /// In `folder`, for the user of `home`.
    pub fn new(folder: &Path, home: &Path) -> Self {
        Self { folder: folder.into(), home: home.into() }
    }

    /// Runs `script`, which stops at its first failure.
    pub fn attempt(&self, script: &str) -> Output {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", &format!("umask 022; cd \"$0\"\n{script}")]).arg(&self.folder);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).envs(ENVIRONMENT);
        command.env("HOME", &self.home).env("GIT_CONFIG_NOSYSTEM", "1");
        command.stdin(Stdio::null()).output().unwrap()
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeeded(script, &self.attempt(script))
    }
}

/// What `script` printed, without the last newline. It must have succeeded.
#[track_caller]
pub fn succeeded(script: &str, output: &Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}\n{}\n{stdout}\n{stderr}", output.status);
    stdout.trim_end().into()
}
