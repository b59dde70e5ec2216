//! Trying what a sandbox relies on, in guests of our own. They share one scratch folder, and reach
//! one port of ours on loopback.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::{Check, CheckStatus, SystemInfo};
use clawk_netstack::HOST_NAME;
use clawk_vmm::{BootTimes, Builder, Cache, Provider, Start, Vm};

use super::check;
use crate::store::Home;
use crate::sys;

/// How long a script gets, before its guest counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_CLOCK_ERROR: f64 = 1.0;
const NAP: f64 = 0.5;
/// A timer that is this late has stalled, however busy the host is.
const MAX_NAP: f64 = 10.0;

type Outcome<T = String> = Result<T, Box<dyn std::error::Error>>;

pub(super) fn describe_host(home: &Home, provider: Provider) -> Vec<Check> {
    let SystemInfo { version, os, os_release, arch, cpus, provider, .. } =
        home.system_info(provider);
    let ok = |name, detail: String| check(name, CheckStatus::Ok, detail);
    let system = sys::describe_system();
    let mut checks = vec![
        ok("host", format!("clawk {version} on {system}, {os} {os_release}, {arch}")),
        ok("cpu", format!("{} x {}", cpus.unwrap_or(1), sys::describe_cpu())),
    ];
    if provider == Some(Provider::Qemu.to_string()) {
        let asked = Command::new(format!("qemu-system-{arch}")).arg("--version").output();
        let said =
            String::from_utf8_lossy(&asked.map(|it| it.stdout).unwrap_or_default()).into_owned();
        checks.extend(said.lines().next().map(|version| ok("qemu", version.into())));
    }
    checks
}

/// `machine` describes a guest of the usual size.
pub(super) fn try_guests(cache: &Cache, machine: &dyn Fn() -> Builder) -> Vec<Check> {
    let mut trial = Trial { cache, checks: Vec::new(), clocks: Vec::new() };
    if let Err(error) = trial.run(machine) {
        trial.checks.push(check("scratch", CheckStatus::Fail, error));
    }
    trial.checks
}

struct Trial<'a> {
    cache: &'a Cache,
    checks: Vec<Check>,
    /// After each kind of start.
    clocks: Vec<(&'static str, Outcome)>,
}

impl Trial<'_> {
    fn run(&mut self, machine: &dyn Fn() -> Builder) -> Outcome<()> {
        let scratch = tempfile::Builder::new().prefix("clawk-doctor").tempdir_in("/var/tmp")?;
        let (shared, snapshot) = (scratch.path().join("share"), scratch.path().join("snapshot"));
        fs::create_dir(&shared)?;
        let listen = || TcpListener::bind("127.0.0.1:0");
        let (open, closed) = (listen()?, listen()?);
        let rule = format!("{HOST_NAME}:{}", open.local_addr()?.port());
        let lasting =
            || machine().disk(scratch.path().join("disk")).share(&shared, "/share").allow(&rule);

        let Some(vm) = self.step("boot", || boot(lasting().cold(true).leave_templates(false)))
        else {
            return Ok(());
        };
        self.clocks.push(("a boot", try_clock(&vm)));
        self.step("share", || Ok(((), try_share(&vm, &shared)?)));
        self.step("policy", || Ok(((), try_policy(&vm, &open, &closed)?)));
        if let Some(vm) = self.step("snapshot", || try_snapshot(vm, &snapshot, lasting())) {
            self.clocks.push(("a restore", try_clock(&vm)));
        }
        if let Some(vm) = self.step("warm", || try_warm_start(machine)) {
            self.clocks.push(("a warm start", try_clock(&vm)));
        }
        let is_right = self.clocks.iter().all(|(_, outcome)| outcome.is_ok());
        let lines = self.clocks.drain(..).map(|(start, outcome)| {
            format!("after {start}: {}", outcome.unwrap_or_else(|error| error.to_string()))
        });
        let status = if is_right { CheckStatus::Ok } else { CheckStatus::Fail };
        self.checks.push(check("clock", status, lines.collect::<Vec<_>>().join("\n")));
        Ok(())
    }

    fn step<T>(&mut self, name: &str, work: impl FnOnce() -> Outcome<(T, String)>) -> Option<T> {
        let (value, status, detail) =
            match clawk_image::report(self.cache, &format!("Checking: {name}"), work) {
                Ok((value, detail)) => (Some(value), CheckStatus::Ok, detail),
                Err(error) => (None, CheckStatus::Fail, error.to_string()),
            };
        self.checks.push(check(name, status, detail));
        value
    }
}

/// Runs a script that must succeed. A guest that hangs is ended.
fn run(vm: &Vm, script: &str) -> Outcome {
    let (running, done) = mpsc::channel::<()>();
    let (output, has_hung) = thread::scope(|scope| {
        let watch = scope.spawn(move || {
            let has_hung = done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout);
            has_hung.then(|| vm.kill()).is_some()
        });
        let output = vm.command("bash").args(["-ec", script]).output();
        drop(running);
        (output, watch.join().unwrap_or_default())
    });
    if has_hung {
        return Err(format!("the guest did not answer for {} s", PATIENCE.as_secs()).into());
    }
    let output = output?;
    let text =
        |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().chars().take(200).collect::<String>();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(format!("`{script}` failed: {}", text(&output.stderr)).into()),
    }
}

fn require(holds: bool, otherwise: &str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn boot(machine: Builder) -> Outcome<(Vm, String)> {
    let began = Instant::now();
    let vm = machine.boot()?;
    let release = run(&vm, "uname -r")?;
    let BootTimes { machine, kernel, setup, .. } = vm.boot_times();
    let [all, machine, kernel, setup] =
        [began.elapsed(), machine, kernel, setup].map(|it| it.as_millis());
    let notice = vm.boot_notice().map(|notice| format!("\n{notice}")).unwrap_or_default();
    let detail = format!(
        "Linux {release} ran a command after {all} ms \
         (machine {machine}, kernel {kernel}, set-up {setup}){notice}"
    );
    Ok((vm, detail))
}

fn try_share(vm: &Vm, folder: &Path) -> Outcome {
    let began = Instant::now();
    // The second round reads what the guest has cached.
    for text in ["first", "other"] {
        fs::write(folder.join("in"), text)?;
        run(vm, "cat /share/in >/share/out")?;
        require(fs::read(folder.join("out"))? == text.as_bytes(), "the guest missed an edit")?;
    }
    Ok(format!("edits pass both ways, in {} ms", began.elapsed().as_millis() / 2))
}

fn try_policy(vm: &Vm, open: &TcpListener, closed: &TcpListener) -> Outcome {
    let reaches = |listener: &TcpListener| -> Outcome<bool> {
        let port = listener.local_addr()?.port();
        run(vm, &format!("(: </dev/tcp/{HOST_NAME}/{port}) || true"))?;
        listener.set_nonblocking(true)?;
        Ok(listener.accept().is_ok())
    };
    require(reaches(open)?, "the guest could not reach a port that is allowed")?;
    require(!reaches(closed)?, "the guest reached a port that is not allowed")?;
    require(!vm.denials().is_empty(), "a refusal was not recorded")?;
    Ok("an allowed port is reached, and another is refused".into())
}

fn try_snapshot(vm: Vm, file: &Path, machine: Builder) -> Outcome<(Vm, String)> {
    let sleeper = run(&vm, "sleep 3600 >/dev/null 2>&1 & echo $!")?.parse::<u32>()?;
    let began = Instant::now();
    vm.hibernate(file)?;
    drop(vm);
    let saved = began.elapsed();
    let vm = machine.resume_from(file).boot()?;
    require(vm.start() == Start::Resumed, vm.boot_notice().unwrap_or("the guest booted afresh"))?;
    run(&vm, &format!("kill -0 {sleeper}; cat /share/in"))?;
    let [saved, restored] = [saved, began.elapsed() - saved].map(|it| it.as_millis());
    Ok((vm, format!("saved in {saved} ms, and restored with its processes in {restored} ms")))
}

fn try_warm_start(machine: &dyn Fn() -> Builder) -> Outcome<(Vm, String)> {
    machine().make_templates()?;
    let (vm, detail) = boot(machine())?;
    require(vm.start() == Start::Warm, vm.boot_notice().unwrap_or("no template was used"))?;
    Ok((vm, detail))
}

fn try_clock(vm: &Vm) -> Outcome {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let before = now();
    let said = run(vm, &format!("echo $EPOCHREALTIME; sleep {NAP}; echo $EPOCHREALTIME"))?;
    let after = now();
    let (first, last) = said.split_once('\n').ok_or("the guest's shell does not tell the time")?;
    let (first, last): (f64, f64) = (first.parse()?, last.parse()?);
    let (error, nap) = ((before - first).max(last - after).max(0.0), last - first);
    let detail = format!("at least {:.0} ms off; a sleep of {NAP} s took {nap:.2} s", error * 1e3);
    require(error <= MAX_CLOCK_ERROR && (NAP..MAX_NAP).contains(&nap), &detail)?;
    Ok(format!("right; a sleep of {NAP} s took {nap:.2} s"))
}
