//! What a saved guest has mounted, and how it comes to have other shares.

use std::path::Path;
use std::time::SystemTime;

use clawk_fs::Export;
use clawk_guest::protocol::{Mount, Rearrangement};

use crate::snapshot::{Shape, Snapshot};

const SETTING: &str = "set of shares";

/// All but the export's name.
fn describe(mount: &Mount) -> String {
    let private = mount.private.iter().chain(&mount.private_patterns);
    let private: String = private.map(|path| format!("\0{}", path.display())).collect();
    format!("{}\0{}{private}", mount.path.display(), mount.read_only)
}

/// What the guest has mounted must be served again, though perhaps from other folders.
pub(super) fn with_mounts(shape: Shape, mounts: &[Mount]) -> Shape {
    let line = |mount: &Mount| format!("{}\0{}\n", mount.export, describe(mount));
    shape.with(SETTING, mounts.iter().map(line).collect::<String>())
}

/// The shape that the guest of `snapshot` has until it is [rearranged](rearrange).
pub(super) fn with_saved_mounts(shape: Shape, snapshot: &Snapshot) -> Shape {
    shape.with(SETTING, snapshot.contents.shape.get(SETTING).unwrap_or_default())
}

/// A share may lie inside another, which must then be mounted first.
pub(super) fn sort(mounts: &mut [Mount]) {
    mounts.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
}

/// Gives each share the name by which the guest of `snapshot` knows it, and says what that guest
/// must change. `None` if it cannot: private folders are set up only by a boot.
///
/// An init of version 1 mounts nothing more, so for that the new shares are left out.
pub(super) fn rearrange(
    shares: &[(Export, Mount)],
    snapshot: &Snapshot,
) -> Option<(Vec<(Export, Mount)>, Rearrangement)> {
    let lines = snapshot.contents.shape.get(SETTING)?.split_terminator('\n');
    let mut saved: Vec<(&str, &str)> =
        lines.map(|it| it.split_once('\0')).collect::<Option<_>>()?;
    let path_of = |description| Path::new(str::split(description, '\0').next().unwrap_or_default());
    let wanted: Vec<String> = shares.iter().map(|(_, mount)| describe(mount)).collect();
    let can_mount = snapshot.protocol() >= 2;

    // Mounting or unmounting a folder takes along what is mounted below it.
    let old = saved.iter().map(|(_, description)| *description);
    let gone = old.clone().filter(|it| !wanted.iter().any(|other| other == it));
    let new = wanted.iter().map(String::as_str).filter(|it| !old.clone().any(|other| other == *it));
    let changed: Vec<&Path> = gone.chain(new.filter(|_| can_mount)).map(path_of).collect();
    let is_changed = |path: &Path| changed.iter().any(|above| path.starts_with(above));

    let mut changes = Rearrangement::default();
    let mut renamed = Vec::new();
    // The guest's kernel may remember any name that it has seen.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    for (index, (export, mount)) in shares.iter().enumerate() {
        let mut mount = mount.clone();
        let known = saved.iter().position(|(_, description)| *description == wanted[index]);
        match known.filter(|_| !is_changed(mount.path.as_ref())) {
            Some(known) => mount.export = saved.remove(known).0.into(),
            None if !mount.private.is_empty() || !mount.private_patterns.is_empty() => return None,
            None if !can_mount => continue,
            None => {
                mount.export = format!("late{now:x}-{index}");
                changes.mount.push(mount.clone());
            }
        }
        renamed.push((export.clone().renamed(&mount.export).ok()?, mount));
    }
    for (_, description) in saved {
        let has_private = description.split('\0').count() > 2;
        (can_mount && !has_private).then_some(())?;
        changes.unmount.push(path_of(description).into());
    }
    sort(&mut changes.mount);
    Some((renamed, changes))
}
