//! The record of what a guest was allowed to do: its connections, and its uses of the user's keys.
//!
//! It is a file of JSON lines. When that is full it becomes the one older file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use clawk_vmm::{Event, FlowInfo, Signature};
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::lock::Locked;
use crate::{Error, Sandbox};

const VERSION: u32 = 1;
/// Connections have files of their own, so that a flood of them pushes out no signature.
const CONNECTIONS: &str = "connections.jsonl";
const SIGNATURES: &str = "signatures.jsonl";
const MAX_FILE: u64 = 8 << 20;

/// One line of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    version: u32,
    /// When it happened.
    pub time: SystemTime,
    /// What did.
    #[serde(flatten)]
    pub deed: Deed,
}

/// What a guest did. All of its text is inert.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Deed {
    /// It reached a host.
    Opened(Peer),
    /// A connection ended.
    Closed {
        /// The other end.
        #[serde(flatten)]
        peer: Peer,
        /// Bytes from the guest.
        sent: u64,
        /// Bytes to the guest.
        received: u64,
    },
    /// It was allowed to reach a host, but could not.
    Failed {
        /// The other end.
        #[serde(flatten)]
        peer: Peer,
        /// Why not.
        error: String,
    },
    /// It asked the ssh-agent to sign.
    Signature(Signature),
    /// It made connections faster than they could be logged.
    Lost {
        /// How many entries are missing.
        count: u64,
    },
}

/// The other end of a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Peer {
    /// A name or an address.
    pub host: String,
    /// The port.
    pub port: u16,
    /// Such as `tcp`.
    pub protocol: String,
}

impl Deed {
    pub(crate) fn of(event: Event) -> Option<Self> {
        let peer = |flow: FlowInfo| Peer {
            host: flow.host,
            port: flow.port,
            protocol: flow.protocol.to_string(),
        };
        match event {
            Event::Opened(flow) => Some(Self::Opened(peer(flow))),
            Event::Closed { flow, sent, received, .. } => {
                Some(Self::Closed { peer: peer(flow), sent, received })
            }
            Event::Failed { flow, error } => Some(Self::Failed { peer: peer(flow), error }),
            _ => None,
        }
    }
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

    pub(crate) fn record(&self, deed: Deed) -> io::Result<()> {
        let path = self.folder.join(if matches!(deed, Deed::Signature(_)) {
            SIGNATURES
        } else {
            CONNECTIONS
        });
        let mut line =
            serde_json::to_vec(&Entry { version: VERSION, time: SystemTime::now(), deed })?;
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

impl Sandbox {
    /// Its audit log, oldest first. A line that a crash cut short is left out.
    pub fn audit(&self) -> Result<Vec<Entry>, Error> {
        let mut entries: Vec<Entry> = Vec::new();
        for path in [CONNECTIONS, SIGNATURES].map(|name| self.folder().join(name)) {
            for path in [older(&path), path] {
                let bytes = match fs::read(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    outcome => outcome.context(format_args!("read {}", path.display()))?,
                };
                entries.extend(bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice));
            }
        }
        entries.sort_by_key(|entry| entry.time);
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Home;

    /// As it is on users' disks. It must load in every later release.
    const VERSION_1: &str = r#"{"version":1,"time":{"secs_since_epoch":1,"nanos_since_epoch":0},"event":"closed","host":"a.test","port":80,"protocol":"tcp","sent":1,"received":2}"#;

    #[test]
    fn a_full_log_is_rotated_and_still_read() {
        let folder = tempfile::tempdir().unwrap();
        let sandbox = Sandbox::new(
            Home::at(folder.path().into()),
            folder.path().into(),
            "a".parse().unwrap(),
        );
        let path = folder.path().join(CONNECTIONS);
        fs::write(&path, format!("{VERSION_1}\n{{\"cut")).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(MAX_FILE).unwrap();
        Audit::new(folder.path()).record(Deed::Lost { count: 3 }).unwrap();

        assert!(fs::metadata(&path).unwrap().len() < 200);
        let deeds: Vec<_> = sandbox.audit().unwrap().into_iter().map(|entry| entry.deed).collect();
        assert!(
            matches!(deeds[..], [Deed::Closed { received: 2, .. }, Deed::Lost { count: 3 }]),
            "{deeds:?}"
        );
    }
}
