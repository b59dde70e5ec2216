//! Every use case, as one method with its safety checks inside.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::*;

/// Sandboxes, wherever they run. Each method blocks, and may be called from any thread. An
/// operation on a sandbox returns its name, since the caller may have given none.
pub trait Service: Send + Sync {
    // Sandboxes

    /// Finds or creates a sandbox, applies `options`, and returns once it can run commands. If it
    /// does not boot, a new one is removed and the options are taken back.
    fn up(
        &self,
        call: &Call,
        sandbox: &SandboxSelector,
        options: &StartOptions,
    ) -> Result<SandboxName>;
    /// Shuts the guest down, and keeps its disk but no snapshot.
    fn down(&self, call: &Call, target: Target<'_>) -> Result<Stopped>;
    fn pause(&self, call: &Call, target: Target<'_>) -> Result<SandboxName>;
    /// Saves the guest to disk with its processes.
    fn hibernate(&self, call: &Call, target: Target<'_>) -> Result<SandboxName>;
    /// Without `force` it refuses to drop a ticket's unpushed work. With it, a sandbox that is
    /// missing is `None`.
    fn destroy(&self, call: &Call, target: Target<'_>, force: bool) -> Result<Option<Destroyed>>;
    fn exists(&self, call: &Call, name: &SandboxName) -> bool;
    /// One that cannot be read is a notice, and does not hide the others.
    fn list(&self, call: &Call) -> Result<SandboxList>;
    /// A `brief` one runs no git and asks no server, so it lacks branches and held files.
    fn status(&self, call: &Call, target: Target<'_>, brief: bool) -> Result<SandboxInfo>;
    /// `None` unless its guest runs and answers. It wakes nothing, and keeps nothing awake.
    fn usage(&self, call: &Call, target: Target<'_>) -> Result<Option<Usage>>;
    /// Sends the log as [`Event::Output`], and with `follow`, goes on until the sandbox stops.
    fn logs(&self, call: &Call, target: Target<'_>, follow: bool) -> Result<()>;
    /// Settles now what sandboxes for the caller's folder will share and reach, for a client that
    /// must not be able to widen that.
    fn factory(&self, call: &Call, options: &StartOptions) -> Result<Box<dyn SandboxFactory>>;

    /// Keeps a front end's `note` with the sandbox. One that has a note belongs to a program: no
    /// folder implies it, its forks take no checkpoint, and its download caches end with it.
    /// With `old`, it changes nothing unless that is still the note, and says whether it was.
    fn set_note(
        &self,
        call: &Call,
        name: &SandboxName,
        note: &Value,
        old: Option<&Value>,
    ) -> Result<bool>;
    /// That of one sandbox, or of all that have one.
    fn notes(&self, call: &Call, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Value)>>;

    /// Applies what has changed in its `clawk.mod`. It says first if the guest must restart, and asks
    /// if that would end commands.
    fn reload(&self, call: &Call, target: Target<'_>) -> Result<Reloaded>;
    /// The guest's processes and their terminals go on.
    fn add_share(&self, call: &Call, target: Target<'_>, share: &ShareRequest) -> Result<Shares>;
    /// `path` is the host's or the guest's. This and `add_share` return the share that was meant.
    fn remove_share(&self, call: &Call, target: Target<'_>, path: &Path) -> Result<Shares>;
    fn shares(&self, call: &Call, target: Target<'_>) -> Result<Shares>;

    // Commands and files

    /// Does what [`up`](Self::up) does, and starts a command or returns to a session.
    fn run(&self, call: &Call, request: RunRequest) -> Result<Process>;
    /// Starts a command, or with no arguments a shell, in a running sandbox, with no hooks,
    /// variables or credentials.
    fn run_bare(
        &self,
        call: &Call,
        target: Target<'_>,
        command: CommandOptions,
        as_root: bool,
    ) -> Result<Process>;
    /// `path` is absolute, from `~/` or from the top of the workspace. It leads only where the guest
    /// can go.
    fn open_file(
        &self,
        call: &Call,
        target: Target<'_>,
        path: &str,
        access: FileAccess,
    ) -> Result<Process>;

    /// Nothing that comes from the guest lands outside the destination.
    fn copy(&self, call: &Call, target: Target<'_>, request: &CopyRequest) -> Result<()>;
    /// Wakes the sandbox. It works in any image, and says on stderr why it failed.
    fn open_tunnel(&self, call: &Call, target: Target<'_>, tunnel: Tunnel) -> Result<Process>;

    // Sessions. One is named by its id, the start of that, or its label.

    /// Those of one sandbox, or of all. It wakes none.
    fn sessions(&self, call: &Call, sandbox: Option<&SandboxName>) -> Result<Sessions>;
    fn peek(&self, call: &Call, session: &str) -> Result<Peeked>;
    /// Ends it with all its processes. One that has ended already is taken off the list.
    fn kill(&self, call: &Call, session: &str) -> Result<SessionInfo>;
    /// Gives the guest a copy, and returns its path there. `None` says that the file lies in a
    /// folder that guests write to, of which they get only what they can see already.
    fn attach_file(
        &self,
        call: &Call,
        sandbox: &SandboxName,
        attachment: Attachment,
    ) -> Result<Option<String>>;
    /// Has agents work on one prompt, each in a fork. If the call is cancelled, the forks are shut
    /// down.
    fn attempt(&self, call: &Call, request: TryRequest) -> Result<Attempts>;
    /// Destroys the attempts that were forked from a sandbox, but for those to `keep`.
    fn discard_attempts(
        &self,
        call: &Call,
        target: Target<'_>,
        keep: &[SandboxName],
    ) -> Result<Vec<SandboxName>>;

    // The network

    /// Changes all of `rules`, or none.
    fn change_rules(
        &self,
        call: &Call,
        target: Target<'_>,
        change: RuleChange,
        rules: &[String],
    ) -> Result<ChangedRules>;
    /// Likewise, for every sandbox of this user. It returns them in their canonical spelling.
    fn change_user_rules(
        &self,
        call: &Call,
        change: RuleChange,
        rules: &[String],
    ) -> Result<Vec<String>>;
    /// Replaces its fence, unless the new one names a host that its rules do not allow.
    fn set_fence(&self, call: &Call, name: &SandboxName, fence: &Fence) -> Result<()>;
    fn rules(&self, call: &Call, target: Target<'_>) -> Result<NetworkRules>;
    fn denials(&self, call: &Call, target: Target<'_>) -> Result<Denials>;
    fn audit(&self, call: &Call, target: Target<'_>) -> Result<AuditLog>;
    /// With `follow`, they end only when the sandbox is destroyed or the call is cancelled.
    fn events(&self, call: &Call, target: Target<'_>, follow: bool) -> Result<Events>;
    /// Asks about each connection or request that no rule mentions, until the sandbox stops, nobody
    /// answers, or the call is cancelled.
    fn watch(&self, call: &Call, target: Target<'_>) -> Result<()>;
    /// Adds all, or none.
    fn add_forwards(
        &self,
        call: &Call,
        target: Target<'_>,
        forwards: &[Forward],
    ) -> Result<SandboxName>;
    fn remove_forwards(&self, call: &Call, target: Target<'_>, host_ports: &[u16]) -> Result<()>;
    fn set_auto_forward(&self, call: &Call, target: Target<'_>, is_on: bool)
    -> Result<SandboxName>;
    fn forwards(&self, call: &Call, target: Target<'_>) -> Result<Forwards>;

    // Policies and configuration

    fn policies(&self, call: &Call) -> Result<Policies>;
    fn policy(&self, call: &Call, name: &str) -> Result<PolicyRules>;
    /// Fetches the blocklists of one policy or of all, and for `default`, asks the package clients.
    fn refresh_policies(&self, call: &Call, name: Option<&str>) -> Result<()>;
    fn delete_policy(&self, call: &Call, name: &str) -> Result<()>;
    /// Writes a `clawk.mod` for the caller's repository, unless it has one. A `dry_run` only says
    /// what that would hold.
    fn init(&self, call: &Call, dry_run: bool) -> Result<WrittenConfig>;
    /// Parses a file, by default the workspace's `clawk.mod`, and looks at nothing that it names.
    fn check_config(&self, call: &Call, path: Option<&Path>) -> Result<CheckedFile>;
    /// Stores the policies and namespaces of a file, or of a folder of them. It sends a line of
    /// [`Event::Output`] about each, since one broken file does not stop the others.
    fn apply_config(&self, call: &Call, path: &Path, dry_run: bool) -> Result<()>;

    // Agents and credentials

    /// Fetches an agent's newest release, and returns its version.
    fn update_runner(&self, call: &Call, runner: &Runner) -> Result<String>;
    /// `None` until the user has been asked.
    fn preferences(&self, call: &Call) -> Result<Option<Preferences>>;
    /// Stores the `preferences`, if any are given, and describes the runners.
    fn setup(&self, call: &Call, preferences: Option<Preferences>) -> Result<Vec<RunnerInfo>>;
    /// Starts the agent's own login in a VM that has nothing of the user's. Waiting for it stores
    /// the tokens, for every sandbox.
    fn login(&self, call: &Call, request: LoginRequest) -> Result<Process>;
    fn logout(&self, call: &Call, runner: &Runner) -> Result<()>;
    /// Sets which keys are offered, if `keys` is given.
    fn ssh_agent(
        &self,
        call: &Call,
        target: Target<'_>,
        keys: Option<SshKeys>,
    ) -> Result<SshAgentStatus>;
    fn git_remotes(
        &self,
        call: &Call,
        target: Target<'_>,
        change: Option<RemoteChange>,
    ) -> Result<GitRemotes>;
    fn token_status(&self, call: &Call) -> Result<TokenStatus>;
    /// Stores the Claude token, or with `None`, deletes it and has running sandboxes forget it.
    fn set_token(&self, call: &Call, token: Option<&str>) -> Result<()>;

    // Checkpoints. Those that read or undo also work for a week after a sandbox is destroyed.

    fn checkpoint(
        &self,
        call: &Call,
        target: Target<'_>,
        tag: Option<Tag>,
    ) -> Result<CheckpointInfo>;
    fn checkpoints(&self, call: &Call, target: Target<'_>) -> Result<Checkpoints>;
    fn untag(&self, call: &Call, target: Target<'_>, tag: &Tag) -> Result<()>;
    /// Takes a checkpoint, and deletes all earlier ones.
    fn forget_checkpoints(&self, call: &Call, target: Target<'_>) -> Result<()>;
    /// With a patch style, the patch comes as [`Event::Output`].
    fn diff(&self, call: &Call, target: Target<'_>, options: &DiffOptions) -> Result<Diff>;
    /// Asks first if that would end commands. With nobody to ask, it goes ahead.
    fn rollback(
        &self,
        call: &Call,
        target: Target<'_>,
        to: Option<&str>,
        options: RollbackOptions,
    ) -> Result<RolledBack>;
    /// Brings an isolated sandbox's commits and changes into the workspace. With the `digest` of a
    /// dry run, it fails if they have changed since.
    fn accept(
        &self,
        call: &Call,
        target: Target<'_>,
        dry_run: bool,
        digest: Option<&str>,
    ) -> Result<Accepted>;
    /// With a `patch` style, the patch comes as [`Event::Output`]. With `apply`, it then asks, and
    /// writes exactly the versions that it has shown.
    fn held(
        &self,
        call: &Call,
        target: Target<'_>,
        patch: Option<PatchStyle>,
        apply: bool,
    ) -> Result<HeldFiles>;
    /// Clones a sandbox with its processes and its disk, onto a copy of its workspace. A clone of
    /// how it was `at` a checkpoint has no processes.
    fn fork(
        &self,
        call: &Call,
        original: &SandboxName,
        name: &SandboxName,
        at: Option<&str>,
    ) -> Result<()>;

    /// Like [`fork`](Self::fork), but the clone stays on disk until it is brought up. If the original
    /// is such a clone itself, that stays exactly as it is.
    fn fork_to_disk(&self, call: &Call, original: &SandboxName, name: &SandboxName) -> Result<()>;

    // Tickets

    /// Makes a ticket's worktrees and sandbox, unless they exist, and boots nothing.
    fn open_ticket(&self, call: &Call, request: &TicketRequest) -> Result<SandboxName>;
    /// Brings a repository into a ticket, or starts a follow-up to its merged branch.
    fn add_worktree(
        &self,
        call: &Call,
        target: Target<'_>,
        repo: &str,
        branch: Option<&str>,
    ) -> Result<()>;
    fn rebase_worktree(&self, call: &Call, target: Target<'_>, repo: &str) -> Result<()>;
    fn worktrees(&self, call: &Call, target: Target<'_>) -> Result<Worktrees>;
    /// Pushes the branches, and opens their pull requests. One failure does not stop the others.
    fn publish(
        &self,
        call: &Call,
        target: Target<'_>,
        options: &PublishOptions,
    ) -> Result<Vec<Published>>;

    // This host

    fn images(&self, call: &Call) -> Result<Images>;
    fn pull_image(&self, call: &Call, reference: &str) -> Result<PulledImage>;
    fn build_image(&self, call: &Call, request: &BuildRequest) -> Result<BuiltImage>;
    /// Makes an image of a sandbox's disk, without its shares and the files that were copied in.
    fn commit_image(&self, call: &Call, target: Target<'_>, tag: &str) -> Result<BuiltImage>;
    /// Downloads it, unless the cache has it, and returns its folder.
    fn library(&self, call: &Call, library: Library) -> Result<PathBuf>;
    fn kernels(&self, call: &Call) -> Result<Kernels>;
    /// Compiles the `fast` kernel.
    fn build_kernel(&self, call: &Call) -> Result<KernelInfo>;
    /// Replaces the cached `stock` and `fast` kernels where Debian has a newer release.
    fn update_kernels(&self, call: &Call) -> Result<Vec<KernelUpdate>>;
    fn prune(&self, call: &Call, options: PruneOptions) -> Result<Pruned>;
    fn disk_usage(&self, call: &Call) -> Result<DiskUsage>;
    fn system_info(&self, call: &Call) -> Result<SystemInfo>;
    /// Checks the provider, the kernel and the image of `start`.
    fn doctor(
        &self,
        call: &Call,
        start: &StartOptions,
        options: &DoctorOptions,
    ) -> Result<Diagnosis>;
    /// Packs a sandbox's logs and state into a new file, without its disk, keys or tokens.
    fn dump(&self, call: &Call, target: Target<'_>, path: Option<&Path>) -> Result<Dump>;
}

/// Makes sandboxes from settings that were read and approved once. No later edit of a `clawk.mod`
/// can give them more.
pub trait SandboxFactory: Send + Sync {
    /// Where commands start, on the host and in the guest.
    fn workspace(&self) -> &Path;
    /// Creates and boots one, which may take minutes the first time. If that fails, nothing is left of it.
    fn create(&self, call: &Call, name: &SandboxName, isolated: bool) -> Result<()>;
}
