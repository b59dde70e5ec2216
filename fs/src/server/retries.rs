//! The guest's threads that have been told `ESTALE`.
//!
//! The guest's kernel then looks the whole path up afresh and repeats the system call, but only
//! once. The second try must therefore succeed, however fast the host keeps replacing the file.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Server;
use crate::Result;
use crate::abi::EntryOut;
use crate::nodes::{Link, NodeId, ROOT};
use crate::pinned::Pinned;

/// Each may hold a descriptor.
const MAX_RETRIES: usize = 32;
/// Only a try that ends in an `open` is known to be over. The others are given this long.
const TIMEOUT: Duration = Duration::from_secs(2);

struct Retry {
    pid: u32,
    since: Instant,
    /// The file that the thread has found since.
    found: Option<(NodeId, Pinned)>,
}

#[derive(Default)]
pub struct Retries(VecDeque<Retry>);

impl Retries {
    pub fn begin(&mut self, pid: u32) {
        self.end(pid);
        self.0.truncate(MAX_RETRIES - 1);
        self.0.push_front(Retry { pid, since: Instant::now(), found: None });
    }

    pub fn includes(&self, pid: u32) -> bool {
        self.0.iter().any(|retry| retry.pid == pid)
    }

    pub fn end(&mut self, pid: u32) {
        self.0.retain(|retry| retry.pid != pid);
    }

    pub fn expire(&mut self) {
        self.0.retain(|retry| retry.since.elapsed() < TIMEOUT);
    }

    pub fn found(&self, id: NodeId) -> Option<&Pinned> {
        let mut found = self.0.iter().filter_map(|retry| retry.found.as_ref());
        found.find(|(other, _)| *other == id).map(|(_, file)| file)
    }
}

impl Server {
    /// Like a lookup, but keeps hold of a regular file for the thread `pid` to open.
    pub fn lookup_again(&mut self, link: &Link, pid: u32) -> Result<EntryOut> {
        if link.folder == ROOT {
            return self.lookup(link);
        }
        let folder = self.folder(link.folder)?;
        let entry = match self.holder(&folder, &link.name).and_then(|holder| holder.pin(&link.name))
        {
            Ok(file) if file.stat.is_file() => {
                let entry = self.enter(folder.export, link, file.stat)?;
                if let Some(retry) = self.retries.0.iter_mut().find(|retry| retry.pid == pid) {
                    retry.found = Some((entry.node, file));
                }
                entry
            }
            _ => self.lookup_in(&folder, link)?,
        };
        Ok(folder.unless_alias(link, entry))
    }
}
