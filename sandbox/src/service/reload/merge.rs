//! What a reload takes from the files, and what it keeps of the record.

use std::collections::BTreeSet;

use crate::store::{Applied, Record};

/// Each by its name in `clawk.mod`.
pub(super) struct Changes {
    pub(super) all: Vec<String>,
    pub(super) need_a_restart: Vec<String>,
    /// The files name another image, which no reload can give.
    pub(super) image: bool,
}

impl Changes {
    pub(super) fn between(old: &Record, fresh: &Record) -> Self {
        let mut new = old.clone();
        merge(&mut new, fresh);
        let trees = || old.trees.iter().zip(&new.trees);
        let differs = |a: &[_], b: &[_]| {
            BTreeSet::<&std::path::PathBuf>::from_iter(a) != BTreeSet::from_iter(b)
        };
        let (was, is) = (&old.guest_config, &new.guest_config);
        let unhides = trees().any(|(old, new)| old.hide.iter().any(|it| !new.hide.contains(it)));
        let at_boot = [
            ("provider", old.provider != new.provider),
            ("cpu", old.cpus != new.cpus),
            ("memory", old.memory != new.memory),
            ("kernel", old.kernel != new.kernel),
            ("nested", old.nested != new.nested),
            ("private", trees().any(|(old, new)| differs(&old.private, &new.private))),
            ("hide", unhides),
        ];
        let at_once = [
            (
                "hide",
                !unhides
                    && trees().any(|(old, new)| new.hide.iter().any(|it| !old.hide.contains(it))),
            ),
            ("idle_timeout", old.idle_timeout != new.idle_timeout),
            ("tools", old.toolchains.tools != new.toolchains.tools),
            ("packages", old.toolchains.packages != new.toolchains.packages),
            ("network", old.declared != new.declared || old.policies != new.policies),
            ("forwards", old.forwards != new.forwards || old.auto_forward != new.auto_forward),
            ("secrets", old.secrets != new.secrets),
            ("env", was.env != is.env),
            ("files", was.files != is.files),
            ("shares", was.shares != is.shares),
            (
                "agent",
                was.instructions != is.instructions
                    || was.memory != is.memory
                    || was.default_runner != is.default_runner,
            ),
            ("runner", old.runners != new.runners),
            ("on create", old.on_create != new.on_create),
            ("on up", old.on_up != new.on_up),
        ];
        let names = |list: &[(&str, bool)]| {
            Vec::from_iter(list.iter().filter(|it| it.1).map(|it| it.0.to_owned()))
        };
        let wanted = fresh.applied().image;
        let image = match old.applied() {
            Applied { image_flag: Some(_), .. } if fresh.recipes.is_empty() => false,
            Applied { image: None, .. } => {
                wanted.is_some_and(|it| it != "default" && it != old.image.name)
            }
            Applied { image, .. } => image != wanted,
        };
        Self {
            all: [names(&at_boot), names(&at_once)].concat(),
            need_a_restart: names(&at_boot),
            image,
        }
    }
}

/// Takes out of `list` what the files have lost, and puts in what they have gained.
fn merge_list<T: Clone + PartialEq, K: PartialEq>(
    list: &mut Vec<T>,
    before: &[T],
    now: &[T],
    key: impl Fn(&T) -> K,
) {
    list.retain(|entry| !before.contains(entry) || now.contains(entry));
    for entry in now.iter().filter(|entry| !before.contains(entry)) {
        match list.iter_mut().find(|old| key(old) == key(entry)) {
            Some(old) => old.clone_from(entry),
            None => list.push(entry.clone()),
        }
    }
}

/// `fresh` is what the files alone would give. What a flag or a command has set in `record` stays,
/// unless the files have changed that very setting.
pub(super) fn merge(record: &mut Record, fresh: &Record) {
    let (before, now) = (record.applied(), fresh.applied());
    if before.provider != now.provider {
        record.provider = fresh.provider;
    }
    if before.cpus != now.cpus {
        record.cpus = fresh.cpus;
    }
    if before.memory != now.memory {
        record.memory = fresh.memory;
    }
    if before.auto_forward != now.auto_forward {
        record.auto_forward = now.auto_forward;
    }
    merge_list(&mut record.forwards, &before.forwards, &now.forwards, |it| it.host);
    let mut shares = std::mem::take(&mut record.guest_config.shares);
    merge_list(&mut shares, &before.shares, &now.shares, |it| it.guest.clone());
    record.guest_config = crate::store::GuestConfig { shares, ..fresh.guest_config.clone() };
    for tree in &mut record.trees {
        let Some(wanted) = fresh.trees.iter().find(|it| it.path == tree.path) else { continue };
        tree.hide.clone_from(&wanted.hide);
        // A saved guest is known by its private folders, in their order.
        tree.private.retain(|path| wanted.private.contains(path));
        let added: Vec<_> =
            wanted.private.iter().filter(|path| !tree.private.contains(path)).cloned().collect();
        tree.private.extend(added);
    }
    record.kernel = fresh.kernel.clone();
    record.nested = fresh.nested;
    record.idle_timeout = fresh.idle_timeout;
    record.declared = fresh.declared.clone();
    record.policies = fresh.policies.clone();
    record.agent_hosts.retain(|name, _| record.runners.get(name) == fresh.runners.get(name));
    record.runners = fresh.runners.clone();
    record.secrets = fresh.secrets.clone();
    record.on_create = fresh.on_create.clone();
    record.on_up = fresh.on_up.clone();
    record.toolchains = fresh.toolchains.clone();
    record.sources = fresh.sources.clone();
    record.recipes = fresh.recipes.clone();
    let Applied { image, image_flag, is_our_image, .. } = before;
    record.applied = Some(Applied { image, image_flag, is_our_image, ..now });
}

/// The next reload tries those settings again.
pub(super) fn take_back_machine(record: &mut Record, before: &Record) {
    record.provider = before.provider;
    record.cpus = before.cpus;
    record.memory = before.memory;
    record.kernel = before.kernel.clone();
    record.nested = before.nested;
    let Applied { provider, cpus, memory, kernel, .. } = before.applied();
    record.applied = Some(Applied { provider, cpus, memory, kernel, ..record.applied() });
}
