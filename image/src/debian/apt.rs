//! Downloads single packages with an apt state of our own, which needs no root and leaves the
//! host's alone. apt verifies them against the archive's signature.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::mirror::{self, Mirror};
use super::{APT_GET, MMDEBSTRAP};
use crate::error::At;
use crate::oci::ARCHITECTURE;
use crate::program::{self, Program};
use crate::progress::Task;
use crate::scratch::Scratch;
use crate::{Error, Result};

const APT_CACHE: Program = Program { name: "apt-cache", package: "apt" };
const DPKG_DEB: Program = Program { name: "dpkg-deb", package: "dpkg" };

pub(crate) fn missing() -> Vec<Error> {
    let programs = [APT_GET, DPKG_DEB].into_iter().filter_map(|program| program.find().err());
    let mirror = MMDEBSTRAP.find().err().filter(|_| Mirror::of_host().is_none());
    programs.chain(mirror::missing_keyring()).chain(mirror).collect()
}

pub(crate) struct Apt {
    state: Scratch,
}

impl Apt {
    /// Fetches the package lists.
    pub fn update(task: &Task) -> Result<Self> {
        let state = Scratch::for_programs()?;
        for folder in ["etc/apt.conf.d", "etc/preferences.d", "lists/partial", "archives/partial"] {
            fs::create_dir_all(state.join(folder)).at("write to", state.path())?;
        }
        let config = format!(
            r#"Dir::Etc "{root}/etc"; Dir::State "{root}"; Dir::State::status "/dev/null";
               Dir::Etc::netrc "/etc/apt/auth.conf"; Dir::Etc::netrcparts "/etc/apt/auth.conf.d";
               Dir::Cache "{root}"; Acquire::Languages "none";
               APT::Architecture "{ARCHITECTURE}"; APT::Architectures "{ARCHITECTURE}";
               {settings}"#,
            root = state.path().display(),
            settings = mirror::apt_settings()?,
        );
        let sources = Mirror::find()?.sources().join("\n");
        fs::write(state.join("apt.conf"), config).at("write to", state.path())?;
        fs::write(state.join("etc/sources.list"), sources).at("write to", state.path())?;

        let apt = Self { state };
        program::run(apt.command(APT_GET, &["update", "--error-on=any"])?, task)?;
        Ok(apt)
    }

    fn command(&self, program: Program, arguments: &[&str]) -> Result<Command> {
        let mut command = program.command()?;
        command.env("APT_CONFIG", self.state.join("apt.conf"));
        command.current_dir(self.state.path()).arg("-q").args(arguments);
        Ok(command)
    }

    /// The dependency of `package` whose name starts with `prefix`.
    pub fn dependency(&self, package: &str, prefix: &str) -> Result<String> {
        let list = program::output(&mut self.command(APT_CACHE, &["depends", package])?)?;
        (list.lines())
            .filter_map(|line| line.trim().strip_prefix("Depends: "))
            .find(|name| name.starts_with(prefix))
            .map(Into::into)
            .ok_or_else(|| Error::Host(format!("the Debian mirror has no usable {package}")))
    }

    /// Downloads a package, and unpacks its files into `target` without running any of them.
    /// Returns its version.
    pub fn extract(&self, package: &str, target: &Path, task: &Task) -> Result<String> {
        program::run(self.command(APT_GET, &["download", package])?, task)?;
        let prefix = format!("{package}_");
        let deb = (fs::read_dir(self.state.path()).at("read", self.state.path())?.flatten())
            .find(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
            .ok_or_else(|| Error::Host(format!("apt-get did not download {package}")))?;
        task.detail(&format!("Unpacking {package}"));
        program::output(DPKG_DEB.command()?.arg("--extract").arg(deb.path()).arg(target))?;
        let version = program::output(DPKG_DEB.command()?.arg("-f").arg(deb.path()).arg("Version"));
        Ok(version?.trim().into())
    }
}
