//! The allow-list: which of the host's git settings a guest gets.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::git::Git;

/// They decide what git stores or shows, and can hold no credential, path or program.
const PLAIN: &[&str] = &[
    "apply.whitespace",
    "author.email",
    "author.name",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "clean.requireforce",
    "commit.cleanup",
    "committer.email",
    "committer.name",
    "core.abbrev",
    "core.autocrlf",
    "core.checkroundtripencoding",
    "core.commentchar",
    "core.eol",
    "core.quotepath",
    "core.safecrlf",
    "core.whitespace",
    "diff.algorithm",
    "diff.renames",
    "fetch.prune",
    "i18n.commitencoding",
    "i18n.logoutputencoding",
    "init.defaultbranch",
    "lfs.fetchexclude",
    "lfs.fetchinclude",
    "merge.autostash",
    "merge.conflictstyle",
    "merge.ff",
    "merge.renormalize",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "push.followtags",
    "rebase.autosquash",
    "rebase.autostash",
    "rebase.updaterefs",
    "rerere.autoupdate",
    "rerere.enabled",
    "status.showuntrackedfiles",
    "submodule.recurse",
    "user.email",
    "user.name",
];
/// A command that has one of these in it stays on the host.
const SIGNS_OF_CREDENTIALS: &[&str] = &[
    "://",
    "token",
    "secret",
    "passw",
    "credential",
    "authorization",
    "bearer",
    "key",
    "ghp_",
    "github_pat_",
    "glpat-",
];

/// One line of `git config --list`.
pub(super) struct Setting {
    pub key: String,
    pub value: String,
    /// The file that it is in.
    pub origin: PathBuf,
    /// That file is the repository's own, which the guest reads for itself.
    pub is_local: bool,
}

/// What the host's git reads in one folder, in rising order of precedence.
pub(super) struct Settings(pub Vec<Setting>);

impl Settings {
    /// There are none without a git, or with one that cannot read them.
    pub fn of(git: &Git<'_>) -> Self {
        let list = ["config", "-z", "--list", "--show-scope", "--show-origin"];
        let output = git.run(list).unwrap_or_default();
        let fields: Vec<_> = output.split('\0').collect();
        let mut settings = Vec::new();
        for [scope, origin, entry] in fields.as_chunks().0 {
            let Some(origin) = origin.strip_prefix("file:") else { continue };
            let origin = git.folder().join(origin);
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let is_local = matches!(*scope, "local" | "worktree")
                && (origin.ends_with("config") || origin.ends_with("config.worktree"));
            settings.push(Setting { key: key.into(), value: value.into(), origin, is_local });
        }
        Self(settings)
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.0.iter().rfind(|setting| setting.key == key)
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.value == value)
    }

    /// The keys and values that the guest is to have.
    pub fn allowed(&self) -> Vec<(String, String)> {
        let mut allowed = Vec::new();
        // The identity also serves for the guest's other repositories.
        let is_needed = |setting: &&Setting| !setting.is_local || setting.key.starts_with("user.");
        for Setting { key, value, .. } in self.0.iter().filter(is_needed) {
            let (section, _, name) = split(key);
            let is_command = matches!(
                (section, name),
                ("alias", _) | ("merge", "driver") | ("filter", "clean" | "smudge" | "process")
            );
            let lfs = value.find("git-lfs ").filter(|_| key.starts_with("filter.lfs."));
            let value = &value[lfs.unwrap_or(0)..];
            if PLAIN.contains(&key.as_str()) || is_command && is_portable(value) {
                allowed.push((key.clone(), value.into()));
            }
        }
        // Git passes over a filter that fails, unless it is required.
        let commands = self.0.iter().map(|setting| split(&setting.key));
        let filters: BTreeSet<_> =
            commands.filter(|key| key.0 == "filter").filter_map(|key| key.1).collect();
        for filter in filters {
            let key = |name| format!("filter.{filter}.{name}");
            let lacks = |name| self.get(&key(name)).is_none_or(|setting| setting.value.is_empty());
            allowed.push((key("required"), "true".into()));
            for name in
                ["clean", "smudge"].into_iter().filter(|name| lacks(name) && lacks("process"))
            {
                allowed.push((key(name), "cat".into()));
            }
        }
        allowed
    }
}

/// Whether a command names no credential, and no file of the host.
fn is_portable(command: &str) -> bool {
    let lower = command.to_lowercase();
    let is_host_path = |word: &str| {
        let is_everywhere = ["/dev/", "/bin/", "/usr/bin/"].iter().any(|it| word.starts_with(it));
        word.starts_with("~/") || word.starts_with('/') && word[1..].contains('/') && !is_everywhere
    };
    let mut words = command.split(|c: char| c.is_whitespace() || "!=\"'<>(;|&".contains(c));
    !words.any(is_host_path) && !SIGNS_OF_CREDENTIALS.iter().any(|sign| lower.contains(sign))
}

/// A key's section, subsection and name.
fn split(key: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    match rest.rsplit_once('.') {
        Some((subsection, name)) => (section, Some(subsection), name),
        None => (section, None, rest),
    }
}

/// A config file with these keys and values.
pub(super) fn config_text(settings: &[(String, String)]) -> String {
    let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let mut text = String::new();
    for (key, value) in settings {
        let (section, subsection, name) = split(key);
        let subsection = subsection.map(|it| format!(" \"{}\"", quote(it))).unwrap_or_default();
        text += &format!("[{section}{subsection}]\n\t{name} = \"{}\"\n", quote(value));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::is_portable;

    #[test]
    fn a_command_with_a_credential_or_a_host_path_stays_on_the_host() {
        for command in
            ["log --oneline origin/main..", "!git fetch 2>/dev/null && git rebase", "true"]
        {
            assert!(is_portable(command), "{command}");
        }
        for command in [
            "!/home/me/bin/tidy",
            "!sh -c '~/bin/tidy'",
            "push https://me:abc@forge.test/a",
            "!GH_TOKEN=abc gh pr list",
            "-c include.path=/Users/me/work status",
        ] {
            assert!(!is_portable(command), "{command}");
        }
    }
}
