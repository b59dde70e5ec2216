//! Entries that cannot all have their way: errors where a choice would be a guess, else warnings.

use std::collections::HashMap;

use clawk_api::{Code, Error};
use clawk_message::sanitize;

use super::source::Source;
use super::{Approved, Blueprint};
use crate::git::Git;
use crate::store::Home;

/// A sentence about the first thing of which `entries` gives two different accounts.
fn clash<'a, V: PartialEq, E: Iterator<Item = (String, V)>>(
    parts: impl Iterator<Item = &'a Source>,
    entries: impl Fn(&'a Source) -> E,
) -> Option<String> {
    let mut seen = HashMap::new();
    let mut all = parts.flat_map(|source| entries(source).map(move |entry| (source, entry)));
    all.find_map(|(source, (thing, value))| {
        let earlier = seen.get(&thing).filter(|(_, other)| *other != value);
        let sentence = earlier.map(|(first, _): &(&Source, V)| {
            let first = first.file.display();
            let second = source.file.display();
            sanitize(format_args!("{thing} is set one way in {first} and another in {second}"))
        });
        seen.insert(thing, (source, value));
        sentence
    })
}

impl Blueprint {
    pub(super) fn check_clashes(&self) -> Result<(), Error> {
        let ports = clash(self.parts(), |source| {
            let forwards = source.block.forwards.iter();
            forwards.map(|forward| (format!("the host's port {}", forward.host), forward.guest))
        });
        let paths = clash(self.parts(), |source| {
            let guest = &source.block.guest;
            let files = guest.files.iter().map(|file| (&file.route, None));
            let shares = guest.shares.iter().map(|share| (&share.route, Some(share.read_only)));
            files.chain(shares).map(|(route, access)| {
                (format!("the guest's {}", route.guest().display()), (&route.host, access))
            })
        });
        ports
            .or(paths)
            .map_or(Ok(()), |clash| Err(Error::new(Code::InvalidConfig, clash).hint("change one")))
    }
}

impl Approved {
    /// What in the files will not have the effect that their author may expect.
    pub fn warnings(&self, home: &Home) -> Result<Vec<String>, Error> {
        let blueprint = &self.0;
        let mut warnings: Vec<_> = blueprint
            .recipe_sources()
            .chain(blueprint.parts())
            .flat_map(|p| p.warnings.clone())
            .collect();
        for source in blueprint.parts() {
            for (name, rules) in &source.policies {
                if home.policy(name)?.is_some_and(|stored| stored != *rules) {
                    let file = sanitize(source.file.display());
                    warnings
                        .push(format!("{file}: `policy {name}` is ignored: the stored one wins"));
                }
            }
        }
        let variables = clash(blueprint.repos.iter(), |source| {
            let env = source.block.guest.env.iter();
            env.map(|variable| (format!("${}", variable.name), &variable.value))
        });
        let policies = clash(blueprint.parts(), |source| {
            source.policies.iter().map(|(name, rules)| (format!("policy {name}"), rules))
        });
        warnings.extend(variables.into_iter().chain(policies).map(|c| c + "; the last one wins"));

        for tree in self.trees(None).iter().filter(|tree| !tree.hide.is_empty()) {
            let patterns = tree.hide.iter().map(|pattern| {
                format!(
                    "--exclude={}",
                    pattern.strip_prefix("./").map_or(pattern.clone(), |rest| format!("/{rest}"))
                )
            });
            let list = ["ls-files", "-z", "--cached", "--ignored"].map(String::from);
            // Outside a repository, or with no git, nothing is tracked.
            let tracked = Git::new(home, &tree.path).run(list.into_iter().chain(patterns));
            let tracked = tracked.unwrap_or_default();
            let mut files = tracked.split_terminator('\0');
            if let Some(first) = files.next() {
                let more = Some(files.count()).filter(|&count| count > 0);
                warnings.push(sanitize(format_args!(
                    "{}{} is hidden but tracked by git, so the guest can still read it from the history",
                    tree.path.join(first).display(),
                    more.map_or(String::new(), |count| format!(" (with {count} more)")),
                )));
            }
        }
        Ok(warnings)
    }
}
