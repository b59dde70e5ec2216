//! The record of what a guest was allowed to do: its connections, and its uses of the user's keys.
//!
//! It is a file of JSON lines. When that is full it becomes the one older file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use clawk_api::{AuditEvent, Error, Peer};
use clawk_message::Context;
use clawk_vmm::{Event, FlowInfo, Signature};
use serde::{Deserialize, Serialize};

use crate::lock::Locked;
use crate::store::Sandbox;

const VERSION: u32 = 1;
/// Connections have files of their own, so that a flood of them pushes out no signature.
const CONNECTIONS: &str = "connections.jsonl";
const SIGNATURES: &str = "signatures.jsonl";
const MAX_FILE: u64 = 8 << 20;

/// One line of the audit log.
#[derive(Serialize, Deserialize)]
struct Line<E> {
    version: u32,
    time: SystemTime,
    #[serde(flatten)]
    event: E,
}

/// Reads back as an [`AuditEvent::Signature`].
#[derive(Serialize)]
#[serde(tag = "event", rename = "signature")]
struct Signed {
    #[serde(flatten)]
    signature: Signature,
}

/// The keeper's end. A file is created by its first entry.
pub(crate) struct Audit {
    folder: PathBuf,
    writing: Mutex<()>,
}

impl Audit {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), writing: Mutex::default() }
    }

    pub(crate) fn record_network(&self, event: Event) -> io::Result<()> {
        let peer = |flow: FlowInfo| Peer {
            host: flow.host,
            port: flow.port,
            protocol: flow.protocol.to_string(),
        };
        let event = match event {
            Event::Opened(flow) => AuditEvent::Opened(peer(flow)),
            Event::Closed { flow, sent, received, .. } => {
                AuditEvent::Closed { peer: peer(flow), sent, received }
            }
            Event::Failed { flow, error } => AuditEvent::Failed { peer: peer(flow), error },
            _ => return Ok(()),
        };
        self.record(CONNECTIONS, event)
    }

    pub(crate) fn record_lost(&self, count: u64) -> io::Result<()> {
        self.record(CONNECTIONS, AuditEvent::Lost { count })
    }

    pub(crate) fn record_signature(&self, signature: Signature) -> io::Result<()> {
        self.record(SIGNATURES, Signed { signature })
    }

    fn record(&self, file: &str, event: impl Serialize) -> io::Result<()> {
        let path = self.folder.join(file);
        let mut line =
            serde_json::to_vec(&Line { version: VERSION, time: SystemTime::now(), event })?;
        line.push(b'\n');
        let _turn = self.writing.locked();
        if fs::metadata(&path).is_ok_and(|file| file.len() >= MAX_FILE) {
            fs::rename(&path, older(&path))?;
        }
        File::options().create(true).append(true).open(path)?.write_all(&line)
    }
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

fn parse(line: &[u8]) -> Option<(SystemTime, AuditEvent)> {
    let Line { time, mut event, .. } = serde_json::from_slice(line).ok()?;
    if let AuditEvent::Signature { summary, .. } = &mut event {
        *summary = serde_json::from_slice::<Signature>(line).ok()?.to_string();
    }
    Some((time, event))
}

impl Sandbox {
    /// Its audit log, oldest first. A line that a crash cut short is left out.
    pub fn audit(&self) -> Result<Vec<(SystemTime, AuditEvent)>, Error> {
        let mut entries = Vec::new();
        for path in [CONNECTIONS, SIGNATURES].map(|name| self.folder().join(name)) {
            for path in [older(&path), path] {
                let bytes = match fs::read(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    outcome => outcome.context(format_args!("read {}", path.display()))?,
                };
                entries.extend(bytes.split(|&byte| byte == b'\n').filter_map(parse));
            }
        }
        entries.sort_by_key(|&(time, _)| time);
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Home;

    /// As it is on users' disks. It must load in every later release.
    const VERSION_1: &str = r#"{"version":1,"time":{"secs_since_epoch":1,"nanos_since_epoch":0},"event":"closed","host":"a.test","port":80,"protocol":"tcp","sent":1,"received":2}"#;

    #[test]
    fn a_full_log_is_rotated_and_still_read() {
        let folder = tempfile::tempdir().unwrap();
        let sandbox = Sandbox::new(
            Home::for_tests(folder.path()),
            folder.path().into(),
            "a".parse().unwrap(),
        );
        let path = folder.path().join(CONNECTIONS);
        fs::write(&path, format!("{VERSION_1}\n{{\"cut")).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(MAX_FILE).unwrap();
        Audit::new(folder.path()).record_lost(3).unwrap();

        assert!(fs::metadata(&path).unwrap().len() < 200);
        let events: Vec<_> = sandbox.audit().unwrap().into_iter().map(|(_, event)| event).collect();
        assert!(
            matches!(
                events[..],
                [AuditEvent::Closed { received: 2, .. }, AuditEvent::Lost { count: 3 }]
            ),
            "{events:?}"
        );
    }
}
