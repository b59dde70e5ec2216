//! What a repository's files call for. They are hostile, so only checked words are taken from them.

use std::collections::BTreeSet;

use crate::build::Files;

/// What the default image has.
const NODE: &str = "20";
const PYTHON: &str = "3.13";
const NEWEST_GO: u32 = 24;
const NEWEST_JAVA: u32 = 21;
/// The other JDK that Debian has. It compiles for every release up to its own.
const NEXT_JAVA: u32 = 25;
/// Projects in these are not the repository's own.
const FOREIGN: [&str; 9] = [
    "node_modules",
    "vendor",
    "third_party",
    "testdata",
    "fixtures",
    "examples",
    "tests",
    "test",
    "target",
];

pub(super) struct Survey<'a> {
    files: &'a dyn Files,
    /// The top first. Each but that ends in a slash.
    pub(super) folders: Vec<String>,
}

/// The first `count` numbers of the first version in `text`.
fn version(text: &str, count: usize) -> Option<String> {
    let start = text.find(|c: char| c.is_ascii_digit())?;
    let word = text[start..].split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let numbers: Vec<_> =
        word.split('.').take_while(|it| (1..=4).contains(&it.len())).take(count).collect();
    (!numbers.is_empty()).then(|| numbers.join("."))
}

fn tool(name: &str, version: Option<String>) -> String {
    version.map_or(name.into(), |version| format!("{name}@{version}"))
}

impl<'a> Survey<'a> {
    /// Looks at the top, and at the folders down to `depth` below it.
    pub(super) fn new(files: &'a dyn Files, depth: usize) -> Self {
        let mut folders = vec![Vec::<String>::new()];
        let mut next = 0;
        while let Some(folder) = folders.get(next).filter(|it| it.len() < depth).cloned() {
            let names = files.names(&folder).unwrap_or_default().into_iter();
            let own =
                names.filter(|name| !name.starts_with('.') && !FOREIGN.contains(&name.as_str()));
            folders.extend(
                own.map(|name| [&folder[..], &[name]].concat()).filter(|it| files.is_folder(it)),
            );
            next += 1;
        }
        Self {
            files,
            folders: folders
                .iter()
                .map(|names| names.iter().map(|name| format!("{name}/")).collect())
                .collect(),
        }
    }

    /// The folders that have one of these files.
    pub(super) fn having(&self, names: &[&str]) -> Vec<&str> {
        let has = |folder: &&String| {
            let mut paths = names.iter().map(|name| format!("{folder}{name}"));
            paths.any(|path| {
                self.files.header(&Vec::from_iter(path.split('/').map(String::from))).is_some()
            })
        };
        self.folders.iter().filter(has).map(String::as_str).collect()
    }

    pub(super) fn text(&self, names: &[&str]) -> Option<String> {
        let folder = *self.having(names).first()?;
        names.iter().find_map(|name| self.files.text(&format!("{folder}{name}")))
    }

    /// The entries for `tools`: those that the default image lacks.
    pub(super) fn tools(&self) -> Vec<String> {
        let line = |text: &str, start: &str| {
            text.lines().find_map(|it| it.trim().strip_prefix(start).map(String::from))
        };
        let is_above = |number: Option<&str>, newest: u32| {
            number.and_then(|it| it.parse::<u32>().ok()) > Some(newest)
        };
        let mut tools = Vec::new();
        if let Some(text) = self.text(&["go.mod"]) {
            let wanted = line(&text, "go ").and_then(|it| version(&it, 2));
            tools.push(tool("go", wanted.filter(|it| is_above(it.split('.').nth(1), NEWEST_GO))));
        }
        if !self.having(&["Cargo.toml"]).is_empty() {
            let pinned = self
                .text(&["rust-toolchain.toml", "rust-toolchain"])
                .map(|it| line(&it, "channel").unwrap_or(it));
            tools.push(tool(
                "rust",
                pinned.and_then(|it| version(&it, 2)).filter(|it| it.starts_with("1.")),
            ));
        }
        if let Some(text) = self.text(&["pom.xml", "build.gradle", "build.gradle.kts"]) {
            let starts = ["<maven.compiler.release>", "<java.version>", "languageVersion"];
            let wanted = starts.iter().find_map(|start| version(&line(&text, start)?, 1));
            let is_newer = is_above(wanted.as_deref(), NEWEST_JAVA);
            tools.push(tool("java", is_newer.then(|| NEXT_JAVA.to_string())));
        }
        if !self.having(&["Gemfile"]).is_empty() {
            tools.push("ruby".into());
        }
        tools.extend(self.javascript_tools());
        let python = self.text(&[".python-version"]).and_then(|it| version(&it, 2));
        tools.extend(
            python
                .filter(|it| it.starts_with("3.") && it != PYTHON)
                .map(|it| format!("python@{it}")),
        );
        tools
    }

    fn javascript_tools(&self) -> Vec<String> {
        let Some(manifest) = self.text(&["package.json"]) else { return Vec::new() };
        let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap_or_default();
        let pinned = self.text(&[".nvmrc", ".node-version"]).and_then(|it| version(&it, 1));
        let least = manifest["engines"]["node"].as_str().and_then(|it| version(it, 1));
        let least = least.filter(|it| it.parse::<u32>().ok() > NODE.parse().ok());
        let mut tools =
            Vec::from_iter(pinned.or(least).filter(|it| it != NODE).map(|it| format!("node@{it}")));
        let manager = manifest["packageManager"].as_str().and_then(|it| it.split_once('@'));
        let version_of = |name: &str, count| {
            manager.filter(|it| it.0 == name).and_then(|it| version(it.1, count))
        };
        tools.extend(version_of("pnpm", 1).filter(|it| it != "10").map(|it| format!("pnpm@{it}")));
        if let Some(lock) = self.text(&["yarn.lock"]) {
            tools.push(tool(
                "yarn",
                version_of("yarn", 1).or(lock.contains("__metadata:").then(|| "4".into())),
            ));
        }
        if !self.having(&["bun.lock", "bun.lockb"]).is_empty() {
            tools.push("bun".into());
        }
        tools
    }

    /// The entries for `private`. None covers a path that git tracks.
    pub(super) fn private(&self, tracked: &BTreeSet<String>) -> Vec<String> {
        let python = ["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"];
        let mut entries = Vec::new();
        for (manifests, name) in [
            (&["package.json"][..], "node_modules"),
            (&python, ".venv"),
            (&["tox.ini"], ".tox"),
            (&["Cargo.toml"], "target"),
        ] {
            let mut folders = self.having(manifests);
            let is_common = name == "target" || name == ".tox";
            if !folders.is_empty()
                && !is_common
                && !tracked.iter().any(|path| path.split('/').any(|it| it == name))
            {
                entries.push(format!("**/{name}"));
                continue;
            }
            // A workspace's crates build into the folder at its top.
            if name == "target" && folders.first() == Some(&"") {
                folders.truncate(1);
            }
            let paths = folders.iter().map(|folder| format!("{folder}{name}"));
            entries.extend(
                paths.filter(|path| !tracked.iter().any(|it| it.starts_with(&format!("{path}/")))),
            );
        }
        entries
    }

    /// The entries for `hide`: the `.env` files that git does not track.
    pub(super) fn hidden(&self, tracked: &BTreeSet<String>) -> Vec<String> {
        let mut entries = BTreeSet::new();
        for folder in &self.folders {
            let path = Vec::from_iter(folder.split_terminator('/').map(String::from));
            for name in self.files.names(&path).unwrap_or_default() {
                let is_sample =
                    [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
                let is_env = name == ".env" || name.starts_with(".env.") && !is_sample;
                if is_env && !tracked.contains(&format!("{folder}{name}")) {
                    let is_tracked_elsewhere =
                        tracked.iter().any(|it| it.rsplit('/').next() == Some(&name));
                    entries.insert(if is_tracked_elsewhere {
                        format!("./{folder}{name}")
                    } else {
                        name
                    });
                }
            }
        }
        entries.into_iter().collect()
    }
}
