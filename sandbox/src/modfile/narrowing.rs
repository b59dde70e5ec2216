//! The edits of a `clawk.mod` that take something from a guest. They need no approval.

use std::path::Path;

use super::part::Part;
use super::paths::folder_of;
use super::{Blueprint, ModFile, inert};
use crate::{Error, Home, Record, RuleSet, Tree};

/// What a record's files now hide, keep private and deny.
pub(crate) struct Limits {
    trees: Vec<Tree>,
    rules: RuleSet,
}

/// Only parses the file, so nothing else in it can keep its limits from holding.
fn read(file: &Path) -> Result<Part, Error> {
    let folder = folder_of(file);
    let mut template = ModFile::read(file)?.and_then(|it| it.blocks.sandbox).unwrap_or_default();
    for path in &mut template.includes {
        *path = crate::workspace::resolve(&folder.join(&*path));
    }
    Ok(Part { folder, file: file.into(), template, ..Part::default() })
}

impl Limits {
    /// `notify` hears of each file that cannot be read.
    pub(crate) fn of(home: &Home, record: &Record, notify: &impl Fn(String)) -> Self {
        let mut blueprint = Blueprint { root: None, repos: Vec::new(), former_roots: Vec::new() };
        for file in record.sources.keys() {
            match read(file) {
                Ok(part) if part.is_root() && blueprint.root.is_none() => {
                    if part.template.includes.contains(&part.folder) {
                        blueprint
                            .repos
                            .push(Part { folder: part.folder.clone(), ..Part::default() });
                    }
                    blueprint.root = Some(part);
                }
                Ok(part) => blueprint.repos.push(part),
                Err(error) => notify(format!(
                    "{error}\nUntil that is mended, no new `hide`, `private` or `deny` of that file holds."
                )),
            }
        }
        let is_ticket = record.workspace.parent() == Some(&home.worktrees());
        let trees = blueprint.trees(is_ticket.then_some(&record.workspace));
        Self { trees, rules: blueprint.rules() }
    }

    /// Adds those that `record` lacks, and returns each as it is written in a file.
    pub(crate) fn add_to(&self, record: &mut Record) -> Vec<String> {
        let mut added = Vec::new();
        for tree in &mut record.trees {
            let Some(wanted) = self.trees.iter().find(|it| it.path == tree.path) else { continue };
            for pattern in add_missing(&mut tree.hide, &wanted.hide) {
                added.push(format!("hide ( {pattern} )"));
            }
            for path in add_missing(&mut tree.private, &wanted.private) {
                added.push(format!("private ( {} )", path.display()));
            }
        }
        for rule in add_missing(&mut record.declared.deny, &self.rules.deny) {
            added.push(format!("deny {rule}"));
        }
        added.into_iter().map(inert).collect()
    }
}

/// Returns what it has added.
fn add_missing<'a, T: Clone + PartialEq>(list: &'a mut Vec<T>, wanted: &[T]) -> &'a [T] {
    let known = list.len();
    for item in wanted {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
    &list[known..]
}
