//! The command that starts a runner in one sandbox.

use std::fs::File;
use std::path::PathBuf;

use clawk_api::{Code, Error};
use clawk_config::Unpack;

use super::install::Package;
use super::launcher::SAFE;
use super::{Definition, npm};
use crate::client::{CommandSpec, Program};
use crate::store::{Record, Sandbox};

/// The folder in the home that has an empty file for each image that is known to have glibc.
const WITH_GLIBC: &str = "glibc";
/// Prints the image's C library, and with an argument, its Node's version.
const SURVEY: &str = r#"for file in /lib/ld-musl-* /lib*/ld-linux-*; do [ -e "$file" ] && echo "$file"; done
[ -z "$1" ] || node --version"#;

/// What an image offers a runner.
struct Platform {
    glibc: bool,
    musl: bool,
    node: Option<[u32; 2]>,
}

impl Platform {
    /// `is_pristine` says that nothing has run on the sandbox's disk, which thus shows its image.
    fn of(
        sandbox: &Sandbox,
        unpack: &Unpack,
        record: &Record,
        is_pristine: bool,
    ) -> Result<Self, Error> {
        let with_glibc = sandbox.home().path().join(WITH_GLIBC).join(&record.image.id);
        // Node may have been installed or upgraded at any time, but nobody removes glibc.
        if unpack.node.is_none() && with_glibc.exists() {
            return Ok(Self { glibc: true, musl: false, node: None });
        }
        let platform = Self::survey(sandbox, unpack.node.is_some())?;
        if platform.glibc && is_pristine && sandbox.home().private_folder(WITH_GLIBC).is_ok() {
            let _ = File::create(with_glibc);
        }
        Ok(platform)
    }

    fn survey(sandbox: &Sandbox, with_node: bool) -> Result<Self, Error> {
        let mut spec = CommandSpec::new(Program::Shell, "/");
        spec.args =
            ["-c", SURVEY, "sh", if with_node { "node" } else { "" }].map(Into::into).into();
        let found = sandbox.output(spec)?;
        let node = found.lines().find_map(|line| npm::numbers(line.strip_prefix('v')?));
        let node = node.map(|[major, minor, _]| [major, minor]);
        Ok(Self { glibc: found.contains("ld-linux"), musl: found.contains("ld-musl"), node })
    }

    fn check(&self, runner: &Definition, unpack: &Unpack) -> Result<(), Error> {
        let lack = match unpack.node {
            _ if self.glibc => return Ok(()),
            Some([major, minor]) if self.node < unpack.node => {
                format!("glibc, or Node {major}.{minor} or newer")
            }
            None if Package::has_musl_build(unpack) && !self.musl => "glibc or musl".into(),
            _ => return Ok(()),
        };
        let message = format!("{} needs {lack}, which this sandbox's image lacks", runner.name);
        Err(Error::new(Code::Unsupported, message).hint("install that, or use another image"))
    }
}

impl Sandbox {
    /// Installs `runner` for this sandbox, which is up, and describes its start. With `safe` it
    /// keeps its own permission prompts. `is_pristine` says that nothing has run on its disk.
    pub(crate) fn agent_command(
        &self,
        runner: &Definition,
        record: &Record,
        safe: bool,
        is_pristine: bool,
    ) -> Result<CommandSpec, Error> {
        let unpacked = self.install_runner(runner, record, is_pristine)?;
        self.home().write_launchers()?;
        let mut spec = CommandSpec::new(Program::Named("/bin/sh".into()), &record.workspace);
        spec.args = ["-c", &runner.launcher(&unpacked), runner.name.name()].map(Into::into).into();
        spec.env.extend(safe.then(|| (SAFE.into(), "1".into())));
        spec.label = runner.name.to_string();
        spec.outlasts_client = !record.ephemeral;
        Ok(spec)
    }

    /// Returns the words that start it, if it is the host that installs it.
    fn install_runner(
        &self,
        runner: &Definition,
        record: &Record,
        is_pristine: bool,
    ) -> Result<Vec<PathBuf>, Error> {
        let Some(unpack) = &runner.block.unpack else { return Ok(Vec::new()) };
        let platform = Platform::of(self, unpack, record, is_pristine)?;
        platform.check(runner, unpack)?;
        // An image with both is a musl one with a shim, or has musl only for cross-compiling.
        let package = Package::of(runner, platform.musl && !platform.glibc);
        let mut words = Vec::new();
        if platform.node < unpack.node {
            words.push(Package::Node.install(self.home())?);
        } else if unpack.node.is_some() {
            words.push("node".into());
        }
        words.extend(package.map(|it| it.install(self.home())).transpose()?);
        Ok(words)
    }
}
