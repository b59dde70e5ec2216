//! Uniting a namespace and the approved files of a workspace into one record.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;
use std::time::Duration;

use clawk_api::{Caller, Code, Error};
use clawk_config::{RuleSet, VmBlock};
use clawk_message::sanitize;
use clawk_vmm::{Builder, ImageRef, KernelRef};

use super::source::Source;
use super::{Approved, Blueprint, Recipe};
use crate::error::vm_error;
use crate::store::{Applied, GuestConfig, Home, Hook, Namespace, Pinned, Record};

/// What the files want to boot, where they say.
#[derive(Debug)]
pub struct Base {
    /// The `image` setting.
    pub image: Option<ImageRef>,
    /// The `kernel` setting, or else the default that fits the others.
    pub kernel: KernelRef,
}

impl Approved {
    /// The record of a sandbox on the repositories themselves, or on their worktrees in the folder
    /// `worktrees`. It lacks an image and a kernel, which may take minutes to get.
    pub fn record(
        &self,
        home: &Home,
        namespace: &str,
        worktrees: Option<&Path>,
    ) -> Result<(Record, Base), Error> {
        let blueprint = &self.0;
        let vm = blueprint.vm()?;
        let declared = blueprint.rules();
        let Namespace { network, guest_config, secrets } = home.require_namespace(namespace)?;
        check_uses(home, &network, |_| false)?;
        check_uses(home, &declared, |name| {
            blueprint.parts().any(|source| source.policies.contains_key(name))
        })?;
        let guest_config = blueprint.guest_config(guest_config, home.caller())?;
        blueprint.check_clashes()?;
        let kernel =
            vm.kernel.as_deref().map_or(Ok(Builder::default_kernel(vm.nested)), str::parse);
        let base = Base {
            image: vm.image.as_deref().map(str::parse).transpose().map_err(vm_error)?,
            kernel: kernel.map_err(vm_error)?,
        };

        let mut record =
            Record::new(blueprint.workspace(worktrees), Pinned::default(), Pinned::default());
        record.namespace = namespace.into();
        record.trees = self.trees(worktrees);
        record.provider = vm.provider.unwrap_or(record.provider);
        record.cpus = vm.cpu.unwrap_or(record.cpus);
        record.memory = vm.memory_max.max(vm.memory).unwrap_or(record.memory);
        record.nested = vm.nested;
        if let Some(seconds) = vm.idle_timeout_seconds {
            record.idle_timeout = (seconds > 0).then(|| Duration::from_secs(seconds));
        }
        record.declared = declared;
        record.namespace_secrets = secrets;
        record.guest_config = guest_config;
        let note = |source: &Source| (source.file.clone(), source.digest.clone());
        record.sources = blueprint.sources().map(note).collect();
        record.recipes = blueprint.recipe_sources().map(note).collect();
        for source in blueprint.recipe_sources() {
            let repo = blueprint.repos.iter().find(|repo| repo.folder == source.folder);
            let place =
                repo.map_or(record.workspace.clone(), |it| blueprint.place_of(it, worktrees));
            add_lists(&mut record, source, &place);
        }
        for source in blueprint.parts() {
            add_lists(&mut record, source, &blueprint.place_of(source, worktrees));
        }
        if let Some(name) = &record.guest_config.default_runner {
            home.runner(name, Some(&record))?;
        }
        keep_last(&mut record.forwards, |forward| forward.host);
        keep_last(&mut record.toolchains.tools, |tool| tool.name.clone());
        keep_first(&mut record.toolchains.packages, String::clone);
        let named = base.image.clone().unwrap_or_default().to_string();
        record.applied = Some(Applied {
            provider: vm.provider,
            cpus: vm.cpu,
            memory: vm.memory_max.max(vm.memory),
            kernel: Some(base.kernel.to_string()),
            image: Some(blueprint.recipe().map_or(named, Recipe::digest)),
            forwards: record.forwards.clone(),
            auto_forward: record.auto_forward,
            shares: record.guest_config.shares.clone(),
            ..Applied::default()
        });
        Ok((record, base))
    }
}

fn add_lists(record: &mut Record, source: &Source, directory: &Path) {
    let block = &source.block;
    let hook = |command: &String| Hook { command: command.clone(), directory: directory.into() };
    record.on_create.extend(block.on_create.iter().map(hook));
    record.on_up.extend(block.on_up.iter().map(hook));
    record.forwards.extend(&block.forwards);
    record.auto_forward |= block.auto_forward;
    record.toolchains.tools.extend_from_slice(&block.tools);
    record.toolchains.packages.extend_from_slice(&block.packages);
    record.policies.extend(source.policies.clone());
    record.runners.extend(source.runners.clone());
    for (name, hosts) in &block.secrets {
        let all = record.secrets.entry(name.clone()).or_default();
        all.extend_from_slice(hosts);
        keep_first(all, String::clone);
    }
}

fn check_uses(home: &Home, rules: &RuleSet, is_local: impl Fn(&str) -> bool) -> Result<(), Error> {
    for name in rules.uses.iter().flatten() {
        if !RuleSet::BUILT_IN.contains(&&**name) && !is_local(name) && home.policy(name)?.is_none()
        {
            return Err(Error::new(Code::InvalidConfig, format!("`use {name}` names no policy")).hint(format!("write a `policy {name} ( … )` block, and store it with `clawk apply -f FILE` if it is not in the repository's clawk.mod")));
        }
    }
    Ok(())
}

fn keep_first<T, K: Eq + Hash>(list: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = HashSet::new();
    list.retain(|entry| seen.insert(key(entry)));
}

fn keep_last<T, K: Eq + Hash>(list: &mut Vec<T>, key: impl Fn(&T) -> K) {
    list.reverse();
    keep_first(list, key);
    list.reverse();
}

impl Blueprint {
    pub(super) fn vm(&self) -> Result<VmBlock, Error> {
        Ok(VmBlock {
            provider: self.scalar("provider", |vm| vm.provider)?,
            cpu: self.scalar("cpu", |vm| vm.cpu)?,
            memory: self.scalar("memory", |vm| vm.memory)?,
            memory_max: self.scalar("memory_max", |vm| vm.memory_max)?,
            image: self.scalar("image", |vm| vm.image.clone())?,
            kernel: self.scalar("kernel", |vm| vm.kernel.clone())?,
            idle_timeout_seconds: self.scalar("idle_timeout", |vm| vm.idle_timeout_seconds)?,
            nested: self.parts().any(|source| source.block.vm.nested),
        })
    }

    /// The root's value, or else the one on which the repositories agree.
    fn scalar<T: PartialEq>(
        &self,
        name: &str,
        get: impl Fn(&VmBlock) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        if let Some(value) = self.root.as_ref().and_then(|root| get(&root.block.vm)) {
            return Ok(Some(value));
        }
        let mut values = self.repos.iter().filter_map(|repo| Some((repo, get(&repo.block.vm)?)));
        let Some((first, value)) = values.next() else { return Ok(None) };
        match values.find(|(_, other)| *other != value) {
            None => Ok(Some(value)),
            Some((second, _)) => {
                let [first, second] = [first, second].map(|it| sanitize(it.file.display()));
                Err(Error::new(
                    Code::InvalidConfig,
                    format!("{first} and {second} disagree on `{name}`"),
                )
                .hint("set it in the `vm` block of the workspace's root"))
            }
        }
    }

    pub(super) fn rules(&self) -> RuleSet {
        let mut all = RuleSet::default();
        for rules in self.parts().map(|source| &source.block.network) {
            if let Some(names) = &rules.uses {
                all.uses.get_or_insert_default().extend_from_slice(names);
            }
            all.allow.extend_from_slice(&rules.allow);
            all.deny.extend_from_slice(&rules.deny);
            all.sources.extend_from_slice(&rules.sources);
            all.dns_open |= rules.dns_open;
        }
        all.uses.iter_mut().chain([&mut all.sources]).for_each(|l| keep_first(l, String::clone));
        [&mut all.allow, &mut all.deny].into_iter().for_each(|l| keep_first(l, Clone::clone));
        all
    }

    /// Lays the files' entries over the namespace's, and fails if a required variable is unset.
    fn guest_config(
        &self,
        mut guest_config: GuestConfig,
        caller: &Caller,
    ) -> Result<GuestConfig, Error> {
        let mut sources = self.recipe_sources().chain(self.parts());
        sources.try_for_each(|source| guest_config.add(&source.block.guest))?;
        keep_last(&mut guest_config.files, |file| file.guest.clone());
        keep_last(&mut guest_config.shares, |share| share.guest.clone());
        keep_last(&mut guest_config.env, |variable| variable.name.clone());
        guest_config.env.iter().try_for_each(|variable| variable.resolve(caller).map(drop))?;
        Ok(guest_config)
    }
}
