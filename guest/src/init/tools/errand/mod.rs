//! The guest's side of [`clawk_guest::errand`].

mod entries;
mod files;
mod minder;
mod processes;
mod watch;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use clawk_guest::errand::{CLIENT_USER, Errand, Fault, Load, Report, Task};
use clawk_guest::framing;

use self::entries::Describer;
use crate::init::setup::accounts::{self, Account};
use crate::init::usage;

/// Whom an errand is for.
struct User {
    name: String,
    account: Account,
}

impl User {
    fn find(name: String) -> io::Result<Self> {
        accounts::add_alias(CLIENT_USER)?;
        let account = Account::find(&name)
            .ok_or_else(|| invalid(format!("the sandbox has no user {name:?}")))?;
        Ok(Self { name, account })
    }

    /// `..` takes the name before it away, whatever that is.
    fn resolve(&self, path: &str) -> PathBuf {
        let path = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
        let mut resolved = PathBuf::new();
        for part in Path::new(&self.account.home).join(path).components() {
            match part {
                Component::ParentDir => _ = resolved.pop(),
                part => resolved.push(part),
            }
        }
        resolved
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message)
}

/// Puts `path` in front of an error's text.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Writes the last report of an errand.
fn conclude(output: impl Write, outcome: io::Result<()>) -> io::Result<()> {
    let fault = |error: &io::Error| match error.kind() {
        ErrorKind::NotFound => Fault::NotFound,
        ErrorKind::AlreadyExists => Fault::Exists,
        ErrorKind::InvalidInput
        | ErrorKind::InvalidFilename
        | ErrorKind::IsADirectory
        | ErrorKind::NotADirectory
        | ErrorKind::DirectoryNotEmpty => Fault::Invalid,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Fault::Denied,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Fault::Full,
        _ => Fault::Other,
    };
    let report = outcome
        .map_or_else(|error| Report::Failed(fault(&error), error.to_string()), |()| Report::Done);
    framing::write(output, &report)
}

/// Passes a minder's reports on. Its last one is followed by ours, which nobody reads.
fn relay(mut minder: impl io::Read, mut output: &File) -> io::Result<()> {
    loop {
        let report: Report = framing::read(&mut minder)
            .map_err(|_| io::Error::other("its minder in the guest has been killed"))?;
        framing::write(&mut output, &report)?;
        if matches!(report, Report::Done | Report::Failed(..)) {
            return Ok(());
        }
    }
}

pub fn run(input: &File, output: &File) -> io::Result<()> {
    let Errand { user, task } = framing::read(input)?;
    conclude(output, User::find(user).and_then(|user| work(&user, task, input, output)))
}

fn work(user: &User, task: Task, input: &File, output: &File) -> io::Result<()> {
    let changed = match task {
        Task::Start(launch) => return processes::start(user, launch, [input, output]),
        Task::ListProcesses => return processes::list(output),
        Task::Steer(selector, order) => return processes::steer(&selector, &order, input, output),
        Task::List(path, depth) => return entries::list(&user.resolve(&path), depth, output),
        Task::Remove(path) => return files::remove(&path, user),
        Task::Read(path) => return files::read(&user.resolve(&path), output),
        Task::Watch(wanted) => return watch::follow(user, &wanted, input, output),
        Task::AddWatcher(wanted) => return watch::add(user, &wanted, [input, output]),
        Task::AskWatcher(id) => return watch::ask(id, true, output),
        Task::RemoveWatcher(id) => return watch::ask(id, false, output),
        Task::Measure => return framing::write(output, &Report::Load(measure()?)),
        Task::Describe(path) => user.resolve(&path),
        Task::MakeFolder(path) => files::make_folder(user.resolve(&path), user)?,
        Task::Move(from, to) => files::rename(&user.resolve(&from), user.resolve(&to), user)?,
        Task::Write(path, _) if path.ends_with('/') => {
            return Err(invalid(format!("{path} names a folder, not a file")));
        }
        Task::Write(path, labels) => files::write(user.resolve(&path), &labels, user, input)?,
    };
    let entry = Describer::default().describe(&changed).map_err(at(&changed))?;
    framing::write(output, &Report::Entry(entry))
}

fn measure() -> io::Result<Load> {
    let memory = |label| usage::sum("/proc/meminfo", label, &[0]) << 10;
    let disk = rustix::fs::statvfs("/")?;
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let cpus = fs::read_to_string("/proc/stat")?
        .lines()
        .filter(|it| it.starts_with("cpu"))
        .skip(1)
        .count();
    Ok(Load {
        busy: usage::read().busy,
        uptime: Duration::try_from(uptime).unwrap_or_default(),
        cpus: cpus.try_into().unwrap_or(1),
        memory: memory("MemTotal:"),
        memory_available: memory("MemAvailable:"),
        memory_cached: memory("Cached:"),
        disk: disk.f_blocks * disk.f_frsize,
        disk_free: disk.f_bfree * disk.f_frsize,
    })
}
