//! The default image on a host that cannot run mmdebstrap. A small Debian is booted, and
//! mmdebstrap gets the same options in there, so the result bears no trace of that VM.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitStatus;

use url::{Position, Url};

use super::mirror::Mirror;
use super::{SUITE, base};
use crate::error::At;
use crate::progress::Task;
use crate::{Cache, Error, Image, Kernel, KernelRef, Result, program};

/// Boots the VMs that a [`Cache`] needs. `clawk-vmm`'s providers are these.
pub trait Installer: Send + Sync {
    /// Starts a VM that shares nothing and reaches nothing. It ends when it is dropped.
    fn boot(&self, cache: &Cache, image: Image, kernel: Kernel) -> io::Result<Box<dyn Guest>>;
}

/// What an [`Installer`] has booted.
pub trait Guest {
    /// Lets it reach these hosts, each perhaps with a port.
    fn allow(&self, hosts: &[&str]) -> io::Result<()>;

    /// Runs `env` with these `words` as root. `log` gets each line of its stderr, as sanitized text.
    fn run(
        &self,
        words: &[&str],
        output: &mut (dyn Write + Send),
        log: &mut dyn FnMut(&str),
    ) -> io::Result<ExitStatus>;
}

/// Writes the installed system as `tar`, which lies in a scratch folder.
pub(super) fn install(cache: &Cache, package_options: &[&str], tar: &Path) -> Result<()> {
    let installer = cache.installer().ok_or_else(|| {
        Error::Host("the default image is made in a VM here, which `Vm::builder` sees to".into())
    })?;
    let kernel = cache.kernel(&KernelRef::Default)?;
    let known = if base::chosen().is_some() { None } else { Mirror::of_host()? };
    let image = match &known {
        Some(mirror) => base::unpack(cache, mirror, &tar.with_file_name("base"))?,
        None => base::image(cache)?,
    };
    let title = "Installing Debian for the default image, in a VM";
    let task = Task::start(&*cache.progress, title, None);
    let guest = installer.boot(cache, image, kernel).map_err(failed)?;
    let mirror = match known {
        Some(mirror) => allow(&*guest, mirror.addresses()).map(|()| mirror)?,
        None => add_mmdebstrap(&*guest, &task)?,
    };
    let sources = mirror.sources();
    let options = ["mmdebstrap", "--mode=root", "--verbose", "--format=tar"];
    let mut words = [&options, package_options, &[SUITE, "-"]].concat();
    words.extend(sources.iter().map(String::as_str));
    run(&*guest, &words, &mut File::create(tar).at("create", tar)?, &task)
}

fn allow<'a>(guest: &dyn Guest, addresses: impl Iterator<Item = &'a str>) -> Result<()> {
    let hosts: Vec<_> = addresses.filter_map(authority).collect();
    guest.allow(&hosts.iter().map(String::as_str).collect::<Vec<_>>()).map_err(failed)
}

/// Installs it with the base image's own apt, and returns the mirror that this uses.
fn add_mmdebstrap(guest: &dyn Guest, task: &Task) -> Result<Mirror> {
    let ask = |words: &[&str]| {
        let mut text = Vec::new();
        run(guest, words, &mut text, task).map(|()| String::from_utf8_lossy(&text).into_owned())
    };
    let sources =
        ask(&["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"])?;
    allow(guest, sources.lines())?;
    ask(&["apt-get", "update", "--error-on=any"])?;
    ask(&["apt-get", "install", "--yes", "--no-install-recommends", "mmdebstrap"])?;

    let targets = ask(&["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)"])?;
    // A list of mirrors would be looked for on the host.
    let targets: Vec<_> = targets.lines().filter(|line| !line.contains("file:")).collect();
    Mirror::from_targets(&targets.join("\n"))
        .ok_or_else(|| Error::Host("the apt of the base image has no Debian mirror".into()))
}

fn run(
    guest: &dyn Guest,
    words: &[&str],
    output: &mut (dyn Write + Send),
    task: &Task,
) -> Result<()> {
    let settings = ["DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "TMPDIR=/var/tmp"];
    let mut tail = VecDeque::new();
    let mut log = |line: &str| program::note(line, task, &mut tail);
    let status = guest.run(&[&settings, words].concat(), output, &mut log).map_err(failed)?;
    program::check(Path::new(words[0]), status, &Vec::from(tail).join("\n"))
}

fn failed(cause: io::Error) -> Error {
    Error::Host(format!("cannot make the default image in a VM: {cause}"))
}

/// The host and port of a web address.
fn authority(address: &str) -> Option<String> {
    let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url[Position::BeforeHost..Position::AfterPort].into())
}
