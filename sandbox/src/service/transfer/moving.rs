//! The owner's side of a move. Nothing counts until the record is written, and what is left on
//! either side of that step is noted in the record, so that a later command can remove it.

use std::fs::File;
use std::time::{Duration, SystemTime};

use clawk_api::{Answer, Code, Error, Question};
use clawk_vmm::{Builder, Rule, relabel_snapshot};

use super::parts::MACHINE;
use super::{Capabilities, Consent, Folder, MissingParts, Owned, Part, Settings};
use crate::checkpoints::remove_all;
use crate::digest;
use crate::service::texts;
use crate::store::{Record, SNAPSHOT, Sandbox, Status};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// A sandbox that stops working on the workspace itself needs a new timeline, and so another stamp.
const NEXT_STAMP: Duration = Duration::from_micros(1);

/// Keeps a sandbox from starting.
pub struct Frozen {
    _lock: File,
    /// Its guest was running, or paused.
    pub(super) was_running: bool,
}

impl Sandbox {
    /// Saves its guest, if that runs, and ends its daemon.
    pub(super) fn freeze(&self) -> Result<Frozen, Error> {
        let was_running = matches!(self.status()?, Status::Running(_));
        if was_running {
            self.hibernate().map_err(|error| {
                error.hint(format!(
                    "after `clawk down {}` it moves without its processes",
                    self.name()
                ))
            })?;
        }
        Ok(Frozen { _lock: self.stop(STOP_TIMEOUT)?.0, was_running })
    }
}

impl Owned {
    /// Fails for one that cannot leave this machine.
    pub fn check_movable(&self) -> Result<(), Error> {
        let name = self.name();
        let record = self.record()?;
        let refusal = if record.is_ticket(self.sandbox.home()) {
            format!("{name} is a ticket's, and its worktrees must stay with their repositories")
        } else if record.ephemeral {
            format!("{name} is gone at exit")
        } else {
            return Ok(());
        };
        Err(Error::new(Code::Unsupported, refusal).hint("create a new sandbox there"))
    }

    /// Fails if it cannot run `there`. If it has processes on another `provider`, it asks.
    pub fn check_move(&self, there: &Capabilities, provider: Option<&String>) -> Result<(), Error> {
        let name = self.name();
        let home = self.sandbox.home();
        let own = self.record()?.location.architecture.unwrap_or(std::env::consts::ARCH.into());
        if own != there.architecture {
            let message = format!(
                "the disk of {name} is for {own}, and that machine is {}",
                there.architecture
            );
            return Err(Error::new(Code::Unsupported, message)
                .hint("accept its work, and create a new sandbox there"));
        }
        let Some(from) = provider.filter(|it| **it != there.provider) else { return Ok(()) };
        home.notice(format_args!(
            "{name} goes from {from} to {}, which ends its processes",
            there.provider
        ));
        home.confirm("Move it?", "nothing was moved")
    }

    /// Says what a guest on a remote does without.
    pub fn mention_shares(&self) {
        self.record().iter().for_each(|record| self.sandbox.home().mention_shares(record));
    }

    /// A view of it as it will be on `remote`.
    pub fn as_on(&self, remote: &str) -> Result<Self, Error> {
        let mut record = self.sandbox.record()?;
        depart(&mut record, remote);
        Ok(Self { planned: Some(record), ..self.clone() })
    }

    /// Saves its guest, notes if that `was_running`, and makes the copy that this view of it has.
    pub fn freeze(&self, was_running: &mut bool) -> Result<Frozen, Error> {
        self.relocate(|it| it.has_leftovers_here = true)?;
        let frozen = self.sandbox.freeze()?;
        *was_running |= frozen.was_running;
        let record = self.record()?;
        let is_copied = self.sandbox.record()?.isolated;
        for index in 0..record.trees.len() {
            if !is_copied || !self.sandbox.copy_of_tree(&record, index).exists() {
                self.sandbox.copy_tree(&record, index, None)?;
            }
        }
        Ok(frozen)
    }

    /// Its conversations, without the logins that the user does not `consent` to send.
    pub fn conversations(&self, consent: Consent<'_>) -> Result<Folder<'_>, Error> {
        let logins = self.sandbox.own_logins(&self.record()?)?;
        let describe = |(name, _): &(String, _)| {
            format!(
                "the login that {name} has stored in its sandbox, which goes onto the disk there"
            )
        };
        let allowed = consent(&Vec::from_iter(logins.iter().map(describe)))?;
        let withheld: Vec<_> =
            logins.into_iter().zip(allowed).filter(|it| !it.1).map(|((_, path), _)| path).collect();
        let mut folder = self.part(Part::Conversations)?;
        let has = std::mem::replace(&mut folder.has, Box::new(|_, _| true));
        Ok(folder
            .with_only(move |path, kind| has(path, kind) && !withheld.iter().any(|it| it == path)))
    }

    /// From now on it is on `remote`.
    pub fn commit_departure(&self, remote: &str, _: Frozen) -> Result<(), Error> {
        self.sandbox.home().sync()?;
        self.sandbox.update(|record| {
            depart(record, remote);
            record.location.leftovers.remove(remote);
            record.location.departed = Some(SystemTime::now());
            Ok(())
        })?;
        self.sandbox.home().sync()
    }

    /// A view of it as it will be here, and what must be fetched for that.
    ///
    /// Nothing proves that an image is what its id says. So one that comes from a remote gets another
    /// id, and no other sandbox takes it for the real one.
    pub fn as_here(&self) -> Result<(Self, MissingParts), Error> {
        let home = self.sandbox.home();
        self.relocate(|it| it.has_leftovers_here = true)?;
        let mut record = self.sandbox.record()?;
        let remote = record.location.remote.clone().unwrap_or_default();
        if !home.has_image(&record.image.id) {
            record.image.id = digest::short(format!("{remote} {}", record.image.id));
        }
        if !home.has_kernel(&record.kernel.id) {
            record.kernel.id = digest::short(format!("{remote} {}", record.kernel.id));
        }
        let lacking = MissingParts::in_home(home, &record);
        Ok((Self { planned: Some(record), ..self.clone() }, lacking))
    }

    /// From now on it is here. Of the settings that it had `there`, it asks about the registries.
    pub fn commit_arrival(&self, there: &Settings) -> Result<(), Error> {
        let home = self.sandbox.home();
        let planned = self.record()?;
        let stored = self.sandbox.record()?;
        let snapshot = self.sandbox.folder().join(SNAPSHOT);
        if snapshot.exists() && (&planned.image, &planned.kernel) != (&stored.image, &stored.kernel)
        {
            // The next start says what is wrong with it.
            let _ = relabel_snapshot(&snapshot, &planned.image.id, &planned.kernel.id);
        }
        let mut hosts: Vec<Rule> = there.record.image_hosts.clone();
        hosts.retain(|host| !stored.image_hosts.contains(host));
        let question = format!(
            "Its image's package clients were allowed {} there. Allow that here too?",
            texts(&hosts).join(", ")
        );
        if !hosts.is_empty() && home.call.ask(Question::Confirm(question)) != Some(Answer::Yes) {
            home.notice(format_args!(
                "`clawk network allow` opens {} again",
                texts(&hosts).join(" ")
            ));
            hosts.clear();
        }
        // An agent that runs needs its program at the same path.
        if let Some(Ok(runner)) = stored.runner.as_ref().map(|it| home.runner(it, Some(&stored))) {
            runner.install_for_guests(home).unwrap_or_else(|error| home.notice(error));
        }
        home.sync()?;
        self.sandbox.update(|record| {
            record.image = planned.image;
            record.kernel = planned.kernel;
            record.image_hosts.extend(hosts);
            let remote = record.location.remote.take();
            record.location.leftovers.extend(remote);
            Ok(())
        })?;
        home.sync()
    }

    /// Removes what a move has left in this home. What has partly come stays, if it is to go on.
    pub fn tidy(&self, keeps_incoming: bool) -> Result<(), Error> {
        let sandbox = &self.sandbox;
        let record = sandbox.record()?;
        if !record.location.has_leftovers_here {
            return Ok(());
        }
        if record.location.remote.is_some() {
            MACHINE.iter().try_for_each(|name| remove_all(&sandbox.folder().join(name)))?;
            sandbox.retire_timeline_of(&Record {
                created: record.created - NEXT_STAMP,
                ..record.clone()
            });
            sandbox.prepare_recording(&record)?;
            sandbox.timeline()?.forget_disk()?;
        } else if !record.isolated {
            let unused = Record { created: record.created + NEXT_STAMP, ..record };
            remove_all(&sandbox.timeline_folder(&unused))?;
        }
        if keeps_incoming {
            return Ok(());
        }
        sandbox.remove_incoming()?;
        self.relocate(|it| it.has_leftovers_here = false)
    }

    /// Says how to reach the checkpoints that have stayed behind when it moved, if there are any.
    pub fn past_before_move(&self) -> Option<String> {
        let name = self.name();
        let record = self.sandbox.record().ok().filter(|it| it.location.departed.is_some())?;
        let earlier = Record { created: record.created - NEXT_STAMP, ..record.clone() };
        let start = format!("`diff` and `rollback` of {name} reach back only to its move");
        if let Some(handle) = self.sandbox.handle_of_timeline(&earlier) {
            return Some(format!(
                "{start}. What it did before is in your workspace; `clawk diff {handle}` shows that, and `clawk rollback {handle}` undoes it"
            ));
        }
        record.location.remote?;
        Some(format!("{start}; `clawk accept {name} --dry-run` lists all that it would bring home"))
    }

    /// The stamp that it has on a remote, or would have.
    pub fn stamp_there(&self) -> Result<String, Error> {
        let mut record = self.sandbox.record()?;
        depart(&mut record, "");
        Ok(record.stamp())
    }
}

fn depart(record: &mut Record, remote: &str) {
    if !record.isolated && !record.trees.is_empty() {
        record.isolated = true;
        record.created += NEXT_STAMP;
    }
    record.location.remote = Some(remote.into());
    record.location.uid.get_or_insert_with(Builder::usual_uid);
    record.location.architecture.get_or_insert_with(|| std::env::consts::ARCH.into());
}
