//! Removing what no sandbox uses.
//!
//! Two locks make that safe beside other processes. Whoever has an image or a kernel in hand holds
//! its folder, from the lookup until its record is written, and a held folder is not removed. And
//! the home's lock keeps records from appearing between our reading them and the removal.

use std::fs;
use std::path::Path;

use clawk_api::{Error, Need, PruneOptions, Removal, RemovalKind};
use clawk_image::Maintenance;
use clawk_message::Context;
use clawk_vmm::Cache;

use super::inventory::Item;
use super::space;
use crate::error::vm_error;
use crate::store::{Home, Record, Stored};

struct Pruner<'a> {
    home: &'a Home,
    cache: &'a Cache,
    dry_run: bool,
    report: &'a mut dyn FnMut(Removal),
}

impl Home {
    /// Removes what `options` names and nothing needs, and tells `report` of each. Conversations,
    /// worktrees, policies and blocklists always stay.
    pub fn prune(
        &self,
        options: PruneOptions,
        report: &mut dyn FnMut(Removal),
    ) -> Result<(), Error> {
        // Both hold an image, and may be writing what is about to be removed.
        self.wait_for_background_work();
        if options.the_rest {
            self.prune_standby(options.dry_run, report)?;
        }
        let _lock = self.lock()?;
        let mut pruner =
            Pruner { home: self, cache: &self.cache, dry_run: options.dry_run, report };
        if options.the_rest {
            if !options.dry_run {
                self.expire_timelines();
            }
            pruner.leftovers()?;
            pruner.runners()?;
            pruner.downloads()?;
            pruner.templates()?;
            self.kernels()?
                .into_iter()
                .try_for_each(|item| pruner.item(RemovalKind::Kernel, item))?;
        }
        for mut item in self.images()? {
            item.need = item.need.filter(|&need| {
                !(matches!(need, Need::Default | Need::Tagged) && options.default_image)
            });
            pruner.item(RemovalKind::Image, item)?;
        }
        if options.layers { pruner.layers() } else { Ok(()) }
    }

    fn prune_standby(&self, dry_run: bool, report: &mut dyn FnMut(Removal)) -> Result<(), Error> {
        if self.standbys().is_empty() {
            return Ok(());
        }
        let _turn = self.lock_standbys()?;
        for standby in self.standbys().iter().filter(|it| it.is_ready() || !it.is_alive()) {
            let name = standby.offer().map_or(standby.folder().into(), |offer| offer.workspace);
            let bytes = space::freed_with(&[standby.folder()]);
            let name = name.display().to_string();
            report(Removal { kind: RemovalKind::Standby, name, bytes, only_from_home: false });
        }
        if !dry_run {
            self.clear_standbys();
        }
        Ok(())
    }
}

impl Pruner<'_> {
    fn item(&mut self, kind: RemovalKind, item: Item) -> Result<(), Error> {
        let cached = match item.need {
            Some(Need::Sandbox | Need::Process) => return Ok(()),
            Some(Need::OtherHome | Need::Default | Need::Tagged) => None,
            // A package's image is listed with the cache's, and is not ours to remove.
            None => item.cached.as_ref().filter(|it| it.folder().starts_with(self.cache.path())),
        };
        let links = self.home.links();
        let doomed = [(item.pinned.as_ref(), &links), (cached, self.cache)];
        let doomed: Vec<_> =
            doomed.into_iter().filter_map(|(it, store)| Some((it?, store))).collect();
        let folders: Vec<_> = doomed.iter().map(|(content, _)| content.folder()).collect();
        let bytes = space::freed_with(&folders);
        for (content, store) in &doomed {
            // Another process may have come for it just now.
            if !self.dry_run && !content.remove_from(store)? {
                return Ok(());
            }
        }
        if !doomed.is_empty() {
            let name = if item.names.is_empty() { item.id } else { item.names.join(", ") };
            (self.report)(Removal { kind, name, bytes, only_from_home: item.need.is_some() });
        }
        Ok(())
    }

    fn layers(&mut self) -> Result<(), Error> {
        let layers = Maintenance(self.cache).layers().map_err(vm_error)?;
        if layers.is_empty() {
            return Ok(());
        }
        let name = format!("{} downloaded", layers.len());
        let bytes = space::freed_with(&layers);
        if !self.dry_run {
            Maintenance(self.cache).remove_layers().map_err(vm_error)?;
        }
        (self.report)(Removal { kind: RemovalKind::Layers, name, bytes, only_from_home: false });
        Ok(())
    }

    fn leftovers(&mut self) -> Result<(), Error> {
        let mut outcomes = Vec::new();
        for store in [self.cache, &self.home.links()] {
            Maintenance(store).visit_leftovers(|folder| {
                outcomes.push(self.folder(RemovalKind::Leftover, folder))
            });
        }
        for folder in space::children(&self.home.path().join("sandboxes")) {
            let lacks_record = matches!(folder.join(Record::FILE).try_exists(), Ok(false));
            if lacks_record && folder.is_dir() {
                outcomes.push(self.folder(RemovalKind::Leftover, &folder));
            }
        }
        outcomes.into_iter().collect()
    }

    fn downloads(&mut self) -> Result<(), Error> {
        let mut used = Vec::new();
        for sandbox in self.home.list()? {
            // One that cannot be read may use any.
            let Ok(record) = sandbox.record() else { return Ok(()) };
            used.push(crate::store::resolve(&sandbox.agent_state(&record)));
        }
        for folder in self.home.download_folders() {
            let is_used =
                used.iter().any(|state| crate::store::resolve(&folder).starts_with(state));
            if !is_used && space::children(&folder).any(|it| space::children(&it).next().is_some())
            {
                self.folder(RemovalKind::Downloads, &folder)?;
            }
        }
        Ok(())
    }

    /// Any sandbox may be running any version of any runner.
    fn runners(&mut self) -> Result<(), Error> {
        if !self.home.list()?.is_empty() {
            return Ok(());
        }
        self.unless_empty(RemovalKind::Runners, &self.home.path().join("runners"))
    }

    /// A guest that runs from one keeps its mapping, and the next boot makes another.
    fn templates(&mut self) -> Result<(), Error> {
        self.unless_empty(RemovalKind::Templates, &self.cache.path().join("templates"))
    }

    fn unless_empty(&mut self, kind: RemovalKind, folder: &Path) -> Result<(), Error> {
        space::children(folder).next().map_or(Ok(()), |_| self.folder(kind, folder))
    }

    fn folder(&mut self, kind: RemovalKind, folder: &Path) -> Result<(), Error> {
        let name = folder.display().to_string();
        let bytes = space::freed_with(&[folder]);
        if !self.dry_run {
            fs::remove_dir_all(folder).context(format_args!("remove {name}"))?;
        }
        (self.report)(Removal { kind, name, bytes, only_from_home: kind == RemovalKind::Runners });
        Ok(())
    }
}
