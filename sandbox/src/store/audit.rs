//! The record of what a sandbox did: its connections, its refusals, its uses of the user's keys and
//! secrets, and its own life.
//!
//! Each kind has a file of JSON lines. When that is full it becomes the one older file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use clawk_api::{AuditEvent, Error, Peer, SandboxEvent};
use clawk_message::Context;
use clawk_vmm::{Event, FlowInfo, Signature};
use serde::{Deserialize, Serialize};

use crate::lock::Locked;
use crate::store::{Denied, Sandbox};

const VERSION: u32 = 1;
/// Connections have files of their own, so that a flood of them pushes out no signature.
const CONNECTIONS: &str = "connections.jsonl";
const SIGNATURES: &str = "signatures.jsonl";
const DENIALS: &str = "denials.jsonl";
/// The rest of what a guest can cause.
const USES: &str = "uses.jsonl";
const LIFE: &str = "life.jsonl";
const FILES: [&str; 5] = [LIFE, CONNECTIONS, SIGNATURES, DENIALS, USES];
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

/// The writing end. A file is created by its first entry, or by a follower.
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
            Event::Denied(denial) => return self.record_denial(&denial.into()),
            _ => return Ok(()),
        };
        self.record(CONNECTIONS, event)
    }

    pub(crate) fn record_denial(&self, denied: &Denied) -> io::Result<()> {
        let Denied { host, port, protocol, request, .. } = denied.clone();
        let peer = Peer { host, port, protocol };
        let request = request.map(|it| it.line);
        self.record(DENIALS, SandboxEvent::Denied { peer, request, reason: denied.reason() })
    }

    /// A full disk must not stop what is being logged, and the guest's connections report it.
    pub(crate) fn note(&self, event: SandboxEvent) {
        use SandboxEvent::{Push, Secret, Waiting};
        let file =
            if matches!(event, Push { .. } | Secret { .. } | Waiting { .. }) { USES } else { LIFE };
        let _ = self.record(file, event);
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

fn parse(line: &[u8]) -> Option<(SystemTime, SandboxEvent)> {
    let Line { time, mut event, .. } = serde_json::from_slice(line).ok()?;
    if let SandboxEvent::Audit(AuditEvent::Signature { summary, .. }) = &mut event {
        *summary = serde_json::from_slice::<Signature>(line).ok()?.to_string();
    }
    Some((time, event))
}

/// Reads logs from their start, and then what they gain.
pub(crate) struct AuditReader(Vec<Tail>);

struct Tail {
    path: PathBuf,
    /// The last that was read. It may have become the older one since.
    file: Option<File>,
    /// A line that is still being written.
    unfinished: Vec<u8>,
}

fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Tail {
    /// The whole lines that are new.
    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.unfinished);
        // Opened first, so that the file before it is complete when that is read.
        let newest = open(&self.path)?;
        if self.file.is_none() {
            self.file = open(&older(&self.path))?;
        }
        self.file.as_mut().map(|file| file.read_to_end(&mut bytes)).transpose()?;
        let inode = |file: &File| file.metadata().map(|it| it.ino());
        if let Some(mut newest) = newest
            && self.file.as_ref().map(inode).transpose()? != Some(inode(&newest)?)
        {
            bytes.push(b'\n');
            newest.read_to_end(&mut bytes)?;
            self.file = Some(newest);
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.unfinished = bytes.split_off(whole);
        Ok(bytes)
    }
}

impl AuditReader {
    fn of(folder: &Path, names: &[&str]) -> Self {
        let tail = |name| Tail { path: folder.join(name), file: None, unfinished: Vec::new() };
        Self(names.iter().map(tail).collect())
    }

    /// Those that it has not given yet, oldest first. A line that a crash cut short is left out.
    pub(crate) fn read(&mut self) -> Result<Vec<(SystemTime, SandboxEvent)>, Error> {
        let mut entries = Vec::new();
        for tail in &mut self.0 {
            let bytes = tail.read().context(format_args!("read {}", tail.path.display()))?;
            entries.extend(bytes.split(|&byte| byte == b'\n').filter_map(parse));
        }
        entries.sort_by_key(|&(time, _)| time);
        Ok(entries)
    }
}

impl Sandbox {
    /// Its connections and its signatures, oldest first.
    pub fn audit(&self) -> Result<Vec<(SystemTime, AuditEvent)>, Error> {
        let entries = AuditReader::of(self.folder(), &[CONNECTIONS, SIGNATURES]).read()?;
        let of_audit = |(time, event)| match event {
            SandboxEvent::Audit(event) => Some((time, event)),
            _ => None,
        };
        Ok(entries.into_iter().filter_map(of_audit).collect())
    }

    pub(crate) fn event_reader(&self) -> AuditReader {
        AuditReader::of(self.folder(), &FILES)
    }

    /// A follower must hold every file from the start. Otherwise it would miss one that came and
    /// went with the sandbox between two of its reads.
    pub(crate) fn create_event_files(&self) -> Result<(), Error> {
        let _lock = self.home().lock()?;
        for name in FILES {
            // Where this fails, the sandbox is gone or nothing can be logged.
            let _ = File::options().create(true).append(true).open(self.folder().join(name));
        }
        Ok(())
    }

    /// Adds to its events, from outside its keeper.
    pub(crate) fn note(&self, event: SandboxEvent) {
        Audit::new(self.folder()).note(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Home;

    /// As it is on users' disks. It must load in every later release.
    const VERSION_1: &str = r#"{"version":1,"time":{"secs_since_epoch":1,"nanos_since_epoch":0},"event":"closed","host":"a.test","port":80,"protocol":"tcp","sent":1,"received":2}"#;

    #[test]
    fn a_follower_gets_each_line_once_across_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(CONNECTIONS);
        let audit = Audit::new(folder.path());
        let mut reader = AuditReader::of(folder.path(), &[CONNECTIONS]);
        let mut new = || reader.read().unwrap().len();
        assert_eq!(new(), 0);
        let (start, end) = VERSION_1.split_at(30);
        fs::write(&path, start).unwrap();
        assert_eq!(new(), 0);
        writeln!(File::options().append(true).open(&path).unwrap(), "{end}").unwrap();
        assert_eq!(new(), 1);
        audit.record_lost(1).unwrap();
        fs::rename(&path, older(&path)).unwrap();
        audit.record_lost(2).unwrap();
        assert_eq!([new(), new()], [2, 0]);
    }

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
