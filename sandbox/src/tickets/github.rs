//! Pull requests, through the user's own `gh` and its login.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Command, Output};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{Code, Error, PublishOptions};
use clawk_message::sanitize;
use serde::{Deserialize, Serialize};

use crate::address;
use crate::address::Address;
use crate::git::{Git, local};

/// How long GitHub gets when its answer is merely welcome.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it gets when the command depends on it.
pub(super) const TIMEOUT: Duration = Duration::from_secs(120);

const FIELDS: &str =
    "number,url,state,body,headRefName,headRefOid,headRepositoryOwner,isCrossRepository";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Stage {
    Open,
    Closed,
    Merged,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PullRequest {
    pub number: u64,
    pub url: String,
    pub state: Stage,
    /// Its last commit.
    #[serde(default, alias = "headRefOid")]
    pub head: String,
    #[serde(default, skip_serializing)]
    pub body: String,
}

impl PullRequest {
    pub fn is_merged(&self) -> bool {
        self.state == Stage::Merged
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    #[serde(flatten)]
    pull_request: PullRequest,
    #[serde(default)]
    is_cross_repository: bool,
    head_repository_owner: Option<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    login: String,
}

impl Git<'_> {
    fn gh(&self, args: &[&str], limit: Duration) -> Result<String, Error> {
        let mut command = self.command("gh");
        command.args(args).env("GH_PROMPT_DISABLED", "1").env("GH_NO_UPDATE_NOTIFIER", "1");
        // Either would put colours into its JSON.
        command.env_remove("GH_FORCE_TTY").env_remove("CLICOLOR_FORCE");
        match output_within(&mut command, limit) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.folder().exists() => {
                Err(Error::new(Code::Unsupported, "pull requests need `gh`")
                    .hint("install it, and run `gh auth login`"))
            }
            output => self.outcome(&format!("gh {}", args[..2].join(" ")), output),
        }
    }

    /// The account that origin belongs to.
    fn owner(&self) -> Option<String> {
        let url = self.remote_url("origin")?;
        url.trim_end_matches('/').rsplit(['/', ':']).nth(1).map(String::from)
    }

    /// The open pull request of `branch`, or else its newest. A stranger's fork may have a branch
    /// of the same name.
    pub(super) fn pull_request(
        &self,
        branch: &str,
        limit: Duration,
    ) -> Result<Option<PullRequest>, Error> {
        let Some(owner) = self.owner() else { return Ok(None) };
        let list = ["pr", "list", "--head", branch, "--state", "all", "--json", FIELDS];
        let listed: Vec<Listed> =
            serde_json::from_str(&self.gh(&list, limit)?).map_err(|error| {
                Error::new(
                    Code::GitFailed,
                    sanitize(format_args!("cannot read what `gh pr list` printed: {error}")),
                )
            })?;
        let ours = listed.into_iter().filter(|listed| {
            let is_owner = |head: &Owner| head.login.eq_ignore_ascii_case(&owner);
            !listed.is_cross_repository || listed.head_repository_owner.iter().any(is_owner)
        });
        let ours = ours.map(|listed| listed.pull_request);
        Ok(ours.max_by_key(|found| (found.state == Stage::Open, found.number)))
    }

    /// Whether it has the commit `tip`. The forge may have added others, on a branch that is gone.
    pub(super) fn is_in(&self, pull_request: &PullRequest, tip: &str) -> bool {
        let PullRequest { head, number, .. } = pull_request;
        if head.is_empty() || !head.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return false;
        }
        if self.commit(head).is_none() {
            let wanted = format!("refs/pull/{number}/head");
            let _ = self.run(["fetch", "--quiet", "--no-tags", &self.base_remote(), &wanted]);
        }
        self.is_ancestor(tip, head)
    }

    pub(super) fn open_pull_request(
        &self,
        branch: &str,
        base: &str,
        options: &PublishOptions,
    ) -> Result<PullRequest, Error> {
        let fork = self.owner().filter(|_| self.base_remote() != "origin");
        let head = fork.map_or(branch.into(), |owner| format!("{owner}:{branch}"));
        let title = options.title.as_deref().unwrap_or(branch);
        let mut args = vec!["pr", "create", "--head", &head, "--base", base];
        args.extend(["--title", title, "--body", ""]);
        args.extend(options.draft.then_some("--draft"));
        let printed = self.gh(&args, TIMEOUT)?;
        let url = printed.lines().last().unwrap_or_default();
        let number = url.rsplit('/').next().and_then(|number| number.parse().ok());
        let number = number.ok_or_else(|| {
            Error::new(
                Code::GitFailed,
                format!("`gh pr create` printed {url:?}, and not a pull request's URL"),
            )
        })?;
        let head = self.commit(&local(branch)).unwrap_or_default();
        Ok(PullRequest { number, url: url.into(), state: Stage::Open, head, body: String::new() })
    }

    /// In older releases `gh pr edit` asks for classic projects, which GitHub no longer has.
    pub(super) fn describe(&self, pull_request: &PullRequest, body: &str) -> Result<(), Error> {
        let number = pull_request.number.to_string();
        let edited = self.gh(&["pr", "edit", &number, "--body", body], TIMEOUT).or_else(|_| {
            let path = format!("repos/{{owner}}/{{repo}}/pulls/{number}");
            let address = address::all_in(&pull_request.url).next();
            let host = address.as_ref().map(Address::authority);
            let field = format!("body={body}");
            let mut args = vec!["api", &path, "--method", "PATCH", "--raw-field", &field];
            args.extend(host.into_iter().flat_map(|host| ["--hostname", host]));
            self.gh(&args, TIMEOUT)
        });
        edited.map(drop)
    }
}

fn output_within(command: &mut Command, limit: Duration) -> io::Result<Output> {
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    let mut child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    let deadline = Instant::now() + limit;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() > deadline {
            child.kill().and_then(|()| child.wait())?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        thread::sleep(Duration::from_millis(5));
    };
    let contents = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
    };
    Ok(Output { status, stdout: contents(stdout)?, stderr: contents(stderr)? })
}
