//! Sending each call to where its sandbox is.
//!
//! A sandbox's record in this home says where that is. The [`Place`] decides where a new one is made,
//! and which remote's other sandboxes are within reach.

mod create;
mod deliver;
mod destroy;
mod ephemeral;
mod far;
mod fork;
mod forwards;
mod listing;
pub(crate) mod locks;
mod moves;
mod remotes;
mod service;
mod sessions;
mod streams;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clawk_api::{Call, Code, Error, Result, SandboxName, Target};
use clawk_sandbox::Local;
use clawk_sandbox::transfer::Owned;

use self::far::RemoteSandbox;
use self::locks::Locks;
use crate::locked;
use crate::protocol::Request;
use crate::registry::{LOCAL, Remotes};
use crate::site::Site;

/// The user's sandboxes, on this machine and on every remote.
#[derive(Clone)]
pub struct Router(Arc<State>);

/// Where the user wants a sandbox. A name is that of a remote, or `local`.
#[derive(Clone, Debug)]
pub enum Place {
    /// New ones are made here.
    Any,
    /// New ones are made there, and the folder's sandbox is the one there. A name means any.
    Preferred(String),
    /// Likewise, but a sandbox that is elsewhere is refused.
    Only(String),
}

struct State {
    local: Local,
    remotes: Remotes,
    place: Place,
    /// Where new sandboxes are made, unless that is here.
    on: Option<Arc<Site>>,
    /// Whose secrets a sandbox gets that has no record here.
    namespace: Option<String>,
    /// By their names and addresses, so that each keeps its links.
    sites: Mutex<HashMap<(String, String), Arc<Site>>>,
}

impl Place {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Any => None,
            Self::Preferred(name) | Self::Only(name) => Some(name),
        }
    }
}

fn is_not_on(owned: &Owned, wanted: &str) -> Error {
    let name = owned.name();
    let place = owned.location().remote.unwrap_or("this machine".into());
    Error::new(Code::Conflict, format!("{name} is on {place}"))
        .hint(format!("leave --on out, or run `clawk move {name} --to {wanted}`"))
}

impl Router {
    /// It connects to nothing yet.
    pub fn new(local: Local, place: &Place, namespace: Option<&SandboxName>) -> Result<Self> {
        let remotes = Remotes::of(local.folder());
        let mut sites = HashMap::new();
        let on = place.name().filter(|name| *name != LOCAL).map(|name| {
            let remote = remotes.get(name)?;
            let key = (remote.name.clone(), remote.url.clone());
            Ok::<_, Error>(sites.entry(key).or_insert(Arc::new(Site::new(&local, remote)?)).clone())
        });
        let on = on.transpose()?;
        let namespace = namespace.map(ToString::to_string);
        Ok(Self(Arc::new(State {
            local,
            remotes,
            place: place.clone(),
            on,
            namespace,
            sites: sites.into(),
        })))
    }

    /// The user's remotes.
    pub fn remotes(&self) -> &Remotes {
        &self.0.remotes
    }

    /// Whether new sandboxes are made on a cluster.
    pub fn is_on_cluster(&self) -> bool {
        self.0.on.as_ref().is_some_and(|site| site.cluster().is_some())
    }

    /// If so, every call is the local service's, at the cost of looking for one file.
    fn is_all_local(&self) -> bool {
        self.0.on.is_none() && !self.0.remotes.exist()
    }

    fn locks(&self, name: &SandboxName) -> Locks {
        Locks::of(self.0.local.folder(), name)
    }

    fn site(&self, name: &str) -> Result<Arc<Site>> {
        let remote = self.0.remotes.get(name)?;
        let mut sites = locked(&self.0.sites);
        let key = (remote.name.clone(), remote.url.clone());
        if let Some(site) = sites.get(&key) {
            return Ok(site.clone());
        }
        Ok(sites.entry(key).or_insert(Arc::new(Site::new(&self.0.local, remote)?)).clone())
    }

    fn far(&self, site: &Arc<Site>, name: &SandboxName, owned: Option<&Owned>) -> RemoteSandbox {
        RemoteSandbox {
            router: self.clone(),
            site: site.clone(),
            name: name.clone(),
            owned: owned.cloned(),
            beside: None,
            is_locked: false,
        }
    }

    /// `None` if it runs here.
    fn far_of(&self, owned: &Owned) -> Result<Option<RemoteSandbox>> {
        let site = owned.location().remote.map(|name| self.site(&name)).transpose()?;
        Ok(site.map(|site| self.far(&site, owned.name(), Some(owned))))
    }

    fn find(&self, call: &Call, target: Target<'_>) -> Result<Option<Owned>> {
        let State { local, place, on, .. } = &*self.0;
        let wanted = on.as_ref().map(|site| site.name.as_str());
        let is_in_place = |remote: Option<&str>| place.name().is_none() || remote == wanted;
        let Some(owned) = local.owned(call, target, &is_in_place)? else { return Ok(None) };
        if !matches!(place, Place::Only(_)) || is_in_place(owned.location().remote.as_deref()) {
            return Ok(Some(owned));
        }
        // The remote may have another of that name.
        if on.as_ref().is_some_and(|site| self.exists_on(call, site, owned.name())) {
            return Ok(None);
        }
        Err(is_not_on(&owned, wanted.unwrap_or(LOCAL)))
    }

    /// Like [`find`](Self::find), but it waits for a move, and cleans up after one that was killed.
    fn find_settled(&self, call: &Call, target: Target<'_>) -> Result<Option<Owned>> {
        let Some(owned) = self.find(call, target)? else { return Ok(None) };
        let locks = self.locks(owned.name());
        drop(locks.shared(call));
        let location = owned.location();
        if location.is_undelivered {
            let _lock = locks.exclusive(call)?;
            if owned.location().is_undelivered {
                call.notice(format_args!(
                    "the creation of {} was interrupted, so it is removed",
                    owned.name()
                ));
                self.abandon(call, &owned)?;
            }
        } else if location.has_leftovers_here
            && let Some(_lock) = locks.try_exclusive()
        {
            owned.tidy(false)?;
        }
        self.find(call, target)
    }

    /// The sandbox that `target` means, unless that is for the local service to find or to miss.
    fn locate(&self, call: &Call, target: Target<'_>) -> Result<Option<RemoteSandbox>> {
        self.locate_with(target, || self.find_settled(call, target))
    }

    /// Likewise, for a call that only looks and so does not wait.
    fn locate_now(&self, call: &Call, target: Target<'_>) -> Result<Option<RemoteSandbox>> {
        self.locate_with(target, || self.find(call, target))
    }

    fn locate_with(
        &self,
        target: Target<'_>,
        find: impl FnOnce() -> Result<Option<Owned>>,
    ) -> Result<Option<RemoteSandbox>> {
        if self.is_all_local() {
            return Ok(None);
        }
        match (find()?, &self.0.on, target) {
            (Some(owned), ..) => self.far_of(&owned),
            (None, None, _) => Ok(None),
            (None, Some(site), Some(name)) => Ok(Some(self.far(site, name, None))),
            (None, Some(site), None) => Err(Error::new(
                Code::NoSuchSandbox,
                format!("this directory has no sandbox on {}", site.name),
            )
            .hint("`clawk list` shows the others")),
        }
    }

    /// Has `there` do it if the sandbox is on a remote, and otherwise `here`.
    fn route<T>(
        &self,
        call: &Call,
        target: Target<'_>,
        here: impl FnOnce(&Local) -> Result<T>,
        there: impl FnOnce(&RemoteSandbox) -> Result<T>,
    ) -> Result<T> {
        match self.locate(call, target)? {
            Some(far) => there(&far),
            None => here(&self.0.local),
        }
    }

    /// Likewise, but a name that no remote has may be that of a destroyed sandbox, whose copy is here.
    fn route_history<T>(
        &self,
        call: &Call,
        target: Target<'_>,
        here: impl FnOnce(&Local) -> Result<T>,
        there: impl FnOnce(&RemoteSandbox) -> Result<T>,
    ) -> Result<T> {
        match self.locate(call, target)?.map(|far| (there(&far), far.owned)) {
            None | Some((Err(Error { code: Code::NoSuchSandbox, .. }), None)) => {
                here(&self.0.local)
            }
            Some((outcome, _)) => outcome,
        }
    }

    /// For a change of a sandbox's settings, which is made in its record here and then sent. One
    /// with no record here gets the `request`, if there is one for that.
    fn configure<T: serde::de::DeserializeOwned>(
        &self,
        call: &Call,
        target: Target<'_>,
        request: Option<Request>,
        change: impl FnOnce(&Local, Target<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(far) = self.locate(call, target)? else { return change(&self.0.local, target) };
        if far.owned.is_none() {
            return far.ask(call, request.ok_or_else(|| self.not_ours(call, &far))?);
        }
        let outcome = change(&self.0.local, Some(&far.name))?;
        self.send_settings(call, &far).map(|()| outcome)
    }

    /// A sandbox with no pod gets them with its next call, before its guest runs.
    fn send_settings(&self, call: &Call, far: &RemoteSandbox) -> Result<()> {
        far.look::<()>(call, Request::Nothing).map(drop).map_err(|error| {
            let message = format!("{} keeps its old settings for now: {}", far.name, error.message);
            Error::new(error.code, message)
                .hint("the change is stored, and goes with the next command that reaches it")
        })
    }

    /// After a change of what all sandboxes share.
    fn send_settings_to_all<T>(&self, call: &Call, outcome: Result<T>) -> Result<T> {
        let mut failures = Vec::new();
        for far in self.all_far(call)? {
            failures.extend(self.send_settings(call, &far).err());
        }
        let last = failures.pop();
        failures.iter().for_each(|error| call.notice(error));
        outcome.and_then(|value| last.map_or(Ok(value), Err))
    }

    /// Those that have a record here, and are on a remote.
    fn all_far(&self, call: &Call) -> Result<Vec<RemoteSandbox>> {
        if self.is_all_local() {
            return Ok(Vec::new());
        }
        let all = self.0.local.all_owned(call)?;
        let delivered = all.iter().filter(|it| !it.location().is_undelivered);
        Ok(delivered
            .filter_map(|it| self.far_of(it).inspect_err(|error| call.notice(error)).ok()?)
            .collect())
    }

    /// For what needs the sandbox's record here.
    fn not_ours(&self, call: &Call, far: &RemoteSandbox) -> Error {
        if let Err(error) = far.describe(call, true) {
            return error;
        }
        let RemoteSandbox { name, site, .. } = far;
        let message =
            format!("this machine has no record of {name} on {}, so it cannot do that", site.name);
        Error::new(Code::Unsupported, message).hint(format!(
            "with `--on {}`, `run`, `cp` and `ssh` reach it, and `diff` prints its work as a patch",
            site.name
        ))
    }

    /// For what only a sandbox on this machine can do.
    fn only_here<T>(
        &self,
        call: &Call,
        target: Target<'_>,
        here: impl FnOnce(&Local) -> Result<T>,
    ) -> Result<T> {
        self.route(call, target, here, |RemoteSandbox { name, site, .. }| {
            Err(Error::new(
                Code::Unsupported,
                format!("{name} runs on {}, where that cannot be done", site.name),
            )
            .hint(format!("`clawk move {name} --to local` brings it here")))
        })
    }
}
