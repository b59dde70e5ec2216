//! Empty folders that are not on the host, on which the guest mounts its private ones.
//!
//! Its init unmounts one, and then removes or renames it here like any other folder.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use rustix::io::Errno;

use super::Server;
use super::gate::Act;
use crate::abi::EntryOut;
use crate::git::Zone;
use crate::name::Name;
use crate::nodes::{Link, ROOT};
use crate::stat::{FOLDER, Stat};
use crate::{Export, Result};

/// How many there may be beside those that the exports name.
const MAX_ADDED: usize = 1024;

/// An export's index, and a path in it.
pub type Point = (usize, Vec<Name>);

/// Those that exist now.
pub struct MountPoints(pub BTreeSet<Point>);

fn stat(path: &[Name]) -> Stat {
    let mut hasher = DefaultHasher::new();
    // Saved guests know each by this number.
    if let Some((name, folder)) = path.split_last() {
        (folder, name).hash(&mut hasher);
    }
    Stat::imaginary(FOLDER, hasher.finish())
}

impl MountPoints {
    pub fn of(exports: &[Export]) -> Self {
        let points = exports.iter().enumerate().flat_map(|(index, export)| {
            export.mount_points.iter().map(move |path| (index, path.clone()))
        });
        Self(points.collect())
    }

    /// Those in the folder at `path`, at any depth.
    pub fn below<'a>(
        &'a self,
        export: usize,
        path: &'a [Name],
    ) -> impl Iterator<Item = &'a [Name]> {
        let points = self.0.iter().filter(move |(index, _)| *index == export);
        points.filter_map(move |(_, point)| point.strip_prefix(path)).filter(|it| !it.is_empty())
    }

    pub fn names_in<'a>(
        &'a self,
        export: usize,
        path: &'a [Name],
    ) -> impl Iterator<Item = &'a Name> {
        self.below(export, path).filter(|rest| rest.len() == 1).flatten()
    }

    pub fn stat(&self, export: usize, folder: &[Name], name: &Name) -> Option<Stat> {
        let is_one = self.names_in(export, folder).any(|point| point == name);
        is_one.then(|| stat(&[folder, std::slice::from_ref(name)].concat()))
    }
}

impl Server {
    /// `None` at once if there are no private folders.
    fn point(&self, link: &Link) -> Option<Point> {
        let export = self.nodes.get(link.folder).ok().filter(|_| link.folder != ROOT)?.export;
        self.exports
            .get(export)
            .filter(|it| !it.mount_points.is_empty() || !it.mount_patterns.is_empty())?;
        let mut path = self.nodes.path(link.folder).ok()?;
        path.push(link.name.clone());
        Some((export, path))
    }

    fn is_private(&self, (export, path): &Point) -> bool {
        self.export(*export).is_ok_and(|export| export.is_private(path))
    }

    /// Each of these three returns `None` if the request is not about a mount point.
    pub(super) fn make_mount_point(&mut self, link: &Link) -> Option<Result<EntryOut>> {
        let point = self.point(link).filter(|point| self.is_private(point))?;
        let is_named = self.export(point.0).is_ok_and(|it| it.mount_points.contains(&point.1));
        if !is_named && self.mount_points.0.len() >= MAX_ADDED {
            return Some(Err(Errno::NOSPC));
        }
        let is_new = self.mount_points.0.insert(point);
        Some(if is_new { self.lookup(link) } else { Err(Errno::EXIST) })
    }

    pub(super) fn remove_mount_point(&mut self, link: &Link) -> Option<Result<()>> {
        let point = self.point(link)?;
        if !self.mount_points.0.remove(&point) {
            return self.mount_points.below(point.0, &point.1).next().map(|_| Err(Errno::NOTEMPTY));
        }
        if let Some(id) = self.nodes.unlink(link) {
            self.nodes.bury(id);
        }
        Some(Ok(()))
    }

    pub(super) fn rename_mount_point(&mut self, from: &Link, to: &Link) -> Option<Result<()>> {
        let source = self.point(from)?;
        let target = self.point(to);
        let is_one = |point: &Point| self.mount_points.0.contains(point);
        if is_one(&source) {
            return Some(self.move_mount_point((from, source), to, target));
        }
        let holds_one = self.mount_points.below(source.0, &source.1).next().is_some();
        // On this error `mv` copies instead.
        (holds_one || target.is_some_and(|it| is_one(&it) || self.is_private(&it)))
            .then_some(Err(Errno::XDEV))
    }

    fn move_mount_point(
        &mut self,
        (from, source): (&Link, Point),
        to: &Link,
        target: Option<Point>,
    ) -> Result<()> {
        let target = target.filter(|target| target.0 == source.0).ok_or(Errno::XDEV)?;
        if self.mount_points.0.contains(&target) {
            return Err(Errno::NOTEMPTY);
        }
        if !self.is_private(&target) {
            let (.., role) = self.judge(to, Act::Replace)?;
            let is_free = self.stat_in(&self.folder(to.folder)?, &to.name) == Err(Errno::NOENT);
            let has_room = self.mount_points.0.len() < MAX_ADDED;
            if !is_free || !has_room || role.zone != Zone::Tree || role.waypoint {
                return Err(Errno::XDEV);
            }
        }
        if let Some(id) = self.nodes.child(from) {
            self.nodes.rebind(id, stat(&target.1));
            self.nodes.link(to.clone(), id);
        }
        self.mount_points.0.remove(&source);
        self.mount_points.0.insert(target);
        Ok(())
    }
}
