//! Applying an edited `clawk.mod` to a sandbox that exists.

mod merge;

use clawk_api::{Answer, Code, Error, Question, Reloaded};
use clawk_message::sanitize;
use clawk_vmm::Image;
use serde::{Deserialize, Serialize};

use self::merge::Changes;
use super::environment::Workshop;
use crate::blueprint::Blueprint;
use crate::client::{CommandSpec, Program, Request};
use crate::error::vm_error;
use crate::store::{Record, Sandbox, Stored, Toolchains};

/// What the user has heard of the edits that wait. Each is a digest of the files as they then were.
#[derive(Default, Serialize, Deserialize)]
struct Mentioned {
    told: String,
    offered: String,
}

impl Stored for Mentioned {
    const FILE: &str = "mentioned.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        false
    }
}

impl Sandbox {
    /// Tells the caller once of each edit, and on a terminal offers to apply it. `--yes` does not
    /// accept that offer, since a guest may have made the edit.
    pub(super) fn offer_reload(&self) -> Result<(), Error> {
        let home = self.home();
        let record = self.record()?;
        let changed = home.changed_sources(&record);
        let Some(file) = changed.first().map(|file| sanitize(file.display())) else {
            return Ok(());
        };
        let digest = home.digest_of_sources(&record);
        let mut mentioned = Mentioned::load(self.folder()).ok().flatten().unwrap_or_default();
        let question =
            Question::Confirm(format!("{file} has changed. Reload {} now?", self.name()));
        let may_ask = !home.caller().approves && mentioned.offered != digest;
        let answer = may_ask.then(|| home.call.ask(question)).flatten();
        if answer != Some(Answer::Yes) && mentioned.told != digest {
            home.notice(format_args!(
                "{file} has changed; `clawk reload {}` applies it",
                self.name()
            ));
        }
        if answer.is_some() {
            mentioned.offered.clone_from(&digest);
        }
        mentioned.told = digest;
        let _ = mentioned.store(self.folder());
        // The command that was asked for can run without the edit.
        if answer == Some(Answer::Yes)
            && let Err(error) = self.apply_edits()
        {
            home.notice(error);
        }
        Ok(())
    }

    pub(super) fn apply_edits(&self) -> Result<Reloaded, Error> {
        let (home, name) = (self.home(), self.name());
        let old = self.record()?;
        if old.ephemeral {
            return Err(Error::new(
                Code::WrongState,
                format!("{name} is gone at exit, and keeps its settings until then"),
            ));
        }
        let flag =
            old.applied().image_flag.map(|text| text.parse()).transpose().map_err(vm_error)?;
        let blueprint = Blueprint::of_record(&old, home)?.with_recipe(home, flag.as_ref())?;
        let worktrees = old.is_ticket(home).then_some(old.workspace.as_path());
        let (mut fresh, base) = blueprint.approve(home)?.record(home, &old.namespace, worktrees)?;
        let paths =
            |record: &Record| Vec::from_iter(record.trees.iter().map(|tree| tree.path.clone()));
        if worktrees.is_none() && paths(&fresh) != paths(&old) {
            return Err(Error::new(
                Code::Conflict,
                format!("`includes` cannot change while {name} exists, so nothing was applied"),
            )
            .hint(format!("run `clawk destroy {name}`, and start afresh")));
        }
        let usual = old
            .applied()
            .kernel
            .unwrap_or(clawk_vmm::Builder::default_kernel(old.nested).to_string());
        fresh.kernel = if usual == base.kernel.to_string() {
            old.kernel.clone()
        } else {
            home.fetch_kernel(&base.kernel)?
        };

        let changes = Changes::between(&old, &fresh);
        if let Some(remote) = &old.location.remote {
            let needs_guest = ["tools", "packages", "on create", "kernel"];
            if let Some(name) = changes.all.iter().find(|it| needs_guest.contains(&it.as_str())) {
                home.notice(format_args!("`{name}` has changed, so nothing is applied"));
                return Err(self.is_elsewhere(remote));
            }
            if changes.all.iter().any(|it| changes.need_a_restart.contains(it) || it == "files") {
                home.notice(format_args!("some of this holds only after `clawk down {name}`"));
            }
        }
        let was_up = !self.status()?.needs_boot();
        let restarts = was_up && !changes.need_a_restart.is_empty();
        if restarts {
            home.notice(format_args!(
                "the change of {} needs a restart of {name}, which keeps its disk",
                changes.need_a_restart.join(", ")
            ));
            if self.activity().is_some() {
                home.notice("that ends the commands that run in it");
                home.confirm("Restart?", "nothing was applied")?;
            }
        }
        self.apply_changes(&old, &fresh, was_up, restarts)?;
        let [before, now] = [home.plan(&old).unwrap_or_default(), home.plan(&self.record()?)?];
        if before != now {
            home.mention_exceptions_to_strict(&now, None);
        }
        let reloaded =
            Reloaded { sandbox: name.clone(), changed: changes.all, restarted: restarts };
        let left = old.toolchains.without(&fresh.toolchains).names();
        if !left.is_empty() {
            home.notice(format_args!(
                "nothing is uninstalled, so the disk keeps what it has of {}",
                left.join(" ")
            ));
        }
        if changes.image {
            return Err(Error::new(Code::PartialFailure, format!("all is applied but the new image, since the disk of {name} rests on the old one"))
                .hint(format!("run `clawk destroy {name}`, which deletes that disk with its private folders, and keeps the workspace, conversations and downloads")));
        }
        Ok(reloaded)
    }

    fn apply_changes(
        &self,
        old: &Record,
        fresh: &Record,
        was_up: bool,
        restarts: bool,
    ) -> Result<(), Error> {
        let home = self.home();
        let mut new = old.clone();
        merge::merge(&mut new, fresh);
        new.check_paths()?;
        home.prepare_network(&new)?;
        super::start::check_memory(new.memory)?;
        self.install(&new, &fresh.toolchains.without(&old.toolchains))
            .inspect_err(|_| home.notice("the other edits wait until the installation succeeds"))?;
        if was_up && !restarts {
            self.home().wake(self.name())?;
            self.change_shares(|shares| shares.clone_from(&new.guest_config.shares))?;
        } else {
            self.down_because("`clawk reload` has restarted the sandbox; its disk is kept")?;
        }
        let before = self.record()?;
        self.keep_hook_state(&before.on_create, &new.on_create, |on_create| {
            self.edit(|record| {
                merge::merge(record, fresh);
                record.on_create = on_create;
                Ok(())
            })
        })?;
        let new = self.record()?;
        self.update_timeline(&new)?;
        if restarts {
            return home.wake(self.name()).map(drop).inspect_err(|error| {
                // A machine that does not boot is not kept.
                if error.code != Code::HookFailed {
                    let _ = self.update(|record| {
                        merge::take_back_machine(record, &before);
                        Ok(())
                    });
                }
            });
        }
        if was_up { self.update_guest(old, &new) } else { Ok(()) }
    }

    /// Gives the running guest what a boot would.
    fn update_guest(&self, old: &Record, new: &Record) -> Result<(), Error> {
        self.narrow_worker(new.trees.clone())?;
        for (name, hosts) in &old.secrets {
            if new.secrets.get(name) != Some(hosts) {
                self.ask::<()>(&Request::Forget(name.clone()))?;
            }
        }
        self.share_credentials(new)?;
        for (name, runner) in
            old.runners.iter().filter(|(name, it)| new.runners.get(*name) != Some(it))
        {
            let forget =
                |secret: &String| self.ask::<()>(&Request::Forget(secret.clone())).map(drop);
            runner.secrets.keys().try_for_each(forget)?;
            self.remove_launcher(name)?;
        }
        if old.runners != new.runners {
            self.refresh_launchers(new)?;
        }
        let mut added = new.clone();
        added.guest_config.files.retain(|file| !old.guest_config.files.contains(file));
        for (path, contents, mode) in super::boot_inputs::read_copied_files(self.home(), &added)? {
            self.write_in_guest(&path, &contents, mode, false)?;
        }
        if old.guest_config.instructions != new.guest_config.instructions {
            self.refresh_briefing(new)?;
        }
        let on_up: Vec<_> =
            new.on_up.iter().filter(|hook| !old.on_up.contains(hook)).cloned().collect();
        self.run_new_hooks(new, &on_up)
    }

    /// They go into a copy of its image first. That shows their registries, and an error there leaves
    /// the disk untouched.
    fn install(&self, record: &Record, toolchains: &Toolchains) -> Result<(), Error> {
        if toolchains.is_empty() {
            return Ok(());
        }
        let home = self.home();
        let workshop = Workshop::new(home, record)?;
        let is_ours = record.applied().is_our_image;
        let base = Image::open(home.pinned_folders(record).0).map_err(vm_error)?;
        let (image, _) = workshop.install(toolchains, base, is_ours, &record.image.name)?;
        let hosts = workshop.hosts_of(&image, is_ours)?;
        self.edit(|own| {
            let new: Vec<_> =
                hosts.iter().filter(|host| !own.image_hosts.contains(host)).cloned().collect();
            own.image_hosts.extend(new);
            own.declared.clone_from(&record.declared);
            own.policies.clone_from(&record.policies);
            Ok(())
        })?;
        home.wake(self.name())?;
        self.share_credentials(&self.record()?)?;
        for (title, mut words) in toolchains.steps() {
            let mut spec = CommandSpec::new(Program::Named(words.remove(0).into()), "/");
            spec.args = words.into_iter().map(Into::into).collect();
            spec.as_root = true;
            self.run_task(&format!("{title} in {}", self.name()), spec)?;
        }
        Ok(())
    }
}
