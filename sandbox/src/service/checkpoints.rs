//! Listing and forgetting checkpoints, rolling back to one, and forking.

use std::time::SystemTime;

use clawk_api::{
    Answer, Cause, CheckpointInfo, Checkpoints, Code, Error, OnConflict, Question, RollbackOptions,
    RolledBack, SandboxName, Target,
};
use clawk_message::sanitize;

use super::review::unaccepted_warnings;
use super::timestamp;
use crate::checkpoints::{Checkpoint, Timeline};
use crate::client::Activity;
use crate::store::{Home, Sandbox, Status};

pub(super) fn describe(
    timeline: &Timeline,
    checkpoint: Checkpoint,
) -> Result<CheckpointInfo, Error> {
    Ok(CheckpointInfo {
        sandbox: timeline.name().clone(),
        handle: Some(timeline.handle()).filter(|it| it != timeline.name().as_str()),
        bytes: timeline.size_of(&checkpoint)?,
        number: checkpoint.number,
        tag: checkpoint.tag,
        cause: checkpoint.cause,
        taken: timestamp(checkpoint.taken),
        destroyed: timeline.sandbox().is_none(),
    })
}

/// The checkpoint with this tag or number, in the first timeline that has one.
pub(super) fn find<'a>(
    timelines: &'a [Timeline],
    name: &str,
) -> Result<(&'a Timeline, Checkpoint), Error> {
    for timeline in timelines {
        if let Some(checkpoint) = timeline.find(name)? {
            return Ok((timeline, checkpoint));
        }
    }
    Err(Error::new(Code::NotFound, format!("there is no checkpoint {name:?}"))
        .hint("`clawk checkpoint --list` shows those that exist"))
}

/// The sandbox among `timelines` that still exists. There is at most one.
pub(super) fn existing(timelines: &[Timeline]) -> Option<Sandbox> {
    timelines.iter().find_map(Timeline::sandbox)
}

/// Says so if `chosen` is a destroyed sandbox's, although the caller may have meant one that exists.
pub(super) fn destroyed_warning(
    timelines: &[Timeline],
    chosen: &Timeline,
    command: &str,
) -> Option<String> {
    let own = existing(timelines).filter(|_| chosen.sandbox().is_none())?;
    let mut warning = format!("this is about the destroyed sandbox {}", chosen.handle());
    if own.name() != chosen.name() {
        warning += &format!("; for the one that exists, run `clawk {command} {}`", own.name());
    }
    Some(warning)
}

impl Home {
    /// Those that `target` may mean, the likeliest first. There is at least one.
    pub(super) fn timelines_of(&self, target: Target<'_>) -> Result<Vec<Timeline>, Error> {
        let found =
            if self.caller().reaches_destroyed { self.timelines(target)? } else { Vec::new() };
        if found.is_empty() { Ok(vec![self.require(target)?.timeline()?]) } else { Ok(found) }
    }

    /// With no change in any workspace, there is still a disk to roll back.
    fn newest_to_roll_back_to<'a>(
        &self,
        timelines: &'a [Timeline],
    ) -> Result<(&'a Timeline, Checkpoint), Error> {
        let created = existing(timelines).map(|it| it.record()).transpose()?.map(|it| it.created);
        for timeline in timelines {
            // Of a copy that was thrown away, only what was accepted from it matters.
            let found = if timeline.is_discarded_copy() {
                timeline.newest_before_accept()?
            } else {
                timeline.newest_with_changes()?
            };
            let Some(checkpoint) = found else { continue };
            // The user has started afresh since, on top of that work.
            if created.is_some_and(|time| timeline.ended_before(time)) {
                self.notice(format_args!(
                    "the work of an earlier sandbox stays; `clawk rollback {}` undoes that",
                    timeline.handle()
                ));
                break;
            }
            return Ok((timeline, checkpoint));
        }
        let nothing = || Error::new(Code::NotFound, "there is nothing to roll back");
        let timeline = timelines.iter().find(|it| it.sandbox().is_some()).ok_or_else(nothing)?;
        Ok((timeline, timeline.checkpoints()?.pop().ok_or_else(nothing)?))
    }

    pub(super) fn describe_checkpoints(&self, target: Target<'_>) -> Result<Checkpoints, Error> {
        let mut checkpoints = Vec::new();
        for timeline in self.timelines_of(target)?.iter().rev() {
            for checkpoint in timeline.checkpoints()? {
                checkpoints.push(describe(timeline, checkpoint)?);
            }
        }
        Ok(Checkpoints { checkpoints })
    }

    pub(super) fn forget_checkpoints(&self, target: Target<'_>) -> Result<(), Error> {
        for timeline in self.timelines_of(target)? {
            timeline.forget()?;
            self.notice(format_args!("the past of {} is forgotten", timeline.handle()));
            if timeline.is_discarded_copy() && timeline.exists() {
                unaccepted_warnings(&timeline).iter().for_each(|warning| self.notice(warning));
            }
        }
        Ok(())
    }

    pub(super) fn roll_back(
        &self,
        target: Target<'_>,
        to: Option<&str>,
        options: RollbackOptions,
    ) -> Result<RolledBack, Error> {
        let timelines = self.timelines_of(target)?;
        let (timeline, checkpoint) = match to {
            Some(name) => find(&timelines, name)?,
            None => self.newest_to_roll_back_to(&timelines)?,
        };
        if let Some(warning) = destroyed_warning(&timelines, timeline, "rollback") {
            self.notice(warning);
        }
        for copy in timelines.iter().filter(|it| to.is_none() && it.handle() != timeline.handle()) {
            if let Some(accept) =
                copy.newest_before_accept()?.filter(|it| it.taken > checkpoint.taken)
            {
                self.notice(format_args!(
                    "what you accepted from {0} stays; `clawk rollback {0} --to {1}` undoes that",
                    copy.handle(),
                    accept.number
                ));
            }
        }
        let name = timeline.name();
        let done = timeline
            .roll_back(&checkpoint, options, |activity| self.confirm_ending(name, activity))?;
        let undo = done.undo.map(|undo| undo.number);
        let conflicts: Vec<_> =
            done.conflicts.iter().map(|path| path.display().to_string()).collect();

        let mut report =
            format!("{name} is back at {checkpoint} of {}", timestamp(checkpoint.taken));
        if let Some(undo) = undo {
            report += &format!("; `clawk rollback {} --to {undo}` undoes this", timeline.handle());
        }
        if to.is_none() && checkpoint.cause == Cause::BeforeRollback {
            report += "\nThe newest change was an earlier rollback, so this has undone that one.";
        }
        if !conflicts.is_empty() {
            let fate =
                if options.on_conflict == OnConflict::Force { "rolled back too" } else { "kept" };
            report += &format!("\nYour changes to these were {fate}:");
            report.extend(conflicts.iter().map(|path| format!("\n  {}", sanitize(path))));
            if done.conflicts.iter().any(|path| path.iter().any(|name| name == ".git")) {
                report += "\nSome are git's own, so look at `git status` and `git log` before you commit.";
            }
        }
        if !done.failures.is_empty() {
            report += &format!("\nBut these are not restored:\n  {}", done.failures.join("\n  "));
        }
        if done.was_running && timeline.sandbox().is_some() {
            self.wake(name).inspect_err(|_| self.notice(&report))?;
        }
        if !done.failures.is_empty() {
            return Err(Error::new(Code::PartialFailure, report));
        }
        Ok(RolledBack {
            sandbox: name.clone(),
            checkpoint: checkpoint.number,
            undo,
            conflicts,
            report,
        })
    }

    fn confirm_ending(&self, name: &SandboxName, activity: Activity) -> Result<(), Error> {
        let what = match (activity.agents, activity.clients) {
            (0, 0) => "any agent that sleeps".into(),
            (0, commands) => format!("the {commands} command(s) running"),
            (agents, _) => format!("the {agents} agent(s) or terminal(s), and all else, running"),
        };
        self.notice(format_args!("a rollback ends {what} in {name}; conversations are kept"));
        self.confirm("Roll back?", "nothing was rolled back")
    }

    /// With nobody to ask, the request itself is the yes.
    pub(super) fn confirm(&self, question: &str, if_declined: &str) -> Result<(), Error> {
        match self.call.ask(Question::Confirm(question.into())) {
            Some(Answer::No | Answer::Never) => Err(Error::new(Code::Declined, if_declined)),
            _ => Ok(()),
        }
    }

    pub(super) fn fork(
        &self,
        original: &SandboxName,
        name: &SandboxName,
        at: Option<&str>,
    ) -> Result<(), Error> {
        self.fork_with(original, name, at, None, |_| self.wake(name).map(drop))
    }

    /// `finish` gets the clone before that has run. It counts as `created` then, or else now.
    pub(super) fn fork_with(
        &self,
        original: &SandboxName,
        name: &SandboxName,
        at: Option<&str>,
        created: Option<SystemTime>,
        finish: impl FnOnce(&Sandbox) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let sandbox = self.require(Some(original))?;
        let at =
            at.map(|name| Ok::<_, Error>(find(&[sandbox.timeline()?], name)?.1)).transpose()?;
        let status = sandbox.status()?;
        let was_paused = matches!(status, Status::Running(live) if live.paused);
        let original = if sandbox.is_unstarted_clone() { sandbox } else { self.wake(original)? };
        let mut record = original.record_of_clone()?;
        record.created = created.unwrap_or(record.created);
        let outcome = self.create_new(name, &record).and_then(|clone| {
            let finished = original.copy_into(&clone, at.as_ref()).and_then(|()| finish(&clone));
            finished.inspect_err(|_| _ = clone.destroy())
        });
        let paused = if was_paused { original.pause() } else { Ok(()) };
        outcome.and(paused)
    }

    pub(super) fn fork_to_disk(
        &self,
        original: &SandboxName,
        name: &SandboxName,
    ) -> Result<(), Error> {
        let finish = |clone: &Sandbox| clone.prepare_recording(&clone.record()?).map(drop);
        self.fork_with(original, name, None, None, finish)
    }
}
