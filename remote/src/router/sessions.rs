//! Sessions, wherever they are.

use std::sync::Arc;

use clawk_api::{Call, Code, Error, Result, SandboxName, Service, SessionInfo, Sessions};
use clawk_sandbox::Local;

use super::Router;
use super::far::RemoteSandbox;
use crate::protocol::Request;
use crate::site::Site;

impl RemoteSandbox {
    /// A host speaks only for this sandbox.
    pub(super) fn own_session(&self, session: SessionInfo) -> SessionInfo {
        SessionInfo { sandbox: self.name.clone(), ..session }
    }

    pub(super) fn sessions(&self, call: &Call) -> Result<Vec<SessionInfo>> {
        let Sessions { sessions } = self.ask(call, Request::Sessions)?;
        Ok(sessions.into_iter().map(|it| self.own_session(it)).collect())
    }
}

impl Router {
    /// A sandbox that has no pod is left out.
    fn sessions_on(
        &self,
        call: &Call,
        site: &Arc<Site>,
        own: &[RemoteSandbox],
    ) -> Result<Vec<SessionInfo>> {
        let find = |name: &SandboxName| {
            let other = || {
                (self.is_on(site) && !self.0.local.exists(call, name))
                    .then(|| self.far(site, name, None))
            };
            own.iter().find(|far| far.name == *name).cloned().or_else(other)
        };
        let Some(cluster) = site.cluster() else {
            let Sessions { mut sessions } = self.ask_host(call, site, Request::Sessions)?;
            sessions.retain(|it| find(&it.sandbox).is_some());
            return Ok(sessions);
        };
        let mut all = Vec::new();
        for far in cluster
            .entries(None)?
            .iter()
            .filter(|it| it.has_pod)
            .filter_map(|it| find(&it.info.name))
        {
            match far.look::<Sessions>(call, Request::Sessions) {
                Ok(found) => all.extend(
                    found.into_iter().flat_map(|it| it.sessions).map(|it| far.own_session(it)),
                ),
                // It is being created or moved.
                Err(Error { code: Code::Conflict, .. }) => {}
                Err(error) => call.notice(error),
            }
        }
        Ok(all)
    }

    fn far_sessions(&self, call: &Call) -> Result<Vec<SessionInfo>> {
        let answers = self.ask_sites(call, |site, own| self.sessions_on(call, site, own))?;
        Ok(answers.into_iter().filter_map(|(_, sessions)| sessions).flatten().collect())
    }

    pub(super) fn all_sessions(&self, call: &Call) -> Result<Sessions> {
        let Sessions { mut sessions } = self.0.local.sessions(call, None)?;
        if !self.is_all_local() {
            sessions.extend(self.far_sessions(call)?);
            sessions.sort_by(|a, b| a.sandbox.cmp(&b.sandbox));
        }
        Ok(Sessions { sessions })
    }

    /// The session on a remote that `name` means. `None` leaves it to the local service, so no
    /// remote can take the place of a session here.
    pub(super) fn find_session(&self, call: &Call, name: &str) -> Result<Option<SessionInfo>> {
        if self.is_all_local() {
            return Ok(None);
        }
        let is_meant = |it: &SessionInfo| {
            it.label.as_deref() == Some(name) || name.len() >= 2 && it.id.starts_with(name)
        };
        let of_folder = self.locate_now(call, None).ok().flatten();
        let local = self.0.local.sessions(call, None)?.sessions;
        if local.iter().any(|it| it.id == name || is_meant(it) && of_folder.is_none()) {
            return Ok(None);
        }
        let mut found = self.far_sessions(call)?;
        found.retain(is_meant);
        if let Some(far) =
            of_folder.as_ref().filter(|far| found.is_empty() && far.site.cluster().is_some())
        {
            found.extend(far.sessions(call)?.into_iter().filter(is_meant));
        }
        let is_of_folder = |it: &SessionInfo| of_folder.iter().any(|far| far.name == it.sandbox);
        if found.iter().any(is_of_folder) {
            found.retain(is_of_folder);
        } else if local.iter().any(is_meant) {
            return Ok(None);
        }
        // An earlier session with that label may be listed still.
        found.reverse();
        found.dedup_by(|older, newer| {
            older.sandbox == newer.sandbox && older.label.as_deref() == Some(name)
        });
        if found.len() > 1 {
            let ids: Vec<_> =
                found.iter().map(|it| format!("{} in {}", it.id, it.sandbox)).collect();
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{name:?} could mean {}", ids.join(", or ")),
            )
            .hint("give the id"));
        }
        Ok(found.pop())
    }

    /// Has `there` do it, with the session's id, if that is on a remote.
    pub(super) fn route_session<T>(
        &self,
        call: &Call,
        name: &str,
        here: impl FnOnce(&Local) -> Result<T>,
        there: impl FnOnce(&RemoteSandbox, String) -> Result<T>,
    ) -> Result<T> {
        match self.find_session(call, name)? {
            Some(SessionInfo { sandbox, id, .. }) => {
                self.route(call, Some(&sandbox), here, |far| there(far, id))
            }
            None => here(&self.0.local),
        }
    }
}
