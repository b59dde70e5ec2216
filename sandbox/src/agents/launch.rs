//! The command that starts a runner in one sandbox.

use std::ffi::OsString;
use std::fs::File;

use clawk_api::{Code, Error, Runner};
use serde_json::json;

use super::briefing::{INSTRUCTIONS, instructions};
use super::install::Package;
use super::{keys, npm};
use crate::client::{CommandSpec, Program};
use crate::store::{Record, Sandbox};

const PI_NEEDS_NODE: [u32; 3] = [22, 19, 0];
/// The folder in the home that has an empty file for each image that is known to have glibc.
const WITH_GLIBC: &str = "glibc";
/// Prints the image's C library, and with an argument, its Node's version.
const SURVEY: &str = r#"for file in /lib/ld-musl-* /lib*/ld-linux-*; do [ -e "$file" ] && echo "$file"; done
[ -z "$1" ] || node --version"#;

/// What an image offers a runner.
struct Platform {
    glibc: bool,
    musl: bool,
    node: Option<[u32; 3]>,
}

impl Platform {
    /// `is_pristine` says that nothing has run on the sandbox's disk, which thus shows its image.
    fn of(
        sandbox: &Sandbox,
        runner: Runner,
        record: &Record,
        is_pristine: bool,
    ) -> Result<Self, Error> {
        let with_glibc = sandbox.home().path().join(WITH_GLIBC).join(&record.image.id);
        // Node may have been installed or upgraded at any time, but nobody removes glibc.
        if runner != Runner::Pi && with_glibc.exists() {
            return Ok(Self { glibc: true, musl: false, node: None });
        }
        let platform = Self::survey(sandbox, runner)?;
        if platform.glibc && is_pristine && sandbox.home().private_folder(WITH_GLIBC).is_ok() {
            let _ = File::create(with_glibc);
        }
        Ok(platform)
    }

    fn survey(sandbox: &Sandbox, runner: Runner) -> Result<Self, Error> {
        let mut spec = CommandSpec::new(Program::Shell, "/");
        spec.args = ["-c", SURVEY, "sh", if runner == Runner::Pi { "node" } else { "" }]
            .map(Into::into)
            .into();
        let found = sandbox.output(spec)?;
        let node = found.lines().find_map(|line| npm::numbers(line.strip_prefix('v')?));
        Ok(Self { glibc: found.contains("ld-linux"), musl: found.contains("ld-musl"), node })
    }

    fn check(&self, runner: Runner) -> Result<(), Error> {
        let lack = match runner {
            Runner::Claude | Runner::Opencode if !self.glibc && !self.musl => "glibc or musl",
            Runner::Pi if !self.glibc && self.node < Some(PI_NEEDS_NODE) => {
                "glibc, or Node 22.19 or newer"
            }
            _ => return Ok(()),
        };
        Err(Error::new(
            Code::Unsupported,
            format!("{runner} needs {lack}, which this sandbox's image lacks"),
        )
        .hint("install that, or use another image"))
    }
}

impl Sandbox {
    /// Installs `runner` for this sandbox, which is up, and describes its start. With `safe` it
    /// keeps its own permission prompts. `is_pristine` says that nothing has run on its disk.
    pub fn agent_command(
        &self,
        runner: Runner,
        record: &Record,
        safe: bool,
        is_pristine: bool,
    ) -> Result<CommandSpec, Error> {
        let platform = Platform::of(self, runner, record, is_pristine)?;
        platform.check(runner)?;
        let install = |package: Package| package.install(self.home());
        // An image with both is a musl one with a shim, or has musl only for cross-compiling.
        let folder = install(Package::Runner { runner, musl: platform.musl && !platform.glibc })?;

        let mut args: Vec<OsString> = Vec::new();
        let mut env: Vec<(&str, String)> = Vec::new();
        let (program, autonomy) = match runner {
            Runner::Claude => {
                // This moves `.claude.json` into the folder that is kept.
                env.extend([
                    ("CLAUDE_CONFIG_DIR", "/home/agent/.claude".into()),
                    ("DISABLE_AUTOUPDATER", "1".into()),
                ]);
                (folder.join("claude"), Some("--dangerously-skip-permissions"))
            }
            Runner::Codex => {
                // A JSON string is a TOML one too.
                let told = format!("developer_instructions={}", json!(instructions(self, record)));
                args.extend(
                    ["-c", &told, "-c", "check_for_update_on_startup=false"].map(Into::into),
                );
                let target =
                    format!("vendor/{}-unknown-linux-musl/bin/codex", std::env::consts::ARCH);
                (folder.join(target), Some("--dangerously-bypass-approvals-and-sandbox"))
            }
            Runner::Opencode => {
                // Its flag for autonomy would hide the subcommand that follows.
                let mut settings = json!({ "instructions": [INSTRUCTIONS], "autoupdate": false });
                if !safe {
                    settings["permission"] = "allow".into();
                }
                env.push(("OPENCODE_CONFIG_CONTENT", settings.to_string()));
                (folder.join("bin/opencode"), None)
            }
            Runner::Pi => {
                args.push(folder.join("dist/bundle/cli.js").into());
                let is_new_enough = platform.node >= Some(PI_NEEDS_NODE);
                (
                    if is_new_enough {
                        "node".into()
                    } else {
                        install(Package::Node)?.join("bin/node")
                    },
                    None,
                )
            }
        };
        args.extend(autonomy.filter(|_| !safe).map(Into::into));
        let gateways = keys(runner).iter().filter_map(|key| key.base_url);
        env.extend(
            gateways.filter_map(|name| Some((name, self.home().caller().text(name)?.into()))),
        );

        let mut spec = CommandSpec::new(Program::Named(program.into()), &record.workspace);
        spec.env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        spec.args = args;
        spec.label = runner.name().into();
        spec.outlasts_client = !record.ephemeral;
        Ok(spec)
    }
}
