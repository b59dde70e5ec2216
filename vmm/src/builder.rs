//! The settings of a VM that is yet to boot.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clawk_jail::Access;

use crate::confine::Paths;
use crate::dns::Resolver;
use crate::snapshot::Stage;
use crate::undo::Journal;
use crate::{
    ByteSize, Cache, CredentialProxy, Error, GuestFile, Image, Kernel, KernelRef, Policy, Provider,
    Share, Vm, boot,
};

/// An image or a kernel: a reference to fetch, or one that is on disk already.
pub(crate) enum Source<T> {
    Default,
    Reference(String),
    Prepared(T),
}

/// Describes a VM. Nothing is checked or fetched before [`boot`](Self::boot).
#[must_use]
pub struct Builder {
    pub(crate) cache: Option<Cache>,
    pub(crate) provider: Provider,
    pub(crate) image: Source<Image>,
    pub(crate) kernel: Source<Kernel>,
    pub(crate) cpus: u8,
    pub(crate) memory: ByteSize,
    pub(crate) nested: bool,
    pub(crate) disk: Option<PathBuf>,
    pub(crate) git_copies: Option<PathBuf>,
    pub(crate) snapshot: Option<PathBuf>,
    pub(crate) journal: Option<Journal>,
    pub(crate) handovers: Option<Vec<crate::Handover>>,
    pub(crate) sets_image_aside: bool,
    pub(crate) cold: bool,
    pub(crate) leaves_templates: bool,
    /// The template whose working set this boot is to show.
    pub(crate) rehearsed: Option<Stage>,
    pub(crate) hostname: String,
    pub(crate) shares: Vec<Share>,
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) files: Vec<GuestFile>,
    pub(crate) host_locale: bool,
    pub(crate) uid: Option<u32>,
    pub(crate) allowed: Vec<String>,
    pub(crate) policy: Option<Policy>,
    #[cfg(feature = "broker")]
    pub(crate) secrets: Vec<crate::secrets::SecretSetting>,
    pub(crate) proxy: CredentialProxy,
    pub(crate) is_confined: bool,
    /// If the thread that boots is to be confined too, what else it may use.
    pub(crate) caller: Option<Paths>,
    pub(crate) resolver: Option<Arc<dyn Resolver>>,
    pub(crate) console: Box<dyn Write + Send>,
    pub(crate) boot_timeout: Duration,
}

impl Builder {
    /// The default number of vCPUs.
    pub const DEFAULT_CPUS: u8 = 2;
    /// The default size of memory.
    pub const DEFAULT_MEMORY: ByteSize = ByteSize::gib(4);
    /// The most vCPUs that a guest may have.
    pub const MAX_CPUS: u8 = 64;
    /// The least memory that a guest may have.
    pub const MIN_MEMORY: ByteSize = ByteSize::mib(128);

    /// The kernel of a guest that names none, which depends on whether it is
    /// [`nested`](Self::nested).
    pub fn default_kernel(nested: bool) -> KernelRef {
        // `fast` has no KVM, and on macOS no guest is nested.
        if nested && cfg!(target_os = "linux") { KernelRef::Stock } else { KernelRef::Default }
    }

    pub(crate) fn new() -> Self {
        Self {
            cache: None,
            provider: Provider::Auto,
            image: Source::Default,
            kernel: Source::Default,
            cpus: Self::DEFAULT_CPUS,
            memory: Self::DEFAULT_MEMORY,
            nested: false,
            disk: None,
            git_copies: None,
            snapshot: None,
            journal: None,
            handovers: None,
            sets_image_aside: false,
            cold: false,
            leaves_templates: true,
            rehearsed: None,
            hostname: "clawk".into(),
            shares: Vec::new(),
            workspace: None,
            files: Vec::new(),
            host_locale: false,
            uid: None,
            allowed: Vec::new(),
            policy: None,
            #[cfg(feature = "broker")]
            secrets: Vec::new(),
            proxy: CredentialProxy::default(),
            is_confined: false,
            caller: None,
            resolver: None,
            console: Box::new(io::sink()),
            boot_timeout: Duration::from_secs(120),
        }
    }

    /// Where images and kernels are kept. The default is [`Cache::from_env`].
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = Some(cache);
        self
    }

    /// What runs the guest. The default is [`Provider::Auto`].
    pub fn provider(mut self, provider: Provider) -> Self {
        self.provider = provider;
        self
    }

    /// The root filesystem, as an [`ImageRef`](crate::ImageRef) is written. The default is Debian
    /// with common tools. The image's `Env` applies to commands; its `Cmd` and `User` do not.
    pub fn image(mut self, reference: impl Into<String>) -> Self {
        self.image = Source::Reference(reference.into());
        self
    }

    /// Like [`image`](Self::image), for one that is on disk already.
    pub fn prepared_image(mut self, image: Image) -> Self {
        self.image = Source::Prepared(image);
        self
    }

    /// `fast`, `stock`, `kata`, a path or a URL. The default is `fast` once it is built, else
    /// `stock`, or on macOS `kata`.
    pub fn kernel(mut self, reference: impl Into<String>) -> Self {
        self.kernel = Source::Reference(reference.into());
        self
    }

    /// Like [`kernel`](Self::kernel), for one that is on disk already.
    pub fn prepared_kernel(mut self, kernel: Kernel) -> Self {
        self.kernel = Source::Prepared(kernel);
        self
    }

    /// The number of vCPUs.
    pub fn cpus(mut self, count: u8) -> Self {
        self.cpus = count;
        self
    }

    /// The guest's memory, rounded up to 2 MiB. The host commits only what the guest touches.
    pub fn memory(mut self, size: ByteSize) -> Self {
        self.memory = size;
        self
    }

    /// Gives the guest `/dev/kvm`. Its kernel needs KVM, so the default is then `stock`.
    pub fn nested(mut self, nested: bool) -> Self {
        self.nested = nested;
        self
    }

    /// Keeps the guest's changes to its root filesystem in the file `path`, which is created if it
    /// is missing, and must always be used with the same image. End such a VM with
    /// [`Vm::shutdown`]. By default the changes vanish with the VM. The guest's own copies of git
    /// hooks and config (see [`Share`]) are kept beside it, in the folder `path` + `.git`.
    pub fn disk(mut self, path: impl Into<PathBuf>) -> Self {
        self.disk = Some(path.into());
        self
    }

    /// Keeps the guest's own copies of git hooks and config in `folder`, so that they last even if
    /// its disk does not.
    pub fn git_copies(mut self, folder: impl Into<PathBuf>) -> Self {
        self.git_copies = Some(folder.into());
        self
    }

    /// Continues from the file that [`Vm::hibernate`] wrote, if it exists, and deletes it. The
    /// other settings must be as they were. If they are not, or the file is damaged, the VM boots
    /// from its disk, and [`Vm::boot_notice`] says why.
    pub fn resume_from(mut self, snapshot: impl Into<PathBuf>) -> Self {
        self.snapshot = Some(snapshot.into());
        self
    }

    /// Lets a guest that [resumes](Self::resume_from) have other shares than it had, if their private
    /// folders are the same. [`Vm::take_over`] returns each of these commands.
    #[doc(hidden)]
    pub fn rearrange(mut self, handovers: Vec<crate::Handover>) -> Self {
        self.handovers = Some(handovers);
        self
    }

    /// The uid of the guest's user, for a disk that was made on another host.
    #[doc(hidden)]
    pub fn uid(mut self, uid: Option<u32>) -> Self {
        self.uid = uid;
        self
    }

    /// That of this process, or 1000 for root, since agents refuse to run as that.
    #[doc(hidden)]
    pub fn usual_uid() -> u32 {
        Some(rustix::process::getuid().as_raw()).filter(|&uid| uid != 0).unwrap_or(1000)
    }

    /// Keeps the image untouched, for the tools that build on it. Commands see an empty root.
    #[doc(hidden)]
    pub fn set_image_aside(mut self) -> Self {
        self.sets_image_aside = true;
        self
    }

    /// Saves in `journal` whatever the guest is about to overwrite, in its shares and on its lasting
    /// [`disk`](Self::disk), so that it can be [undone](crate::undo). A write whose old data cannot
    /// be saved fails. A journal that has no checkpoint gets one.
    pub fn journal(mut self, journal: Journal) -> Self {
        self.journal = Some(journal);
        self
    }

    /// Boots the kernel. By default a VM starts from a template in the cache, which the first boot
    /// of its kind with a new disk leaves there.
    pub fn cold(mut self, cold: bool) -> Self {
        self.cold = cold;
        self
    }

    /// Whether a boot that finds no template stops to store one, as it does by default. If it does
    /// not, ask [`Vm::missed_a_template`], and call [`make_templates`](Self::make_templates) when
    /// nobody waits.
    pub fn leave_templates(mut self, leaves_templates: bool) -> Self {
        self.leaves_templates = leaves_templates;
        self
    }

    /// The guest's name: up to 63 letters, digits and hyphens.
    pub fn hostname(mut self, name: impl Into<String>) -> Self {
        self.hostname = name.into();
        self
    }

    /// Shares the folder `host`, live and writable, at the absolute path `guest`.
    pub fn share(self, host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        self.mount(Share::new(host, guest))
    }

    /// Like [`share`](Self::share), with more options.
    pub fn mount(mut self, share: Share) -> Self {
        self.shares.push(share);
        self
    }

    /// The guest folder in which commands start, and to which `~/workspace` leads. By default
    /// they start in the user's home.
    pub fn workspace(mut self, guest: impl Into<PathBuf>) -> Self {
        self.workspace = Some(guest.into());
        self
    }

    /// Puts a file into the guest, once the shares are mounted. All of them together may hold 3 MiB.
    pub fn file(mut self, file: GuestFile) -> Self {
        self.files.push(file);
        self
    }

    /// Gives the guest this process's `LANG` and time zone. By default it has `C.UTF-8` and UTC.
    pub fn host_locale(mut self, host_locale: bool) -> Self {
        self.host_locale = host_locale;
        self
    }

    /// Lets the guest reach what the [`Rule`](crate::Rule) names, such as `github.com` or
    /// `*.example.com:443`. Everything else is refused.
    pub fn allow(mut self, rule: impl Into<String>) -> Self {
        self.allowed.push(rule.into());
        self
    }

    /// A whole network policy, for when [`allow`](Self::allow) is not enough. Use one or the other.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Looks up the names that the policy allows. The default is the host's own resolver. Calls
    /// come on the network's threads, so in a [confined](Self::confine) VM they can open no file.
    pub fn resolver(mut self, resolver: impl Resolver + 'static) -> Self {
        self.resolver = Some(Arc::new(resolver));
        self
    }

    /// Makes the guest trust the authorities in `pem` too, such as the
    /// [host's own](crate::host_certificates).
    pub fn trust(mut self, pem: &str) -> Self {
        if !pem.is_empty() {
            self.proxy.certificates.get_or_insert_default().push_str(pem);
        }
        self
    }

    /// Limits each thread that the guest drives (vCPUs, devices, the control stream) to the system
    /// calls of its job, and to the shares and the VM's own files. QEMU is limited too, and has no
    /// network. Your other threads are not affected, but your [`console`](Self::console), network
    /// observer and `tracing` subscriber run on those threads, so they can open nothing.
    ///
    /// A lasting [`disk`](Self::disk) must then be no symlink. What the host cannot enforce is told
    /// by [`Vm::boot_notice`].
    pub fn confine(mut self, is_confined: bool) -> Self {
        self.is_confined = is_confined;
        self
    }

    /// If the VM is [confined](Self::confine), also confines the thread that boots it, for good,
    /// and the threads that it starts from then on. That happens before a guest runs from a
    /// snapshot or reads a used disk, and always before it runs a command.
    ///
    /// The thread can still use the VM, read in the folders `readable`, and keep files such as
    /// snapshots in `writable`. It cannot run a program, boot a VM, or open a socket, so it cannot
    /// [forward](Vm::forward) a port.
    pub fn confine_caller(mut self, readable: &[&Path], writable: &[&Path]) -> Self {
        let readable = readable.iter().map(|&path| (path.into(), Access::Read));
        let writable = writable.iter().map(|&path| (path.into(), Access::Store));
        self.caller = Some(readable.chain(writable).collect());
        self
    }

    /// Receives the guest kernel's log, as printable ASCII. The guest decides how much that is.
    pub fn console(mut self, sink: impl Write + Send + 'static) -> Self {
        self.console = Box::new(sink);
        self
    }

    /// How long a silent guest is waited for. The default is two minutes.
    pub fn boot_timeout(mut self, timeout: Duration) -> Self {
        self.boot_timeout = timeout;
        self
    }

    /// Fetches what is missing, boots the VM, and returns once it can run commands.
    pub fn boot(self) -> Result<Vm, Error> {
        self.boot_with(|_| ()).map(|(vm, ())| vm)
    }

    /// Like [`boot`](Self::boot), but calls `first` while the guest is still setting itself up.
    /// A command that it spawns is queued right behind the set-up, and so starts sooner.
    pub fn boot_with<T>(self, first: impl FnOnce(&Vm) -> T) -> Result<(Vm, T), Error> {
        boot::boot(self, first)
    }

    /// Puts the templates for this image, kernel and size of machine in the cache, unless they are
    /// there. On KVM it also notes which of their pages a start touches, which makes starts faster
    /// still. For that it boots VMs of its own, with no network and none of your shares or files.
    pub fn make_templates(self) -> Result<(), Error> {
        boot::make_templates(self)
    }
}
