//! Entries that cannot all have their way: errors where a choice would be a guess, else warnings.

use std::collections::HashMap;

use super::part::Part;
use super::{Approved, Blueprint, inert};
use crate::ticket::Git;
use crate::{Error, Home};

/// A sentence about the first thing of which `entries` gives two different accounts.
fn clash<'a, V: PartialEq, E: Iterator<Item = (String, V)>>(
    parts: impl Iterator<Item = &'a Part>,
    entries: impl Fn(&'a Part) -> E,
) -> Option<String> {
    let mut seen = HashMap::new();
    let mut all = parts.flat_map(|part| entries(part).map(move |entry| (part, entry)));
    all.find_map(|(part, (thing, value))| {
        let earlier = seen.get(&thing).filter(|(_, other)| *other != value);
        let sentence = earlier.map(|(first, _): &(&Part, V)| {
            let (first, second) = (first.file.display(), part.file.display());
            inert(format_args!("{thing} is set one way in {first} and another in {second}"))
        });
        seen.insert(thing, (part, value));
        sentence
    })
}

impl Blueprint {
    pub(super) fn check_clashes(&self) -> Result<(), Error> {
        let ports = clash(self.parts(), |part| {
            let forwards = part.template.forwards.iter();
            forwards.map(|forward| (format!("the host's port {}", forward.host), forward.guest))
        });
        let paths = clash(self.parts(), |part| {
            let supplies = &part.template.supplies;
            let files = supplies.files.iter().map(|file| (&file.route, None));
            let shares = supplies.shares.iter().map(|share| (&share.route, Some(share.read_only)));
            files.chain(shares).map(|(route, access)| {
                (format!("the guest's {}", route.guest().display()), (&route.host, access))
            })
        });
        ports.or(paths).map_or(Ok(()), |clash| Err(Error::Invalid(format!("{clash}; change one"))))
    }
}

impl Approved {
    /// What in the files will not have the effect that their author may expect.
    pub fn warnings(&self, home: &Home) -> Result<Vec<String>, Error> {
        let blueprint = &self.0;
        let mut warnings: Vec<_> = blueprint.parts().flat_map(|p| p.warnings.clone()).collect();
        for part in blueprint.parts() {
            for (name, rules) in &part.policies {
                if home.policy(name)?.is_some_and(|stored| stored != *rules) {
                    let file = inert(part.file.display());
                    warnings
                        .push(format!("{file}: `policy {name}` is ignored: the stored one wins"));
                }
            }
        }
        let variables = clash(blueprint.repos.iter(), |part| {
            let env = part.template.supplies.env.iter();
            env.map(|variable| (format!("${}", variable.name), &variable.value))
        });
        let policies = clash(blueprint.parts(), |part| {
            part.policies.iter().map(|(name, rules)| (format!("policy {name}"), rules))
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
                warnings.push(inert(format_args!(
                    "{}{} is hidden but tracked by git, so the guest can still read it from the history",
                    tree.path.join(first).display(),
                    more.map_or(String::new(), |count| format!(" (with {count} more)")),
                )));
            }
        }
        Ok(warnings)
    }
}
