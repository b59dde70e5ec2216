//! The calls on files and folders, but for their contents.

use std::path::Path;
use std::time::{Duration, SystemTime};

use clawk_api::Result;
use clawk_guest::errand::{ChangeKind, Entry, Report, Task, Watch};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Answer, Call};
use crate::e2b::errand::unexpected;
use crate::e2b::reply::timestamp;
use crate::failure::invalid;

/// The end of the year 9999, after which a time cannot be written.
const LATEST: Duration = Duration::from_secs(253_402_300_799);
const TYPE_BITS: u32 = 0o170_000;

/// The fields that the calls have between them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

pub(super) fn describe_entry(entry: &Entry) -> Value {
    let Entry { path, mode, size, owner, group, modified, target, labels } = entry;
    let (kind, letter) = match mode & TYPE_BITS {
        0o040_000 => ("FILE_TYPE_DIRECTORY", 'd'),
        0o120_000 => ("FILE_TYPE_SYMLINK", 'L'),
        _ => ("FILE_TYPE_FILE", '-'),
    };
    let rights =
        "rwxrwxrwx".char_indices().map(|(i, it)| if mode & (0o400 >> i) == 0 { '-' } else { it });
    let letter = if target.is_some() { 'L' } else { letter };
    json!({
        "name": Path::new(path).file_name().map_or("/".into(), |it| it.to_string_lossy()),
        "type": kind,
        "path": path,
        "size": size.to_string(),
        "mode": mode & 0o777,
        "permissions": std::iter::once(letter).chain(rights).collect::<String>(),
        "owner": owner,
        "group": group,
        "modifiedTime": timestamp(SystemTime::UNIX_EPOCH + LATEST.min(*modified)),
        "symlinkTarget": target,
        "isSymlink": target.is_some(),
        "metadata": labels,
    })
}

pub(super) fn describe_change(name: &str, kind: ChangeKind, entry: Option<&Entry>) -> Value {
    let kind = match kind {
        ChangeKind::Created => "EVENT_TYPE_CREATE",
        ChangeKind::Written => "EVENT_TYPE_WRITE",
        ChangeKind::Removed => "EVENT_TYPE_REMOVE",
        ChangeKind::Renamed => "EVENT_TYPE_RENAME",
        ChangeKind::Attributes => "EVENT_TYPE_CHMOD",
    };
    json!({ "name": name, "type": kind, "entry": entry.map(describe_entry) })
}

fn event(report: Option<Report>) -> Value {
    match report {
        Some(Report::Watching(_)) => json!({ "start": {} }),
        Some(change @ Report::Change(..)) => json!({ "filesystem": super::describe(change) }),
        _ => json!({ "keepalive": {} }),
    }
}

pub(super) async fn call(mut call: Call) -> Result<Answer> {
    let Request { path, destination, depth, recursive, include_entry, watcher_id } =
        call.first().await?;
    let visit = call.visit.clone();
    let watch = |path| Watch { path, is_recursive: recursive, with_entries: include_entry };
    let watcher =
        || watcher_id.parse().map_err(|_| invalid(format!("{watcher_id:?} is no watcher's id")));
    let one = async |field: &str, task| {
        let reported = visit.ask(task).await?.pop().ok_or_else(unexpected)?;
        Ok(json!({ field: reported }))
    };
    let reply = match call.method.as_str() {
        "Stat" => one("entry", Task::Describe(path)).await,
        "MakeDir" => one("entry", Task::MakeFolder(path)).await,
        "Move" => one("entry", Task::Move(path, destination)).await,
        "ListDir" => {
            visit.ask(Task::List(path, depth.max(1))).await.map(|it| json!({ "entries": it }))
        }
        "Remove" => visit.ask(Task::Remove(path)).await.map(|_| json!({})),
        "WatchDir" => return Ok(Answer::Many(visit.start(Task::Watch(watch(path))).await?, event)),
        "CreateWatcher" => one("watcherId", Task::AddWatcher(watch(path))).await,
        "GetWatcherEvents" => {
            visit.ask(Task::AskWatcher(watcher()?)).await.map(|it| json!({ "events": it }))
        }
        "RemoveWatcher" => visit.ask(Task::RemoveWatcher(watcher()?)).await.map(|_| json!({})),
        _ => Err(call.unknown()),
    };
    reply.map(Answer::One)
}
