//! The package registries that the default policy allows. They are discovered, by asking the
//! host's package clients and those of an untouched default image, so a company's mirror works.

mod clients;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::time::{Duration, SystemTime};

use clawk_api::{Caller, Error};
use clawk_vmm::{
    ByteSize, Cache, GuestFile, Image, ImageRef, Kernel, KernelRef, Provider, Rule, Vm,
};
use serde::{Deserialize, Serialize};

use crate::digest;
use crate::store::{Home, Stored};

/// How soon to ask again when an index could not be reached.
const RETRY: Duration = Duration::from_secs(60 * 60);
/// The host's clients are asked again when one of these has changed. `~` is the user's home.
const SETTINGS: [&str; 12] = [
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d",
    "/etc/pip.conf",
    "~/.config/pip/pip.conf",
    "~/.pip/pip.conf",
    "/etc/npmrc",
    "~/.npmrc",
    "~/.config/go/env",
    "~/Library/Application Support/go/env",
    "~/Library/Application Support/pip/pip.conf",
    "~/.cargo/config.toml",
    "~/.cargo/registry/index",
];
const VARIABLES: [&str; 9] = [
    "APT_CONFIG",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_CONFIG_FILE",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "GOPROXY",
    "GOSUMDB",
    "CARGO_HOME",
];

const MIRROR_VARIABLES: [(&str, &str); 4] = [
    ("pip.conf", "PIP_CONFIG_FILE"),
    ("uv.toml", "UV_CONFIG_FILE"),
    (".npmrc", "NPM_CONFIG_GLOBALCONFIG"),
    ("go/env", "GOENV"),
];

/// Whether anyone can put files on `host`, and so receive what a guest sends there. Such a store
/// tells its tenants apart by the path alone.
pub(crate) fn is_rentable(host: &str) -> bool {
    let name = host.split(':').next().unwrap_or_default();
    let is_s3 = name.ends_with(".amazonaws.com")
        && name.split('.').next().is_some_and(|it| it == "s3" || it.starts_with("s3-"));
    is_s3 || name == "storage.googleapis.com"
}

/// What some package clients are set to use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registries {
    /// The indexes, and the download hosts that they point to.
    hosts: BTreeSet<String>,
    /// Download hosts on which anyone can rent room, so that they need the user's approval.
    #[serde(default)]
    stores: BTreeSet<String>,
    /// The npm registry's URL.
    npm: Option<String>,
    /// Each path in the guest, with the text that points a client there at the same mirror.
    mirrors: Vec<(String, String)>,
    /// Since when some part has been missing.
    incomplete: Option<SystemTime>,
}

impl Stored for Registries {
    const FILE: &str = "registries.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Registries {
    /// On a remote, the folder of the home that has those of the user's own machine.
    pub(crate) const OF_OWNER: &str = "owner";

    /// What a remote is told. It may not reach this machine's mirrors, so its guests are not set to them.
    pub(crate) fn for_remote(self) -> Self {
        Self { hosts: self.hosts, npm: self.npm, ..Self::default() }
    }

    /// What was last [discovered](Self::discover) for `home`.
    pub fn of(home: &Home) -> Result<Self, Error> {
        Ok(Self::load(home.path()).ok().flatten().unwrap_or_default())
    }

    /// Asks the clients, unless the cache has their answers and `again` is false. The default
    /// image is asked only if it has been fetched, in a VM on `provider`.
    pub fn discover(home: &Home, provider: Provider, again: bool) -> Result<Self, Error> {
        Self::gather(home, provider, &|found| !again && !found.is_due())
    }

    /// Like [`discover`](Self::discover), but takes any answer that the cache has, and says whether
    /// one of those is due to be asked for again.
    pub fn adopt(home: &Home, provider: Provider) -> Result<bool, Error> {
        let is_due = Cell::new(false);
        Self::gather(home, provider, &|found| {
            is_due.set(is_due.get() || found.is_due());
            true
        })?;
        Ok(is_due.get())
    }

    fn is_due(&self) -> bool {
        self.incomplete.is_some_and(|since| !since.elapsed().is_ok_and(|age| age < RETRY))
    }

    fn gather(
        home: &Home,
        provider: Provider,
        is_good: &dyn Fn(&Self) -> bool,
    ) -> Result<Self, Error> {
        let cache = &home.cache;
        // A pod has no package clients.
        let mut found = match &home.hosting {
            Some(hosting) if hosting.is_for_one => Self::default(),
            _ => Self::cached(cache, &settings_key(home.caller()), is_good, || {
                clients::ask_host(home)
            }),
        };
        if let Some(image) = cache.cached_image(&ImageRef::default()) {
            let ask = || {
                let kernel = cache.cached_kernel(&KernelRef::Default);
                let asked =
                    kernel.and_then(|kernel| ask_image(cache, provider, &image, kernel).ok());
                asked.unwrap_or(Self { incomplete: Some(SystemTime::now()), ..Self::default() })
            };
            // A container's image has the answer, since each pod starts with an empty cache.
            let packaged = Self::load(image.folder()).ok().flatten();
            let own = packaged.unwrap_or_else(|| Self::cached(cache, image.id(), is_good, ask));
            found.hosts.extend(own.hosts);
            found.stores.extend(own.stores);
            found.npm = found.npm.or(own.npm);
        }
        if let Ok(Some(owners)) = Self::load(&home.path().join(Self::OF_OWNER)) {
            found.hosts.extend(owners.hosts);
            found.npm = found.npm.or(owners.npm);
        }
        if Self::of(home)? != found {
            let _lock = home.lock()?;
            found.store(home.path())?;
        }
        Ok(found)
    }

    /// A cache that cannot be written only costs time.
    fn cached(
        cache: &Cache,
        key: &str,
        is_good: &dyn Fn(&Self) -> bool,
        ask: impl FnOnce() -> Self,
    ) -> Self {
        let folder = cache.path().join("registries").join(key);
        let stored = || Self::load(&folder).ok().flatten().filter(is_good);
        stored().unwrap_or_else(|| {
            let lock = || -> io::Result<File> {
                fs::create_dir_all(&folder)?;
                File::open(&folder).and_then(|folder| folder.lock().map(|()| folder))
            };
            let _lock = lock();
            stored().unwrap_or_else(|| {
                let found =
                    clawk_image::report(cache, "Asking package clients for their registries", ask);
                let _ = found.store(&folder);
                found
            })
        })
    }

    /// Whether some index could not be reached, so that its download hosts may be missing.
    pub fn is_incomplete(&self) -> bool {
        self.incomplete.is_some()
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = Rule> {
        self.hosts.iter().filter_map(|host| host.parse().ok())
    }

    pub(crate) fn stores(&self) -> &BTreeSet<String> {
        &self.stores
    }

    /// For a build, whose image must not get the host's settings: each variable that names a client's
    /// file of settings, with that file's text.
    pub(crate) fn mirror_variables(&self) -> Vec<(&'static str, String)> {
        let variable = |(path, text): &(String, String)| {
            let (_, name) = MIRROR_VARIABLES.iter().find(|(end, _)| path.ends_with(end))?;
            Some((*name, text.clone()))
        };
        self.mirrors.iter().filter_map(variable).collect()
    }

    pub(crate) fn npm(&self) -> Option<&str> {
        self.npm.as_deref()
    }

    /// The settings that make the guest's clients use the host's mirrors.
    pub(crate) fn guest_files(&self) -> impl Iterator<Item = GuestFile> {
        self.mirrors.iter().map(|(path, text)| GuestFile::new(path, &**text).keep_existing(true))
    }
}

fn settings_key(caller: &Caller) -> String {
    let home = caller.user_home.clone().unwrap_or_default();
    let changed = SETTINGS.map(|path| {
        let path = path.strip_prefix("~/").map_or(path.into(), |path| home.join(path));
        fs::metadata(path).and_then(|file| file.modified()).ok()
    });
    digest::short(format!("{changed:?} {:?}", VARIABLES.map(|name| caller.variable(name))))
}

fn ask_image(
    cache: &Cache,
    provider: Provider,
    image: &Image,
    kernel: Kernel,
) -> Result<Registries, clawk_vmm::Error> {
    let machine = Vm::builder().cache(cache.clone()).provider(provider).memory(ByteSize::gib(1));
    let machine = machine.leave_templates(false);
    let vm = machine.prepared_image(image.clone()).prepared_kernel(kernel).boot()?;
    Ok(clients::ask(cache, &|args| vm.command("env").args(args).output().ok()))
}
