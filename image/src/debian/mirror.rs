//! Finds out where, and how, this host reaches Debian's archive.

use std::fs;
use std::path::Path;

use super::{APT_GET, MMDEBSTRAP, SUITE, base, sources};
use crate::program::{self, Program};
use crate::scratch::Scratch;
use crate::{Cache, Error, Result, disk};

/// Names a mirror, in place of the one that the host uses.
pub(super) const VARIABLE: &str = "CLAWK_DEBIAN_MIRROR";
const APT_CONFIG: Program = Program { name: "apt-config", package: "apt" };
/// The image has it at the same path.
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The release is signed by its own key and by that of the one before. Ubuntu 22.04's keyring is
/// older than both.
pub(super) fn has_keyring() -> bool {
    let has_key = |suite| {
        Path::new(KEYRING).with_file_name(format!("debian-archive-{suite}-automatic.gpg")).exists()
    };
    Path::new(KEYRING).exists() && [SUITE, "bookworm"].into_iter().any(has_key)
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mirror {
    main: String,
    security: Option<String>,
}

impl Mirror {
    /// The host's, or else the one that Debian's own image uses.
    pub fn find(cache: &Cache) -> Result<Self> {
        if let Some(mirror) = Self::of_host()? {
            return Ok(mirror);
        }
        let image = base::image(cache)?;
        Self::from_files(|path| disk::read_text(image.disk(), path)).ok_or_else(|| {
            Error::Host(format!("the base image names no Debian mirror: set {VARIABLE} to one"))
        })
    }

    /// The one that the user has named, that the host's apt uses, or that mmdebstrap would use.
    pub fn of_host() -> Result<Option<Self>> {
        if let Some(address) = std::env::var(VARIABLE).ok().filter(|value| !value.is_empty()) {
            let main = web_address(address.trim()).filter(|it| !it.contains(char::is_whitespace));
            let main = main.ok_or_else(|| {
                Error::Host(format!("{VARIABLE} must be an http:// or https:// address"))
            })?;
            return Ok(Some(Self { main, security: None }));
        }
        let read = |path: &str| fs::read_to_string(path).ok();
        let is_debian =
            read("/etc/os-release").is_some_and(|it| it.lines().any(|it| it == "ID=debian"));
        let of_files = || Self::from_files(read).filter(|_| is_debian);
        Ok(Self::of_apt().or_else(of_files).or_else(Self::of_mmdebstrap))
    }

    pub fn main(&self) -> &str {
        &self.main
    }

    fn of_apt() -> Option<Self> {
        let mut command = APT_GET.command().ok()?;
        command.args(["indextargets", "--format", "$(LABEL) $(REPO_URI)", "Origin: Debian"]);
        Self::from_targets(&program::output(&mut command).ok()?)
    }

    fn of_mmdebstrap() -> Option<Self> {
        let mut command = MMDEBSTRAP.command().ok()?;
        let scratch = Scratch::for_programs().ok()?;
        command.args(["--simulate", "--verbose", "--variant=custom", "--mode=chrootless"]);
        // From 1.4.1 on it refuses that mode to root, even in a simulation.
        command.arg("--skip=check/chrootless");
        command.arg(format!("--keyring={KEYRING}")).args([SUITE, "/dev/null"]);
        // The mirror is named even if it cannot be reached, and apt then says why.
        let log = command.env("TMPDIR", scratch.path()).output().ok()?.stderr;
        Self::from_log(&String::from_utf8_lossy(&log))
    }

    fn from_files(read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let texts = sources::FILES.into_iter().filter_map(read);
        let found: Vec<_> = texts.flat_map(|text| sources::addresses(&text)).collect();
        let first = |is_security| {
            let mut fitting =
                found.iter().filter(|(_, suite)| suite.ends_with("-security") == is_security);
            fitting.find_map(|(address, _)| web_address(address))
        };
        Some(Self { main: first(false)?, security: first(true) })
    }

    pub fn from_targets(targets: &str) -> Option<Self> {
        let labelled = |label| {
            targets.lines().filter_map(|line| line.strip_prefix(label)).find_map(web_address)
        };
        Some(Self { main: labelled("Debian ")?, security: labelled("Debian-Security ") })
    }

    /// Reads lines such as `Get:1 <address> trixie InRelease`.
    fn from_log(log: &str) -> Option<Self> {
        let serving = |suite: &str| {
            log.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, address, found, "InRelease", ..] if found == suite => web_address(address),
                _ => None,
            })
        };
        Some(Self { main: serving(SUITE)?, security: serving(&format!("{SUITE}-security")) })
    }

    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        [&self.main].into_iter().chain(&self.security).map(String::as_str)
    }

    /// The lines of a `sources.list`.
    pub fn sources(&self) -> Vec<String> {
        let line =
            |address, suffix| format!("deb [signed-by={KEYRING}] {address} {SUITE}{suffix} main");
        let security = self.security.as_ref().map(|address| line(address, "-security"));
        [line(&self.main, "")].into_iter().chain(security).collect()
    }
}

/// The address, if it also means something inside a guest. Debian's cloud images name a file that
/// lists mirrors (apt-transport-mirror(1)).
fn web_address(address: &str) -> Option<String> {
    let is_web = |address: &&str| address.starts_with("http://") || address.starts_with("https://");
    match address.strip_prefix("mirror+file:") {
        Some(list) => {
            let list = fs::read_to_string(list.trim_end_matches('/')).ok()?;
            list.lines()
                .filter_map(|line| line.split_whitespace().next())
                .find(is_web)
                .map(Into::into)
        }
        None => Some(address).filter(is_web).map(Into::into),
    }
}

/// The host's proxy, certificate and clock settings, as `apt.conf` lines. The rest of its
/// configuration stays out, since that has hooks which act on the host.
pub(super) fn apt_settings() -> Result<String> {
    let dump = program::output(APT_CONFIG.command()?.args(["dump", "Acquire"]))?;
    let is_wanted = |line: &&str| {
        let name = line.to_ascii_lowercase();
        let name = name.trim_start_matches("acquire::");
        ["http::", "https::", "check-", "force"].iter().any(|start| name.starts_with(start))
    };
    // Run by root, apt would otherwise download as a user that cannot enter a scratch folder.
    let ours = [r#"APT::Sandbox::User "root";"#, r#"Acquire::Retries "3";"#];
    let lines = dump.lines().filter(is_wanted).chain(ours);
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mirror(main: &str, security: Option<&str>) -> Option<Mirror> {
        Some(Mirror { main: main.into(), security: security.map(Into::into) })
    }

    #[test]
    fn the_hosts_debian_mirror_is_told_from_its_other_sources() {
        let targets = "Debian Backports http://backports.test/\nDebian cdrom://disc/\n\
                       Debian http://main.test/d/\nDebian-Security https://security.test/\n";
        let expected = mirror("http://main.test/d/", Some("https://security.test/"));
        assert_eq!(Mirror::from_targets(targets), expected);
        assert_eq!(Mirror::from_targets(""), None);
    }

    #[test]
    fn a_mirror_list_stands_for_its_first_address() {
        let list = tempfile::NamedTempFile::new().unwrap();
        fs::write(&list, "# Mirrors\nhttps://first.test/d\tpriority:1\nhttp://second.test\n")
            .unwrap();
        let targets = format!("Debian mirror+file:{}/\n", list.path().display());
        assert_eq!(Mirror::from_targets(&targets), mirror("https://first.test/d", None));
    }

    #[test]
    fn mmdebstrap_names_its_mirror_even_when_that_is_down() {
        let log = "I: running apt-get update...\n\
                   Get:1 http://security.test/s trixie-security InRelease [43.4 kB]\n\
                   Ign:2 http://main.test/d trixie InRelease\n";
        let expected = mirror("http://main.test/d", Some("http://security.test/s"));
        assert_eq!(Mirror::from_log(log), expected);
    }
}
