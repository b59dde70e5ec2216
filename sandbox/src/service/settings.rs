//! From a caller's options to a record.

use std::path::Path;

use clawk_api::{Code, Error, RuleChange, SandboxEvent, SandboxName, StartOptions};
use clawk_vmm::{Builder, ImageRef, KernelRef, Provider, Rule};
use rustix::process::{Pid, getpid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::environment::Workshop;
use crate::blueprint::{Approved, Base, Recipe};
use crate::error::vm_error;
use crate::git::{Asking, Remotes};
use crate::store::{
    Applied, Home, Namespace, Pinned, Record, Sandbox, Status, Stored, UNTRIED_EDIT,
};

/// What a caller's options have changed in a record that existed.
///
/// Until the guest has booted with the changes, this is stored beside the record. So they can be
/// taken back even if the caller was interrupted.
#[derive(Serialize, Deserialize)]
pub(super) struct Edit {
    before: Record,
    after: Record,
    caller_pid: i32,
}

impl Stored for Edit {
    const FILE: &str = UNTRIED_EDIT;
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Edit {
    /// Others may have edited the record meanwhile, so this reverts only what is still ours.
    pub(super) fn take_back(&self, sandbox: &Sandbox) -> Result<(), Error> {
        fn revert<T: Clone + PartialEq>(now: &mut T, before: &T, after: &T) {
            if now == after {
                now.clone_from(before);
            }
        }
        let Self { before, after, .. } = self;
        sandbox.forget_untried_edit();
        sandbox.edit(|record| {
            revert(&mut record.provider, &before.provider, &after.provider);
            revert(&mut record.kernel, &before.kernel, &after.kernel);
            revert(&mut record.cpus, &before.cpus, &after.cpus);
            revert(&mut record.memory, &before.memory, &after.memory);
            revert(&mut record.is_strict, &before.is_strict, &after.is_strict);
            for rule in after.network.allowed() {
                if before.network.allowed().contains(rule)
                    || !record.network.allowed().contains(rule)
                {
                    continue;
                }
                record.network.remove(rule);
                if before.network.blocked().contains(rule) {
                    record.network.block(rule);
                }
            }
            Ok(())
        })
    }
}

pub(super) fn parse_rules(rules: &[String]) -> Result<Vec<Rule>, Error> {
    rules
        .iter()
        .map(|rule| rule.parse().map_err(|why| Error::new(Code::InvalidArgument, why)))
        .collect()
}

pub(super) fn provider_of(options: &StartOptions) -> Result<Option<Provider>, Error> {
    options.provider.as_deref().map(str::parse).transpose().map_err(vm_error)
}

/// The options that need nothing fetched.
pub(super) fn apply(options: &StartOptions, record: &mut Record) -> Result<(), Error> {
    if options.cpus.is_some_and(|cpus| !(1..=Builder::MAX_CPUS).contains(&cpus)) {
        let message = format!("a guest has from 1 to {} vCPUs", Builder::MAX_CPUS);
        return Err(Error::new(Code::InvalidArgument, message));
    }
    record.provider = provider_of(options)?.unwrap_or(record.provider);
    record.is_strict = options.strict.unwrap_or(record.is_strict);
    record.cpus = options.cpus.unwrap_or(record.cpus);
    if let Some(size) = &options.memory {
        record.memory = size.parse().map_err(vm_error)?;
    }
    parse_rules(&options.allow)?.iter().for_each(|rule| record.network.allow(rule));
    Ok(())
}

impl Home {
    /// The record that the files and the options make together. The options win.
    pub(super) fn draft(
        &self,
        files: &Approved,
        worktrees: Option<&Path>,
        options: &StartOptions,
    ) -> Result<Record, Error> {
        let (mut record, base) = self.outline(files, worktrees, options)?;
        // A missing QEMU is better heard before minutes of fetching.
        record.provider.select(&self.cache).map_err(vm_error)?;
        record.kernel =
            self.fetch_kernel(&self.kernel_of(options)?.unwrap_or(base.kernel.clone()))?;
        record.remotes = Remotes::usable(self, &record.trees, Asking::Undecided)?;
        self.add_image(&mut record, files, base.image, options)?;
        Ok(record)
    }

    /// The same, without what has to be fetched.
    pub(super) fn outline(
        &self,
        files: &Approved,
        worktrees: Option<&Path>,
        options: &StartOptions,
    ) -> Result<(Record, Base), Error> {
        let namespace = options.namespace.as_ref().map_or(Namespace::DEFAULT, SandboxName::as_str);
        let (mut record, base) = files.record(self, namespace, worktrees)?;
        apply(options, &mut record)?;
        self.mention_void_rules(&parse_rules(&options.allow)?);
        record.isolated = options.isolated;
        Ok((record, base))
    }

    /// `named` is the image of the files.
    pub(super) fn add_image(
        &self,
        record: &mut Record,
        files: &Approved,
        named: Option<ImageRef>,
        options: &StartOptions,
    ) -> Result<(), Error> {
        let flag = self.image_of(options)?;
        let reference = flag.clone().or(named).unwrap_or_default();
        let name = options.image.clone().unwrap_or(reference.to_string());
        let is_our_image = reference == ImageRef::Default;
        if is_our_image && !record.trees.is_empty() && record.sources.values().all(Option::is_none)
        {
            self.offer_init(&record.workspace);
        }
        let workshop = Workshop::new(self, record)?;
        let image = match files.blueprint().recipe() {
            Some(recipe) => workshop.build(recipe)?,
            None => self.cache.image(&reference).map_err(vm_error)?,
        };
        let (image, name) = workshop.install(&record.toolchains, image, is_our_image, &name)?;
        record.image_hosts = workshop.hosts_of(&image, is_our_image)?;
        record.image = self.pin_image(&image, name)?;
        let image_flag = flag.map(|flag| flag.to_string());
        record.applied = Some(Applied { image_flag, is_our_image, ..record.applied() });
        Ok(())
    }

    pub(super) fn fetch_kernel(&self, reference: &KernelRef) -> Result<Pinned, Error> {
        self.pin_kernel(&self.cache.kernel(reference).map_err(vm_error)?)
    }

    /// A path in it starts at the caller's folder.
    pub(super) fn parse_image(&self, text: &str) -> Result<ImageRef, Error> {
        Ok(match text.parse().map_err(vm_error)? {
            ImageRef::Path(path) => ImageRef::Path(self.caller().absolute(path)),
            other => other,
        })
    }

    pub(super) fn image_of(&self, options: &StartOptions) -> Result<Option<ImageRef>, Error> {
        options.image.as_deref().map(|text| self.parse_image(text)).transpose()
    }

    pub(super) fn kernel_of(&self, options: &StartOptions) -> Result<Option<KernelRef>, Error> {
        Ok(match options.kernel.as_deref().map(str::parse).transpose().map_err(vm_error)? {
            Some(KernelRef::Path(path)) => Some(KernelRef::Path(self.caller().absolute(path))),
            other => other,
        })
    }
}

impl Sandbox {
    /// Applies `options` to a sandbox that exists. One that cannot take effect is an error, and
    /// never ignored.
    pub(super) fn reconfigure(&self, options: &StartOptions) -> Result<Edit, Error> {
        let home = self.home();
        self.take_back_abandoned_edit()?;
        let before = self.record()?;
        self.check_fixed_settings(&before, options)?;
        let kernel = home.kernel_of(options)?.map(|it| home.fetch_kernel(&it)).transpose()?;
        let change = |record: &mut Record| {
            record.kernel = kernel.clone().unwrap_or(record.kernel.clone());
            apply(options, record)
        };
        let mut edit = Edit { after: before.clone(), before, caller_pid: getpid().as_raw_pid() };
        change(&mut edit.after)?;
        home.mention_void_rules(&parse_rules(&options.allow)?);
        if options.strict == Some(false) && home.plan(&edit.after)?.strict.is_some() {
            let message = format!("{} is strict by a `use` line, and not by the flag", self.name());
            return Err(Error::new(Code::Conflict, message)
                .hint("take `use strict` out of its clawk.mod or its namespace"));
        }
        if edit.after != edit.before {
            self.check_same_machine(&edit)?;
            let boots = self.status()?.needs_boot();
            self.edit(|record| {
                edit.before = record.clone();
                change(record)?;
                edit.after = record.clone();
                if boots { edit.store(self.folder()) } else { Ok(()) }
            })?;
            if !boots {
                home.mention_exceptions_to_strict(&home.plan(&edit.after)?, None);
            }
            if edit.after.is_strict != edit.before.is_strict {
                self.note(SandboxEvent::Strict { on: edit.after.is_strict });
            }
            let is_new = |rule: &&Rule| !edit.before.network.allowed().contains(rule);
            self.note_rules(RuleChange::Allow, edit.after.network.allowed().iter().filter(is_new));
        }
        Ok(edit)
    }

    /// Takes back the options of a caller that has died, if the guest never booted with them.
    pub(super) fn take_back_abandoned_edit(&self) -> Result<(), Error> {
        let Ok(Some(edit)) = Edit::load(self.folder()) else { return Ok(()) };
        let is_alive =
            Pid::from_raw(edit.caller_pid).is_some_and(|it| test_kill_process(it).is_ok());
        if is_alive || !self.status()?.needs_boot() {
            return Ok(());
        }
        self.home().notice("an interrupted start never booted, so its options are taken back");
        edit.take_back(self)
    }

    fn check_fixed_settings(&self, record: &Record, options: &StartOptions) -> Result<(), Error> {
        let name = self.name();
        let refuse =
            |message: String, hint: String| Err(Error::new(Code::Conflict, message).hint(hint));
        let start_afresh = || format!("run `clawk destroy {name}` first, or use `clawk run --rm`");
        if let Some(reference) = self.home().image_of(options)?
            && !self.has_image(record, &reference)?
        {
            return refuse(
                format!("{name} was made from another image ({})", record.image.name),
                start_afresh(),
            );
        }
        if options.namespace.as_ref().is_some_and(|wanted| wanted.as_str() != record.namespace) {
            return refuse(
                format!("{name} is in the namespace {}", record.namespace),
                start_afresh(),
            );
        }
        if options.isolated && !record.isolated {
            return refuse(
                format!("{name} works on the workspace itself"),
                format!(
                    "give the isolated sandbox a name with `--name`, or run `clawk destroy {name}` first"
                ),
            );
        }
        Ok(())
    }

    fn has_image(&self, record: &Record, reference: &ImageRef) -> Result<bool, Error> {
        let is_built = matches!(reference, ImageRef::Path(path) if Recipe::file_at(path).is_some());
        // The same name may have led to other contents on a remote.
        if !is_built && record.toolchains.is_empty() && record.location.uid.is_none() {
            return Ok(
                self.home().cache.image(reference).map_err(vm_error)?.id() == record.image.id
            );
        }
        let Applied { image_flag, image, .. } = record.applied();
        let is_same_file = matches!(reference, ImageRef::Path(path) if record.recipes.contains_key(&crate::store::resolve(path)));
        Ok(is_same_file || image_flag.or(image) == Some(reference.to_string()))
    }

    /// A guest that runs or hibernates cannot change its machine.
    fn check_same_machine(&self, Edit { before, after, .. }: &Edit) -> Result<(), Error> {
        let provider = match self.status()? {
            Status::Running(live) => live.provider,
            Status::Stopped { reason: Some(reason), provider: Some(provider) }
                if reason.is_hibernation() =>
            {
                provider
            }
            Status::Stopped { .. } => return Ok(()),
        };
        let setting = if after.kernel != before.kernel {
            "kernel"
        } else if after.cpus != before.cpus {
            "number of vCPUs"
        } else if after.memory != before.memory {
            "memory"
        } else if ![Provider::Auto, provider].contains(&after.provider) {
            "provider"
        } else {
            return Ok(());
        };
        let name = self.name();
        let message = format!("the {setting} of {name} cannot change while it runs or hibernates");
        Err(Error::new(Code::WrongState, message).hint(format!("run `clawk down {name}` first")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_options_back_keeps_what_others_have_changed_since() {
        let folder = tempfile::tempdir().unwrap();
        let none = Pinned { name: "none".into(), id: "0".into() };
        let mut record = Record::new("/src".into(), none.clone(), none);
        let rule = |text: &str| text.parse::<Rule>().unwrap();
        record.network.block(&rule("blocked.test"));
        let sandbox =
            Home::for_tests(folder.path()).create_new(&"a".parse().unwrap(), &record).unwrap();
        let allow = ["blocked.test", "new.test", "contested.test"].map(String::from).into();
        let options = StartOptions {
            cpus: Some(7),
            memory: Some("1GiB".into()),
            allow,
            ..StartOptions::default()
        };

        let edit = sandbox.reconfigure(&options).unwrap();
        sandbox
            .change_rules(RuleChange::Block, &["evil.test".into(), "contested.test".into()])
            .unwrap();
        let _ = sandbox
            .reconfigure(&StartOptions { cpus: Some(3), ..StartOptions::default() })
            .unwrap();
        edit.take_back(&sandbox).unwrap();

        let now = sandbox.record().unwrap();
        assert_eq!((now.cpus, now.memory), (3, record.memory));
        assert_eq!(now.network.allowed(), []);
        assert_eq!(
            now.network.blocked(),
            ["evil.test", "contested.test", "blocked.test"].map(rule)
        );
    }
}
