//! From a [`Builder`] to a running [`Vm`].

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use clawk_devices::blk::{Blk, Disk, Durability};
use clawk_devices::fs::{self, Fs, Owner};
use clawk_guest::framing;
use clawk_guest::protocol::{FromGuest, Mount, Setup, ToGuest, VERSION};
use clawk_machine::Config;

use crate::builder::Source;
use crate::console::{Console, Tail, inert};
use crate::control::Control;
use crate::error::Context;
use crate::process::Defaults;
use crate::vm::Parts;
use crate::{
    BootTimes, Builder, Cache, Error, Image, Kernel, Layer, Policy, Share, Vm, file, initramfs,
    locale, network, share, sys,
};

const COMMAND_LINE: &[&str] = &[
    // Each character costs two exits, so until init is up only a dying kernel speaks.
    "console=ttyS0 loglevel=3",
    // A dead kernel must stop the machine, not leave it hanging.
    "reboot=t panic=-1 oops=panic",
    "pci=off swiotlb=noforce",
    // The guest is root in its own machine, so it has nothing to hide from itself.
    "mitigations=off init_on_alloc=0",
    "cryptomgr.notests",
    // Mounting and loading modules wait for grace periods.
    "rcupdate.rcu_expedited=1",
];
const HUGE_PAGE: u64 = 2 << 20;
/// The guest's uid when the host's is root, since agents refuse to run as that.
const STAND_IN_UID: u32 = 1000;

pub(crate) fn boot(mut builder: Builder) -> Result<Vm, Error> {
    let memory = check_shape(&builder)?;
    let policy = policy(&mut builder)?;
    let files = file::check(builder.files)?;
    let credentials = builder.credentials.check()?;
    let cache = builder.cache.map_or_else(Cache::from_env, Ok)?;
    let provider = builder.provider.select(&cache)?.provider;
    let image = match builder.image {
        Source::Default => cache.image(&Default::default())?,
        Source::Reference(text) => cache.image(&text.parse()?)?,
        Source::Prepared(image) => image,
    };
    let kernel = match builder.kernel {
        Source::Default => cache.kernel(&Default::default())?,
        Source::Reference(text) => cache.kernel(&text.parse()?)?,
        Source::Prepared(kernel) => kernel,
    };

    let began = Instant::now();
    let uid =
        Some(rustix::process::getuid().as_raw()).filter(|&uid| uid != 0).unwrap_or(STAND_IN_UID);
    let blk = Blk::new(open_disk(&image, builder.disk.as_deref(), &cache)?);
    let (fs, mounts) = open_shares(builder.shares, &kernel, uid, builder.disk.as_deref())?;
    let (bell, rings) = mpsc::sync_channel(1);
    let fs = fs.on_host_change(move || _ = bell.try_send(()));
    let (net, network) = network::device(policy).context("start the network stack")?;
    let (stream, machine_end) = UnixStream::pair().context("create the control stream")?;
    let console = Tail::default();
    let backend = sys::start(
        provider,
        Config {
            cpus: builder.cpus,
            memory,
            nested: builder.nested,
            kernel: File::open(kernel.image()).context("open the kernel")?,
            initrd: initramfs::build(&kernel.boot_modules())
                .context("read the kernel's modules")?,
            command_line: COMMAND_LINE.join(" "),
            devices: vec![Box::new(blk), Box::new(fs), Box::new(net)],
            control: machine_end,
            control_port: clawk_guest::CONTROL_PORT,
            console: Box::new(Console { tail: console.clone(), copy: builder.console }),
        },
    )?;
    let started = Instant::now();

    let workspace = builder.workspace.clone().map(Into::into);
    let language = builder.host_locale.then(locale::language).flatten();
    let setup = |now, entropy| Setup {
        hostname: builder.hostname,
        now,
        entropy,
        uid,
        network: network::GUEST_SETTINGS,
        fs_tag: fs::TAG.into(),
        mounts,
        workspace,
        files,
        locale: language.clone(),
        time_zone: builder.host_locale.then(locale::time_zone).flatten(),
    };
    let (greeted, shell) = match greet(&stream, builder.boot_timeout, setup) {
        Ok(outcome) => outcome,
        Err(error) => {
            let exit = backend.stop();
            let reason = match error.kind() {
                io::ErrorKind::WouldBlock => {
                    format!("it was silent for {} s", builder.boot_timeout.as_secs())
                }
                io::ErrorKind::Other | io::ErrorKind::InvalidData => error.to_string(),
                _ => exit.to_string(),
            };
            return Err(Error::Boot { reason, console: console.text() });
        }
    };
    let times =
        BootTimes { machine: started - began, kernel: greeted - started, setup: greeted.elapsed() };
    let control = Control::start(stream).context("start the control thread")?;
    control.announce_changes(rings).context("start the doorbell thread")?;
    let mut defaults = Defaults::new(image.env(), shell, builder.workspace);
    language.iter().for_each(|language| defaults.set("LANG", language));
    let vm =
        Vm::new(backend, Parts { control, network, defaults: defaults.into(), provider, times });
    credentials.lend_to(&vm).map(|()| vm)
}

/// Returns the memory's size in bytes.
fn check_shape(builder: &Builder) -> Result<u64, Error> {
    let invalid = |message| Err(Error::Invalid(message));
    let name = &builder.hostname;
    if !(1..=Builder::MAX_CPUS).contains(&builder.cpus) {
        return invalid(format!(
            "a guest cannot have {} vCPUs; give it 1 to {}",
            builder.cpus,
            Builder::MAX_CPUS
        ));
    }
    if !(1..64).contains(&name.len())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        return invalid(format!(
            "{name:?} is not a hostname; use up to 63 letters, digits and hyphens"
        ));
    }
    match builder.memory.bytes().checked_next_multiple_of(HUGE_PAGE) {
        Some(bytes) if builder.memory >= Builder::MIN_MEMORY => Ok(bytes),
        _ => invalid(format!(
            "a guest cannot boot in {} of memory; give it at least {}",
            builder.memory,
            Builder::MIN_MEMORY
        )),
    }
}

fn policy(builder: &mut Builder) -> Result<Policy, Error> {
    if let Some(policy) = builder.policy.take() {
        let both = || {
            Error::Invalid(
                "both `allow` and `policy` were used; put the rules in the policy".into(),
            )
        };
        return builder.allowed.is_empty().then_some(policy).ok_or_else(both);
    }
    let mut layer = Layer::default();
    for rule in &builder.allowed {
        layer.allow(
            rule.parse().map_err(|error: crate::RuleError| Error::Invalid(error.to_string()))?,
        );
    }
    Ok(Policy::new([layer]))
}

fn open_disk(image: &Image, path: Option<&Path>, cache: &Cache) -> Result<Disk, Error> {
    let base = File::open(image.disk()).context("open the image's disk")?;
    let Some(path) = path else {
        // The temporary folder is the second choice, because it is often in memory.
        let overlay = tempfile::tempfile_in(cache.path()).or_else(|_| tempfile::tempfile());
        return overlay
            .and_then(|overlay| Disk::open(base, overlay, Durability::Scratch))
            .context("create a scratch disk");
    };
    (File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path))
        .and_then(|overlay| Disk::open(base, overlay, Durability::Lasting))
        .context(format_args!("open the disk {}", path.display()))
}

fn open_shares(
    mut shares: Vec<Share>,
    kernel: &Kernel,
    uid: u32,
    disk: Option<&Path>,
) -> Result<(Fs, Vec<Mount>), Error> {
    let modules = Path::new("/lib/modules").join(kernel.release());
    shares.extend(kernel.modules().map(|folder| Share::new(folder, modules).read_only(true)));
    let (exports, mounts) = share::open_all(&shares)?;
    let mut fs = Fs::new(exports, Owner { uid, gid: uid }).context("start the file server")?;
    if let Some(disk) = disk {
        let folder = disk.with_added_extension("git");
        fs = fs.keep_git_copies_in(&folder).context(format_args!("use {}", folder.display()))?;
    }
    Ok((fs, mounts))
}

/// Waits for init, and has it set the machine up. Returns when init first spoke, and the shell.
fn greet(
    stream: &UnixStream,
    timeout: Duration,
    setup: impl FnOnce(Duration, [u8; 32]) -> Setup,
) -> io::Result<(Instant, String)> {
    let out_of_turn = || io::Error::other("its init does not speak this version of the protocol");
    stream.set_read_timeout(Some(timeout.max(Duration::from_millis(1))))?;
    let FromGuest::Hello { version: VERSION } = framing::read(stream)? else {
        return Err(out_of_turn());
    };
    let greeted = Instant::now();

    let mut entropy = [0; 32];
    getrandom::getrandom(&mut entropy).map_err(|error| io::Error::other(error.to_string()))?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    framing::write(stream, &ToGuest::Setup(setup(now, entropy)))?;
    match framing::read(stream)? {
        FromGuest::Ready { shell } => {
            stream.set_read_timeout(None).map(|()| (greeted, inert(&shell)))
        }
        FromGuest::Failed(message) => Err(io::Error::other(inert(&message))),
        _ => Err(out_of_turn()),
    }
}
