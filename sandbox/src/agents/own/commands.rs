//! Whether a hook or an MCP server of the user's can run in a guest, and under which paths.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Reader, scrub};
use crate::store::GUEST_HOME;

/// They act on the user's desktop, keys or containers.
const HOST_ONLY: [&str; 16] = [
    "osascript",
    "afplay",
    "say",
    "open",
    "pbcopy",
    "pbpaste",
    "terminal-notifier",
    "security",
    "notify-send",
    "paplay",
    "aplay",
    "op",
    "docker",
    "podman",
    "powershell.exe",
    "wsl.exe",
];
/// Wherever the host has these, the guest's own will do.
const INTERPRETERS: [&str; 12] =
    ["node", "npx", "npm", "pnpm", "bun", "bunx", "python", "python3", "uv", "uvx", "bash", "sh"];
const IN_EVERY_GUEST: [&str; 5] = ["/bin", "/usr/bin", "/dev", "/etc", "/proc"];
const SCRIPTS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb"];

impl Reader<'_> {
    /// Each of the runner's state folders on the host, and in the guest.
    fn folders(&self) -> impl Iterator<Item = (PathBuf, &PathBuf)> {
        let folders = self.runner.block.state.iter();
        folders.filter_map(|folder| Some((self.runner.on_host(self.home, folder)?, folder)))
    }

    /// Gives the paths in `text` that lead into the runner's own folders as the guest has them.
    pub(super) fn move_paths(&self, text: &mut String) {
        for (host, guest) in self.folders() {
            let host: PathBuf = host.components().collect();
            *text = text.replace(
                &format!("{}/", host.display()),
                &format!("{GUEST_HOME}/{}/", guest.display()),
            );
        }
    }

    /// `words` are a program and its arguments, or one line for a shell. An error says why it cannot run.
    pub(super) fn check_command(&mut self, words: &mut [&mut String]) -> Result<(), String> {
        let line = words.iter().map(|word| word.as_str()).collect::<Vec<_>>().join(" ");
        if scrub::has_credential(&line) {
            return Err("its command holds a credential".into());
        }
        let split = |text: &str| shlex::split(text).unwrap_or_else(|| vec![text.into()]);
        let mut all = match &*words {
            [line] => split(line),
            _ => words.iter().map(|word| word.to_string()).collect(),
        };
        let (Some(first), Some(program)) = (words.first_mut(), all.first_mut()) else {
            return Ok(());
        };
        let name = program.rsplit('/').next().unwrap_or_default().to_owned();
        if HOST_ONLY.contains(&name.as_str()) {
            return Err(format!("{name} works only on the host"));
        }
        if INTERPRETERS.contains(&name.as_str()) && !program.contains("venv/") {
            **first = first.replacen(program.as_str(), &name, 1);
            *program = name;
        }
        all.iter().try_for_each(|word| self.check_path(word))
    }

    /// A script in the runner's own folders comes along.
    fn check_path(&mut self, word: &str) -> Result<(), String> {
        let in_home =
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
        let path = match (in_home, &self.home.caller().user_home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(word),
        };
        let is_shared = |path: &Path| {
            let shares = self.record.guest_config.shares.iter().map(|share| &share.guest);
            shares.chain([&self.record.workspace]).any(|folder| path.starts_with(folder))
        };
        if !path.is_absolute() || !path.exists() || is_shared(&path) {
            return Ok(());
        }
        let own = self
            .folders()
            .find_map(|(host, guest)| Some(guest.join(path.strip_prefix(host).ok()?)));
        match own.filter(|guest| !guest.iter().any(|name| name == "..")) {
            Some(guest) => {
                let is_script =
                    path.extension().is_some_and(|it| SCRIPTS.iter().any(|end| it == *end))
                        || path.metadata().is_ok_and(|it| it.permissions().mode() & 0o100 != 0);
                if is_script && path.is_file() {
                    self.add_tree(&path, &guest, &mut Vec::new());
                }
                Ok(())
            }
            None if path.parent().is_none() || path == Path::new("/tmp") => Ok(()),
            None if IN_EVERY_GUEST.iter().any(|it| path.starts_with(it)) => Ok(()),
            None => Err(format!("it needs {}, which the guest does not have", path.display())),
        }
    }
}
