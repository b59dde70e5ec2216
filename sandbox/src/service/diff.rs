//! Showing what a guest has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clawk_api::{Change, Code, Diff, DiffOptions, Error, Event, Folded, Ignored, Target};
use clawk_message::sanitize;
use gix_glob::wildmatch::Mode;

use super::checkpoints::{destroyed_warning, find};
use super::review::{describe_held, name_held, text};
use crate::checkpoints::{Difference, Timeline};
use crate::store::{Home, resolve};

/// How many paths a warning names, and how many a folded folder does.
const MAX_CHANGES: usize = 20;
const MAX_EXAMPLES: usize = 3;

/// The differences that a caller has asked for.
struct Selection {
    timeline: Timeline,
    since: u64,
    shown: Vec<Difference>,
    /// By their ignored folders, or by their own paths.
    set_aside: BTreeMap<PathBuf, Vec<Difference>>,
    warnings: Vec<String>,
    /// What to say if there are none.
    if_empty: String,
}

fn describe(difference: &Difference) -> Change {
    let [old_mode, new_mode] = difference.modes().map(|mode| mode.map(|mode| format!("{mode:o}")));
    Change {
        path: text(&difference.path),
        status: difference.status().into(),
        renamed_from: difference.moved_from.as_deref().map(text),
        old_mode,
        new_mode,
        conflict: difference.is_conflict,
        risk: difference.risk.map(String::from),
    }
}

/// Those that the host is likely to run. A list is cut short, and installed packages would fill it,
/// so the nearest to the top come first. Python runs a `.pth` file unasked, however deep it is.
fn risky<'a>(differences: impl IntoIterator<Item = &'a Difference>) -> Vec<&'a Difference> {
    let mut risky: Vec<_> = differences.into_iter().filter(|it| it.risk.is_some()).collect();
    let runs_unasked = |path: &Path| {
        path.extension().is_some_and(|it| it == "pth") || path.ends_with("sitecustomize.py")
    };
    risky.sort_by_key(|it| (!runs_unasked(&it.path), it.path.components().count()));
    risky
}

fn fold(folder: &Path, differences: &[Difference]) -> Folded {
    let risky = risky(differences);
    let examples = risky.iter().take(MAX_EXAMPLES);
    Folded {
        path: text(folder),
        files: differences.iter().filter(|it| !it.is_folder()).count(),
        risky: risky.len(),
        examples: examples
            .map(|it| text(it.path.strip_prefix(folder).unwrap_or(&it.path)))
            .collect(),
    }
}

/// As in git, a wildcard also matches slashes.
fn is_named(path: &Path, pattern: &Path) -> bool {
    let [text, glob] = [path, pattern].map(|it| it.as_os_str().as_encoded_bytes());
    path.starts_with(pattern) || gix_glob::wildmatch(glob.into(), text.into(), Mode::empty())
}

impl Home {
    fn differences(&self, target: Target<'_>, options: &DiffOptions) -> Result<Selection, Error> {
        let timelines = self.timelines_of(target)?;
        let (timeline, checkpoint) = match &options.since {
            Some(name) => find(&timelines, name)?,
            None => (&timelines[0], timelines[0].start_of_work()?),
        };
        let (mut all, mut if_empty) = match &options.against {
            Some(other) if other == timeline.name() => {
                return Err(Error::new(
                    Code::InvalidArgument,
                    format!("that would compare {other} with itself"),
                )
                .hint("name two sandboxes, as in `clawk diff ONE --against OTHER`"));
            }
            Some(other) => (
                timeline.differences_from(&self.timelines_of(Some(other))?[0])?,
                format!("{} and {other} have the same files", timeline.name()),
            ),
            None => (
                timeline.differences(&checkpoint)?,
                format!("the guest has changed nothing since {checkpoint}"),
            ),
        };
        let patterns = options.paths.iter().map(|path| self.in_workspace(timeline, path));
        let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
        if !patterns.is_empty() {
            let is_meant = |path: &Path| patterns.iter().any(|pattern| is_named(path, pattern));
            all.retain(|it| is_meant(&it.path) || it.moved_from.as_deref().is_some_and(is_meant));
            if_empty += " at those paths";
        }

        let ignored = if options.ignored == Ignored::Shown {
            Default::default()
        } else {
            timeline.ignored_among(&all)
        };
        let mut shown = Vec::new();
        let mut set_aside: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for difference in all {
            let goes_aside = |folder: &&PathBuf| {
                let is_folder = **folder != difference.path || difference.is_folder();
                let is_asked_for = patterns.iter().any(|pattern| pattern.starts_with(folder));
                // A tracked file that was moved there is gone from the project.
                let was_tracked =
                    difference.moved_from.as_ref().is_some_and(|it| !it.starts_with(folder));
                !was_tracked
                    && (options.ignored == Ignored::LeftOut || (is_folder && !is_asked_for))
            };
            match ignored.get(&difference.path).filter(goes_aside) {
                Some(folder) => set_aside.entry(folder.clone()).or_default().push(difference),
                None => shown.push(difference),
            }
        }
        let warnings = Vec::from_iter(destroyed_warning(&timelines, timeline, "diff"));
        Ok(Selection {
            timeline: timeline.clone(),
            since: checkpoint.number,
            shown,
            set_aside,
            warnings,
            if_empty,
        })
    }

    /// From the top of the workspace. For a caller who is outside that, a relative path starts there.
    fn in_workspace(&self, timeline: &Timeline, path: &Path) -> Result<PathBuf, Error> {
        let top = timeline.workspace();
        let here = self.caller().folder.as_deref().map(resolve).filter(|it| it.starts_with(top));
        let mut full = PathBuf::new();
        for part in here.as_deref().unwrap_or(top).join(path).components() {
            if part == std::path::Component::ParentDir { _ = full.pop() } else { full.push(part) }
        }
        full.strip_prefix(top).map(PathBuf::from).map_err(|_| {
            let message =
                format_args!("{} is outside the workspace, {}", path.display(), top.display());
            Error::new(Code::InvalidArgument, sanitize(message)).hint("give a path inside it")
        })
    }

    pub(super) fn diff(&self, target: Target<'_>, options: &DiffOptions) -> Result<Diff, Error> {
        let Selection { timeline, since, shown, set_aside, mut warnings, if_empty } =
            self.differences(target, options)?;
        let held = timeline
            .held()
            .inspect_err(|error| warnings.push(error.to_string()))
            .unwrap_or_default();
        warnings.extend(name_held(&timeline, &held));
        if held.is_empty() && shown.is_empty() && set_aside.is_empty() {
            warnings.push(if_empty);
        }
        if let Some(style) = options.patch {
            let mut left_out = Vec::new();
            for difference in &shown {
                match difference.patch(style) {
                    Ok(patch) => self.call.send(Event::Output(patch)),
                    Err(_) => left_out.push(difference),
                }
            }
            // What git keeps for itself is the least of it.
            left_out.sort_by_key(|difference| difference.is_in_git());
            warnings.extend(name_changes("changed too, but not in the patch", &left_out));
            warnings.extend(name_changes(
                "this machine is likely to run these, so read them first",
                &risky(&shown),
            ));
        }
        let mut folded = Vec::new();
        if options.ignored == Ignored::Folded {
            folded.extend(set_aside.iter().map(|(folder, all)| fold(folder, all)));
        } else if let count @ 1.. = risky(set_aside.values().flatten()).len() {
            warnings.push(format!(
                "this machine may run {count} of the ignored files, which are left out"
            ));
        }
        Ok(Diff {
            sandbox: timeline.name().clone(),
            since,
            changes: shown.iter().map(describe).collect(),
            folded,
            held: describe_held(&held),
            warnings,
        })
    }
}

fn name_changes(what: &str, differences: &[&Difference]) -> Option<String> {
    let named = differences.iter().take(MAX_CHANGES);
    let list: String = named.map(|difference| format!("\n  {}", describe(difference))).collect();
    match differences.len() {
        0 => None,
        1..=MAX_CHANGES => Some(format!("{what}:{list}")),
        all => Some(format!("{what}:{list}\n  and {} more, which --stat lists", all - MAX_CHANGES)),
    }
}
