//! Runs a program where KVM works: right here if it does, and otherwise inside an emulated
//! machine whose CPU has AMD's virtualisation extensions.
//!
//! ```text
//! with-kvm [--with-image] [--kernel FILE] [NAME=FILE]... -- NAME [ARG]...
//! ```
//!
//! Each `FILE` is put on the `PATH` as `NAME`. The emulated machine is itself a clawk guest, with
//! the default image. It gets a copy of the cache's kernels, and of its default image if asked.
//! With `--kernel` it is always used, and boots that kernel.
//! `CLAWK_TEST_BED` tells the program where it is: `kvm` or `emulated-kvm`.

use std::error::Error;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use clawk_vmm::{Builder, ByteSize, Cache, Image, Provider, Share, Stdio, Vm};

const USAGE: &str =
    "usage: with-kvm [--with-image] [--kernel FILE] [NAME=FILE]... -- NAME [ARG]...";

/// Everything is copied to the machine's own disk, so that no figure includes the outer share.
const PREPARE: &str = r#"set -e
dmesg -n 2
mkdir -p /var/cache/clawk/images
cd /mnt/cache
for entry in *; do
    case $entry in
        images | runners* | templates*) ;;
        *) cp -a --sparse=always "$entry" /var/cache/clawk ;;
    esac
done
[ -z "$IMAGE" ] || cp -a --sparse=always "images/$IMAGE" /var/cache/clawk/images
# As the host of further sandboxes it would ask these for their registries, which is slow here.
rm -r /usr/bin/npm /usr/lib/python3/dist-packages/pip
cp /mnt/programs/* /usr/local/bin
sync"#;

struct Job {
    with_image: bool,
    kernel: Option<String>,
    programs: Vec<(String, PathBuf)>,
    name: String,
    args: Vec<String>,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let job = parse().ok_or(USAGE)?;
    let cache = Cache::from_env()?;
    let folder = tempfile::tempdir()?;
    fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let status = if job.kernel.is_none() && Provider::Kvm.select(&cache).is_ok() {
        run_here(&job, folder.path())?
    } else {
        run_emulated(&job, folder.path(), cache)?
    };
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn parse() -> Option<Job> {
    let mut args = std::env::args().skip(1).peekable();
    let with_image = args.next_if_eq("--with-image").is_some();
    let kernel = args.next_if_eq("--kernel").and_then(|_| args.next());
    let pair = |arg: String| arg.split_once('=').map(|(name, file)| (name.into(), file.into()));
    let programs = args.by_ref().take_while(|arg| arg != "--").map(pair).collect::<Option<_>>()?;
    Some(Job { with_image, kernel, programs, name: args.next()?, args: args.collect() })
}

fn run_here(job: &Job, folder: &Path) -> Result<ExitStatus, Box<dyn Error>> {
    for (name, file) in &job.programs {
        symlink(file.canonicalize()?, folder.join(name))?;
    }
    let path = format!("{}:{}", folder.display(), std::env::var("PATH")?);
    Ok(Command::new(&job.name)
        .args(&job.args)
        .envs([("PATH", &*path), ("CLAWK_PROVIDER", "kvm"), ("CLAWK_TEST_BED", "kvm")])
        .status()?)
}

fn run_emulated(job: &Job, folder: &Path, cache: Cache) -> Result<ExitStatus, Box<dyn Error>> {
    for (name, file) in &job.programs {
        fs::copy(file, folder.join(name))
            .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    }
    let image = job.with_image.then(|| cache.image(&Default::default())).transpose()?;
    let cpus: u8 = std::thread::available_parallelism()?.get().clamp(2, 4).try_into()?;
    let vm = (job
        .kernel
        .iter()
        .fold(Vm::builder(), Builder::kernel)
        .provider(Provider::Qemu)
        .nested(true)
        .cpus(cpus + 1)
        .memory(ByteSize::gib(8)))
    .mount(Share::new(cache.path(), "/mnt/cache").read_only(true))
    .mount(Share::new(folder, "/mnt/programs").read_only(true))
    // Its kernel speaks only when it dies.
    .console(std::io::stderr())
    .cache(cache)
    .boot()?;
    if !vm
        .shell()
        .as_root()
        .args(["-c", PREPARE])
        .env("IMAGE", image.as_ref().map_or("", Image::id))
        .stdin(Stdio::null())
        .status()?
        .success()
    {
        return Err("cannot prepare the emulated machine".into());
    }
    let env = [
        ("CLAWK_CACHE", "/var/cache/clawk"),
        ("CLAWK_PROVIDER", "kvm"),
        ("CLAWK_TEST_BED", "emulated-kvm"),
    ];
    // A guest on CPU 0 now and then triple-faults, or takes this machine along: when another of
    // QEMU 10.0's CPUs restores its FPU, it rewrites, with no lock, the flags of the first one that
    // say whether nested paging is on.
    let mut command = vm.command("taskset");
    command.args(["--cpu-list", &format!("1-{cpus}"), &job.name]);
    Ok(command.as_root().args(&job.args).envs(env).current_dir("/tmp").status()?)
}
