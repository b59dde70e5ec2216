//! The process that keeps the forwarded ports of a sandbox on a remote open on this machine. Each
//! connection becomes a tunnel through the link, and wakes the sandbox. The process follows the
//! record, and ends when that has no forward, or no longer names a remote.
//!
//! ```text
//! away/NAME/forwarder.lock   held while it runs
//! away/NAME/forwarder.json   its ports
//! away/NAME/forwarder.log    why the last connection failed
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{
    Call, Caller, Code, Error, Forward, Listener, Process, Result, SandboxName, Service, Tunnel,
    relay,
};
use clawk_message::Context;
use clawk_sandbox::Local;
use clawk_sandbox::transfer::Owned;
use clawk_vmm::Listening;
use serde::{Deserialize, Serialize};

use crate::router::locks;
use crate::{Place, Router, locked};

pub(crate) const ARGUMENT: &str = "__forwarder";
const LOCK: &str = "forwarder.lock";
const PORTS: &str = "forwarder.json";
const LOG: &str = "forwarder.log";
const TICK: Duration = Duration::from_millis(250);
const AUTO_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

/// It lasts no longer than the process that has written it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ports {
    /// What the record said.
    wanted: (Vec<Forward>, bool),
    /// Those that the guest listens on.
    pub auto: Vec<u16>,
    /// By their ports here, with the reasons.
    pub closed: BTreeMap<u16, String>,
}

/// `None` if no forwarder is needed.
fn wanted(owned: &Owned) -> Option<(Vec<Forward>, bool)> {
    owned.location().remote?;
    owned.forwards().ok().filter(|(fixed, is_auto)| *is_auto || !fixed.is_empty())
}

fn is_running(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// `None` unless a forwarder runs.
pub(crate) fn ports(home: &Path, name: &SandboxName) -> Option<Ports> {
    let folder = locks::folder(home, name);
    serde_json::from_slice(&fs::read(folder.join(PORTS)).ok().filter(|_| is_running(&folder))?).ok()
}

/// Returns once the ports are as the record wants them.
pub(crate) fn settle(home: &Path, call: &Call, owned: &Owned) -> Result<Ports> {
    let name = owned.name();
    let folder = locks::folder(home, name);
    let deadline = Instant::now() + TIMEOUT;
    let mut started: Option<Instant> = None;
    while Instant::now() < deadline {
        let Some(wanted) = wanted(owned) else {
            wait_for_end(home, owned);
            return Ok(Ports::default());
        };
        if let Some(ports) = ports(home, name).filter(|it| it.wanted == wanted) {
            return Ok(ports);
        }
        if !is_running(&folder) && started.is_none_or(|time| time.elapsed() > TICK * 4) {
            let mut command =
                Command::new(std::env::current_exe().context("find clawk's own file")?);
            command
                .args([ARGUMENT, name.as_str()])
                .env_clear()
                .envs(&call.caller.variables)
                .env("CLAWK_HOME", home);
            command
                .current_dir("/")
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            let mut child = command.spawn().context("start the forwarder")?;
            thread::spawn(move || child.wait());
            started = Some(Instant::now());
        }
        thread::sleep(TICK / 10);
    }
    Err(Error::new(Code::DaemonFailed, format!("the forwarder of {name} does not answer")))
}

/// If none is needed any more, waits until its ports are free.
pub(crate) fn wait_for_end(home: &Path, owned: &Owned) {
    let deadline = Instant::now() + TIMEOUT;
    while wanted(owned).is_none()
        && is_running(&locks::folder(home, owned.name()))
        && Instant::now() < deadline
    {
        thread::sleep(TICK / 10);
    }
}

#[derive(Clone)]
struct Forwarder {
    router: Router,
    call: Call,
    owned: Owned,
}

pub(crate) fn run(name: &str) -> Result<()> {
    // Leaves the terminal's session, and with it the reach of Ctrl-C and of a hang-up.
    rustix::process::setsid().map_err(io::Error::from).context("detach")?;
    let name: SandboxName = name.parse()?;
    let caller = Caller::of_this_process();
    let local = Local::open(&caller, None)?;
    let folder = locks::folder(local.folder(), &name);
    let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(LOCK)));
    let lock = lock.context("create the forwarder's lock")?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    let _ = fs::remove_file(folder.join(PORTS));
    let log = folder.join(LOG);
    let call = Call::new(caller, move |event| {
        if let clawk_api::Event::Notice(text) = event {
            let _ = fs::write(&log, text + "\n");
        }
        None
    });
    let owned =
        local.owned(&call, Some(&name), &|_| true)?.ok_or_else(|| Error::no_such_sandbox(&name))?;
    Forwarder { router: Router::new(local, &Place::Any, None)?, call, owned }.keep(&folder)
}

impl Forwarder {
    fn keep(self, folder: &Path) -> Result<()> {
        let listeners = Arc::new(Mutex::new(Vec::new()));
        let (watcher, found) = (self.clone(), listeners.clone());
        thread::spawn(move || watcher.watch_for_listeners(&found));
        let mut open: Vec<(Forward, Listening)> = Vec::new();
        let mut last = None;
        // A sandbox that is destroyed takes the folder along, and its name may be used again.
        while let Some((fixed, is_auto)) = wanted(&self.owned).filter(|_| is_running(folder)) {
            let auto = if is_auto {
                Forward::automatic(locked(&listeners).clone(), &fixed)
            } else {
                Vec::new()
            };
            let all = fixed
                .iter()
                .copied()
                .chain(auto.iter().map(|&port| Forward { host: port, guest: port }));
            let all: Vec<_> = all.collect();
            open.retain(|(forward, _)| all.contains(forward));
            let mut ports = Ports { wanted: (fixed, is_auto), auto, closed: BTreeMap::new() };
            for forward in all {
                if open.iter().all(|(other, _)| *other != forward) {
                    match self.listen(forward) {
                        Ok(listening) => open.push((forward, listening)),
                        Err(why) => _ = ports.closed.insert(forward.host, why.to_string()),
                    }
                }
            }
            if last.as_ref() != Some(&ports) {
                let draft = folder.join(PORTS).with_extension("new");
                let written = fs::write(&draft, serde_json::json!(ports).to_string());
                written
                    .and_then(|()| fs::rename(draft, folder.join(PORTS)))
                    .context("note the ports")?;
                last = Some(ports);
            }
            thread::sleep(TICK);
        }
        Ok(())
    }

    /// While the guest sleeps, its ports stay open.
    fn watch_for_listeners(&self, ports: &Mutex<Vec<u16>>) {
        loop {
            let is_auto = wanted(&self.owned).is_some_and(|(_, is_auto)| is_auto);
            match is_auto.then(|| self.router.listeners(&self.call, &self.owned)).flatten() {
                Some(found) => {
                    let is_reached =
                        |it: &Listener| it.address.parse().is_ok_and(Forward::can_reach);
                    *locked(ports) =
                        found.into_iter().filter(is_reached).map(|it| it.port).collect();
                }
                None if is_auto => thread::sleep(AUTO_INTERVAL * 4),
                None => {}
            }
            thread::sleep(AUTO_INTERVAL);
        }
    }

    fn listen(&self, forward: Forward) -> Result<Listening, clawk_vmm::Error> {
        let forwarder = self.clone();
        Listening::bind(forward.host, move |client| {
            let forwarder = forwarder.clone();
            thread::spawn(move || {
                forwarder.carry(&client, forward.guest).inspect_err(|it| forwarder.call.notice(it))
            });
        })
    }

    fn carry(&self, client: &TcpStream, port: u16) -> Result<()> {
        let tunnel = self.router.open_tunnel(
            &self.call,
            Some(self.owned.name()),
            Tunnel::Tcp("localhost".into(), port),
        );
        let Process { stdin, mut stdout, control, .. } = tunnel?;
        let refused = |_| {
            Error::new(Code::NotRunning, format!("nothing listens on port {port} of the guest"))
        };
        stdout.read_exact(&mut [0]).map_err(refused)?;
        thread::scope(|scope| {
            scope.spawn(|| relay(client, stdin).inspect_err(|_| control.let_go()));
            if relay(stdout, client).is_ok() {
                let _ = client.shutdown(Shutdown::Write).map(|()| control.wait());
            }
            let _ = client.shutdown(Shutdown::Both);
        });
        Ok(())
    }
}
