//! Keeping a sandbox's git remotes as the repository and the user would have them.

use clawk_api::{Error, GitRemote, GitRemotes, RemoteChange};

use super::json_name;
use crate::client::Request;
use crate::git::{Asking, Remotes, lent_variables};
use crate::store::{Record, Sandbox};

impl Sandbox {
    /// Returns its record as it then is.
    pub(super) fn update_remotes(&self, asking: Asking) -> Result<Record, Error> {
        let before = self.record()?;
        if before.location.is_hosted {
            return Ok(before);
        }
        let remotes = Remotes::usable(self.home(), &before.trees, asking)?;
        if remotes == before.remotes {
            return Ok(before);
        }
        self.edit(|record| {
            record.remotes = remotes;
            Ok(())
        })?;
        // The next command brings those that are still lent, each with its new limits.
        for name in lent_variables(&before) {
            self.ask::<()>(&Request::Forget(name))?;
        }
        self.record()
    }

    pub(super) fn git_remotes(&self, change: Option<RemoteChange>) -> Result<GitRemotes, Error> {
        let home = self.home();
        let asking = match change {
            None => Asking::Nothing,
            Some(RemoteChange::Approve) => Asking::Again,
            Some(RemoteChange::Forget) => Asking::Forget,
        };
        let remotes = Remotes::of(home, &self.record()?.trees, asking)?;
        // Other sandboxes may have the same repository.
        for sandbox in home.list()?.iter().filter(|_| change.is_some()) {
            if sandbox.name() == self.name()
                || sandbox.record().is_ok_and(|it| !it.remotes.is_empty())
            {
                sandbox.update_remotes(Asking::Nothing)?;
            }
        }
        let describe = |(remote, reachable): (crate::store::Remote, bool)| GitRemote {
            url: remote.url,
            reachable,
            login: json_name(remote.login),
        };
        Ok(GitRemotes {
            sandbox: self.name().clone(),
            remotes: remotes.into_iter().map(describe).collect(),
        })
    }
}
