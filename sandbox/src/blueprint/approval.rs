//! The user's consent to a file's content, kept in the home where no guest can reach it.
//!
//! It is kept for each file's path, so a repository has one history, whether it is used alone or
//! through a root that includes it.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use clawk_api::{Answer, Call, Code, Error, Question};
use clawk_message::sanitize;
use serde::{Deserialize, Serialize};

use super::Blueprint;
use super::source::Source;
use crate::digest;
use crate::store::{Home, NamedStore, Stored};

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

impl NamedStore for Approval {
    const FOLDER: &str = "approvals";
}

fn key(file: &Path) -> String {
    digest::short(file.as_os_str().as_encoded_bytes())
}

impl Approval {
    fn of(source: &Source) -> Self {
        Self {
            file: sanitize(source.file.display()),
            digest: source.digest.clone(),
            is_root: source.is_root(),
            demands: source.demands(),
            limits: source.limits(),
            documents: source.documents().map(|path| sanitize(path.display())).collect(),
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
        let [old, new] = [before, now].map(|side| side.lines().collect::<HashSet<_>>());
        let is_same = old == new && before.documents == now.documents;
        let key = if is_same { ", and still asks to" } else { " (+ is new, - is gone)" };
        writeln!(f, "{} {event} since it was last used{key}:", now.file)?;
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
    /// Compares each file with what `home` remembers of it, and asks the caller about what widens
    /// the boundary. The content is then remembered, so that only another is asked about again.
    pub fn approve(self, home: &Home) -> Result<Approved, Error> {
        let mut comparisons = Vec::new();
        for source in self.recipe_sources().chain(self.sources()).chain(&self.former_roots) {
            let key = key(&source.file);
            let before = Approval::get(home, &key)?.unwrap_or_default();
            comparisons.push(Comparison { key, before, now: Approval::of(source) });
        }
        if comparisons.iter().any(Comparison::needs_consent) {
            let matters = |it: &&Comparison| it.needs_consent() || !it.now.demands.is_empty();
            let review: String =
                comparisons.iter().filter(matters).map(Comparison::to_string).collect();
            home.notice(review.trim_end());
            ask_consent(&home.call)?;
        }
        for comparison in comparisons.iter().filter(|comparison| comparison.has_changed()) {
            comparison.now.put(home, &comparison.key)?;
        }
        let approved = Approved(self);
        approved.warnings(home)?.iter().for_each(|warning| home.notice(warning));
        Ok(approved)
    }
}

impl Blueprint {
    /// Remembers as approved a file that clawk has just written for the user, unless one was
    /// approved there before: the user should then hear what is gone.
    pub fn approve_own(&self, home: &Home, text: &str) -> Result<(), Error> {
        // A guest may have been quick to change it.
        for source in self.sources().filter(|it| it.digest == Some(digest::short(text))) {
            if Approval::get(home, &key(&source.file))?.is_none() {
                Approval::of(source).put(home, &key(&source.file))?;
            }
        }
        Ok(())
    }
}

fn ask_consent(call: &Call) -> Result<(), Error> {
    if call.caller.approves {
        call.notice("approved by --yes");
    }
    match call.ask(Question::Confirm("Approve?".into())) {
        Some(Answer::Yes | Answer::Always) => Ok(()),
        Some(_) => {
            Err(Error::new(Code::Declined, "not approved, so nothing was created or changed"))
        }
        None => Err(Error::new(
            Code::ApprovalRequired,
            "this needs your approval, and there is no terminal to ask on",
        )
        .hint("run the command in one, or pass --yes")),
    }
}
