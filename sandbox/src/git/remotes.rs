//! Which of a repository's remotes its guests may use.
//!
//! The git guard keeps a guest's remotes out of the user's repositories, so those need no approval.
//! A repository that a guest may have created is different. A login always needs approval.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clawk_api::{Answer, Error, Question};
use clawk_message::sanitize;
use serde::{Deserialize, Serialize};

use super::guest_files::usual_configs;
use super::settings::Settings;
use super::urls::{self, GITHUB};
use super::{Git, Stamp};
use crate::digest;
use crate::store::{Home, Login, NamedStore, Remote, Stored, Tree};

/// What a home knows of one repository, with all its worktrees.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Remotes {
    /// It was there before any guest could have made it.
    is_users: bool,
    /// The files that `found` was read from.
    sources: BTreeMap<String, Option<Stamp>>,
    found: Vec<Remote>,
    /// By URL. One that is missing has not been decided on.
    reachable: BTreeMap<String, bool>,
    logins: BTreeMap<String, Login>,
}

impl Stored for Remotes {
    const FILE: &str = "remotes.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl NamedStore for Remotes {
    const FOLDER: &str = "remotes";
}

/// What the user is asked about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asking {
    Nothing,
    Undecided,
    /// What they have declined too.
    Again,
    /// Nothing, and every login is taken back.
    Forget,
}

fn key(tree: &Tree) -> String {
    let own = tree.path.join(".git");
    let shared = own
        .is_file()
        .then(|| Tree::new(tree.path.clone()).share(&tree.path).host_folders().ok()?.pop());
    digest::short(shared.flatten().unwrap_or(own).as_os_str().as_encoded_bytes())
}

impl Remotes {
    /// It changes whenever what [`of`](Self::of) gives does.
    pub(super) fn file_of(home: &Home, tree: &Tree) -> PathBuf {
        [home.path(), Self::FOLDER.as_ref(), key(tree).as_ref(), Self::FILE.as_ref()]
            .iter()
            .collect()
    }

    /// The remotes of `trees`, each with whether a guest may use it.
    pub(crate) fn of(
        home: &Home,
        trees: &[Tree],
        asking: Asking,
    ) -> Result<Vec<(Remote, bool)>, Error> {
        let mut all: Vec<(Remote, bool)> = Vec::new();
        for tree in trees.iter().filter(|tree| tree.path.exists()) {
            let key = key(tree);
            let stored = Self::get(home, &key)?;
            let mut known = stored.unwrap_or_else(|| {
                let is_above =
                    |folder: &PathBuf| *folder != tree.path && tree.path.starts_with(folder);
                Self { is_users: !home.writable_folders().iter().any(is_above), ..Self::default() }
            });
            let is_stale = known.is_stale(home);
            if is_stale {
                known.read(home, tree);
            }
            let before = (known.reachable.clone(), known.logins.clone());
            known.settle(home, asking);
            if is_stale || before.0 != known.reachable || before.1 != known.logins {
                known.put(home, &key)?;
            }
            for mut remote in known.found {
                let is_reachable = known.reachable.get(&remote.url) == Some(&true);
                remote.login = known.logins.get(&remote.url).copied().unwrap_or_default();
                if all.iter().all(|(other, _)| other.url != remote.url) {
                    all.push((remote, is_reachable));
                }
            }
        }
        Ok(all)
    }

    /// Those that a guest may use.
    pub(crate) fn usable(
        home: &Home,
        trees: &[Tree],
        asking: Asking,
    ) -> Result<Vec<Remote>, Error> {
        Ok(Self::of(home, trees, asking)?
            .into_iter()
            .filter_map(|(remote, may)| may.then_some(remote))
            .collect())
    }

    fn is_stale(&self, home: &Home) -> bool {
        let is_known = |path: &PathBuf| self.sources.contains_key(&*path.to_string_lossy());
        !usual_configs(home.caller()).iter().all(is_known)
            || self.sources.iter().any(|(path, stamp)| Stamp::of(path.as_ref()) != *stamp)
    }

    fn read(&mut self, home: &Home, tree: &Tree) {
        let git = Git::new(home, &tree.path);
        let own = tree.path.join(".git");
        let mut sources = BTreeSet::from_iter(usual_configs(home.caller()));
        sources.insert(own.join("config"));
        self.found.clear();
        // A folder inside some other repository has no remotes of its own.
        if own.exists() {
            let settings = Settings::of(&git);
            sources.extend(settings.0.iter().map(|setting| setting.origin.clone()));
            self.found = urls::find(home, &git, &settings, &mut sources);
        }
        self.is_users &= own.exists();
        if self.is_users {
            self.reachable = self.found.iter().map(|remote| (remote.url.clone(), true)).collect();
        }
        self.sources =
            sources.iter().map(|path| (path.to_string_lossy().into(), Stamp::of(path))).collect();
    }

    fn settle(&mut self, home: &Home, asking: Asking) {
        match asking {
            Asking::Nothing => return,
            Asking::Forget => {
                return self.logins.values_mut().for_each(|login| *login = Login::None);
            }
            Asking::Undecided => {}
            Asking::Again => {
                self.reachable.retain(|_, is_reachable| *is_reachable);
                self.logins.retain(|_, login| *login == Login::Account);
            }
        }
        for remote in &self.found {
            let url = sanitize(&remote.url);
            if !self.reachable.contains_key(&remote.url) {
                let question = format!(
                    "The git remote {url} is in a repository that a guest may have made. Let the guest reach it?"
                );
                let answer =
                    ask(home, &question, &format!("the guest may reach the git remote {url}"));
                self.reachable.extend(answer.map(|is_yes| (remote.url.clone(), is_yes)));
            }
            let is_reachable = self.reachable.get(&remote.url) == Some(&true);
            if is_reachable && remote.login_url.is_some() && !self.logins.contains_key(&remote.url)
            {
                self.logins
                    .extend(ask_for_login(home, remote).map(|login| (remote.url.clone(), login)));
            }
        }
    }
}

/// `effect` says what a yes does.
fn ask(home: &Home, question: &str, effect: &str) -> Option<bool> {
    let answer = home.call.ask(Question::Confirm(question.into()));
    if home.caller().approves {
        home.notice(format_args!("approved by --yes: {effect}"));
    } else if answer.is_none() && home.is_first_time(&digest::short(effect)) {
        home.notice(format_args!("after `clawk auth remotes --approve`, {effect}"));
    }
    answer.map(|answer| answer == Answer::Yes)
}

fn ask_for_login(home: &Home, remote: &Remote) -> Option<Login> {
    let url = sanitize(&remote.url);
    let question = format!(
        "Lend the guest your login for {url}? It gets a placeholder, which works for that repository alone."
    );
    if !ask(home, &question, &format!("the guest's git and gh can use your login for {url}"))? {
        return Some(Login::None);
    }
    let is_github = remote
        .login_url
        .as_ref()
        .and_then(|it| url::Url::parse(it).ok())
        .is_some_and(|it| it.host_str() == Some(GITHUB));
    let question = "`gh pr` and `gh issue` also need GitHub's GraphQL, which reaches all that your account does. Lend it for that too?";
    // That is more than --yes can be taken to mean.
    let is_for_account = is_github
        && !home.caller().approves
        && home.call.ask(Question::Confirm(question.into())) == Some(Answer::Yes);
    Some(if is_for_account { Login::Account } else { Login::Repository })
}
