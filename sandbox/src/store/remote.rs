//! A git remote, as a guest is to reach it.

use clawk_vmm::Rule;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// As the host's git uses it, without a password.
    pub url: String,
    /// Each `insteadOf` or `pushInsteadOf` key that gives the guest's git that URL, with the text
    /// that the repository has.
    pub rewrites: Vec<(String, String)>,
    /// The servers that a fetch or a push connects to.
    pub hosts: Vec<Rule>,
    pub ssh: Option<SshHost>,
    /// The HTTPS address for which the host may have a login.
    pub login_url: Option<String>,
    pub login: Login,
}

/// What the host's ssh makes of the name in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SshHost {
    /// That name.
    pub alias: String,
    /// Where it leads, for the guest.
    pub name: String,
    pub port: u16,
    pub user: String,
    /// The name that the server's keys are known by.
    pub key_name: String,
    /// A server with no known key is taken on trust.
    pub accepts_new: bool,
    /// The server's known keys, each as a marker or nothing, and the rest of its line.
    pub keys: Vec<(String, String)>,
    /// The public keys to try first.
    pub identities: Vec<String>,
    pub identities_only: bool,
}

/// What the user's HTTPS login is lent for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Login {
    #[default]
    None,
    Repository,
    /// GitHub's GraphQL too, which cannot be limited to one repository.
    Account,
}
