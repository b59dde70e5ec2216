//! A folder that is sent or received, with the rules for what it may hold.

use std::io;
use std::path::{Path, PathBuf};

use crate::checkpoints::Timeline;
use crate::store::Tree;

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Kind {
    Folder,
    File,
    Link,
}

type Filter<'a> = Box<dyn Fn(&Path, Kind) -> bool + 'a>;

/// The paths that its methods take are relative to `root`.
pub struct Folder<'a> {
    /// It exists if it is to receive.
    pub root: PathBuf,
    /// For the files that are not whole yet. It is on the same filesystem.
    pub staging: PathBuf,
    /// Other folders, which may have some of the same contents.
    pub seeds: Vec<PathBuf>,
    pub(super) has: Filter<'a>,
    pub(super) spares: Box<dyn Fn(&Path) -> bool + 'a>,
    /// If it is the copy of a tree in which this machine's git will run.
    pub(super) copy_of: Option<(&'a Tree, &'a Timeline)>,
}

impl<'a> Folder<'a> {
    /// One that may hold anything.
    pub fn new(root: PathBuf, staging: PathBuf) -> Self {
        let has = Box::new(|_: &Path, _| true);
        let spares = Box::new(|_: &Path| false);
        Self { root, staging, seeds: Vec::new(), has, spares, copy_of: None }
    }

    pub(super) fn with_only(self, has: impl Fn(&Path, Kind) -> bool + 'a) -> Self {
        Self { has: Box::new(has), ..self }
    }

    /// What it does not have is neither sent, nor received, nor removed.
    pub fn has(&self, path: &Path, kind: Kind) -> bool {
        (self.has)(path, kind)
    }

    /// Whether `path` stays even if the sender lacks it.
    pub fn spares(&self, path: &Path) -> bool {
        (self.spares)(path)
    }

    /// Those of the `changes` that must not be made, since no guest could make them.
    pub fn refused(&self, changes: &[(&Path, Kind)]) -> io::Result<Vec<PathBuf>> {
        let Some((tree, _)) = self.copy_of else { return Ok(Vec::new()) };
        let export = tree.share(&self.root).export("copy").map_err(io::Error::other)?;
        let of = |kind| changes.iter().filter(move |it| it.1 == kind).map(|it| it.0.to_owned());
        let is_hidden = export.hiding();
        let mut refused: Vec<_> = of(Kind::Folder).filter(|path| is_hidden(path)).collect();
        refused.extend(export.off_limits(of(Kind::File)));
        refused.extend(export.off_limits_for_links(of(Kind::Link)));
        Ok(refused)
    }

    /// Lets `work` change the `paths`.
    pub fn change(
        &self,
        paths: &[PathBuf],
        work: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        match self.copy_of {
            Some((_, timeline)) => timeline.record_edits(&self.root, paths, work),
            None => work(),
        }
    }
}
