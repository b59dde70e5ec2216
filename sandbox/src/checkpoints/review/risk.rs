//! Which files the host is likely to run, without anyone asking for that file by name.

use std::path::{Component, Path};

use clawk_vmm::undo::Version;

/// A name matches any part of a path, in any letter case. One that starts with `*` is an ending.
const RISKS: [(&str, &str); 7] = [
    ("the sandbox's own settings", "clawk.mod"),
    (
        "agent settings",
        ".claude .codex .opencode .pi .cursor .gemini .mcp.json opencode.json opencode.jsonc claude.md claude.local.md agents.md .cursorrules",
    ),
    (
        "editor tasks or settings",
        ".vscode .idea .zed .devcontainer .devcontainer.json .dir-locals.el .exrc .nvim.lua *.code-workspace",
    ),
    (
        "run by git or its hooks",
        ".husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml .gitattributes .gitmodules .lfsconfig",
    ),
    ("run on entering the folder", ".envrc mise.toml .mise.toml flake.nix shell.nix"),
    ("run by CI", ".github .gitlab-ci.yml .circleci .ci jenkinsfile"),
    (
        "a build script",
        "makefile gnumakefile *.mk justfile taskfile.yml cmakelists.txt *.cmake configure meson.build build.rs cargo.toml .cargo \
        rust-toolchain rust-toolchain.toml package.json .npmrc .yarnrc.yml .pnpmfile.cjs *.config.js *.config.ts *.config.mjs *.config.cjs \
        setup.py pyproject.toml conftest.py tox.ini noxfile.py sitecustomize.py *.pth gemfile rakefile *.gradle *.gradle.kts gradlew pom.xml mvnw \
        *.csproj *.bzl dockerfile compose.yaml compose.yml docker-compose.yml docker-compose.yaml",
    ),
];

pub(super) fn of(path: &Path, before: Option<&Version>, after: &Version) -> Option<&'static str> {
    let is_executable = |version: &Version| version.is_file() && version.mode() & 0o111 != 0;
    let by_kind = || match after {
        _ if after.is_symlink() && leads_out(path, &after.read(0).ok()?) => {
            Some("a link that leads out of the workspace")
        }
        _ if is_executable(after) && before.is_some_and(is_executable) => Some("an executable"),
        _ => is_executable(after).then_some("a new executable"),
    };
    by_name(path).filter(|_| !after.is_folder()).or_else(by_kind)
}

fn by_name(path: &Path) -> Option<&'static str> {
    let path = path.to_string_lossy().to_lowercase();
    let matches = |pattern: &str| {
        path.split('/').any(|name| {
            pattern.strip_prefix('*').map_or(name == pattern, |end| name.ends_with(end))
        })
    };
    RISKS.iter().find(|(_, patterns)| patterns.split_whitespace().any(matches)).map(|(why, _)| *why)
}

fn leads_out(link: &Path, target: &[u8]) -> bool {
    let target = link.with_file_name("").join(&*String::from_utf8_lossy(target));
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    };
    target.components().try_fold(0, step).is_none()
}
