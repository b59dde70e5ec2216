//! What a start leaves for later, so that nobody waits for it. A process of its own does that, as
//! the caller that asked for the start.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clawk_api::{Call, Caller, Error};
use clawk_message::Context;
use clawk_vmm::{Cache, Image, Kernel, Provider, Vm};
use serde::{Deserialize, Serialize};

use super::standby::Wish;
use crate::client::Connection;
use crate::daemon::{Role, spawn_detached};
use crate::error::vm_error;
use crate::policy::Registries;
use crate::store::{Home, Record};
use crate::sys;

/// The next standby's boot gives the command that has just started this much of a lead.
const STANDBY_DELAY: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Chores {
    /// Make the templates that this sandbox has missed.
    pub(super) templates: Option<Record>,
    pub(super) standby: Option<Wish>,
    /// Ask again for the registries that could not be reached, in a VM on this provider if need be.
    pub(super) registries: Option<Provider>,
}

#[derive(Serialize, Deserialize)]
struct Assignment {
    home: OsString,
    cache: OsString,
    folder: Option<OsString>,
    user_home: Option<OsString>,
    variables: Vec<(OsString, OsString)>,
    chores: Chores,
}

/// Chores that are about to be handed over. Dropping this does that at once.
pub(super) struct Scheduled(Option<(Sender<()>, JoinHandle<()>)>);

impl Scheduled {
    /// Lets them wait for their time. This process must stay for that long.
    pub(super) fn leave(self) {
        thread::spawn(move || {
            thread::sleep(STANDBY_DELAY);
            drop(self);
        });
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        if let Some((hurry, thread)) = self.0.take() {
            drop(hurry);
            let _ = thread.join();
        }
    }
}

impl Chores {
    /// If they cannot be handed over, the next start finds them undone.
    pub(super) fn schedule(self, home: &Home) -> Option<Scheduled> {
        // The next start waits for a template that is being made, so that cannot begin too soon.
        if self.templates.is_some() || self.registries.is_some() {
            let _ = self.hand_over(home);
            return None;
        }
        self.standby.as_ref()?;
        let (hurry, hurried) = mpsc::channel();
        let home = home.clone();
        let thread = thread::Builder::new().spawn(move || {
            let _ = hurried.recv_timeout(STANDBY_DELAY);
            let _ = self.hand_over(&home);
        });
        Some(Scheduled(Some((hurry, thread.ok()?))))
    }

    fn hand_over(self, home: &Home) -> std::io::Result<()> {
        let caller = home.caller();
        let assignment = Assignment {
            home: home.path().into(),
            cache: home.cache.path().into(),
            folder: caller.folder.clone().map(Into::into),
            user_home: caller.user_home.clone().map(Into::into),
            variables: caller.variables.clone().into_iter().collect(),
            chores: self,
        };
        let log = home.open_background_log()?;
        spawn_detached(Role::Background, caller, log.into())?.send(&assignment)
    }

    /// One that fails does not keep the others from being done.
    pub(super) fn work(self, home: &Home) -> Result<(), Error> {
        let templates = self.templates.map(|record| make_templates(home, &record));
        let standby = self.standby.map(|wish| wish.fulfil(home));
        let registries = self.registries.map(|provider| retry_registries(home, provider));
        super::combine(
            [templates, standby, registries]
                .into_iter()
                .flatten()
                .filter_map(Result::err)
                .collect(),
        )
    }
}

pub(crate) fn work_in_background(parent: Connection) -> Result<(), Error> {
    let assignment: Assignment = parent.receive().context("read what there is to do")?;
    let caller = Caller {
        folder: assignment.folder.map(PathBuf::from),
        user_home: assignment.user_home.map(PathBuf::from),
        variables: assignment.variables.into_iter().collect(),
        ..Caller::default()
    };
    // Only that one knows of a kernel that came with the package.
    let usual = Cache::from_env().ok().filter(|cache| cache.path() == assignment.cache);
    let cache = usual.unwrap_or_else(|| Cache::new(assignment.cache));
    assignment.chores.work(&Home::new(assignment.home.into(), cache, Call::new(caller, |_| None)))
}

fn make_templates(home: &Home, record: &Record) -> Result<(), Error> {
    let (image, kernel) = home.pinned_folders(record);
    let machine = Vm::builder()
        .cache(home.cache.clone())
        .provider(record.provider)
        .prepared_image(Image::open(image).map_err(vm_error)?)
        .prepared_kernel(Kernel::open(kernel).map_err(vm_error)?)
        .cpus(record.cpus)
        .memory(record.memory)
        .nested(record.nested)
        .uid(record.location.uid)
        .confine(sys::CONFINES);
    machine.make_templates().map_err(vm_error)
}

/// Sandboxes that run get the hosts that are found.
fn retry_registries(home: &Home, provider: Provider) -> Result<(), Error> {
    let before = Registries::of(home)?;
    if Registries::discover(home, provider, false)?.rules().ne(before.rules()) {
        let outcomes = home.list()?.into_iter().map(|sandbox| sandbox.reload());
        return super::combine(outcomes.filter_map(Result::err).collect());
    }
    Ok(())
}
