//! The first process of a sandbox's pod. It stays for as long as the guest runs or a call is served,
//! and has the guest hibernate when Kubernetes ends the pod.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::{Call, Caller, Result, SandboxName, Service, VmState};
use clawk_message::Context;
use clawk_sandbox::Local;
use rustix::process::{WaitOptions, wait};
use signal_hook::consts::SIGTERM;

pub(crate) const ARGUMENT: &str = "__pod";
/// In the pod's own temporary folder. Each call shares its lock, and sets its time as it ends.
const CALLS: &str = "clawk-calls";
const LEAVING: &str = "clawk-leaving";
const TICK: Duration = Duration::from_millis(100);
const LOOK: Duration = Duration::from_secs(2);
/// One command may make several calls.
const AFTER_A_CALL: Duration = Duration::from_secs(15);
const BEFORE_THE_FIRST: Duration = Duration::from_secs(120);

fn temporary(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

fn open_calls() -> Result<File> {
    Ok(File::options()
        .create(true)
        .append(true)
        .open(temporary(CALLS))
        .context("open the pod's lock")?)
}

/// Keeps the pod.
pub(super) struct Busy(File);

impl Busy {
    /// In a pod that is ending this never returns, and the client's next try gets a new pod.
    pub(super) fn begin() -> Result<Self> {
        // The first process makes it, once the volume is ready.
        while !temporary(CALLS).exists() {
            thread::sleep(TICK / 10);
        }
        let calls = open_calls()?;
        calls.lock_shared().context("take the pod's lock")?;
        while temporary(LEAVING).exists() {
            thread::sleep(LOOK);
        }
        Ok(Self(calls))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let _ = self.0.set_len(1).and_then(|()| self.0.set_modified(SystemTime::now()));
    }
}

/// Returns the lock that keeps a second pod off the volume.
fn prepare_volume(local: &Local, caller: &Caller) -> Result<File> {
    let home = local.folder();
    let prepare = || {
        for folder in caller.user_home.iter().map(PathBuf::as_path).chain([home]) {
            DirBuilder::new().recursive(true).create(folder)?;
            // The volume's setgid bit would spread to every folder of the workspace.
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        File::create(home.join("pod.lock")).and_then(|lock| lock.lock().map(|()| lock))
    };
    let lock = prepare().context(format_args!("write to the volume at {}", home.display()))?;
    local.use_defaults_in_place().map(|()| lock)
}

fn running(local: &Local, call: &Call) -> Result<Vec<SandboxName>> {
    let all = local.list(call)?.sandboxes.into_iter();
    Ok(all.filter(|it| it.vm_state != VmState::Stopped).map(|it| it.name).collect())
}

fn is_unused(calls: &File) -> bool {
    let Ok(found) = calls.metadata() else { return false };
    let wait = if found.len() == 0 { BEFORE_THE_FIRST } else { AFTER_A_CALL };
    found.modified().ok().and_then(|time| time.elapsed().ok()) > Some(wait)
}

pub(crate) fn run() -> Result<()> {
    let is_ending = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, is_ending.clone()).context("catch signals")?;
    let caller = Caller::of_this_process();
    let local = super::open_local(&caller)?;
    let _volume = prepare_volume(&local, &caller)?;
    let call = Call::new(caller, |_| None);
    let calls = open_calls()?;
    let mut looked = Instant::now();
    while !is_ending.load(Ordering::SeqCst) {
        thread::sleep(TICK);
        // Daemons outlive the processes that started them.
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        if looked.elapsed() > LOOK && calls.try_lock().is_ok() {
            if is_unused(&calls) && running(&local, &call).is_ok_and(|it| it.is_empty()) {
                eprintln!("clawk: no guest runs, so the pod ends");
                // The lock is held until the process has gone.
                std::mem::forget(calls);
                return Ok(());
            }
            calls.unlock().context("release the pod's lock")?;
            looked = Instant::now();
        }
    }
    File::create(temporary(LEAVING)).context("refuse further calls")?;
    // A call that was under way may wake it again.
    while let Some(name) = running(&local, &call)?.pop() {
        eprintln!("clawk: the pod is ending, so {name} hibernates");
        if let Err(error) = local.hibernate(&call, Some(&name)) {
            eprintln!("clawk: {error}");
            local.down(&call, Some(&name))?;
        }
        // Its clients hear that they are detached.
        thread::sleep(TICK * 3);
    }
    Ok(())
}
