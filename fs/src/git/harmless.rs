//! The allow-list: how much of the guest's copy of a guarded file may reach the host.
//!
//! The host gets text that is written here, from values that were checked. It never gets the
//! guest's own text, which git might read differently than we do.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::config::{Config, Key, Values};
use super::repository::{normalise, pointer_target};
use super::url::{Reach, reach};
use super::{Guard, PathRole, Repository};

/// Bounds the work of one update. The rest follows with the next.
const MAX_CHANGES: usize = 256;
/// No repository can be there, so a push fails.
const NO_PUSHING: &[u8] = b"/dev/null/clawk-made-this-remote-fetch-only";

/// The host's file at the guarded path, as far as it matters here.
pub struct HostFile<'a> {
    pub text: &'a [u8],
    /// There is none, or it holds nothing but what an earlier update put there.
    pub is_new: bool,
}

pub fn may_reach_host(role: &PathRole) -> bool {
    matches!(role.name.as_str(), "config" | "config.worktree" | ".git" | "commondir" | "gitdir")
        && role.can_be_git_folder()
}

/// What the host's file at `path` should hold, now that the guest's copy holds `guest`. `tops` are
/// the writable exports.
pub fn update(
    guard: &Guard,
    tops: &[&Path],
    path: &Path,
    host: &HostFile<'_>,
    guest: &[u8],
) -> Option<Vec<u8>> {
    let folder = path.parent()?;
    let name = path.file_name()?;
    if name == "config" || name == "config.worktree" {
        return config(host, guest, folder.iter().any(|name| name == "modules"));
    }
    // A worktree or a submodule may move. The pointers that say what is shared stay as they are.
    let holds_a_top = |target: PathBuf| {
        let full = normalise(&folder.join(target));
        full.parent().is_some_and(|worktree| tops.contains(&worktree))
    };
    let may_move = match name.as_bytes() {
        b".git" => !tops.contains(&folder) && !guard.role(path).waypoint,
        b"gitdir" => !pointer_target(host.text, "").is_none_or(holds_a_top),
        _ => false,
    };
    (host.is_new || may_move).then_some(())?;
    let in_worktrees = folder.parent()?.ends_with("worktrees");
    let (prefix, target) = match name.as_bytes() {
        b".git" => ("gitdir: ", pointer_target(guest, "gitdir: ")?),
        _ => ("", pointer_target(guest, "")?),
    };
    let is_shared = |full: &PathBuf| tops.iter().any(|top| full.starts_with(top));
    let full = resolve_plainly(folder, &target).filter(is_shared)?;
    let allowed = match name.as_bytes() {
        b".git" => {
            guard.role(&full).can_be_git_folder()
                && !guard.would_adopt_hooks(&Repository::at(full), folder)
        }
        b"commondir" => {
            in_worktrees && target == Path::new("../..") && guard.role(&full).can_be_git_folder()
        }
        b"gitdir" => in_worktrees && full.ends_with(".git"),
        _ => false,
    };
    allowed.then(|| [prefix.as_bytes(), target.as_os_str().as_bytes(), b"\n"].concat())
}

/// Where `target` leads from `folder`, unless it has a `..` that a symlink could bend.
fn resolve_plainly(folder: &Path, target: &Path) -> Option<PathBuf> {
    let mut full = folder.to_owned();
    let mut descended = false;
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

fn config(host: &HostFile<'_>, guest: &[u8], is_submodule: bool) -> Option<Vec<u8>> {
    let mut config = Config::parse(host.text)?;
    let before = config.settings();
    let mut changes = config.changes_to(&Config::parse(guest)?);
    // Other settings may be about a remote that comes with them.
    changes.sort_by_key(|((_, name), _)| name != "url");
    let mut remotes = names_of_remotes(&config);
    let mut count = 0;
    for (key, mut values) in changes {
        let Some(rule) = rule(&key, host.is_new, is_submodule) else { continue };
        // Without a version, git would not know the repository's hash.
        if values.is_empty() && key.1 == "repositoryformatversion" {
            continue;
        }
        if matches!(rule, Rule::Dropped) {
            values.clear();
        }
        let is_same = before.get(&key).unwrap_or(&Values::new()) == &values;
        if is_same || count == MAX_CHANGES || !rule.allows(&remotes, &key, &values) {
            continue;
        }
        count += 1;
        config.set(&key, &values);
        if matches!(rule, Rule::Url) && key.0.name == "remote" {
            let is_folder = values.iter().any(|url| reach(url) == Some(Reach::Folder));
            let refusal = Vec::from_iter(is_folder.then(|| NO_PUSHING.to_vec()));
            config.set(&(key.0, "pushurl".into()), &refusal);
            remotes = names_of_remotes(&config);
        }
    }
    (count > 0).then(|| config.text())
}

fn names_of_remotes(config: &Config) -> HashSet<Vec<u8>> {
    let urls =
        config.settings().into_keys().filter(|(it, name)| it.name == "remote" && name == "url");
    urls.filter_map(|(section, _)| section.subsection).collect()
}

enum Rule {
    OneOf(&'static [&'static str]),
    Remote,
    Ref,
    Refspec,
    Url,
    /// One of partial clone's, for a remote that the host has.
    Promisor,
    /// Whatever the guest makes of it, the host does without.
    Dropped,
}

impl Rule {
    fn allows(&self, remotes: &HashSet<Vec<u8>>, (section, _): &Key, values: &Values) -> bool {
        // Git takes any other name for a path, and pushing to a path runs the hooks that are there.
        let is_remote = |name: &[u8]| remotes.contains(name);
        let is_ref = |value: &[u8]| {
            value.starts_with(b"refs/") && value.iter().all(|&byte| byte > b' ' && byte != 0x7f)
        };
        values.iter().all(|value| match self {
            Self::OneOf(words) => words.iter().any(|word| word.as_bytes() == value),
            Self::Remote => value == b"." || is_remote(value),
            Self::Ref => is_ref(value),
            Self::Refspec => is_ref(value.strip_prefix(b"+").unwrap_or(value)),
            Self::Url => reach(value).is_some(),
            Self::Promisor => {
                is_remote(section.subsection.as_deref().unwrap_or_default())
                    && value.iter().all(|b| b.is_ascii_alphanumeric() || b":=+".contains(b))
            }
            Self::Dropped => false,
        })
    }
}

fn rule((section, name): &Key, is_new: bool, is_submodule: bool) -> Option<Rule> {
    const BOOLEAN: Rule = Rule::OneOf(&["true", "false"]);
    match (section.name.as_str(), &section.subsection, name.as_str()) {
        ("branch", Some(_), "remote" | "pushremote") => Some(Rule::Remote),
        ("branch", Some(_), "merge") => Some(Rule::Ref),
        ("branch", Some(_), "rebase") | ("submodule", Some(_), "active") => Some(BOOLEAN),
        ("submodule", Some(_), "url") => Some(Rule::Url),
        ("remote", Some(_), "promisor" | "partialclonefilter") => Some(Rule::Promisor),
        ("core", None, "sparsecheckout" | "sparsecheckoutcone") => Some(BOOLEAN),
        ("index", None, "sparse") | ("extensions", None, "worktreeconfig") => Some(BOOLEAN),
        // It could lead through a link of the guest's. Git then goes by where the `.git` file is.
        ("core", None, "worktree") if is_submodule => Some(Rule::Dropped),
        ("core", None, "repositoryformatversion") if !is_new => Some(Rule::OneOf(&["1"])),
        _ if !is_new => None,
        ("remote", Some(_), "url") => Some(Rule::Url),
        ("remote", Some(_), "fetch") => Some(Rule::Refspec),
        ("remote", Some(_), "tagopt") => Some(Rule::OneOf(&["--no-tags", "--tags"])),
        ("core", None, "repositoryformatversion") => Some(Rule::OneOf(&["0", "1"])),
        ("core", None, "bare" | "filemode" | "ignorecase" | "logallrefupdates") => Some(BOOLEAN),
        ("core", None, "precomposeunicode" | "symlinks") => Some(BOOLEAN),
        ("extensions", None, "objectformat") => Some(Rule::OneOf(&["sha1", "sha256"])),
        ("extensions", None, "refstorage") => Some(Rule::OneOf(&["files", "reftable"])),
        _ => None,
    }
}
