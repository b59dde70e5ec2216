//! Where each use case is served.

use std::path::{Path, PathBuf};

use clawk_api::*;
use serde_json::Value;

use super::Router;
use super::far::{CallMode, RemoteSandbox};
use crate::protocol::Request;

/// The methods that are about this machine, or about the user's own files.
macro_rules! always_local {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $reply:ty;)*) => {
        $(fn $method(&self, call: &Call, $($argument: $kind),*) -> Result<$reply> {
            self.0.local.$method(call, $($argument),*)
        })*
    };
}

/// The methods that only a sandbox on this machine has.
macro_rules! only_here {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $reply:ty;)*) => {
        $(fn $method(&self, call: &Call, target: Target<'_>, $($argument: $kind),*) -> Result<$reply> {
            self.only_here(call, target, |local| local.$method(call, target, $($argument),*))
        })*
    };
}

impl Router {
    /// For what works on this home's copy of a sandbox's workspace, which is brought up to date first.
    fn with_copy<T>(
        &self,
        call: &Call,
        target: Target<'_>,
        work: impl Fn(Target<'_>) -> Result<T>,
    ) -> Result<T> {
        self.route_history(
            call,
            target,
            |_| work(target),
            |far| {
                far.pull_work(
                    call,
                    CallMode::Wakes,
                    far.owned.as_ref().ok_or_else(|| self.not_ours(call, far))?,
                )?;
                work(Some(&far.name))
            },
        )
    }

    fn diff_there(&self, call: &Call, far: &RemoteSandbox, options: &DiffOptions) -> Result<Diff> {
        let mut exchange = far.begin(call, CallMode::Wakes, Request::Diff(options.clone()))?;
        exchange.keeps_output_exact = options.patch == Some(PatchStyle::Exact);
        let mut diff = Diff { sandbox: far.name.clone(), ..exchange.reply()? };
        diff.warnings.extend(far.past_before(diff.since));
        Ok(diff)
    }
}

impl Service for Router {
    always_local! {
        policies() -> Policies;
        policy(name: &str) -> PolicyRules;
        init(dry_run: bool) -> WrittenConfig;
        check_config(path: Option<&Path>) -> CheckedFile;
        update_runner(runner: &Runner) -> String;
        preferences() -> Option<Preferences>;
        setup(preferences: Option<Preferences>) -> Vec<RunnerInfo>;
        login(request: LoginRequest) -> Process;
        logout(runner: &Runner) -> ();
        token_status() -> TokenStatus;
        set_token(token: Option<&str>) -> ();
        refresh_policies(name: Option<&str>) -> ();
        images() -> Images;
        pull_image(reference: &str) -> PulledImage;
        build_image(request: &BuildRequest) -> BuiltImage;
        library(library: Library) -> PathBuf;
        kernels() -> Kernels;
        build_kernel() -> KernelInfo;
        update_kernels() -> Vec<KernelUpdate>;
        prune(options: PruneOptions) -> Pruned;
        disk_usage() -> DiskUsage;
        system_info() -> SystemInfo;
        doctor(start: &StartOptions, options: &DoctorOptions) -> Diagnosis;
    }

    only_here! {
        add_share(share: &ShareRequest) -> Shares;
        remove_share(path: &Path) -> Shares;
        ssh_agent(keys: Option<SshKeys>) -> SshAgentStatus;
        add_worktree(repo: &str, branch: Option<&str>) -> ();
        rebase_worktree(repo: &str) -> ();
        worktrees() -> Worktrees;
        publish(options: &PublishOptions) -> Vec<Published>;
        commit_image(tag: &str) -> BuiltImage;
        dump(path: Option<&Path>) -> Dump;
    }

    fn up(
        &self,
        call: &Call,
        sandbox: &SandboxSelector,
        options: &StartOptions,
    ) -> Result<SandboxName> {
        self.bring_up(call, sandbox, options)
    }

    fn down(&self, call: &Call, target: Target<'_>) -> Result<Stopped> {
        self.route(
            call,
            target,
            |it| it.down(call, target),
            |far| {
                far.check_volume(call)?;
                let Stopped { was_running, .. } = far.ask(call, Request::Down)?;
                far.rest(call).map(|()| Stopped { sandbox: far.name.clone(), was_running })
            },
        )
    }

    fn pause(&self, call: &Call, target: Target<'_>) -> Result<SandboxName> {
        self.route(
            call,
            target,
            |it| it.pause(call, target),
            |far| far.ask::<SandboxName>(call, Request::Pause).map(|_| far.name.clone()),
        )
    }

    fn hibernate(&self, call: &Call, target: Target<'_>) -> Result<SandboxName> {
        self.route(
            call,
            target,
            |it| it.hibernate(call, target),
            |far| {
                far.check_volume(call)?;
                far.ask::<SandboxName>(call, Request::Hibernate)?;
                far.rest(call).map(|()| far.name.clone())
            },
        )
    }

    fn destroy(&self, call: &Call, target: Target<'_>, force: bool) -> Result<Option<Destroyed>> {
        self.destroy_anywhere(call, target, force)
    }

    fn exists(&self, call: &Call, name: &SandboxName) -> bool {
        self.0.local.exists(call, name)
            || self.0.on.iter().any(|site| self.exists_on(call, site, name))
    }

    fn list(&self, call: &Call) -> Result<SandboxList> {
        self.list_all(call)
    }

    fn status(&self, call: &Call, target: Target<'_>, brief: bool) -> Result<SandboxInfo> {
        match self.locate_now(call, target)? {
            Some(far) => far.describe(call, brief),
            None => self.0.local.status(call, target, brief),
        }
    }

    fn usage(&self, call: &Call, target: Target<'_>) -> Result<Option<Usage>> {
        match self.locate_now(call, target)? {
            Some(far) => far.look(call, Request::Usage).map(Option::flatten),
            None => self.0.local.usage(call, target),
        }
    }

    fn logs(&self, call: &Call, target: Target<'_>, follow: bool) -> Result<()> {
        self.route(
            call,
            target,
            |it| it.logs(call, target, follow),
            |far| far.follow(call, Request::Logs { follow }),
        )
    }

    fn factory(&self, call: &Call, options: &StartOptions) -> Result<Box<dyn SandboxFactory>> {
        self.make_factory(call, options)
    }

    fn set_note(
        &self,
        call: &Call,
        name: &SandboxName,
        note: &Value,
        old: Option<&Value>,
    ) -> Result<bool> {
        match self.locate_now(call, Some(name))?.filter(|far| far.owned.is_none()) {
            None => self.0.local.set_note(call, name, note, old),
            Some(far) => match far.site.cluster() {
                Some(cluster) => cluster.set_note(name, note, old),
                None => far.ask(call, Request::SetNote { note: note.clone(), old: old.cloned() }),
            },
        }
    }

    fn notes(&self, call: &Call, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Value)>> {
        let local = &self.0.local;
        let mut notes = local.notes(call, only)?;
        let Some(site) =
            self.0.on.as_ref().filter(|_| only.is_none_or(|it| !local.exists(call, it)))
        else {
            return Ok(notes);
        };
        let mut theirs = match site.cluster() {
            Some(cluster) => cluster.notes(only)?,
            None => self.notes_of_host(call, site)?,
        };
        theirs.retain(|(name, _)| only.is_none_or(|it| it == name) && !local.exists(call, name));
        notes.append(&mut theirs);
        Ok(notes)
    }

    fn reload(&self, call: &Call, target: Target<'_>) -> Result<Reloaded> {
        let reloaded = self.configure(call, target, None, |it, target| it.reload(call, target))?;
        self.locate_now(call, Some(&reloaded.sandbox))?.inspect(|far| far.keep_forwarding(call));
        Ok(reloaded)
    }

    fn shares(&self, call: &Call, target: Target<'_>) -> Result<Shares> {
        self.route(
            call,
            target,
            |it| it.shares(call, target),
            |far| Ok(Shares { sandbox: far.name.clone(), shares: Vec::new() }),
        )
    }

    fn run(&self, call: &Call, request: RunRequest) -> Result<Process> {
        self.start_command(call, request)
    }

    fn run_bare(
        &self,
        call: &Call,
        target: Target<'_>,
        command: CommandOptions,
        as_root: bool,
    ) -> Result<Process> {
        match self.locate(call, target)? {
            Some(far) => far.spawn(call, Request::RunBare { command, as_root }, None),
            None => self.0.local.run_bare(call, target, command, as_root),
        }
    }

    fn open_file(
        &self,
        call: &Call,
        target: Target<'_>,
        path: &str,
        access: FileAccess,
    ) -> Result<Process> {
        self.route(
            call,
            target,
            |it| it.open_file(call, target, path, access),
            |far| far.spawn(call, Request::OpenFile { path: path.into(), access }, None),
        )
    }

    fn copy(&self, call: &Call, target: Target<'_>, request: &CopyRequest) -> Result<()> {
        self.0.local.through(self).copy(call, target, request)
    }

    fn open_tunnel(&self, call: &Call, target: Target<'_>, tunnel: Tunnel) -> Result<Process> {
        let only_looks = matches!(tunnel, Tunnel::Errand { wakes: false, .. });
        match if only_looks { self.locate_now(call, target) } else { self.locate(call, target) }? {
            Some(far) if only_looks => {
                far.begin(call, CallMode::Looks, Request::Tunnel(tunnel))?.into_process(far.name)
            }
            Some(far) => far.spawn(call, Request::Tunnel(tunnel), None),
            None => self.0.local.open_tunnel(call, target, tunnel),
        }
    }

    fn sessions(&self, call: &Call, sandbox: Option<&SandboxName>) -> Result<Sessions> {
        if sandbox.is_none() {
            return self.all_sessions(call);
        }
        self.route(
            call,
            sandbox,
            |it| it.sessions(call, sandbox),
            |far| Ok(Sessions { sessions: far.sessions(call)? }),
        )
    }

    fn peek(&self, call: &Call, session: &str) -> Result<Peeked> {
        self.route_session(
            call,
            session,
            |it| it.peek(call, session),
            |far, id| {
                let Peeked { session, text } = far.ask(call, Request::Peek(id))?;
                far.note_start();
                Ok(Peeked { session: far.own_session(session), text })
            },
        )
    }

    fn kill(&self, call: &Call, session: &str) -> Result<SessionInfo> {
        self.route_session(
            call,
            session,
            |it| it.kill(call, session),
            |far, id| {
                let session = far.ask(call, Request::Kill(id))?;
                far.note_start();
                Ok(far.own_session(session))
            },
        )
    }

    fn attach_file(
        &self,
        call: &Call,
        sandbox: &SandboxName,
        attachment: Attachment,
    ) -> Result<Option<String>> {
        match self.locate(call, Some(sandbox))? {
            Some(far) if far.owned.is_none() => Err(self.not_ours(call, &far)),
            Some(_) => self.0.local.through(self).attach_file(call, sandbox, attachment),
            None => self.0.local.attach_file(call, sandbox, attachment),
        }
    }

    fn attempt(&self, call: &Call, request: TryRequest) -> Result<Attempts> {
        self.0.local.through(self).attempt(call, &request)
    }

    fn discard_attempts(
        &self,
        call: &Call,
        target: Target<'_>,
        keep: &[SandboxName],
    ) -> Result<Vec<SandboxName>> {
        self.0.local.through(self).discard_attempts(call, target, keep)
    }

    fn change_rules(
        &self,
        call: &Call,
        target: Target<'_>,
        change: RuleChange,
        rules: &[String],
    ) -> Result<ChangedRules> {
        let request = Request::ChangeRules(change, rules.into());
        self.configure(call, target, Some(request), |it, target| {
            it.change_rules(call, target, change, rules)
        })
    }

    fn change_user_rules(
        &self,
        call: &Call,
        change: RuleChange,
        rules: &[String],
    ) -> Result<Vec<String>> {
        self.send_settings_to_all(call, self.0.local.change_user_rules(call, change, rules))
    }

    fn set_fence(&self, call: &Call, name: &SandboxName, fence: &Fence) -> Result<()> {
        self.configure(call, Some(name), Some(Request::SetFence(fence.clone())), |it, _| {
            it.set_fence(call, name, fence)
        })
    }

    fn rules(&self, call: &Call, target: Target<'_>) -> Result<NetworkRules> {
        self.route(
            call,
            target,
            |it| it.rules(call, target),
            |far| Ok(NetworkRules { sandbox: far.name.clone(), ..far.ask(call, Request::Rules)? }),
        )
    }

    fn denials(&self, call: &Call, target: Target<'_>) -> Result<Denials> {
        self.route(
            call,
            target,
            |it| it.denials(call, target),
            |far| Ok(Denials { sandbox: far.name.clone(), ..far.ask(call, Request::Denials)? }),
        )
    }

    fn audit(&self, call: &Call, target: Target<'_>) -> Result<AuditLog> {
        self.route(
            call,
            target,
            |it| it.audit(call, target),
            |far| Ok(AuditLog { sandbox: far.name.clone(), ..far.ask(call, Request::Audit)? }),
        )
    }

    fn events(&self, call: &Call, target: Target<'_>, follow: bool) -> Result<Events> {
        self.route(
            call,
            target,
            |it| it.events(call, target, follow),
            |far| far.events(call, follow),
        )
    }

    fn watch(&self, call: &Call, target: Target<'_>) -> Result<()> {
        self.route(call, target, |it| it.watch(call, target), |far| far.watch(call))
    }

    fn add_forwards(
        &self,
        call: &Call,
        target: Target<'_>,
        forwards: &[Forward],
    ) -> Result<SandboxName> {
        self.route(
            call,
            target,
            |it| it.add_forwards(call, target, forwards),
            |far| {
                far.change_forwards(call, forwards, |it, name| {
                    it.add_forwards(call, Some(name), forwards)
                })
            },
        )
    }

    fn remove_forwards(&self, call: &Call, target: Target<'_>, host_ports: &[u16]) -> Result<()> {
        self.route(
            call,
            target,
            |it| it.remove_forwards(call, target, host_ports),
            |far| {
                far.change_forwards(call, &[], |it, name| {
                    it.remove_forwards(call, Some(name), host_ports)
                })
            },
        )
    }

    fn set_auto_forward(
        &self,
        call: &Call,
        target: Target<'_>,
        is_on: bool,
    ) -> Result<SandboxName> {
        self.route(
            call,
            target,
            |it| it.set_auto_forward(call, target, is_on),
            |far| {
                far.change_forwards(call, &[], |it, name| {
                    it.set_auto_forward(call, Some(name), is_on)
                })
            },
        )
    }

    fn forwards(&self, call: &Call, target: Target<'_>) -> Result<Forwards> {
        self.route(call, target, |it| it.forwards(call, target), RemoteSandbox::describe_forwards)
    }

    fn delete_policy(&self, call: &Call, name: &str) -> Result<()> {
        self.send_settings_to_all(call, self.0.local.delete_policy(call, name))
    }

    fn apply_config(&self, call: &Call, path: &Path, dry_run: bool) -> Result<()> {
        let applied = self.0.local.apply_config(call, path, dry_run);
        if dry_run { applied } else { self.send_settings_to_all(call, applied) }
    }

    fn git_remotes(
        &self,
        call: &Call,
        target: Target<'_>,
        change: Option<RemoteChange>,
    ) -> Result<GitRemotes> {
        self.configure(call, target, None, |it, target| it.git_remotes(call, target, change))
    }

    fn checkpoint(
        &self,
        call: &Call,
        target: Target<'_>,
        tag: Option<Tag>,
    ) -> Result<CheckpointInfo> {
        match self.locate(call, target)? {
            Some(far) => Ok(CheckpointInfo {
                sandbox: far.name.clone(),
                ..far.ask(call, Request::Checkpoint(tag))?
            }),
            None => self.0.local.checkpoint(call, target, tag),
        }
    }

    fn checkpoints(&self, call: &Call, target: Target<'_>) -> Result<Checkpoints> {
        self.route_history(
            call,
            target,
            |it| it.checkpoints(call, target),
            |far| {
                let Checkpoints { mut checkpoints } = far.ask(call, Request::Checkpoints)?;
                checkpoints.iter_mut().for_each(|it| it.sandbox = far.name.clone());
                Ok(Checkpoints { checkpoints })
            },
        )
    }

    fn untag(&self, call: &Call, target: Target<'_>, tag: &Tag) -> Result<()> {
        self.route_history(
            call,
            target,
            |it| it.untag(call, target, tag),
            |far| far.ask(call, Request::Untag(tag.clone())),
        )
    }

    fn forget_checkpoints(&self, call: &Call, target: Target<'_>) -> Result<()> {
        self.route_history(
            call,
            target,
            |it| it.forget_checkpoints(call, target),
            |far| far.ask(call, Request::ForgetCheckpoints),
        )
    }

    fn diff(&self, call: &Call, target: Target<'_>, options: &DiffOptions) -> Result<Diff> {
        let local = &self.0.local;
        // The two may be anywhere, so their copies are compared here.
        if let Some(other) = &options.against {
            self.with_copy(call, Some(other), |_| Ok(()))?;
            return self.with_copy(call, target, |target| local.diff(call, target, options));
        }
        self.route_history(
            call,
            target,
            |it| it.diff(call, target, options),
            |far| self.diff_there(call, far, options),
        )
    }

    fn rollback(
        &self,
        call: &Call,
        target: Target<'_>,
        to: Option<&str>,
        options: RollbackOptions,
    ) -> Result<RolledBack> {
        self.route_history(
            call,
            target,
            |it| it.rollback(call, target, to, options),
            |far| {
                let done = far.ask(call, Request::Rollback { to: to.map(Into::into), options })?;
                let done = RolledBack { sandbox: far.name.clone(), ..done };
                far.owned.iter().for_each(|owned| owned.mention_accepted());
                far.past_before(done.checkpoint).inspect(|text| call.notice(text));
                Ok(done)
            },
        )
    }

    fn accept(
        &self,
        call: &Call,
        target: Target<'_>,
        dry_run: bool,
        digest: Option<&str>,
    ) -> Result<Accepted> {
        self.with_copy(call, target, |target| self.0.local.accept(call, target, dry_run, digest))
    }

    fn held(
        &self,
        call: &Call,
        target: Target<'_>,
        patch: Option<PatchStyle>,
        apply: bool,
    ) -> Result<HeldFiles> {
        self.with_copy(call, target, |target| self.0.local.held(call, target, patch, apply))
    }

    fn fork(
        &self,
        call: &Call,
        original: &SandboxName,
        name: &SandboxName,
        at: Option<&str>,
    ) -> Result<()> {
        self.route(
            call,
            Some(original),
            |it| it.fork(call, original, name, at),
            |far| far.fork(call, name, at, true),
        )
    }

    fn fork_to_disk(&self, call: &Call, original: &SandboxName, name: &SandboxName) -> Result<()> {
        self.route(
            call,
            Some(original),
            |it| it.fork_to_disk(call, original, name),
            |far| far.fork(call, name, None, false),
        )
    }

    fn open_ticket(&self, call: &Call, request: &TicketRequest) -> Result<SandboxName> {
        if self.0.on.is_some() {
            return Err(Error::new(
                Code::Unsupported,
                "a ticket's worktrees must stay with their repositories",
            )
            .hint("leave --on out, or pass `--on local`"));
        }
        self.0.local.open_ticket(call, request)
    }
}
