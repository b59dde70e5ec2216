//! The host's git, in a repository that a guest has written to.
//!
//! The file server keeps the guest's config and hooks from the host. That leaves what a repository's
//! own files can set off: hooks that the user's config keeps among them, and submodules.

use std::ffi::{OsStr, OsString};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use clawk_api::{Caller, Code, Error};
use clawk_message::{Context, sanitize};

use crate::store::Home;

/// These go into the environment, so that they also bind a git that `gh` runs.
const SETTINGS: [(&str, &str); 12] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("submodule.recurse", "false"),
    ("fetch.recurseSubmodules", "no"),
    ("push.recurseSubmodules", "no"),
    ("diff.ignoreSubmodules", "all"),
    ("status.submoduleSummary", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    // Each of these would spread the guest's doings beyond the one branch.
    ("push.followTags", "false"),
    ("rebase.updateRefs", "false"),
    ("rerere.enabled", "false"),
];

/// What git sets for its hooks and aliases, from which clawk may have been started.
const INHERITED: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_CONFIG_PARAMETERS",
];

#[derive(Clone)]
pub(crate) struct Git<'a> {
    home: &'a Home,
    folder: PathBuf,
    git_folder: Option<PathBuf>,
    env: Vec<(&'static str, OsString)>,
}

impl<'a> Git<'a> {
    pub fn new(home: &'a Home, folder: &Path) -> Self {
        Self { home, folder: folder.into(), git_folder: None, env: Vec::new() }
    }

    /// Does not consult the `.git` in the folder.
    pub fn with_git_folder(self, git_folder: Option<&Path>) -> Self {
        Self { git_folder: git_folder.map(Into::into), ..self }
    }

    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    pub fn caller(&self) -> &Caller {
        self.home.caller()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `program` is git, or something that runs it.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.home.host_command(program);
        command.current_dir(&self.folder).env("GIT_EDITOR", "true");
        // Looking must not take the index's lock from the guest's git.
        command.env("GIT_OPTIONAL_LOCKS", "0");
        for name in INHERITED {
            command.env_remove(name);
        }
        if let Some(git_folder) = &self.git_folder {
            command.env("GIT_DIR", git_folder).env("GIT_WORK_TREE", &self.folder);
        }
        if !self.home.caller().has_terminal {
            command.env("GIT_TERMINAL_PROMPT", "0");
        }
        let own =
            self.home.caller().text("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok());
        let own = usize::from(own.unwrap_or(0));
        for (index, (key, value)) in (own..).zip(SETTINGS) {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (own + SETTINGS.len()).to_string());
        command.envs(self.env.iter().cloned());
        command
    }

    /// A git that reads `input`.
    pub fn command_with_input(&self, args: &[&str], input: &[u8]) -> io::Result<Command> {
        // A file, unlike a pipe, cannot fill up while git waits for its output to be read.
        let mut file = tempfile::tempfile()?;
        file.write_all(input)?;
        file.rewind()?;
        let mut command = self.command("git");
        command.args(args).stdin(file);
        Ok(command)
    }

    /// What it printed, byte for byte.
    pub fn pipe(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        let what = format!("git {}", args.first().unwrap_or(&""));
        match self.command_with_input(args, input).and_then(|mut git| git.output()) {
            Ok(output) if output.status.success() => Ok(output.stdout),
            output => self.outcome(&what, output).map(String::into_bytes),
        }
    }

    /// The paths that it printed, each with a NUL after it.
    pub fn paths(&self, args: &[&str]) -> Result<Vec<PathBuf>, Error> {
        self.pipe(args, b"").map(|output| split_paths(&output))
    }

    /// What it printed, without the last newline.
    pub fn run(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String, Error> {
        let args: Vec<OsString> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        let verb = args.first().map(|verb| verb.to_string_lossy()).unwrap_or_default();
        self.outcome(&format!("git {verb}"), self.command("git").args(&args).output())
    }

    pub fn outcome(&self, what: &str, output: io::Result<Output>) -> Result<String, Error> {
        let place = sanitize(self.folder.display());
        let output = output.context(format_args!("run `{what}` in {place}"))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let lines = said.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        let quote: String = lines.take(20).map(|line| format!("\n  {}", sanitize(line))).collect();
        Err(Error::new(Code::GitFailed, format!("`{what}` failed in {place}:{quote}")))
    }

    /// The commit that `name` stands for.
    pub fn commit(&self, name: &str) -> Option<String> {
        self.run(["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")]).ok()
    }

    /// How many commits the `git rev-list` arguments `range` select.
    pub fn count(&self, range: &[&str]) -> Result<usize, Error> {
        let args = [&["rev-list", "--ignore-missing"], range, &["--"]].concat();
        Ok(self.run(args)?.lines().count())
    }

    /// How many paths differ from HEAD, untracked ones included. Submodules are not entered.
    pub fn uncommitted(&self) -> Result<usize, Error> {
        let args = ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=all"];
        Ok(self.run(args)?.lines().count())
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.run(["merge-base", "--is-ancestor", older, newer]).is_ok()
    }

    pub fn remote_url(&self, remote: &str) -> Option<String> {
        self.run(["config", "--get", &format!("remote.{remote}.url")]).ok()
    }

    /// The remote that pull requests go to. As for `gh`, that is the one that
    /// `gh repo set-default` has marked, or else the first of three names on origin's host.
    pub fn base_remote(&self) -> String {
        let marks = self.run(["config", "--get-regexp", r"^remote\..*\.gh-resolved$", "^base$"]);
        let marks = marks.unwrap_or_default();
        let marked = marks.lines().filter_map(|line| {
            line.strip_prefix("remote.")?
                .strip_suffix(".gh-resolved base")
                .filter(|it| !it.starts_with('-'))
        });
        let host = |remote: &str| Some(host_of(&self.remote_url(remote)?).to_ascii_lowercase());
        let origin = host("origin");
        let is_beside_origin = |remote: &&str| origin.is_some() && host(remote) == origin;
        marked.chain(["upstream", "github"]).find(is_beside_origin).unwrap_or("origin").into()
    }

    /// Fetches `branch` from the [base remote](Self::base_remote), by default the one that its HEAD
    /// names. The remote itself is asked, because the guest can rewrite our copy of its HEAD.
    pub fn fetch_base(&self, branch: Option<&str>) -> Result<RemoteBranch, Error> {
        let remote = self.base_remote();
        let name = branch.map_or_else(|| self.default_branch(&remote), |name| Ok(name.into()))?;
        self.fetch(RemoteBranch { remote, name })
    }

    pub fn fetch(&self, branch: RemoteBranch) -> Result<RemoteBranch, Error> {
        let refspec = format!("+{}:{}", local(&branch.name), branch.full());
        self.run(["fetch", "--quiet", "--no-tags", &branch.remote, &refspec]).map(|_| branch)
    }

    fn default_branch(&self, remote: &str) -> Result<String, Error> {
        let refs = self.run(["ls-remote", "--symref", remote, "HEAD", "main", "master"])?;
        let named = refs
            .lines()
            .find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let has = |name: &&str| refs.lines().any(|line| line.ends_with(&local(name)));
        named.or(["main", "master"].into_iter().find(has)).map(String::from).ok_or_else(|| {
            let place = self.folder.display();
            let message = sanitize(format_args!("the {remote} of {place} has no default branch"));
            Error::new(Code::WrongState, message).hint("push one first")
        })
    }
}

pub struct RemoteBranch {
    pub remote: String,
    pub name: String,
}

impl RemoteBranch {
    pub fn full(&self) -> String {
        format!("refs/remotes/{}/{}", self.remote, self.name)
    }
}

/// The host in a URL or in `[USER@]HOST:PATH`. A local path has an empty one.
fn host_of(url: &str) -> &str {
    let authority = match url.split_once("://") {
        Some((_, rest)) => rest.split('/').next(),
        None => url.split_once(':').map(|(host, _)| host),
    };
    let host = authority.unwrap_or_default().rsplit('@').next().unwrap_or_default();
    host.split(':').next().unwrap_or_default()
}

pub(crate) fn split_paths(bytes: &[u8]) -> Vec<PathBuf> {
    let paths = bytes.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

pub fn local(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

pub fn remote(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}
