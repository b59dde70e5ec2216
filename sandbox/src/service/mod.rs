//! [`Service`] on this machine. Each call opens the [`Home`] for its caller, and each use case is a
//! method of that, in the file of its topic.

mod agents;
mod attach;
mod attachments;
mod attempts;
mod background;
mod blocked;
mod boot_inputs;
mod checkpoints;
mod config;
mod copy;
mod credentials;
mod desktop;
mod destroy;
mod diff;
mod doctor;
mod environment;
mod events;
mod factory;
mod fence;
mod forwards;
mod guest_git;
mod hooks;
mod host;
mod init;
mod login;
mod network;
mod policies;
mod process;
mod refresh;
mod reload;
mod remotes;
mod review;
mod run;
mod sessions;
mod settings;
mod shares;
mod standby;
mod start;
mod status;
mod tags;
mod terminfo;
mod through;
mod tickets;
pub mod transfer;
mod up;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use clawk_api::*;
use clawk_message::sanitize;
use clawk_vmm::{Cache, Progress, Provider};
use serde_json::Value;

pub(crate) use self::background::work_in_background;
use self::start::Purpose;
use crate::error::vm_error;
use crate::policy::Registries;
use crate::store::{Home, Hosting, Sandbox};

/// The sandboxes of one user of this machine.
#[derive(Clone, Debug)]
pub struct Local {
    root: PathBuf,
    cache: Cache,
    provider: Provider,
    hosting: Option<Hosting>,
}

impl Local {
    /// Keeps sandboxes in `owner`'s `$CLAWK_HOME`, or else in `clawk` in the XDG data folder.
    /// `provider` runs the VMs that are no sandbox's, such as the one that installs an image.
    pub fn open(owner: &Caller, provider: Option<Provider>) -> Result<Self> {
        let data = || {
            let chosen = owner.variable("XDG_DATA_HOME").map(PathBuf::from);
            let usual = || Some(owner.user_home.as_ref()?.join(".local/share"));
            chosen.filter(|path| path.is_absolute()).or_else(usual)
        };
        let root = owner.variable("CLAWK_HOME").map(|path| owner.absolute(path));
        let root = root.or_else(|| Some(data()?.join("clawk"))).ok_or_else(|| {
            Error::new(Code::Unsupported, "you have no home folder").hint("set CLAWK_HOME")
        })?;
        let provider = provider.unwrap_or_default();
        let cache = clawk_image::with_installer(Cache::from_env().map_err(vm_error)?, provider);
        Ok(Self { root, cache, provider, hosting: None })
    }

    /// A program of this machine, such as the user's pager, from no folder that a guest can write to.
    pub fn host_command(&self, call: &Call, program: &str) -> std::process::Command {
        self.home(call).host_command(program)
    }

    /// The folder of the sandboxes, which no guest is given.
    pub fn folder(&self) -> &Path {
        &self.root
    }

    fn home(&self, call: &Call) -> Home {
        let cache = self.cache.clone().with_progress(Arc::new(TaskEvents(call.clone())));
        let mut home = Home::new(self.root.clone(), cache, call.clone());
        home.hosting.clone_from(&self.hosting);
        home.finish_rollbacks();
        home
    }

    fn sandbox(&self, call: &Call, target: Target<'_>) -> Result<Sandbox> {
        self.home(call).require(target)
    }
}

struct TaskEvents(Call);

impl Progress for TaskEvents {
    fn start(&self, task: &str, total_bytes: Option<u64>) {
        self.0.send(Event::TaskStarted { name: task.into(), total_bytes });
    }

    fn advance(&self, bytes: u64) {
        self.0.send(Event::TaskAdvanced(bytes));
    }

    fn detail(&self, line: &str) {
        self.0.send(Event::TaskDetail(sanitize(line)));
    }

    fn finish(&self) {
        self.0.send(Event::TaskFinished);
    }
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

/// What a variant of one of the VMM's enums is called in JSON.
fn json_name(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// One error for all of `failures`, if there are any.
fn combine(mut failures: Vec<Error>) -> Result<()> {
    match failures.len() {
        0 | 1 => failures.pop().map_or(Ok(()), Err),
        _ => Err(Error::new(Code::PartialFailure, texts(&failures).join("\n       "))),
    }
}

impl Service for Local {
    fn up(
        &self,
        call: &Call,
        sandbox: &SandboxSelector,
        options: &StartOptions,
    ) -> Result<SandboxName> {
        let up = self.home(call).up(sandbox, options, Purpose::Other)?;
        // A server's client is about to send its first command.
        if let Some(chores) = up.chores.filter(|_| options.keeps_standby) {
            chores.leave();
        }
        Ok(up.sandbox.name().clone())
    }

    fn down(&self, call: &Call, target: Target<'_>) -> Result<Stopped> {
        let sandbox = self.sandbox(call, target)?;
        let was_running = sandbox.down()?;
        sandbox.take_back_abandoned_edit()?;
        Ok(Stopped { was_running, sandbox: sandbox.name().clone() })
    }

    fn pause(&self, call: &Call, target: Target<'_>) -> Result<SandboxName> {
        let sandbox = self.sandbox(call, target)?;
        sandbox.pause().map(|()| sandbox.name().clone())
    }

    fn hibernate(&self, call: &Call, target: Target<'_>) -> Result<SandboxName> {
        let sandbox = self.sandbox(call, target)?;
        if !sandbox.status()?.is_hibernating() {
            sandbox.hibernate()?;
        }
        Ok(sandbox.name().clone())
    }

    fn destroy(&self, call: &Call, target: Target<'_>, force: bool) -> Result<Option<Destroyed>> {
        self.home(call).destroy(target, force)
    }

    fn exists(&self, call: &Call, name: &SandboxName) -> bool {
        self.home(call).get(name).is_some()
    }

    fn list(&self, call: &Call) -> Result<SandboxList> {
        self.home(call).describe_all()
    }

    fn status(&self, call: &Call, target: Target<'_>, brief: bool) -> Result<SandboxInfo> {
        self.sandbox(call, target)?.describe(brief)
    }

    fn logs(&self, call: &Call, target: Target<'_>, follow: bool) -> Result<()> {
        self.sandbox(call, target)?.send_log(follow)
    }

    fn factory(&self, call: &Call, options: &StartOptions) -> Result<Box<dyn SandboxFactory>> {
        Ok(Box::new(factory::Factory::new(self, call, options)?))
    }

    fn set_note(
        &self,
        call: &Call,
        name: &SandboxName,
        note: &Value,
        old: Option<&Value>,
    ) -> Result<bool> {
        self.sandbox(call, Some(name))?.keep_note(note, old)
    }

    fn notes(&self, call: &Call, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Value)>> {
        let home = self.home(call);
        let with_note =
            |it: Sandbox| Some(it.kept_note().transpose()?.map(|note| (it.name().clone(), note)));
        match only {
            Some(name) => home.get(name).into_iter().filter_map(with_note).collect(),
            // One that cannot be read does not hide the others.
            None => Ok(home.list()?.into_iter().filter_map(with_note).flatten().collect()),
        }
    }

    fn set_fence(&self, call: &Call, name: &SandboxName, fence: &Fence) -> Result<()> {
        self.sandbox(call, Some(name))?.set_fence(fence)
    }

    fn fork_to_disk(&self, call: &Call, original: &SandboxName, name: &SandboxName) -> Result<()> {
        self.home(call).fork_to_disk(original, name)
    }

    fn reload(&self, call: &Call, target: Target<'_>) -> Result<Reloaded> {
        self.sandbox(call, target)?.apply_edits()
    }

    fn add_share(&self, call: &Call, target: Target<'_>, share: &ShareRequest) -> Result<Shares> {
        self.sandbox(call, target)?.add_share(share)
    }

    fn remove_share(&self, call: &Call, target: Target<'_>, path: &Path) -> Result<Shares> {
        self.sandbox(call, target)?.remove_share(path)
    }

    fn shares(&self, call: &Call, target: Target<'_>) -> Result<Shares> {
        self.sandbox(call, target)?.describe_shares()
    }

    fn run(&self, call: &Call, request: RunRequest) -> Result<Process> {
        self.home(call).run(request)
    }

    fn run_bare(
        &self,
        call: &Call,
        target: Target<'_>,
        command: CommandOptions,
        as_root: bool,
    ) -> Result<Process> {
        self.sandbox(call, target)?.run_bare(command, as_root)
    }

    fn open_file(
        &self,
        call: &Call,
        target: Target<'_>,
        path: &str,
        access: FileAccess,
    ) -> Result<Process> {
        self.home(call).open_file(target, path, access)
    }

    fn copy(&self, call: &Call, target: Target<'_>, request: &CopyRequest) -> Result<()> {
        self.through(self).copy(call, target, request)
    }

    fn open_tunnel(&self, call: &Call, target: Target<'_>, tunnel: Tunnel) -> Result<Process> {
        self.home(call).open_tunnel(target, tunnel)
    }

    fn change_user_rules(
        &self,
        call: &Call,
        change: RuleChange,
        rules: &[String],
    ) -> Result<Vec<String>> {
        self.home(call).change_user_rules(change, rules)
    }

    fn change_rules(
        &self,
        call: &Call,
        target: Target<'_>,
        change: RuleChange,
        rules: &[String],
    ) -> Result<ChangedRules> {
        self.sandbox(call, target)?.change_rules(change, rules)
    }

    fn rules(&self, call: &Call, target: Target<'_>) -> Result<NetworkRules> {
        self.sandbox(call, target)?.describe_rules()
    }

    fn denials(&self, call: &Call, target: Target<'_>) -> Result<Denials> {
        self.sandbox(call, target)?.describe_denials()
    }

    fn audit(&self, call: &Call, target: Target<'_>) -> Result<AuditLog> {
        let sandbox = self.sandbox(call, target)?;
        let entries = sandbox.audit()?.into_iter();
        let entries = entries.map(|(time, event)| AuditEntry { event, time: timestamp(time) });
        Ok(AuditLog { sandbox: sandbox.name().clone(), entries: entries.collect() })
    }

    fn events(&self, call: &Call, target: Target<'_>, follow: bool) -> Result<Events> {
        self.sandbox(call, target)?.events(follow)
    }

    fn watch(&self, call: &Call, target: Target<'_>) -> Result<()> {
        self.sandbox(call, target)?.ask_about_connections()
    }

    fn add_forwards(
        &self,
        call: &Call,
        target: Target<'_>,
        forwards: &[Forward],
    ) -> Result<SandboxName> {
        let sandbox = self.sandbox(call, target)?;
        sandbox.add_forwards(forwards).map(|()| sandbox.name().clone())
    }

    fn remove_forwards(&self, call: &Call, target: Target<'_>, host_ports: &[u16]) -> Result<()> {
        self.sandbox(call, target)?.remove_forwards(host_ports)
    }

    fn set_auto_forward(
        &self,
        call: &Call,
        target: Target<'_>,
        is_on: bool,
    ) -> Result<SandboxName> {
        let sandbox = self.sandbox(call, target)?;
        sandbox.set_auto_forward(is_on).map(|()| sandbox.name().clone())
    }

    fn forwards(&self, call: &Call, target: Target<'_>) -> Result<Forwards> {
        self.sandbox(call, target)?.describe_forwards()
    }

    fn policies(&self, call: &Call) -> Result<Policies> {
        self.home(call).describe_policies(self.provider)
    }

    fn policy(&self, call: &Call, name: &str) -> Result<PolicyRules> {
        self.home(call).describe_policy(name, self.provider)
    }

    fn refresh_policies(&self, call: &Call, name: Option<&str>) -> Result<()> {
        self.home(call).refresh_policies(name, self.provider)
    }

    fn delete_policy(&self, call: &Call, name: &str) -> Result<()> {
        let home = self.home(call);
        home.delete_policy(name)?;
        home.notice(format_args!("deleted the policy {name}"));
        combine(home.reload_all()?)
    }

    fn init(&self, call: &Call, dry_run: bool) -> Result<WrittenConfig> {
        self.home(call).init(dry_run)
    }

    fn check_config(&self, call: &Call, path: Option<&Path>) -> Result<CheckedFile> {
        self.home(call).check_config(path)
    }

    fn apply_config(&self, call: &Call, path: &Path, dry_run: bool) -> Result<()> {
        self.home(call).apply_config(path, dry_run)
    }

    fn sessions(&self, call: &Call, sandbox: Option<&SandboxName>) -> Result<Sessions> {
        self.home(call).list_sessions(sandbox)
    }

    fn peek(&self, call: &Call, session: &str) -> Result<Peeked> {
        self.home(call).peek(session)
    }

    fn kill(&self, call: &Call, session: &str) -> Result<SessionInfo> {
        self.home(call).kill(session)
    }

    fn attach_file(
        &self,
        call: &Call,
        sandbox: &SandboxName,
        attachment: Attachment,
    ) -> Result<Option<String>> {
        let sandbox = self.sandbox(call, Some(sandbox))?;
        let write =
            |path: &str, bytes: &[u8]| sandbox.write_in_guest(path.as_ref(), bytes, 0o644, false);
        sandbox.attach_file(attachment, write)
    }

    fn attempt(&self, call: &Call, request: TryRequest) -> Result<Attempts> {
        self.through(self).attempt(call, &request)
    }

    fn discard_attempts(
        &self,
        call: &Call,
        target: Target<'_>,
        keep: &[SandboxName],
    ) -> Result<Vec<SandboxName>> {
        self.through(self).discard_attempts(call, target, keep)
    }

    fn update_runner(&self, call: &Call, runner: &Runner) -> Result<String> {
        let home = self.home(call);
        let runner = home.runner(runner, None)?;
        Registries::discover(&home, self.provider, false)?;
        crate::agents::update(&home, &runner)
    }

    fn preferences(&self, call: &Call) -> Result<Option<Preferences>> {
        self.home(call).chosen_preferences()
    }

    fn setup(&self, call: &Call, preferences: Option<Preferences>) -> Result<Vec<RunnerInfo>> {
        self.home(call).setup(preferences)
    }

    fn login(&self, call: &Call, request: LoginRequest) -> Result<Process> {
        let provider = Some(self.provider.to_string());
        self.home(call).login(request, &StartOptions { provider, ..StartOptions::default() })
    }

    fn logout(&self, call: &Call, runner: &Runner) -> Result<()> {
        self.home(call).logout(runner)
    }

    fn ssh_agent(
        &self,
        call: &Call,
        target: Target<'_>,
        keys: Option<SshKeys>,
    ) -> Result<SshAgentStatus> {
        self.sandbox(call, target)?.offer_ssh_keys(keys)
    }

    fn git_remotes(
        &self,
        call: &Call,
        target: Target<'_>,
        change: Option<RemoteChange>,
    ) -> Result<GitRemotes> {
        self.sandbox(call, target)?.git_remotes(change)
    }

    fn token_status(&self, call: &Call) -> Result<TokenStatus> {
        self.home(call).token_status()
    }

    fn set_token(&self, call: &Call, token: Option<&str>) -> Result<()> {
        self.home(call).change_token(token)
    }

    fn checkpoint(
        &self,
        call: &Call,
        target: Target<'_>,
        tag: Option<Tag>,
    ) -> Result<CheckpointInfo> {
        let sandbox = self.sandbox(call, target)?;
        let checkpoint = sandbox.checkpoint(Cause::Request, tag)?;
        checkpoints::describe(&sandbox.timeline()?, checkpoint)
    }

    fn checkpoints(&self, call: &Call, target: Target<'_>) -> Result<Checkpoints> {
        self.home(call).describe_checkpoints(target)
    }

    fn untag(&self, call: &Call, target: Target<'_>, tag: &Tag) -> Result<()> {
        checkpoints::find(&self.home(call).timelines_of(target)?, tag.as_str())?.0.untag(tag)
    }

    fn forget_checkpoints(&self, call: &Call, target: Target<'_>) -> Result<()> {
        self.home(call).forget_checkpoints(target)
    }

    fn diff(&self, call: &Call, target: Target<'_>, options: &DiffOptions) -> Result<Diff> {
        self.home(call).diff(target, options)
    }

    fn rollback(
        &self,
        call: &Call,
        target: Target<'_>,
        to: Option<&str>,
        options: RollbackOptions,
    ) -> Result<RolledBack> {
        self.home(call).roll_back(target, to, options)
    }

    fn accept(
        &self,
        call: &Call,
        target: Target<'_>,
        dry_run: bool,
        digest: Option<&str>,
    ) -> Result<Accepted> {
        self.home(call).accept(target, dry_run, digest)
    }

    fn held(
        &self,
        call: &Call,
        target: Target<'_>,
        patch: Option<PatchStyle>,
        apply: bool,
    ) -> Result<HeldFiles> {
        self.home(call).review_held(target, patch, apply)
    }

    fn fork(
        &self,
        call: &Call,
        original: &SandboxName,
        name: &SandboxName,
        at: Option<&str>,
    ) -> Result<()> {
        self.home(call).fork(original, name, at)
    }

    fn usage(&self, call: &Call, target: Target<'_>) -> Result<Option<Usage>> {
        self.sandbox(call, target)?.usage()
    }

    fn library(&self, call: &Call, library: Library) -> Result<PathBuf> {
        self.home(call).library(library, self.provider)
    }

    fn open_ticket(&self, call: &Call, request: &TicketRequest) -> Result<SandboxName> {
        self.home(call).open_ticket(request)
    }

    fn add_worktree(
        &self,
        call: &Call,
        target: Target<'_>,
        repo: &str,
        branch: Option<&str>,
    ) -> Result<()> {
        self.sandbox(call, target)?.add_worktree(repo, branch)
    }

    fn rebase_worktree(&self, call: &Call, target: Target<'_>, repo: &str) -> Result<()> {
        let mut ticket = self.sandbox(call, target)?.ticket()?;
        let checkout = ticket.checkout(repo)?.to_owned();
        ticket.rebase(&checkout).map(|outcome| call.notice(outcome))
    }

    fn worktrees(&self, call: &Call, target: Target<'_>) -> Result<Worktrees> {
        let sandbox = self.sandbox(call, target)?;
        let worktrees = sandbox.home().branches(sandbox.name(), true)?;
        Ok(Worktrees { sandbox: sandbox.name().clone(), worktrees })
    }

    fn publish(
        &self,
        call: &Call,
        target: Target<'_>,
        options: &PublishOptions,
    ) -> Result<Vec<Published>> {
        self.sandbox(call, target)?.ticket()?.publish(options)
    }

    fn images(&self, call: &Call) -> Result<Images> {
        self.home(call).describe_images()
    }

    fn pull_image(&self, call: &Call, reference: &str) -> Result<PulledImage> {
        self.home(call).pull_image(reference)
    }

    fn build_image(&self, call: &Call, request: &BuildRequest) -> Result<BuiltImage> {
        self.home(call).build_image(request)
    }

    fn commit_image(&self, call: &Call, target: Target<'_>, tag: &str) -> Result<BuiltImage> {
        self.home(call).commit_image(target, tag)
    }

    fn kernels(&self, call: &Call) -> Result<Kernels> {
        self.home(call).describe_kernels()
    }

    fn build_kernel(&self, call: &Call) -> Result<KernelInfo> {
        let home = self.home(call);
        Ok(home.describe_kernel(&home.cache.build_kernel().map_err(vm_error)?))
    }

    fn update_kernels(&self, call: &Call) -> Result<Vec<KernelUpdate>> {
        self.home(call).update_kernels()
    }

    fn prune(&self, call: &Call, options: PruneOptions) -> Result<Pruned> {
        let mut removed = Vec::new();
        let home = self.home(call);
        let report = &mut |removal| removed.push(removal);
        if options.the_rest {
            home.destroy_abandoned(options.dry_run, report)?;
        }
        match home.prune(options, report).err() {
            Some(error) if removed.is_empty() => Err(error),
            error => {
                let freed_bytes = removed.iter().map(|removal| removal.bytes).sum();
                Ok(Pruned { dry_run: options.dry_run, removed, freed_bytes, error })
            }
        }
    }

    fn disk_usage(&self, call: &Call) -> Result<DiskUsage> {
        self.home(call).disk_usage()
    }

    fn system_info(&self, call: &Call) -> Result<SystemInfo> {
        Ok(self.home(call).system_info(self.provider))
    }

    fn doctor(
        &self,
        call: &Call,
        start: &StartOptions,
        options: &DoctorOptions,
    ) -> Result<Diagnosis> {
        self.home(call).doctor(start, options)
    }

    fn dump(&self, call: &Call, target: Target<'_>, path: Option<&Path>) -> Result<Dump> {
        self.sandbox(call, target)?.write_dump(path, self.provider)
    }
}
