//! Writing a first `clawk.mod` for a repository.

mod survey;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use clawk_api::{Code, Error, WrittenConfig};
use clawk_config::FILE_NAME;
use clawk_config::devcontainer::DevContainer;
use clawk_message::{Context as _, sanitize};

use self::survey::Survey;
use crate::blueprint::Blueprint;
use crate::build::Context;
use crate::git::Git;
use crate::store::Home;

const CONTAINERS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];
/// As in `packages/web`.
const DEPTH: usize = 2;

/// A directive with its comment. With no entries, it is a comment too, and shows the `example`.
fn directive(comment: &str, name: &str, entries: &[String], example: &str) -> String {
    let word = |entry: &String| {
        let is_plain =
            entry.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./*@_-".contains(&byte));
        if is_plain {
            entry.clone()
        } else {
            format!("\"{}\"", entry.replace('\\', r"\\").replace('"', "\\\""))
        }
    };
    let words: Vec<_> = entries.iter().filter(|it| sanitize(it) == **it).map(word).collect();
    match words.join(" ") {
        words if words.is_empty() => format!("    # {comment}\n    # {name} ( {example} )\n"),
        words => format!("    # {comment}\n    {name} ( {words} )\n"),
    }
}

impl Home {
    pub(super) fn init(&self, dry_run: bool) -> Result<WrittenConfig, Error> {
        let workspace = self.workspace()?;
        let top = workspace.root();
        self.check_shareable(top)?;
        let folder = Context::open(top, &[])?;
        let survey = Survey::new(&folder, DEPTH);
        let listed = Git::new(self, top).run(["ls-files", "-z"]).unwrap_or_default();
        let tracked: BTreeSet<_> = listed.split_terminator('\0').map(String::from).collect();

        let is_usable = |name: &&str| {
            let text = crate::build::Files::text(&folder, name);
            text.is_some_and(|text| DevContainer::parse(name.as_ref(), &text, top).is_ok())
        };
        let container = CONTAINERS.into_iter().find(is_usable);
        let image = Vec::from_iter(
            container.into_iter().flat_map(|name| ["image".into(), format!("./{name}")]),
        );
        let tools = if container.is_some() { Vec::new() } else { survey.tools() };
        let parts = [
            directive(
                "The root filesystem: an image, a Dockerfile or a devcontainer.json.",
                "vm",
                &image,
                "image ./Dockerfile",
            ),
            directive(
                "Toolchains on top of it. The default image has Node, Python, pnpm and uv.",
                "tools",
                &tools,
                "go rust node@22 java",
            ),
            directive(
                "Packages from the image's own package manager.",
                "packages",
                &[],
                "postgresql libpq-dev",
            ),
            directive(
                "The guest keeps its own copy of these, since what it builds is broken on your machine.",
                "private",
                &survey.private(&tracked),
                "**/node_modules",
            ),
            directive("The guest does not see these.", "hide", &survey.hidden(&tracked), ".env"),
            directive(
                "Package registries and this repository's remotes are open already.",
                "network",
                &[],
                "allow api.example.com",
            ),
            directive("Reach the guest's servers at localhost.", "forwards", &[], "auto"),
        ];
        let text = format!(
            "# This repository's sandbox. After an edit, run `clawk reload`.\nsandbox (\n{})\n",
            parts.join("\n")
        );
        let file = top.join(FILE_NAME);
        if !dry_run {
            match File::create_new(&file).and_then(|mut file| file.write_all(text.as_bytes())) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(Error::new(
                        Code::AlreadyExists,
                        sanitize(format_args!("{} exists, and is left as it is", file.display())),
                    )
                    .hint("`clawk init --dry-run` prints what a new one would hold"));
                }
                outcome => outcome.context(format_args!("write {}", file.display()))?,
            }
            // A container's file asks for more than the user has seen.
            if container.is_none() {
                Blueprint::of(&workspace, self)?.approve_own(self, &text)?;
            }
        }
        Ok(WrittenConfig { file, text })
    }

    /// Says in one line what the files at the top of a workspace call for, if the default image lacks that.
    pub(super) fn offer_init(&self, top: &Path) {
        let Ok(folder) = Context::open(top, &[]) else { return };
        let survey = Survey::new(&folder, 0);
        let mut missing = survey.tools();
        if !survey.having(&CONTAINERS).is_empty() {
            missing = vec!["a dev container".into()];
        }
        if !missing.is_empty() {
            self.notice(format_args!("this repository calls for {}, which the default image lacks; `clawk init` sets that up", missing.join(", ")));
        }
    }
}
