//! Downloads single packages with an apt state of our own, which needs no root and leaves the
//! host's alone. apt verifies them against the archive's signature.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::APT_GET;
use super::mirror::{self, Mirror};
use crate::error::At;
use crate::oci::ARCHITECTURE;
use crate::program::{self, Program};
use crate::progress::Task;
use crate::scratch::Scratch;
use crate::{Error, Result};

const APT_CACHE: Program = Program { name: "apt-cache", package: "apt" };
const DPKG_DEB: Program = Program { name: "dpkg-deb", package: "dpkg" };

/// Whether the host has an apt that can check Debian's signatures.
pub(super) fn is_usable() -> bool {
    [APT_GET, APT_CACHE, DPKG_DEB].iter().all(|program| program.find().is_ok())
        && mirror::has_keyring()
}

pub(crate) struct Apt {
    state: Scratch,
}

impl Apt {
    /// Fetches the package lists.
    pub(super) fn update(mirror: &Mirror, task: &Task) -> Result<Self> {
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
        let sources = mirror.sources().join("\n");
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

    /// The paragraph that describes the newest `package`.
    pub fn show(&self, package: &str) -> Result<String> {
        program::output(&mut self.command(APT_CACHE, &["--no-all-versions", "show", package])?)
    }

    pub fn extract(&self, package: &str, target: &Path, task: &Task) -> Result<()> {
        program::run(self.command(APT_GET, &["download", package])?, task)?;
        let prefix = format!("{package}_");
        let deb = (fs::read_dir(self.state.path()).at("read", self.state.path())?.flatten())
            .find(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
            .ok_or_else(|| Error::Host(format!("apt-get did not download {package}")))?;
        task.detail(&format!("Unpacking {package}"));
        program::output(DPKG_DEB.command()?.arg("--extract").arg(deb.path()).arg(target))?;
        Ok(())
    }
}
