//! Runners' programs: fetched into the cache, and linked into the folder that guests see.
//!
//! ```text
//! CACHE/runners/NAME/VERSION/   one unpacked release
//! CACHE/runners/NAME/newest     its version; the file's age is that of the last look for a newer
//! HOME/runners/NAME/VERSION/    the same files
//! ```

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error, Runner};
use clawk_message::Context;

use super::npm::{Registry, Release};
use crate::policy::Registries;
use crate::store::{Home, PROGRAMS, PROGRAMS_IN_GUEST};

const UPDATE_INTERVAL: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The long-term release that a runner gets when the image's Node is too old.
const NODE_MAJOR: u32 = 24;
/// What pi's bundle loads from beside itself.
const PI_EXTERNALS: [&str; 4] = ["jiti", "typebox", "quickjs-wasi", "@silvia-odwyer/photon-node"];
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };

/// Something to install.
#[derive(Clone, Copy)]
pub(super) enum Package {
    Runner { runner: Runner, musl: bool },
    Node,
}

impl Package {
    fn name(self) -> String {
        match self {
            Self::Runner { runner: runner @ (Runner::Claude | Runner::Opencode), musl: true } => {
                format!("{runner}-musl")
            }
            Self::Runner { runner, .. } => runner.to_string(),
            Self::Node => "node".into(),
        }
    }

    fn newest(self, registry: &Registry<'_>) -> Result<Release, Error> {
        let Self::Runner { runner, musl } = self else {
            return registry.newest(&format!("node-linux-{ARCH}"), NODE_MAJOR);
        };
        let libc = if musl { "-musl" } else { "" };
        let (package, variant) = match runner {
            Runner::Claude => (
                "@anthropic-ai/claude-code",
                format!("@anthropic-ai/claude-code-linux-{ARCH}{libc}"),
            ),
            Runner::Codex => ("@openai/codex", format!("@openai/codex-linux-{ARCH}")),
            Runner::Opencode => ("opencode-ai", format!("opencode-linux-{ARCH}{libc}")),
            Runner::Pi => return registry.release("@earendil-works/pi-coding-agent", "latest"),
        };
        registry.variant(&registry.release(package, "latest")?, &variant)
    }

    fn unpack(
        self,
        registry: &Registry<'_>,
        release: &Release,
        folder: &Path,
    ) -> Result<(), Error> {
        registry.unpack(release, folder)?;
        match self {
            Self::Runner { runner: Runner::Pi, .. } => {
                let externals = release
                    .dependencies
                    .iter()
                    .filter(|(name, _)| PI_EXTERNALS.contains(&name.as_str()));
                externals.into_iter().try_for_each(|(name, version)| {
                    let external =
                        registry.release(name, version.trim_start_matches(['^', '~']))?;
                    registry.unpack(&external, &folder.join("node_modules").join(name))
                })
            }
            // Thousands of files that only a compiler reads.
            Self::Node => fs::remove_dir_all(folder.join("include")).or(Ok(())),
            Self::Runner { .. } => Ok(()),
        }
    }

    /// Returns the version in the cache. That is the registry's newest, unless one was looked for
    /// within `max_age`, or the look fails and the caller is told so.
    pub(super) fn fetch(self, home: &Home, max_age: Option<Duration>) -> Result<String, Error> {
        let versions = home.cache.path().join(PROGRAMS).join(self.name());
        let pointer = versions.join("newest");
        let cached = || {
            fs::read_to_string(&pointer)
                .ok()
                .filter(|version| !version.is_empty() && versions.join(version).is_dir())
        };
        let age = || fs::metadata(&pointer).and_then(|file| file.modified()).ok()?.elapsed().ok();
        let fresh = || cached().filter(|_| age() < Some(max_age.unwrap_or(UPDATE_INTERVAL)));
        if let Some(version) = fresh() {
            return Ok(version);
        }
        let update = || {
            let _lock = lock(&versions).context(format_args!("write to {}", versions.display()))?;
            fresh().map_or_else(|| self.update(home, &versions), Ok)
        };
        update().or_else(|error| {
            let Some(version) = cached().filter(|_| max_age.is_none()) else { return Err(error) };
            home.notice(format_args!(
                "using {} {version}, since looking for a newer one failed: {error}",
                self.name()
            ));
            let _ =
                File::open(&pointer).and_then(|pointer| pointer.set_modified(SystemTime::now()));
            Ok(version)
        })
    }

    fn update(self, home: &Home, versions: &Path) -> Result<String, Error> {
        let registries = Registries::of(home)?;
        let url = registries.npm().ok_or_else(|| {
            Error::new(Code::Unsupported, "no npm registry is known").hint(
                "install npm or run `clawk doctor --fix`, then `clawk policy refresh default`",
            )
        })?;
        let registry = Registry { cache: &home.cache, url };
        let release = self.newest(&registry)?;
        let version = format!(
            "v{}",
            release.version.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
        );
        if !versions.join(&version).exists() {
            let draft = versions.join("draft");
            let _ = fs::remove_dir_all(&draft);
            self.unpack(&registry, &release, &draft)?;
            publish(&draft, &versions.join(&version)).context("store a runner")?;
        }
        fs::write(versions.join("newest"), &version).context("store a runner")?;
        remove_old(versions, &version, 0);
        Ok(version)
    }

    /// Returns its folder as guests see it.
    pub(super) fn install(self, home: &Home) -> Result<PathBuf, Error> {
        let name = self.name();
        let version = self.fetch(home, None)?;
        let versions = home.private_folder(PROGRAMS)?.join(&name);
        let copy = || -> io::Result<()> {
            let _lock = lock(&versions)?;
            let draft = versions.join("draft");
            if !versions.join(&version).exists() {
                let _ = fs::remove_dir_all(&draft);
                link_tree(&home.cache.path().join(PROGRAMS).join(&name).join(&version), &draft)?;
                publish(&draft, &versions.join(&version))?;
                // An agent may still be running from the one before.
                remove_old(&versions, &version, 1);
            }
            Ok(())
        };
        copy().context(format_args!("install {name} in {}", versions.display()))?;
        Ok([PROGRAMS_IN_GUEST, &name, &version].iter().collect())
    }
}

fn lock(versions: &Path) -> io::Result<File> {
    fs::create_dir_all(versions)?;
    File::open(versions).and_then(|folder| folder.lock().map(|()| folder))
}

fn publish(draft: &Path, place: &Path) -> io::Result<()> {
    fs::set_permissions(draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, place)
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        entry.and_then(|entry| link_tree(&entry.path(), &to.join(entry.file_name())))
    })
}

/// Removes the versions other than `current`, but for the `spared` newest.
fn remove_old(versions: &Path, current: &str, spared: usize) {
    let entries = fs::read_dir(versions).into_iter().flatten().flatten();
    let mut old: Vec<_> =
        entries.filter(|entry| entry.path().is_dir() && entry.file_name() != current).collect();
    old.sort_by_key(|entry| entry.metadata().and_then(|folder| folder.modified()).ok());
    old.iter().rev().skip(spared).for_each(|entry| drop(fs::remove_dir_all(entry.path())));
}

/// Puts its newest release for glibc images in the cache, with the Node that it may need, and
/// returns its version.
pub(crate) fn update(home: &Home, runner: Runner) -> Result<String, Error> {
    if runner == Runner::Pi {
        Package::Node.fetch(home, Some(Duration::ZERO))?;
    }
    Package::Runner { runner, musl: false }.fetch(home, Some(Duration::ZERO))
}
