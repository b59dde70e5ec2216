//! Checkpoints, and reviewing, undoing or accepting what a guest has changed.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clawk_message::sanitize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, SandboxName};

/// Why a checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Creation,
    Agent,
    Fork,
    Request,
    BeforeRollback,
    AfterRollback,
    /// An isolated copy's work, or a held file, was about to be brought into the workspace.
    BeforeAccept,
    AfterAccept,
    /// Its note is damaged.
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Creation => "creation",
            Cause::Agent => "agent start",
            Cause::Fork => "fork",
            Cause::Request => "on request",
            Cause::BeforeRollback => "before a rollback",
            Cause::AfterRollback => "after a rollback",
            Cause::BeforeAccept => "before an accept",
            Cause::AfterAccept => "after an accept",
            Cause::Unknown => "unknown",
        })
    }
}

/// A name for a checkpoint, which cannot be mistaken for a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Tag(String);

impl Tag {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Tag {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
        if is_plain && text.len() <= 64 && !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self(text.into()));
        }
        Err(Error::new(Code::InvalidArgument, format!("{text:?} is not a tag"))
            .hint("use up to 64 letters, digits and -_./, and not digits alone"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointInfo {
    pub sandbox: SandboxName,
    /// What to call the sandbox in a command, if others have had its name too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    pub number: u64,
    pub tag: Option<String>,
    pub cause: Cause,
    pub taken: String,
    /// How much was saved between it and the next.
    pub bytes: u64,
    /// Its sandbox is gone.
    pub destroyed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoints {
    /// Oldest first.
    pub checkpoints: Vec<CheckpointInfo>,
}

/// Whom a patch is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PatchStyle {
    /// `git apply`: every byte as it is.
    Exact,
    /// A person: nothing that a terminal would act on, and no binary data.
    Sanitized,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DiffOptions {
    /// A checkpoint's tag or number.
    pub since: Option<String>,
    /// Compare with this sandbox's files as they are now, and not with a checkpoint.
    pub against: Option<SandboxName>,
    /// Only these files and folders, from the caller's folder. They may have wildcards.
    pub paths: Vec<PathBuf>,
    pub ignored: Ignored,
    pub patch: Option<PatchStyle>,
}

/// What becomes of the changes that git ignores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ignored {
    #[default]
    Shown,
    /// Those in an ignored folder become one [`Folded`], unless a path names something in it.
    Folded,
    LeftOut,
}

/// The changes in one ignored folder. It displays as one line.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Folded {
    pub path: String,
    pub files: usize,
    /// How many the host is likely to run.
    pub risky: usize,
    /// A few of those, the likeliest first.
    pub examples: Vec<String>,
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ignored   {}/  ({} changed file(s))", sanitize(&self.path), self.files)?;
        if self.risky > 0 {
            let examples = sanitize(self.examples.join(", "));
            write!(f, "  [!] this machine may run {} of them, such as {examples}", self.risky)?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// Whose changes these are. It may have been destroyed.
    pub sandbox: SandboxName,
    /// The checkpoint's number.
    pub since: u64,
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folded: Vec<Folded>,
    pub held: Vec<FileChange>,
    /// What a person should know before relying on it.
    pub warnings: Vec<String>,
}

/// One path that the guest has changed. It displays as one line.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub path: String,
    /// `added`, `deleted`, `renamed` or `modified`.
    pub status: String,
    pub renamed_from: Option<String>,
    /// `st_mode`, in octal.
    pub old_mode: Option<String>,
    pub new_mode: Option<String>,
    /// The host has changed it too.
    pub conflict: bool,
    /// Why the host is likely to run it, if it is.
    pub risk: Option<String>,
}

impl Change {
    /// Whether it is a folder, and was one or nothing before; or the other way round.
    pub fn is_folder(&self) -> bool {
        // S_IFDIR is 0o40000.
        self.old_mode.iter().chain(&self.new_mode).all(|mode| mode.starts_with('4'))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:8}  ", self.status)?;
        if let Some(from) = &self.renamed_from {
            write!(f, "{} -> ", sanitize(from))?;
        }
        f.write_str(&sanitize(&self.path))?;
        if self.is_folder() {
            f.write_str("/")?;
        }
        if let (Some(old), Some(new)) = (&self.old_mode, &self.new_mode)
            && old != new
        {
            write!(f, "  (mode {old} -> {new})")?;
        }
        if self.conflict {
            f.write_str("  (changed on the host too)")?;
        }
        self.risk.iter().try_for_each(|risk| write!(f, "  [!] {risk}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// From the top of the workspace.
    pub path: String,
    /// `added`, `deleted` or `modified`.
    pub status: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldFiles {
    pub sandbox: SandboxName,
    pub held: Vec<FileChange>,
}

/// What to do about a file that both the guest and the host have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnConflict {
    /// Change nothing at all.
    #[default]
    Stop,
    /// Keep the host's version.
    KeepMine,
    /// Restore it like any other.
    Force,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RollbackOptions {
    pub on_conflict: OnConflict,
    /// Save nothing that the guest made, and forget the later checkpoints. That takes no room.
    pub without_undo: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RolledBack {
    pub sandbox: SandboxName,
    pub checkpoint: u64,
    /// Rolling back to this checkpoint undoes it.
    pub undo: Option<u64>,
    /// The paths that the user had changed too.
    pub conflicts: Vec<String>,
    /// All of that, for a person.
    pub report: String,
}

/// What has come home, or would.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub sandbox: SandboxName,
    pub commits: usize,
    pub changes: Vec<FileChange>,
    /// The nested repositories that the guest has changed, by their places in the copy.
    pub left_behind: Vec<String>,
    /// The copy's other branches, and its stash, if they have commits that are nowhere else.
    pub side_refs: Vec<String>,
    /// Rolling back to this checkpoint undoes it. There is none if nothing was written.
    pub undo: Option<u64>,
    /// That of a dry run can be given to the real one, which then brings nothing else.
    pub digest: String,
    /// What to call the sandbox in a command. It differs if later ones have had its name.
    pub handle: String,
    /// What has stayed behind, for a person.
    pub warnings: Vec<String>,
}
