//! The user's consent to a file's content, kept in the home where no guest can reach it.
//!
//! It is kept for each file's path, so a repository has one history, whether it is used alone or
//! through a root that includes it.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::part::Part;
use super::{Blueprint, inert};
use crate::shelf::Shelved;
use crate::stored::Stored;
use crate::{Error, Home, digest};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Approval {
    file: String,
    digest: Option<String>,
    is_root: bool,
    demands: Vec<String>,
    limits: Vec<String>,
    /// Where the documents' paths led. A symlink could turn one to a hidden file.
    documents: Vec<String>,
}

impl Stored for Approval {
    const FILE: &str = "approval.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Shelved for Approval {
    const SHELF: &str = "approvals";
}

fn key(file: &Path) -> String {
    digest::short(file.as_os_str().as_encoded_bytes())
}

impl Approval {
    fn of(part: &Part) -> Self {
        Self {
            file: inert(part.file.display()),
            digest: part.digest.clone(),
            is_root: part.is_root(),
            demands: part.demands(),
            limits: part.limits(),
            documents: part.documents().map(|path| inert(path.display())).collect(),
        }
    }

    pub fn was_root(home: &Home, file: &Path) -> Result<bool, Error> {
        Ok(Self::get(home, &key(file))?.is_some_and(|approval| approval.is_root))
    }

    fn lines(&self) -> impl Iterator<Item = &String> {
        self.limits.iter().chain(&self.demands)
    }

    fn touches_boundary(&self) -> bool {
        self.lines().next().is_some()
    }
}

#[derive(Debug)]
struct Comparison {
    key: String,
    before: Approval,
    now: Approval,
}

impl Comparison {
    fn has_changed(&self) -> bool {
        self.before != self.now && (self.before.touches_boundary() || self.now.touches_boundary())
    }

    /// A first file that only narrows needs no consent. It is remembered all the same.
    fn needs_consent(&self) -> bool {
        self.has_changed() && (self.before.touches_boundary() || !self.now.demands.is_empty())
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before, now, .. } = self;
        if !(self.has_changed() && before.touches_boundary()) {
            writeln!(f, "{} asks to:", now.file)?;
            return now.demands.iter().try_for_each(|line| writeln!(f, "    {line}"));
        }
        let event = if now.digest.is_some() { "has changed" } else { "has been deleted" };
        writeln!(f, "{} {event} since it was last used (+ is new, - is gone):", now.file)?;
        let [old, new] = [before, now].map(|side| side.lines().collect::<HashSet<_>>());
        for line in now.lines() {
            writeln!(f, "  {} {line}", if old.contains(line) { ' ' } else { '+' })?;
        }
        let known: HashSet<_> = before.documents.iter().collect();
        for path in now.documents.iter().filter(|path| !known.contains(path)) {
            writeln!(f, "  + read {path}")?;
        }
        before
            .lines()
            .filter(|line| !new.contains(line))
            .try_for_each(|line| writeln!(f, "  - {line}"))
    }
}

/// A blueprint beside what was approved before. It displays as what the user is asked to approve.
#[derive(Debug)]
pub struct Review {
    blueprint: Blueprint,
    comparisons: Vec<Comparison>,
}

/// A blueprint that may take effect.
#[derive(Debug)]
pub struct Approved(pub(super) Blueprint);

impl Approved {
    /// What was approved.
    pub fn blueprint(&self) -> &Blueprint {
        &self.0
    }
}

impl Blueprint {
    /// Compares each file with what `home` remembers of it.
    pub fn review(self, home: &Home) -> Result<Review, Error> {
        let compare = |part: &Part| {
            let key = key(&part.file);
            let before = Approval::get(home, &key)?.unwrap_or_default();
            Ok(Comparison { key, before, now: Approval::of(part) })
        };
        let comparisons =
            self.sources().chain(&self.former_roots).map(compare).collect::<Result<_, Error>>()?;
        Ok(Review { blueprint: self, comparisons })
    }
}

impl Review {
    /// Whether the user must agree before [`approve`](Self::approve) is called.
    pub fn needs_consent(&self) -> bool {
        self.comparisons.iter().any(Comparison::needs_consent)
    }

    /// Remembers this content, so that it is not asked about again and any other is.
    pub fn approve(self, home: &Home) -> Result<Approved, Error> {
        for comparison in self.comparisons.iter().filter(|comparison| comparison.has_changed()) {
            comparison.now.put(home, &comparison.key)?;
        }
        Ok(Approved(self.blueprint))
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matters = |c: &&Comparison| c.needs_consent() || !c.now.demands.is_empty();
        self.comparisons.iter().filter(matters).try_for_each(|comparison| comparison.fmt(f))
    }
}
