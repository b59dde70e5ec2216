//! Carrying a plan out. Every file that it changes, git's own too, is saved first.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use clawk_api::Error;
use clawk_fs::Editor;
use clawk_message::{Context, sanitize};

use super::base::{BASE, Base};
use super::lfs;
use super::listing::{Listing, SYMLINK};
use super::plan::{Plan, Step};
use super::sides::Sides;
use crate::git::Git;

const MERGED: &str = "refs/clawk/merged";

impl Plan<'_> {
    /// Gives the repository the objects of the new commits, which changes none of its files.
    pub fn bring_objects(&self) -> Result<(), Error> {
        let Sides { merger, home, copy, .. } = &self.sides;
        let Some(head) = &self.head else { return Ok(()) };
        merger.run(["update-ref", MERGED, head])?;
        let from = merger.run(["rev-parse", "--absolute-git-dir"])?;
        home.run(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", &from, MERGED])?;
        merger.run(["update-ref", "-d", MERGED])?;
        let common = home.run(["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        Ok(lfs::copy_objects(copy, Path::new(&common)).context("copy the LFS objects")?)
    }

    pub fn apply(&self, editor: &mut Editor) -> Result<(), Error> {
        let Sides { merger, home, copy, ours, theirs, .. } = &self.sides;
        self.write_files(editor)?;
        if let Some(head) = &self.head {
            let old = match &ours.checkout.head {
                Some(old) => old.clone(),
                None => home.run(["mktree"])?,
            };
            let mut files = git_files(home, &["index"])?;
            let branch = ours.checkout.branch.as_ref().map(|name| format!("refs/heads/{name}"));
            files.extend(files_of_ref(home, "HEAD")?);
            files.extend(branch.map_or(Ok(Vec::new()), |name| files_of_ref(home, &name))?);
            let move_head = || {
                // With two trees, what the user has staged stays staged.
                home.run(["read-tree", "-m", "-i", &old, head])?;
                let old = ours.checkout.head.as_deref().unwrap_or("");
                home.run(["update-ref", "-m", "clawk accept", "HEAD", head, old])
            };
            editor.record(&files, move_head).context("save git's files")??;
        }

        let mut files: Listing = theirs.files.clone();
        for path in &theirs.checkout.left_out {
            files.set(path, self.sides.base.files.get(path));
        }
        let base =
            Base::new(copy, files, theirs.checkout.head.clone(), ours.checkout.branch.clone());
        let commit = base.commit(merger)?;
        let update = || merger.run(["update-ref", BASE, &commit]).map(drop);
        editor.record(&files_of_ref(merger, BASE)?, update).context("save git's files")?
    }

    fn write_files(&self, editor: &mut Editor) -> Result<(), Error> {
        let top = self.sides.home.folder();
        let change = |path: &Path| format!("change {}", sanitize(top.join(path).display()));
        let paths: Vec<_> = self.steps.keys().map(|path| top.join(path)).collect();
        editor.save(&paths).context("save the files that are to change")?;
        let removed = self.steps.iter().filter(|(_, step)| matches!(step, Step::Remove));
        for path in removed.map(|(path, _)| path).chain(self.emptied.iter().rev()) {
            editor.remove(&top.join(path)).context(change(path))?;
        }
        for (path, mode) in &self.new_folders {
            editor.make_folder(&top.join(path)).context(change(path))?;
            if let Some(mode) = mode {
                editor.set_mode(&top.join(path), *mode).context(change(path))?;
            }
        }

        let mut wanted = String::new();
        for step in self.steps.values() {
            if let Step::Write { entry, .. } = step {
                wanted += &format!("{}\n", entry.id);
            }
        }
        let args = ["cat-file", "--batch=%(objectsize)"];
        let command = self.sides.merger.command_with_input(&args, wanted.as_bytes());
        let mut git =
            command.and_then(|mut it| it.stdout(Stdio::piped()).spawn()).context("run git")?;
        let outcome = git.stdout.take().map_or(Ok(()), |blobs| {
            let mut blobs = BufReader::new(blobs);
            for (path, step) in &self.steps {
                take_step(editor, &top.join(path), step, &mut blobs).context(change(path))?;
            }
            Ok(())
        });
        let waited = git.wait().context("run git");
        Ok(outcome.and(waited.map(drop))?)
    }
}

fn take_step(
    editor: &mut Editor,
    path: &Path,
    step: &Step,
    blobs: &mut impl BufRead,
) -> io::Result<()> {
    let (entry, permissions) = match step {
        Step::Remove => return Ok(()),
        Step::SetMode(mode) => return editor.set_mode(path, *mode),
        Step::Write { entry, permissions, .. } => (entry, *permissions),
    };
    let lost = || io::Error::other("git cannot read its new contents");
    let mut size = String::new();
    blobs.read_line(&mut size)?;
    let mut contents = blobs.take(size.trim_end().parse().map_err(|_| lost())?);
    if entry.mode == SYMLINK {
        let mut target = Vec::new();
        contents.read_to_end(&mut target)?;
        editor.symlink(path, &target)?;
    } else {
        editor.write(path, permissions, &mut contents)?;
    }
    // A newline follows each object, so one that was cut short fails here.
    blobs.read_exact(&mut [0]).map_err(|_| lost())
}

/// Where `git` keeps the files of these names, by paths without links.
fn git_files(git: &Git<'_>, names: &[&str]) -> Result<Vec<PathBuf>, Error> {
    let mut args = vec!["rev-parse", "--path-format=absolute"];
    args.extend(names.iter().flat_map(|name| ["--git-path", name]));
    Ok(git.run(args)?.lines().map(Into::into).collect())
}

/// The files that git replaces or removes when it updates the ref `name`.
fn files_of_ref(git: &Git<'_>, name: &str) -> Result<Vec<PathBuf>, Error> {
    let mut files = git_files(git, &[name, &format!("logs/{name}")])?;
    let ask = ["rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir"];
    for folder in git.run(ask)?.lines() {
        let tables = Path::new(folder).join("reftable").read_dir();
        files.extend(tables.into_iter().flatten().flatten().map(|table| table.path()));
    }
    Ok(files)
}
