//! Runners' programs: fetched into the cache, and linked into the folder that guests see.
//!
//! ```text
//! CACHE/runners/NAME/VERSION/   one unpacked release
//! CACHE/runners/NAME/newest     its version; the file's age is that of the last look for a newer
//! HOME/runners/NAME/            the same files
//! HOME/runners/bin/NAME         its launcher
//! ```

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error};
use clawk_config::Unpack;
use clawk_message::Context;

use super::Definition;
use super::definition::built_in;
use super::npm::{Registry, Release};
use crate::digest;
use crate::policy::Registries;
use crate::store::{Home, PROGRAMS, PROGRAMS_IN_GUEST};

const UPDATE_INTERVAL: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The long-term release that a runner gets when the image's Node is too old.
const NODE_MAJOR: u32 = 24;
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
const NEWEST: &str = "newest";

/// Something to install.
#[derive(Clone, Copy)]
pub(super) enum Package<'a> {
    Runner { name: &'a str, npm: &'a str, unpack: &'a Unpack, musl: bool },
    Node,
}

impl<'a> Package<'a> {
    /// `None` unless it is the host that installs `runner`.
    pub(super) fn of(runner: &'a Definition, musl: bool) -> Option<Self> {
        let (npm, unpack) = runner.block.npm.as_deref().zip(runner.block.unpack.as_ref())?;
        let musl = musl && Self::has_musl_build(unpack);
        Some(Self::Runner { name: runner.name.name(), npm, unpack, musl })
    }

    pub(super) fn has_musl_build(unpack: &Unpack) -> bool {
        unpack.build.as_ref().is_some_and(|build| build.contains("musl}"))
    }

    /// All that it takes to run `runner` in a glibc image.
    fn all_of(runner: &'a Definition) -> Vec<Self> {
        let node = runner.block.unpack.as_ref().and_then(|it| it.node).map(|_| Self::Node);
        node.into_iter().chain(Self::of(runner, false)).collect()
    }

    /// The words that start `runner`, if guests have it already.
    pub(super) fn installed(runner: &'a Definition, home: &Home) -> Vec<PathBuf> {
        let program = |package: Self| {
            let newest = home.path().join(PROGRAMS).join(package.name()).join(NEWEST);
            Some(package.program(&fs::read_to_string(newest).ok()?))
        };
        let own = [false, true].into_iter().find_map(|musl| program(Self::of(runner, musl)?));
        let node = runner.block.unpack.as_ref().and_then(|it| it.node);
        let node = node.map(|_| program(Self::Node).unwrap_or("node".into()));
        own.map(|own| node.into_iter().chain([own]).collect()).unwrap_or_default()
    }

    /// A block of another's cannot put its package in the place of ours.
    fn name(self) -> String {
        let Self::Runner { name, npm, unpack, musl } = self else { return "node".into() };
        let is_ours = built_in(name)
            .is_some_and(|it| it.npm.as_deref() == Some(npm) && it.unpack.as_ref() == Some(unpack));
        let digest = digest::short(format!("{npm} {:?} {:?}", unpack.build, unpack.with));
        let name = if is_ours { name.into() } else { format!("{name}-{}", &digest[..12]) };
        if musl { name + "-musl" } else { name }
    }

    /// Its path as guests see it.
    fn program(self, version: &str) -> PathBuf {
        let program = match self {
            Self::Runner { unpack, .. } => {
                unpack.program.replace("{machine}", std::env::consts::ARCH)
            }
            Self::Node => "bin/node".into(),
        };
        [PROGRAMS_IN_GUEST, &self.name(), version, &program].iter().collect()
    }

    fn newest(self, registry: &Registry<'_>) -> Result<Release, Error> {
        let Self::Runner { npm, unpack, musl, .. } = self else {
            return registry.newest(&format!("node-linux-{ARCH}"), NODE_MAJOR);
        };
        let pinned = npm.rsplit_once('@').filter(|(package, _)| !package.is_empty());
        let (package, version) = pinned.unwrap_or((npm, "latest"));
        let release = registry.release(package, version)?;
        let Some(build) = &unpack.build else { return Ok(release) };
        let [joined, dashed] = if musl { ["musl", "-musl"] } else { ["", ""] };
        let build =
            build.replace("{arch}", ARCH).replace("{musl}", joined).replace("{-musl}", dashed);
        registry.variant(&release, &build)
    }

    fn unpack(
        self,
        registry: &Registry<'_>,
        release: &Release,
        folder: &Path,
    ) -> Result<(), Error> {
        registry.unpack(release, folder)?;
        let Self::Runner { unpack, .. } = self else {
            // Thousands of files that only a compiler reads.
            return fs::remove_dir_all(folder.join("include")).or(Ok(()));
        };
        for (name, version) in release.dependencies.iter().filter(|it| unpack.with.contains(it.0)) {
            let external = registry.release(name, version.trim_start_matches(['^', '~']))?;
            registry.unpack(&external, &folder.join("node_modules").join(name))?;
        }
        Ok(())
    }

    fn cached_version(self, home: &Home) -> Option<String> {
        let versions = home.cache.path().join(PROGRAMS).join(self.name());
        let version = fs::read_to_string(versions.join(NEWEST)).ok();
        version.filter(|version| !version.is_empty() && versions.join(version).is_dir())
    }

    /// Returns the version in the cache. That is the registry's newest, unless one was looked for
    /// within `max_age`, or the look fails and the caller is told so.
    pub(super) fn fetch(self, home: &Home, max_age: Option<Duration>) -> Result<String, Error> {
        let versions = home.cache.path().join(PROGRAMS).join(self.name());
        let pointer = versions.join(NEWEST);
        let cached = || self.cached_version(home);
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
        let url = super::npm::url_in(&registries)?;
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
        fs::write(versions.join(NEWEST), &version).context("store a runner")?;
        remove_old(versions, &version, 0);
        Ok(version)
    }

    /// Returns its program as guests see it.
    pub(super) fn install(self, home: &Home) -> Result<PathBuf, Error> {
        self.share(home, self.fetch(home, None)?)
    }

    fn share(self, home: &Home, version: String) -> Result<PathBuf, Error> {
        let name = self.name();
        let versions = home.private_folder(PROGRAMS)?.join(&name);
        let copy = || -> io::Result<()> {
            let _lock = lock(&versions)?;
            let draft = versions.join("draft");
            let _ = fs::remove_dir_all(&draft).or_else(|_| fs::remove_file(&draft));
            if !versions.join(&version).exists() {
                link_tree(&home.cache.path().join(PROGRAMS).join(&name).join(&version), &draft)?;
                publish(&draft, &versions.join(&version))?;
                // An agent may still be running from the one before.
                remove_old(&versions, &version, 1);
            }
            fs::write(&draft, &version).and_then(|()| fs::rename(draft, versions.join(NEWEST)))
        };
        copy().context(format_args!("install {name} in {}", versions.display()))?;
        Ok(self.program(&version))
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

/// Gives guests its newest release for glibc images, with the Node that it may need, and returns
/// its version.
pub(crate) fn update(home: &Home, runner: &Definition) -> Result<String, Error> {
    let versions =
        Package::all_of(runner).into_iter().map(|it| it.fetch(home, Some(Duration::ZERO)));
    let version = versions.collect::<Result<Vec<_>, _>>()?.pop().ok_or_else(|| {
        Error::new(
            Code::Unsupported,
            format!("{} is installed in each guest, not here", runner.name),
        )
        .hint("a new sandbox gets its newest release")
    })?;
    runner.share_if_cached(home)?;
    home.write_launchers().map(|()| version)
}

impl Definition {
    pub(crate) fn is_downloaded(&self, home: &Home) -> bool {
        self.block.unpack.is_none() || !Package::installed(self, home).is_empty()
    }

    /// Gives guests its build for glibc images.
    pub(crate) fn install_for_guests(&self, home: &Home) -> Result<(), Error> {
        Package::all_of(self).into_iter().try_for_each(|package| package.install(home).map(drop))
    }

    /// Gives guests what the cache has of it, and downloads nothing.
    pub(crate) fn share_if_cached(&self, home: &Home) -> Result<(), Error> {
        for package in Package::all_of(self).into_iter().rev() {
            let Some(version) = package.cached_version(home) else { break };
            package.share(home, version)?;
        }
        Ok(())
    }
}
