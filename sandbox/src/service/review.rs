//! Bringing a guest's work into the workspace: its held files, and its copy's changes.

use std::path::Path;

use clawk_api::{Accepted, Error, Event, FileChange, HeldFiles, PatchStyle, Target};
use clawk_message::sanitize;

use super::checkpoints::existing;
use crate::checkpoints::{HeldFile, SideRef, Timeline};
use crate::store::Home;

/// How many paths a warning names.
const MAX_HELD: usize = 10;

pub(super) fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

pub(super) fn describe_held(files: &[HeldFile]) -> Vec<FileChange> {
    files.iter().map(|it| FileChange { path: text(&it.path), status: it.status().into() }).collect()
}

impl Home {
    pub(super) fn review_held(
        &self,
        target: Target<'_>,
        patch: Option<PatchStyle>,
        apply: bool,
    ) -> Result<HeldFiles, Error> {
        let timelines = self.timelines_of(target)?;
        let mut timeline = &timelines[0];
        let mut files = Vec::new();
        for candidate in &timelines {
            files = candidate.held()?;
            if !files.is_empty() {
                timeline = candidate;
                break;
            }
        }
        let name = timeline.handle();
        if let Some(style) = patch {
            for file in &files {
                self.call.send(Event::Output(file.patch(style)?));
            }
            if files.is_empty() {
                self.notice(format_args!("nothing of {} is held", timeline.name()));
            } else if !apply {
                self.notice(format_args!(
                    "your git would run these; `clawk held {name} --apply` applies them"
                ));
            }
        }
        if apply && !files.is_empty() {
            self.confirm("Your git will run these. Apply?", "nothing was applied")?;
            let undo = timeline.apply_held(&files)?.number;
            let count = files.len();
            self.notice(format_args!(
                "applied {count} file(s); `clawk rollback {name} --to {undo}` undoes this"
            ));
        }
        Ok(HeldFiles { sandbox: timeline.name().clone(), held: describe_held(&files) })
    }

    pub(super) fn accept(
        &self,
        target: Target<'_>,
        dry_run: bool,
        digest: Option<&str>,
    ) -> Result<Accepted, Error> {
        let timelines = self.timelines_of(target)?;
        // While the folder has a sandbox, a copy that the user has destroyed must be named.
        let must_be_named = target.is_none() && existing(&timelines).is_some();
        let is_meant = |timeline: &&Timeline| {
            timeline.is_isolated() && !(must_be_named && timeline.was_destroyed_on_request())
        };
        let timeline = timelines.iter().find(is_meant).unwrap_or(&timelines[0]);
        if !timeline.is_isolated() {
            self.mention_isolated_siblings(timeline);
            for copy in timelines.iter().filter(|it| it.is_discarded_copy()) {
                unaccepted_warnings(copy).iter().for_each(|warning| self.notice(warning));
            }
        }
        let outcome = timeline.accept(dry_run, digest)?;
        let handle = timeline.handle();
        let mut warnings = Vec::new();
        warnings.extend(outcome.left_behind.iter().map(|path| nested_warning(path)));
        warnings.extend(outcome.side_refs.iter().map(side_ref_warning));
        warnings.extend(held_warning(timeline));
        for earlier in timelines.iter().filter(|it| it.is_discarded_copy() && it.handle() != handle)
        {
            warnings.extend(unaccepted_warnings(earlier));
        }
        let changes = outcome
            .files
            .iter()
            .map(|it| FileChange { path: text(&it.path), status: it.status.into() });
        Ok(Accepted {
            sandbox: timeline.name().clone(),
            commits: outcome.commits,
            changes: changes.collect(),
            left_behind: outcome.left_behind.iter().map(|path| text(path)).collect(),
            side_refs: outcome.side_refs.into_iter().map(|it| it.name).collect(),
            undo: outcome.undo.map(|checkpoint| checkpoint.number),
            digest: outcome.digest,
            handle,
            warnings,
        })
    }

    fn mention_isolated_siblings(&self, timeline: &Timeline) {
        let Some(Ok(own)) = timeline.sandbox().map(|sandbox| sandbox.record()) else { return };
        for sandbox in self.list().unwrap_or_default() {
            if sandbox.record().is_ok_and(|it| it.isolated && it.workspace == own.workspace) {
                self.notice(format_args!(
                    "`clawk accept {0}` brings the work of {0} home",
                    sandbox.name()
                ));
            }
        }
    }
}

/// Names the held files, if there are any.
pub(super) fn held_warning(timeline: &Timeline) -> Option<String> {
    name_held(timeline, &timeline.held().ok()?)
}

pub(super) fn name_held(timeline: &Timeline, files: &[HeldFile]) -> Option<String> {
    if files.is_empty() {
        return None;
    }
    let line =
        |file: &HeldFile| format!("\n  {:8}  {}", file.status(), sanitize(file.path.display()));
    let mut list: String = files.iter().take(MAX_HELD).map(line).collect();
    if files.len() > MAX_HELD {
        list += &format!("\n  and {} more", files.len() - MAX_HELD);
    }
    Some(format!(
        "your git would run these, so the guest's changes to them are held back:{list}\nUntil `clawk held {0} --apply`, your `git commit -a` may revert them. `clawk held {0}` shows them.",
        timeline.handle()
    ))
}

fn nested_warning(path: &Path) -> String {
    let path = sanitize(path.display());
    format!("a nested repository is not merged; fetch or copy its work from {path}")
}

fn side_ref_warning(SideRef { repository, name }: &SideRef) -> String {
    let repository = sanitize(repository.display());
    format!(
        "accept does not bring the commits of {name:?}; `git fetch` can get them from {repository}"
    )
}

/// Says what only the copy of a sandbox that is gone still has.
pub(super) fn unaccepted_warnings(timeline: &Timeline) -> Vec<String> {
    let Some(work) = timeline.unaccepted().transpose() else { return Vec::new() };
    let name = timeline.handle();
    let mut warnings: Vec<_> =
        work.iter().flat_map(|it| &it.side_refs).map(side_ref_warning).collect();
    warnings.extend(work.iter().flat_map(|it| &it.left_behind).map(|path| nested_warning(path)));
    let what = match work {
        Ok(work) if work.commits + work.files == 0 => {
            warnings.push(format!("the copy of {name} is kept for 7 days"));
            return warnings;
        }
        Ok(work) => format!("{} commit(s) and {} changed file(s)", work.commits, work.files),
        Err(_) => "perhaps work".into(),
    };
    warnings.push(format!(
        "the destroyed copy of {} has {what} that you have not accepted; for 7 days, `clawk accept {name}` brings its work home",
        timeline.name()
    ));
    warnings
}
