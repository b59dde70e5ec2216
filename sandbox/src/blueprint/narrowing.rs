//! The edits of a `clawk.mod` that take something from a guest. They need no approval.

use std::path::Path;

use clawk_api::Error;
use clawk_config::RuleSet;
use clawk_message::sanitize;

use super::paths::folder_of;
use super::source::Source;
use super::{Blueprint, ConfigFile};
use crate::store::{Home, Record, Tree, resolve};

/// What a record's files now hide, keep private and deny.
pub(crate) struct Limits {
    trees: Vec<Tree>,
    rules: RuleSet,
    /// Another policy of that name could allow anything.
    has_built_in_strict: bool,
}

/// Only parses the file, so nothing else in it can keep its limits from holding.
fn read(home: &Home, file: &Path) -> Result<Source, Error> {
    let folder = folder_of(home, file);
    let mut block =
        ConfigFile::read(home, file)?.and_then(|it| it.blocks.sandbox).unwrap_or_default();
    for path in &mut block.includes {
        *path = resolve(&folder.join(&*path));
    }
    Ok(Source { folder, file: file.into(), block, ..Source::default() })
}

impl Limits {
    /// The caller hears of each file that cannot be read.
    pub(crate) fn of(home: &Home, record: &Record) -> Self {
        let mut blueprint = Blueprint::default();
        for file in record.sources.keys() {
            match read(home, file) {
                Ok(source) if source.is_root() && blueprint.root.is_none() => {
                    if source.block.includes.contains(&source.folder) {
                        blueprint
                            .repos
                            .push(Source { folder: source.folder.clone(), ..Source::default() });
                    }
                    blueprint.root = Some(source);
                }
                Ok(source) => blueprint.repos.push(source),
                Err(error) => home.notice(format_args!(
                    "{error}\nUntil that is mended, no new `hide`, `private` or `deny` of that file holds."
                )),
            }
        }
        let trees = blueprint.trees(record.is_ticket(home).then_some(&record.workspace));
        let has_built_in_strict =
            home.is_built_in_strict(RuleSet::STRICT, Some(record)).unwrap_or(false);
        Self { trees, rules: blueprint.rules(), has_built_in_strict }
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
        let is_strict =
            |rules: &RuleSet| rules.uses.iter().flatten().any(|it| it == RuleSet::STRICT);
        if self.has_built_in_strict && is_strict(&self.rules) && !is_strict(&record.declared) {
            let uses = record.declared.uses.get_or_insert_default();
            uses.push(RuleSet::STRICT.into());
            added.push(format!("use {}", RuleSet::STRICT));
        }
        added.into_iter().map(sanitize).collect()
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
