//! What a push asks for, and whether that can destroy anything.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

use super::lines::{FLUSH, in_band, line, malformed, read_line};
use super::pack::Ancestry;

const MAX_UPDATES: usize = 1000;
const MAX_WANTS: usize = 16;
const MAX_REF: usize = 1024;
/// Of a server that names none, as that of an empty repository does.
const USUAL_DEFAULTS: [&str; 2] = ["refs/heads/main", "refs/heads/master"];

/// The commands at the start of a push.
#[derive(Debug, Default)]
pub struct Push {
    updates: Vec<Update>,
    capabilities: Vec<String>,
}

/// The server makes it only if the ref is still at `old`, so a client cannot lie about that.
#[derive(Debug)]
struct Update {
    old: String,
    new: String,
    name: String,
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_none(id: &str) -> bool {
    id.bytes().all(|byte| byte == b'0')
}

impl Update {
    fn parse(text: &str) -> Option<Self> {
        let [old, new, name] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        // A careless server might tidy such a name into another.
        let is_plain = name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
            && !name.contains(|c: char| c.is_ascii_control() || " \\".contains(c));
        (is_id(old) && is_id(new) && old.len() == new.len() && is_plain && name.len() <= MAX_REF)
            .then(|| Self { old: old.into(), new: new.into(), name: name.into() })
    }

    fn check(&self, defaults: &[&str]) -> Result<(), String> {
        let Self { old, new, name } = self;
        // A server on a Mac ignores case.
        if defaults.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            return Err(format!("it pushes to the default branch, {name}"));
        }
        match name.strip_prefix("refs/").and_then(|rest| rest.split_once('/')) {
            _ if is_none(new) => Err(format!("it deletes {name}")),
            Some(("tags", _)) if !is_none(old) => Err(format!("it moves the tag {name}")),
            Some(("heads" | "tags" | "notes", _)) => Ok(()),
            _ => Err(format!("it changes {name}, which is no branch, tag or note")),
        }
    }
}

/// A fetch of the commits that lie between a push's and the old ones, unless there is no need.
fn request_for_missing<'a>(
    ancestry: &Ancestry,
    moved: impl Iterator<Item = &'a Update>,
) -> Option<String> {
    let mut wants = BTreeSet::new();
    let mut haves = Vec::new();
    for Update { old, new, .. } in moved {
        if let Err(ends) = ancestry.trace(new, old) {
            wants.extend(ends.into_iter().filter(|id| is_id(id)).map(|id| format!("want {id}\n")));
            haves.extend(line(format!("have {old}\n").as_bytes()));
        }
    }
    let wants: Vec<_> = wants.iter().take(MAX_WANTS).flat_map(|it| line(it.as_bytes())).collect();
    let request = [&wants, FLUSH, &haves, &line(b"done\n")].concat();
    String::from_utf8(request).ok().filter(|_| !wants.is_empty())
}

impl Push {
    /// Reads up to the pack.
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut push = Self::default();
        while let Some(text) = read_line(input)? {
            let text = String::from_utf8(text).map_err(|_| malformed())?;
            if text.strip_prefix("shallow ").is_some_and(is_id) {
                continue;
            }
            let (command, capabilities) = text.split_once('\0').unwrap_or((&text, ""));
            if push.updates.is_empty() {
                push.capabilities = capabilities.split_whitespace().map(String::from).collect();
            } else if !capabilities.is_empty() || push.updates.len() == MAX_UPDATES {
                return Err(malformed());
            }
            push.updates.push(Update::parse(command).ok_or_else(malformed)?);
        }
        Ok(push)
    }

    /// Before a large push, git tries the server with an empty one.
    pub fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    /// The refs that it changes.
    pub fn refs(&self) -> Vec<String> {
        self.updates.iter().map(|update| update.name.clone()).collect()
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|it| it.starts_with(capability))
    }

    /// Fails with the reason why the user must decide. `branches` is the start of what the server
    /// says to a fetch, and `rest` is what follows the commands. `fetch` gives the server a request for
    /// commits, and returns the start of its answer.
    pub fn check(
        &self,
        branches: Option<&[u8]>,
        rest: &mut impl BufRead,
        fetch: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<(), String> {
        if !self.has_updates() {
            return Ok(());
        }
        // GitLab merges a branch at the word of one.
        if self.has("push-options") {
            return Err("it has push options, which can make a server do anything".into());
        }
        let branches = branches.ok_or("the server did not say which branch is its default")?;
        let branches = String::from_utf8_lossy(branches);
        let named =
            branches.split([' ', '\0', '\n']).find_map(|it| it.strip_prefix("symref=HEAD:"));
        let defaults = named.map_or(USUAL_DEFAULTS.into(), |name| vec![name]);
        self.updates.iter().try_for_each(|update| update.check(&defaults))?;

        let moved = || self.updates.iter().filter(|it| !is_none(&it.old));
        let Some(first) = moved().next() else { return Ok(()) };
        let mut ancestry = Ancestry::new(first.old.len());
        let forced =
            |it: &Ancestry| moved().find(|update| it.trace(&update.new, &update.old).is_err());
        // What could be read of a broken pack proves as much as a whole one.
        let _ = ancestry.learn(rest, |ancestry| forced(ancestry).is_none());
        // A push leaves out the commits that the server has, such as those of a branch that was merged.
        if let Some(answer) = request_for_missing(&ancestry, moved()).and_then(|it| fetch(&it)) {
            let start = answer.windows(4).position(|it| it == b"PACK").unwrap_or_default();
            let _ = ancestry.learn(&mut &answer[start..], |ancestry| forced(ancestry).is_none());
        }
        forced(&ancestry).map_or(Ok(()), |Update { name, .. }| {
            Err(format!(
                "it is a force push to {name}, as far as its commits and the server's show"
            ))
        })
    }

    /// What a server says that takes none of it, with `text` for the user. `None` if the client has
    /// asked for no report.
    pub fn rejection(&self, text: &str) -> Option<Vec<u8>> {
        let mut report = line(b"unpack ok\n");
        for Update { name, .. } in &self.updates {
            report.extend(line(format!("ng {name} refused by the sandbox's policy\n").as_bytes()));
        }
        report.extend(FLUSH);
        if self.has("side-band") {
            report = [in_band(2, text.as_bytes()), in_band(1, &report), FLUSH.into()].concat();
        }
        self.has("report-status").then_some(report)
    }
}
