//! The default image on a host that cannot run mmdebstrap. Debian's public image is booted, and
//! mmdebstrap gets the same options in there, so the result bears no trace of that VM.

use std::collections::VecDeque;
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitStatus;

use url::{Position, Url};

use super::mirror::Mirror;
use super::{HAS_DEBIANS_TOOLS, SUITE};
use crate::error::At;
use crate::progress::Task;
use crate::{Cache, Error, Image, ImageRef, Kernel, KernelRef, Progress, Result, program};

/// Names another Debian image to boot, such as a company's copy with its own mirror.
const BASE_VARIABLE: &str = "CLAWK_BASE_IMAGE";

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

/// The image to boot, if this host is to go that way.
pub(super) fn base() -> Option<String> {
    let chosen = env::var(BASE_VARIABLE).ok().filter(|name| !name.is_empty());
    chosen.or_else(|| (!HAS_DEBIANS_TOOLS).then(|| format!("debian:{SUITE}-slim")))
}

pub(super) fn install(
    cache: &Cache,
    base: &str,
    package_options: &[&str],
    tar: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    let installer = cache.installer().ok_or_else(|| {
        Error::Host("the default image is made in a VM here: use `Cache::with_installer`".into())
    })?;
    let base = match base.parse()? {
        ImageRef::Default => {
            return Err(Error::Host(format!("{BASE_VARIABLE} cannot be `default`")));
        }
        base => base,
    };
    let image = cache.image(&base)?;
    let kernel = cache.kernel(&KernelRef::Default)?;
    let task = Task::start(progress, "Installing Debian for the default image, in a VM", None);
    let guest = installer.boot(cache, image, kernel).map_err(failed)?;
    let run = |words: &[&str], output: &mut (dyn Write + Send)| run(&*guest, words, output, &task);
    let ask = |words: &[&str]| {
        let mut text = Vec::new();
        run(words, &mut text).map(|()| String::from_utf8_lossy(&text).into_owned())
    };

    let sources =
        ask(&["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"])?;
    let hosts: Vec<_> = sources.lines().filter_map(authority).collect();
    guest.allow(&hosts.iter().map(String::as_str).collect::<Vec<_>>()).map_err(failed)?;
    ask(&["apt-get", "update", "--error-on=any"])?;
    ask(&["apt-get", "install", "--yes", "--no-install-recommends", "mmdebstrap"])?;

    let targets = ask(&["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)"])?;
    // A list of mirrors would be looked for on the host.
    let targets: Vec<_> = targets.lines().filter(|line| !line.contains("file:")).collect();
    let mirror = Mirror::from_targets(&targets.join("\n"))
        .ok_or_else(|| Error::Host(format!("the apt of {base} has no Debian mirror")))?;
    let sources = mirror.sources();
    let options = ["mmdebstrap", "--mode=root", "--verbose", "--format=tar"];
    let mut words = [&options, package_options, &[SUITE, "-"]].concat();
    words.extend(sources.iter().map(String::as_str));
    run(&words, &mut File::create(tar).at("create", tar)?)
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
