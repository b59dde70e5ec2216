//! The registries of an image's package clients. `fetches.sh` has each fetch something, in a VM that
//! shares nothing, and the network shows which hosts that takes.
//!
//! What our own toolchains ask for is allowed. What another image asks for is approved once, and so
//! is a host on which anyone can publish.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime};

use clawk_api::{Answer, Error, Question};
use clawk_config::RuleSet;
use clawk_image::stack::{self, Stack};
use clawk_vmm::{Builder, CredentialProxy, Image, ImageRef, Rule, Vm};
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::reach::{let_through, refused_hosts};
use crate::error::vm_error;
use crate::policy::{Compiler, Plan, Registries, is_rentable};
use crate::store::{Home, Stored};
use crate::sys;

const SCRIPT: &str = include_str!("fetches.sh");
/// The default policy knows of the first three in our own image.
const PACKAGE_CLIENTS: [&str; 10] =
    ["apt-get", "pip3", "npm", "apk", "yarn", "go", "cargo", "rustup", "mvn", "bundle"];
const CONTAINER_CLIENTS: [&str; 2] = ["dockerd", "podman"];
/// An index, a login and a download can each be on a host of its own.
const MAX_ROUNDS: usize = 3;
const MAX_HOSTS: usize = 24;
const TIMEOUT: Duration = Duration::from_secs(180);

/// What a home knows of its images.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ImageHosts {
    /// By their ids.
    images: BTreeMap<String, Wanted>,
    approved: BTreeSet<String>,
    declined: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Wanted {
    allowed: BTreeSet<String>,
    needs_approval: BTreeSet<String>,
    /// How often its clients have been run.
    rounds: usize,
}

impl Stored for ImageHosts {
    const FILE: &str = "image-hosts.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

struct Survey<'a> {
    home: &'a Home,
    image: &'a Image,
    is_ours: bool,
    machine: &'a dyn Fn() -> Builder,
    plan: Plan,
}

impl ImageHosts {
    /// The hosts that `image` may reach as part of the default policy, if `plan` uses that.
    pub(crate) fn of(
        home: &Home,
        image: &Image,
        is_ours: bool,
        machine: &dyn Fn() -> Builder,
        plan: &Plan,
    ) -> Result<Vec<Rule>, Error> {
        let is_built_in = home.policy(RuleSet::DEFAULT)?.is_none();
        let Some(plan) = plan.reduced_to_default().filter(|_| is_built_in) else {
            return Ok(Vec::new());
        };
        let survey = Survey { home, image, is_ours, machine, plan };
        let mut known = Self::load(home.path())?.unwrap_or_default();
        let stores = Registries::of(home)?.stores().clone();
        known.settle(home, "Your package registries send downloads to", &stores)?;
        let mut wanted = known.images.get(image.id()).cloned().unwrap_or_default();
        let before = wanted.clone();
        let is_default = home.cache.cached_image(&ImageRef::Default).as_ref() == Some(image);
        // Without an approval, nothing that another image asks for could be allowed.
        let may_survey = is_ours
            || home.caller().approves
            || home.caller().has_terminal
            || !known.approved.is_empty();
        loop {
            known.settle(home, "The image's package clients ask for", &wanted.needs_approval)?;
            let is_open = wanted.needs_approval.is_subset(&known.approved);
            if is_default || !may_survey || !is_open || wanted.rounds >= MAX_ROUNDS {
                break;
            }
            survey.round(&mut wanted)?;
        }
        if wanted != before {
            Self::update(home, |all| _ = all.images.insert(image.id().into(), wanted.clone()))?;
        }
        let approved =
            wanted.needs_approval.union(&stores).filter(|host| known.approved.contains(*host));
        Ok(wanted.allowed.iter().chain(approved).filter_map(|host| host.parse().ok()).collect())
    }

    /// Has the images' clients asked again, and the user too about what they have declined.
    pub(crate) fn forget(home: &Home) -> Result<(), Error> {
        Self::update(home, |all| {
            all.images.clear();
            all.declined.clear();
        })
    }

    fn update(home: &Home, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let _lock = home.lock()?;
        let mut all = Self::load(home.path())?.unwrap_or_default();
        change(&mut all);
        all.store(home.path())
    }

    /// Asks about those of `hosts` that the user has not decided on.
    fn settle(&mut self, home: &Home, lead: &str, hosts: &BTreeSet<String>) -> Result<(), Error> {
        let is_new =
            |host: &&String| !self.approved.contains(*host) && !self.declined.contains(*host);
        let new: Vec<String> = hosts.iter().filter(is_new).cloned().collect();
        if new.is_empty() {
            return Ok(());
        }
        let list = new.join(" ");
        let caveat = if new.iter().any(|it| is_rentable(it)) {
            ", where anyone can store files"
        } else {
            ""
        };
        let question = format!("{lead} {list}{caveat}. Allow that from now on?");
        let Some(answer) = home.call.ask(Question::Confirm(question)) else {
            if home.is_first_time(&crate::digest::short(&list)) {
                home.notice(format_args!("{lead} {list}{caveat}. That stays blocked until you run `clawk network allow --always {list}`."));
            }
            return Ok(());
        };
        if home.caller().approves {
            home.notice(format_args!("{lead} {list}{caveat}; approved by --yes"));
        }
        let note = |all: &mut Self| {
            let decided = if answer == Answer::Yes { &mut all.approved } else { &mut all.declined };
            decided.extend(new.clone());
        };
        note(self);
        Self::update(home, note)
    }
}

impl Survey<'_> {
    /// Adds what the clients ask for once they have what is wanted already.
    fn round(&self, wanted: &mut Wanted) -> Result<(), Error> {
        let (packages, containers) = self.clients()?;
        let before = wanted.needs_approval.len();
        if !packages.is_empty() || !containers.is_empty() {
            let task = "Asking the image's package clients for their registries";
            clawk_image::report(&self.home.cache, task, || {
                let vm = self.boot(wanted)?;
                for host in self.fetch(&vm, &packages, false) {
                    let is_safe = self.is_ours && !is_rentable(&host);
                    if is_safe { &mut wanted.allowed } else { &mut wanted.needs_approval }
                        .insert(host);
                }
                wanted.needs_approval.extend(self.fetch(&vm, &containers, true));
                Ok::<_, Error>(())
            })?;
        }
        let is_done = self.is_ours || wanted.needs_approval.len() == before;
        wanted.rounds = if is_done { MAX_ROUNDS } else { wanted.rounds + 1 };
        Ok(())
    }

    /// The package clients and the container clients that the image has.
    fn clients(&self) -> Result<(Vec<&'static str>, Vec<&'static str>), Error> {
        let stack = Stack::of(&self.home.cache, self.image).map_err(vm_error)?;
        let view = stack.view().map_err(vm_error)?;
        let files: &dyn Files = &view;
        let env = stack::settings_of(self.image).env;
        let own =
            env.iter().filter_map(|entry| entry.strip_prefix("PATH=")).flat_map(|it| it.split(':'));
        let folders: Vec<_> =
            own.chain(["/usr/local/bin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"]).collect();
        let has = |name: &&str| {
            let paths =
                folders.iter().map(|folder| files.resolve(&[], &format!("{folder}/{name}")));
            paths.flatten().any(|path| files.header(&path).is_some())
        };
        let packages = PACKAGE_CLIENTS.into_iter().skip(if self.is_ours { 3 } else { 0 });
        Ok((packages.filter(has).collect(), CONTAINER_CLIENTS.into_iter().filter(has).collect()))
    }

    fn boot(&self, wanted: &Wanted) -> Result<Vm, Error> {
        let mut plan = self.plan.clone();
        let approved = wanted.needs_approval.iter().filter_map(|host| host.parse::<Rule>().ok());
        plan.tiers.first_mut().into_iter().for_each(|tier| tier.allow.extend(approved.clone()));
        let builder = (self.machine)().prepared_image(self.image.clone()).confine(sys::CONFINES);
        let builder = Registries::of(self.home)?.guest_files().fold(builder, Builder::file);
        let vm = builder.policy(Compiler::default().compile(&plan)?).boot().map_err(vm_error)?;
        let certificates = clawk_vmm::host_certificates();
        if !certificates.is_empty() {
            vm.set_credential_proxy(CredentialProxy::default().trust(certificates))
                .map_err(vm_error)?;
        }
        Ok(vm)
    }

    /// The hosts that `clients` ask for, beyond those that are allowed.
    fn fetch(&self, vm: &Vm, clients: &[&str], as_root: bool) -> Vec<String> {
        if clients.is_empty() {
            return Vec::new();
        }
        let run = || {
            let mut command = vm.command("/bin/sh");
            command.args(["-c", SCRIPT, "clawk"]).args(clients);
            if as_root {
                command.as_root();
            }
            let (running, done) = mpsc::channel::<()>();
            thread::scope(|scope| {
                scope.spawn(move || {
                    if done.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                        vm.kill();
                    }
                });
                let _ = command
                    .stdin(clawk_vmm::Stdio::null())
                    .stdout(clawk_vmm::Stdio::null())
                    .stderr(clawk_vmm::Stdio::null())
                    .status();
                drop(running);
            });
        };
        let mut hosts = if self.is_ours {
            let_through(vm, run).1
        } else {
            let began = SystemTime::now();
            run();
            refused_hosts(vm, began)
        };
        hosts.sort();
        hosts.dedup();
        hosts.truncate(MAX_HOSTS);
        hosts
    }
}
