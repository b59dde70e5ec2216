//! The receiver's side, for which the sender may be hostile. Every new file is whole before anything
//! in the folder changes, and what has come is of use to the next try.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clawk_api::Result;
use clawk_sandbox::transfer::Folder;

use super::apply::{Change, apply};
use super::listing::{BLOCK, Blocks, Contents, Hash, Listing, Place, hash};
use super::turn::{Turn, take_turn};
use super::{Pipe, Progress, Task, explain, invalid};

/// Where this machine has each block: a folder, and a place in that.
type Index<'a> = HashMap<Hash, (&'a Path, Place<'a>)>;

pub(crate) fn receive(
    folder: &Folder<'_>,
    pipe: &mut dyn Pipe,
    progress: Progress<'_>,
) -> Result<()> {
    receive_listed(folder, pipe, progress).map_err(|error| explain(error, "receive the files"))
}

fn receive_listed(
    folder: &Folder<'_>,
    pipe: &mut dyn Pipe,
    progress: Progress<'_>,
) -> io::Result<()> {
    let mut theirs = Listing::read(&mut Turn::read(pipe)?)?;
    if let Some((path, _)) = theirs.0.iter().find(|(path, entry)| !folder.has(path, entry.kind())) {
        return Err(invalid(format_args!("{path:?} has no place there")));
    }
    let ours = Listing::of(&folder.root, &|path, kind| folder.has(path, kind), false)?;
    let differing = theirs.0.iter().filter(|(path, entry)| ours.0.get(*path) != Some(entry));
    let differing: Vec<_> = differing.map(|(path, entry)| (&**path, entry.kind())).collect();
    let refused: HashSet<_> = folder.refused(&differing)?.into_iter().collect();
    theirs.0.retain(|path, _| !path.ancestors().any(|it| refused.contains(it)));

    let mut changes = Vec::new();
    for (path, entry) in &theirs.0 {
        let old = ours.0.get(path);
        if old != Some(entry) {
            let is_new =
                entry.contents().is_some() && entry.contents() != old.and_then(|it| it.contents());
            let draft = is_new.then(|| PathBuf::from(changes.len().to_string()));
            changes.push(Change { path, entry, old, draft });
        }
    }
    let is_gone = |path: &&PathBuf| {
        !theirs.0.contains_key(*path) && !refused.contains(*path) && !folder.spares(path)
    };
    let gone: Vec<_> = ours.0.iter().filter(|(path, _)| is_gone(path)).collect();

    fs::create_dir_all(&folder.staging)?;
    let mut seeds = folder.seeds.clone();
    seeds.extend(folder.staging.read_dir()?.flatten().map(|entry| entry.path()));
    let drafts = tempfile::tempdir_in(&folder.staging)?.keep();
    let files = changes.iter().filter_map(|it| Some((it.draft.as_deref()?, it.entry.contents()?)));
    write_drafts(
        &files.collect::<Vec<_>>(),
        &drafts,
        (&folder.root, &ours),
        &seeds,
        pipe,
        progress,
    )?;

    let paths = changes.iter().map(|it| it.path).chain(gone.iter().map(|it| it.0));
    let paths: Vec<_> = paths.cloned().collect();
    if !paths.is_empty() {
        folder.change(&paths, || apply(&folder.root, &drafts, &changes, &gone))?;
    }
    fs::remove_dir_all(&folder.staging)
}

/// Asks for the blocks that neither the folder nor a seed has, and makes the `files` in `drafts`.
fn write_drafts(
    files: &[(&Path, &Contents)],
    drafts: &Path,
    (root, ours): (&Path, &Listing),
    seeds: &[PathBuf],
    pipe: &mut dyn Pipe,
    progress: Progress<'_>,
) -> io::Result<()> {
    let needed = || files.iter().flat_map(|(path, contents)| contents.places(path));
    let volume = rustix::fs::statvfs(drafts)?;
    let room: u64 = needed().map(|(_, place)| place.len as u64).sum();
    if room > volume.f_bavail.saturating_mul(volume.f_frsize) {
        let why = format!("they take {} MiB, for which {} has no room", room >> 20, root.display());
        return Err(io::Error::new(io::ErrorKind::StorageFull, why));
    }
    let mut index: Index<'_> = ours.blocks().map(|(hash, place)| (hash, (root, place))).collect();
    let lacks_some = needed().any(|(hash, _)| !index.contains_key(&hash));
    let list = |seed| Listing::of(seed, &|_, _| true, false).ok().map(|listing| (seed, listing));
    let seeds: Vec<_> =
        seeds.iter().filter(|_| lacks_some).filter_map(|it| list(it.as_path())).collect();
    for (seed, listing) in &seeds {
        index.extend(listing.blocks().map(|(hash, place)| (hash, (*seed, place))));
    }

    let mut asked = HashSet::new();
    let mut missing = needed().filter(|(hash, _)| !index.contains_key(hash) && asked.insert(*hash));
    let mut total = 0;
    take_turn(pipe, |out| {
        missing.try_for_each(|(hash, place)| {
            total += place.len as u64;
            out.write_all(&hash)
        })
    })?;

    let task = Task::start(progress, total);
    let mut turn = Turn::read(pipe)?;
    let mut blocks = Blocks::default();
    let mut buffer = vec![0; BLOCK];
    for (path, contents) in files {
        let file =
            File::options().write(true).create_new(true).mode(0o600).open(drafts.join(path))?;
        file.set_len(contents.size)?;
        for (expected, place) in contents.places(path) {
            let bytes = if let Some((folder, found)) = index.get(&expected) {
                blocks.read(folder, found, &expected, &mut buffer)?
            } else {
                turn.read_exact(&mut buffer[..place.len])?;
                task.advance(place.len);
                index.insert(expected, (drafts, place));
                Some(&buffer[..place.len]).filter(|it| hash(it) == expected).unwrap_or_default()
            };
            if bytes.len() != place.len {
                return Err(invalid("a block is not the one that was listed"));
            }
            file.write_all_at(bytes, place.offset)?;
        }
    }
    if turn.is_over()? { Ok(()) } else { Err(invalid("more has come than was asked for")) }
}
