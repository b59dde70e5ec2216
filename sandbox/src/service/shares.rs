//! Adding and removing shares while the guest's processes go on.

use std::path::{Component, Path};

use clawk_api::{Code, Error, ShareInfo, ShareRequest, Shares};
use clawk_message::sanitize;

use crate::blueprint::typed_share;
use crate::store::{GUEST_HOME, PROGRAMS_IN_GUEST, Record, Sandbox, SharedFolder, resolve};

/// A share on top of one of these would take from the guest what it runs on.
const NEEDED: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/proc", "/sys", "/usr/bin", GUEST_HOME, PROGRAMS_IN_GUEST];

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidArgument, sanitize(message))
}

/// `/x` for `/x`, and the guest's home for `~`.
fn in_guest(path: &Path) -> std::path::PathBuf {
    path.strip_prefix("~").map_or(path.into(), |rest| Path::new(GUEST_HOME).join(rest))
}

impl Sandbox {
    pub(super) fn describe_shares(&self) -> Result<Shares, Error> {
        let record = self.record()?;
        Ok(self.describe_some(&record, &record.guest_config.shares))
    }

    fn describe_some(&self, record: &Record, shares: &[SharedFolder]) -> Shares {
        let declared = record.applied().shares;
        let describe = |share: &SharedFolder| ShareInfo {
            host: share.host.clone(),
            guest: share.guest.clone(),
            read_only: share.read_only,
            declared: declared.contains(share),
        };
        Shares { sandbox: self.name().clone(), shares: shares.iter().map(describe).collect() }
    }

    pub(super) fn add_share(&self, request: &ShareRequest) -> Result<Shares, Error> {
        let home = self.home();
        let host = home.resolve_typed(&request.host)?;
        let shown = request.host.display();
        if !host.is_dir() {
            let message = if host.exists() {
                format!("{shown} is not a folder")
            } else {
                format!("there is no folder {shown}")
            };
            return Err(Error::new(Code::NotFound, sanitize(message))
                .hint("`clawk cp` copies a single file"));
        }
        let guest = request.guest.as_deref().map(in_guest);
        if let Some(guest) = guest.as_ref().filter(|it| {
            !it.is_absolute() || it.components().any(|part| part == Component::ParentDir)
        }) {
            return Err(invalid(format_args!("{} is no place in the guest", guest.display()))
                .hint("give a path below / or ~, with no `..`"));
        }
        let share = typed_share(home, host, guest, !request.writable)?;
        let record = self.record()?;
        let trees = record.trees.iter().map(|tree| tree.path.as_path());
        if let Some(covered) =
            trees.chain(NEEDED.map(Path::new)).find(|it| it.starts_with(&share.guest))
        {
            let message = format_args!(
                "a share at {} would cover the guest's {}",
                share.guest.display(),
                covered.display()
            );
            return Err(invalid(message).hint("give another path in the guest, such as /mnt/data"));
        }
        let is_taken = |old: &&SharedFolder| old.guest == share.guest && old.host != share.host;
        if let Some(old) = record.guest_config.shares.iter().find(is_taken) {
            let message =
                format_args!("{} is shared at {} already", old.host.display(), old.guest.display());
            return Err(
                Error::new(Code::Conflict, sanitize(message)).hint("remove that share first")
            );
        }
        let has_limits = |tree: &&crate::store::Tree| {
            !tree.hide.is_empty()
                && (tree.path.starts_with(&share.host) || share.host.starts_with(&tree.path))
        };
        if let Some(tree) = record.trees.iter().find(has_limits) {
            home.notice(sanitize(format_args!(
                "`hide` of {} does not hold in this share",
                tree.path.display()
            )));
        }
        self.change_shares(|shares| {
            match shares.iter_mut().find(|old| old.guest == share.guest) {
                Some(old) => old.clone_from(&share),
                None => shares.push(share.clone()),
            }
        })?;
        Ok(self.describe_some(&record, &[share]))
    }

    pub(super) fn remove_share(&self, path: &Path) -> Result<Shares, Error> {
        let record = self.record()?;
        let host = resolve(&self.home().caller().absolute(path));
        let mut meant = record.guest_config.shares.clone();
        let is_guest_path = meant.iter().any(|share| share.guest == in_guest(path));
        meant.retain(|share| {
            if is_guest_path { share.guest == in_guest(path) } else { share.host == host }
        });
        if meant.is_empty() {
            let message = format_args!("{} has no share {}", self.name(), path.display());
            return Err(Error::new(Code::NotFound, sanitize(message))
                .hint("`clawk share list` shows those that it has"));
        }
        self.change_shares(|shares| shares.retain(|share| !meant.contains(share)))?;
        Ok(self.describe_some(&record, &meant))
    }

    /// If the guest cannot follow, the record is left as it was.
    pub(super) fn change_shares(
        &self,
        change: impl Fn(&mut Vec<SharedFolder>),
    ) -> Result<(), Error> {
        let record = self.record()?;
        let mut shares = record.guest_config.shares.clone();
        change(&mut shares);
        if shares == record.guest_config.shares {
            return Ok(());
        }
        if record.ephemeral {
            return Err(Error::new(
                Code::WrongState,
                "the shares of a sandbox that is gone at exit cannot change",
            )
            .hint("use one without --rm, or `clawk cp`"));
        }
        let has_guest = !self.status()?.needs_boot();
        // A guest that sleeps may have an init that cannot mount anything more, which only it can tell.
        if has_guest && record.check_paths().is_ok() {
            self.home().wake(self.name())?;
        }
        self.require_current_daemon()?;
        let set = |shares: &[SharedFolder]| {
            self.update(|record| {
                record.applied = Some(record.applied());
                record.guest_config.shares = shares.into();
                Ok(())
            })
        };
        set(&shares)?;
        if matches!(self.status()?, crate::store::Status::Running(_)) {
            // The keeper would end at this, with the guest saved.
            let replaced = self.record()?.check_paths().and_then(|()| self.replace_worker());
            replaced.inspect_err(|_| _ = set(&record.guest_config.shares))?;
        }
        Ok(())
    }
}
