//! Random work by the user and by two sandboxes, with checkpoints, rollbacks and accepts.
//!
//! After each rollback or accept, every version that the user had is in the tree or one command
//! away, or the command has refused and changed nothing.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use clawk_api::OnConflict;
use clawk_oracle::{Guest, Kind, Steps};

use super::bed::{Bed, Scene, alone};
use super::oracle::for_each_seed;
use super::snapshot::{Files, Snapshot};
use crate::checkpoints::Checkpoint;

const STEPS: usize = 24;

/// A checkpoint of a live sandbox, and what a rollback to it must bring back.
struct Mark {
    owner: usize,
    checkpoint: Checkpoint,
    files: Files,
    /// The paths that somebody else has changed since.
    disturbed: BTreeSet<PathBuf>,
}

struct Run {
    /// Two live ones, or a live one and an isolated one.
    beds: [Bed; 2],
    scene: Scene,
    steps: Steps,
    marks: Vec<Mark>,
    files: Files,
    stamps: BTreeSet<(PathBuf, u64, SystemTime)>,
    /// The versions that the user's own steps have left, and that nothing has changed since.
    users: BTreeSet<PathBuf>,
    /// The lines that the isolated copy has had, as of its making or an accept.
    exchanged: BTreeSet<String>,
    story: String,
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

impl Run {
    fn new(seed: u64) -> Self {
        let scene = Scene::new(Kind::of_seed(seed));
        let is_isolated = (seed / 6).is_multiple_of(2);
        let beds = [scene.live(), scene.sandbox("other", |record| record.isolated = is_isolated)];
        let mut run = Self {
            beds,
            steps: Steps::new(seed),
            marks: Vec::new(),
            files: Files::of(&scene.host.folder),
            stamps: BTreeSet::new(),
            users: BTreeSet::new(),
            exchanged: BTreeSet::new(),
            story: format!("seed {seed}, {:?}, isolated: {is_isolated}", Kind::of_seed(seed)),
            scene,
        };
        run.observe(None);
        run.mark(0);
        run
    }

    fn is_isolated(&self, bed: usize) -> bool {
        self.beds[bed].timeline().is_isolated()
    }

    /// Takes in what the live sandbox `author`, or else somebody else, has just changed.
    fn observe(&mut self, author: Option<usize>) -> BTreeSet<PathBuf> {
        let now = Files::of(&self.scene.host.folder);
        let changed = now.differing(&self.files);
        // To write a file anew with the same bytes is to change it too.
        let stamp = |path: &PathBuf| {
            let file = self.scene.host.folder.join(path).symlink_metadata().unwrap();
            (path.clone(), file.ino(), file.modified().unwrap())
        };
        let files = now.0.iter().filter(|(_, version)| !version.is_folder());
        let stamps: BTreeSet<_> = files.map(|(path, _)| stamp(path)).collect();
        for mark in self.marks.iter_mut().filter(|mark| Some(mark.owner) != author) {
            mark.disturbed.extend(changed.iter().cloned());
            mark.disturbed.extend(stamps.difference(&self.stamps).map(|(path, ..)| path.clone()));
        }
        self.stamps = stamps;
        self.users = &self.users - &changed;
        self.files = now;
        changed
    }

    fn script(&mut self, author: &str) -> String {
        let script = match self.steps.random.u8(..10) {
            0..6 => self.steps.file_operation(author),
            6..9 => self.steps.git(author),
            _ => self.steps.of_the_kind(author),
        };
        self.story += &format!("\n{author}: {script}");
        script
    }

    fn mark(&mut self, owner: usize) {
        let checkpoint = self.beds[owner].checkpoint();
        self.story += &format!("\nguest{owner}: checkpoint {}", checkpoint.number);
        let files = self.files.clone();
        self.marks.push(Mark { owner, checkpoint, files, disturbed: BTreeSet::new() });
    }

    fn step(&mut self) -> Result<(), String> {
        let bed = self.steps.random.usize(..2);
        match self.steps.random.u8(..20) {
            0..6 => {
                let script = self.script("user");
                self.scene.host.attempt(&script);
                let changed = self.observe(None);
                self.users.extend(changed);
            }
            6..15 => {
                let script = self.script(&format!("guest{bed}"));
                self.beds[bed].attempt(&script);
                let changed = self.observe(Some(bed));
                let is_harmless = changed.is_empty() || !self.is_isolated(bed);
                ensure(is_harmless, || format!("an isolated guest changed {changed:?}"))?;
            }
            _ if self.is_isolated(bed) => self.accept(bed)?,
            15 | 16 => self.mark(bed),
            _ => self.roll_back()?,
        }
        Ok(())
    }

    /// Checks that rolling back to `undo` gives `before`, and then takes that back too.
    fn check_undo(
        &mut self,
        bed: usize,
        undo: &Checkpoint,
        before: &Snapshot,
    ) -> Result<(), String> {
        let host = &self.scene.host;
        let after = Snapshot::of(host);
        let mut to = undo.clone();
        for (wanted, what) in [(before, "undoing it"), (&after, "doing it again")] {
            let done = self.beds[bed].roll_back(&to, OnConflict::Stop);
            let done = done.map_err(|error| format!("{what} was refused: {error}"))?;
            ensure(done.failures.is_empty(), || format!("{what} failed: {:?}", done.failures))?;
            wanted.check(host, what)?;
            to = done.undo.unwrap();
        }
        self.observe(Some(bed));
        Ok(())
    }

    fn roll_back(&mut self) -> Result<(), String> {
        let index = self.steps.random.usize(..self.marks.len());
        let choices = [OnConflict::Stop, OnConflict::KeepMine, OnConflict::Force];
        let on_conflict = self.steps.random.choice(choices).unwrap();
        let Mark { owner, checkpoint, .. } = &self.marks[index];
        let bed = *owner;
        self.story += &format!("\nguest{bed}: rollback to {} {on_conflict:?}", checkpoint.number);
        let before = Snapshot::of(&self.scene.host);
        let done = match self.beds[bed].roll_back(checkpoint, on_conflict) {
            Ok(done) => done,
            Err(error) => {
                ensure(on_conflict == OnConflict::Stop, || format!("it was refused: {error}"))?;
                return before.check(&self.scene.host, "a refusal");
            }
        };
        self.story += &format!(" {:?}", done.failures);
        let users = self.users.clone();
        self.observe(Some(bed));
        if on_conflict != OnConflict::Force {
            for path in users {
                let Some(had) = before.files.0.get(&path).filter(|it| !it.is_folder()) else {
                    continue;
                };
                let is_kept = self.files.0.values().any(|file| file.text == had.text);
                ensure(is_kept, || format!("the user's version of {path:?} is not in the tree"))?;
            }
        }
        let mark = &self.marks[index];
        let is_quiet = mark.disturbed.is_empty();
        for path in mark.files.differing(&self.files) {
            let is_near = |other: &PathBuf| path.starts_with(other) || other.starts_with(&path);
            let is_excused =
                mark.disturbed.iter().any(is_near) || !is_quiet && !done.failures.is_empty();
            ensure(is_excused, || format!("{path:?} is not as it was at the checkpoint"))?;
        }
        if self.steps.random.bool() {
            self.story += ", undone and done again";
            self.check_undo(bed, &done.undo.unwrap(), &before)?;
        }
        Ok(())
    }

    fn accept(&mut self, bed: usize) -> Result<(), String> {
        self.story += &format!("\nguest{bed}: accept");
        let host = &self.scene.host;
        let timeline = self.beds[bed].timeline();
        let before = Snapshot::of(host);
        let plan = timeline.accept(true, None);
        before.check(host, "a dry run")?;
        let (plan, accepted) = match (plan, timeline.accept(false, None)) {
            (Ok(plan), Ok(accepted)) => (plan, accepted),
            (Err(error), Err(_)) => {
                self.story += &format!(" {:?}", error.to_string());
                let is_explained = error.to_string().starts_with("nothing was accepted");
                ensure(is_explained, || "it gave no reason of its own".into())?;
                return before.check(host, "a refusal");
            }
            outcomes => return Err(format!("the dry run was wrong: {outcomes:?}")),
        };
        let copy = Files::of(&self.beds[bed].shared_folder());
        let changed = self.observe(None);
        let is_file =
            |files: &Files, path: &PathBuf| files.0.get(path).is_some_and(|it| !it.is_folder());
        let changed: BTreeSet<_> = changed
            .iter()
            .filter(|it| is_file(&before.files, it) || is_file(&self.files, it))
            .collect();
        let planned: BTreeSet<_> = plan.files.iter().map(|file| &file.path).collect();
        ensure(changed == planned, || format!("it planned {planned:?}, and changed {changed:?}"))?;
        for path in changed.into_iter().filter(|path| !self.files.0.contains_key(*path)) {
            // Git follows a rename of the user's with a change of the guest's, and the reverse.
            let text = &before.files.0[path].text;
            let is_meant =
                !is_file(&copy, path) || self.files.0.values().any(|it| it.text == *text);
            ensure(is_meant, || format!("it removed {path:?}, which the copy has"))?;
        }

        let theirs = self.beds[bed].sh("git ls-files -co --exclude-standard");
        let mut offered = copy.clone();
        offered.0.retain(|path, _| theirs.lines().any(|line| path.as_os_str() == line));
        let mut wanted = offered.lines_by("guest1-");
        wanted.extend(before.files.lines_by("user-"));
        wanted.extend(before.files.lines_by("guest0-"));
        let lost = &(&wanted - &self.exchanged) - &self.files.lines_by("");
        ensure(lost.is_empty(), || format!("these lines are not in the tree: {lost:?}"))?;
        self.exchanged.extend(copy.lines_by("guest1-"));

        let Some(undo) = accepted.undo else { return Ok(()) };
        let fsck = self.scene.host.attempt("git fsck --no-dangling --connectivity-only");
        ensure(fsck.status.success(), || format!("{fsck:?}"))?;
        self.check_undo(bed, &undo, &before)
    }
}

#[test]
fn no_rollback_or_accept_loses_a_version() {
    alone(|| {
        for_each_seed(0..8, |seed| {
            let mut run = Run::new(seed);
            let outcome = (0..STEPS).try_for_each(|_| run.step());
            let last = |()| {
                if run.is_isolated(1) { run.accept(1) } else { Ok(()) }
                    .and_then(|()| run.roll_back())
            };
            outcome.and_then(last).map_err(|complaint| format!("{}\n=> {complaint}", run.story))
        });
    });
}
