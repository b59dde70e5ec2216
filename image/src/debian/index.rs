//! Debian's control files (Debian Policy, 5.1), and the list of packages that is one.

use std::collections::{BTreeMap, HashMap};

/// The value of a paragraph's field, without its continuation lines.
pub(super) fn field<'a>(paragraph: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = paragraph.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

/// The numbers in a version, which order the versions of one package or kernel.
pub(crate) fn version_numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

/// One paragraph of a `Packages` file.
#[derive(Clone, Copy)]
pub(super) struct Package<'a>(&'a str);

impl<'a> Package<'a> {
    pub fn new(paragraph: &'a str) -> Self {
        Self(paragraph)
    }

    /// An absent field is empty.
    pub fn get(self, name: &str) -> &'a str {
        field(self.0, name).unwrap_or_default()
    }

    pub fn name(self) -> &'a str {
        self.get("Package")
    }

    /// What it needs. Each is a choice of names.
    pub fn dependencies(self) -> impl Iterator<Item = Vec<&'a str>> {
        let relations = ["Pre-Depends", "Depends"].map(|name| self.get(name));
        let relations = relations.into_iter().flat_map(|list| list.split(','));
        relations.filter(|it| !it.is_empty()).map(|it| it.split('|').map(bare_name).collect())
    }
}

/// `perl` for `perl:any (>= 5)`.
fn bare_name(relation: &str) -> &str {
    relation.trim().split([' ', ':', '(']).next().unwrap_or_default()
}

/// The newest version of each package.
pub(super) struct Index<'a>(HashMap<&'a str, Package<'a>>);

impl<'a> Index<'a> {
    pub fn parse(text: &'a str) -> Self {
        let version = |package: Package| version_numbers(package.get("Version"));
        let mut packages = HashMap::new();
        for package in text.split("\n\n").map(Package) {
            let known = packages.entry(package.name()).or_insert(package);
            if !std::ptr::eq(known.0, package.0) && version(package) > version(*known) {
                *known = package;
            }
        }
        Self(packages)
    }

    pub fn find(&self, name: &str) -> Option<Package<'a>> {
        self.0.get(name).copied()
    }

    /// The essential packages and those `wanted`, with all that they need, in the order of their
    /// names. A virtual package is left out, so `wanted` must provide it.
    pub fn with_dependencies(&self, wanted: &[&str]) -> Vec<Package<'a>> {
        let essential = self.0.values().copied().filter(|it| it.get("Essential") == "yes");
        let mut pending: Vec<_> =
            essential.chain(wanted.iter().filter_map(|name| self.find(name))).collect();
        let mut chosen = BTreeMap::new();
        while let Some(package) = pending.pop() {
            if chosen.insert(package.name(), package).is_none() {
                let first = |choice: Vec<&str>| choice.into_iter().find_map(|it| self.find(it));
                pending.extend(package.dependencies().filter_map(first));
            }
        }
        chosen.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_brings_the_newest_of_what_it_needs_and_the_essential_ones() {
        let index = Index::parse(
            "Package: tool\nPre-Depends: early (>= 1)\nDepends: virtual | perl:any, awk\n\n\
             Package: early\nVersion: 1.10\nDepends: tool\n\nPackage: early\nVersion: 1.9\n\n\
             Package: perl\n\nPackage: shell\nEssential: yes\n\nPackage: other\n",
        );
        let chosen = index.with_dependencies(&["tool"]);
        let names: Vec<_> = chosen.iter().map(|package| package.name()).collect();
        assert_eq!(names, ["early", "perl", "shell", "tool"]);
        assert_eq!(chosen[0].get("Version"), "1.10");
    }
}
