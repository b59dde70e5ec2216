//! Hiding more paths, also from a guest that runs.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::Server;
use crate::hidden::Pattern;
use crate::nodes::{Link, NodeId};

/// Adds to what a device hides, from any thread.
#[derive(Clone, Default)]
pub struct Hider(Arc<Mutex<Vec<Pattern>>>);

impl Hider {
    /// As [`Export::hide`](crate::Export::hide) on the export of `folder`, whose path has no
    /// links. It holds from the guest's next command on.
    pub fn hide(&self, folder: &Path, pattern: &str) -> io::Result<()> {
        let parsed = Pattern::parse(folder, pattern).map_err(io::Error::other)?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(parsed);
        Ok(())
    }
}

impl Server {
    pub(super) fn hide(&mut self, patterns: Vec<Pattern>) {
        self.hidden.extend(patterns);
        self.hiding_at_top =
            self.exports.iter().map(|export| self.hidden.start(&export.path)).collect();
    }

    /// Applies what the [`Hider`] has been given.
    pub(super) fn hide_more(&mut self) {
        let patterns =
            std::mem::take(&mut *self.hider.0.lock().unwrap_or_else(PoisonError::into_inner));
        if patterns.is_empty() {
            return;
        }
        self.has_hidden_paths = true;
        self.hide(patterns);
        self.substitutes.clear();
        let is_hidden = |export, link: &Link| {
            let path = self.nodes.last_known_path(link).unwrap_or_default();
            self.hiding(export, path.get(1..).unwrap_or_default()).is_none()
        };
        let nodes = self.nodes.iter();
        let hidden =
            nodes.filter(|(_, it)| it.links().iter().any(|link| is_hidden(it.export, link)));
        for id in hidden.map(|(id, _)| id).collect::<Vec<NodeId>>() {
            self.descriptors.close(id);
        }
        // The search for changes finds those names gone.
        self.replay.lose_track();
    }
}
