//! Comparing what guests see of two folders as they are now.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use super::contents::Contents;
use super::{Place, Version};
use crate::Export;
use crate::hidden::Hidden;

/// A relative path, with what the first folder has there, and what the second has.
pub type Mismatch = (PathBuf, Option<Version>, Option<Version>);

impl Export {
    /// Where this and `other` differ, in order of path. Git's own folders are left out.
    pub fn compare(&self, other: &Self) -> io::Result<Vec<Mismatch>> {
        let mut ours = versions(self)?;
        let mut theirs = versions(other)?;
        let paths: BTreeSet<_> = ours.keys().chain(theirs.keys()).cloned().collect();
        let pairs = paths.into_iter().map(|path| (ours.remove(&path), theirs.remove(&path), path));
        let differs = |(a, b, _): &(Option<Version>, Option<Version>, _)| {
            a.as_ref().zip(b.as_ref()).is_none_or(|(a, b)| !a.equals(b))
        };
        Ok(pairs.filter(differs).map(|(a, b, path)| (path, a, b)).collect())
    }
}

fn versions(export: &Export) -> io::Result<BTreeMap<PathBuf, Version>> {
    let mut hidden = Hidden::default();
    hidden.extend(export.hidden.clone());
    let top = Place { path: export.path.clone(), base: export.root.clone(), names: Vec::new() };
    let mut pending = vec![(top, hidden.start(&export.path))];
    let mut found = BTreeMap::new();
    while let Some((folder, hiding)) = pending.pop() {
        let names = match folder.pin().and_then(|it| it.names()) {
            // A guest is at work there.
            Err(Errno::NOENT | Errno::NOTDIR) => continue,
            names => names?,
        };
        for name in names.into_iter().filter(|name| !name.as_bytes().eq_ignore_ascii_case(b".git"))
        {
            let Some(below) = hidden.step(&hiding, name.as_bytes()) else { continue };
            let place = folder.join(&[name]);
            let (Some(state), _) = place.look()? else { continue };
            let contents = state.is_file().then(|| Contents::live(place.clone(), state.size));
            let version = Version { state, contents };
            let path = place.names.iter().map(|name| name.as_os_str()).collect();
            pending.extend(version.is_folder().then_some((place, below)));
            found.insert(path, version);
        }
    }
    Ok(found)
}
