//! Making a standby for the next sandbox like the last one, and claiming it.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error, SandboxName};
use clawk_message::Context;
use clawk_vmm::Pool;
use serde::{Deserialize, Serialize};

use super::boot_inputs::copied_files;
use crate::agents;
use crate::client::Program;
use crate::daemon::{BootInputs, Claim, Term, inherited};
use crate::digest;
use crate::git::Stamp;
use crate::policy::Registries;
use crate::store::{Home, Offer, OpenFolder, Record, Sandbox, Standby, Stored, VM};
use crate::sys;

const VARIABLE: &str = "CLAWK_STANDBY";
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// The kind of sandbox that a standby is for.
#[derive(Serialize, Deserialize)]
pub(super) struct Wish {
    record: Record,
    for_agents: bool,
    /// The sandbox's name, if it has its workspace's agent state. Any other gets a new state.
    name: Option<SandboxName>,
    term: Term,
    /// What the last one was started for.
    pub(super) program: Program,
}

impl Home {
    /// For how long the caller wants a standby kept, if at all. One that is only a server's
    /// default goes with that server.
    pub(super) fn standby_term(&self, by_default: bool) -> Result<Option<Term>, Error> {
        let Some(text) = self.caller().text(VARIABLE) else {
            if self.preferences()?.standby {
                return Ok(Some(Term { lifetime: Pool::DEFAULT_LIFETIME, owner: None }));
            }
            let owner = Some(rustix::process::getpid().as_raw_pid());
            return Ok(by_default.then_some(Term { lifetime: Pool::DEFAULT_LIFETIME, owner }));
        };
        let term =
            |lifetime: Duration| (!lifetime.is_zero()).then_some(Term { lifetime, owner: None });
        match (text, humantime::parse_duration(text)) {
            ("0", _) => Ok(None),
            ("1", _) => Ok(term(Pool::DEFAULT_LIFETIME)),
            (_, Ok(lifetime)) if lifetime <= MAX_LIFETIME => Ok(term(lifetime)),
            _ => Err(Error::new(Code::InvalidArgument, format!("{VARIABLE} is {text:?}"))
                .hint("set it to 1, to 0, or to a time of up to a day, such as 20m")),
        }
    }
}

impl Wish {
    pub(super) fn new(sandbox: &Sandbox, record: &Record, for_agents: bool, term: Term) -> Self {
        let name = sandbox.has_agent_state_of_workspace(record).then(|| sandbox.name().clone());
        Self { record: record.clone(), for_agents, name, term, program: Program::Shell }
    }

    /// A digest of all that a boot goes by, but for what [`is_met_by`](Self::is_met_by) looks at.
    fn settings(&self, home: &Home) -> Result<String, Error> {
        let record = Record { created: SystemTime::UNIX_EPOCH, ..self.record.clone() };
        let variables = inherited(home.caller()).filter(|(name, _)| *name != VARIABLE);
        let variables: Vec<_> =
            variables.map(|(name, value)| format!("{name:?}={value:?}")).collect();
        let program = sys::this_program().ok().map(|it| PathBuf::from(it.get_program()));
        let all = (
            (&record, self.for_agents, self.name.is_some()),
            (home.plan(&record)?, Registries::of(home)?),
            (variables, program.and_then(|path| Stamp::of(&path))),
        );
        Ok(digest::short(
            serde_json::to_vec(&all).map_err(std::io::Error::from).context("describe a standby")?,
        ))
    }

    fn is_met_by(&self, standby: &Standby, settings: &str, sandbox: &Sandbox) -> bool {
        let is_same = |offer: Offer| {
            offer.settings == settings && offer.folders.iter().all(OpenFolder::is_still_there)
        };
        standby.is_ready()
            && standby.offer().is_some_and(is_same)
            && !standby.as_sandbox(sandbox.home(), sandbox.name().clone()).has_stale_git()
    }

    /// Gives `sandbox`, which has never run, the standby's files. The caller holds its daemon's lock.
    pub(super) fn claim(&self, sandbox: &Sandbox) -> Option<Claim> {
        let home = sandbox.home();
        let record = &self.record;
        // Its name has had conversations, which the standby does not share.
        if self.name.is_none() && sandbox.agent_state(record).symlink_metadata().is_ok() {
            return None;
        }
        let settings = self.settings(home).ok()?;
        let standby =
            home.standbys().into_iter().find(|it| self.is_met_by(it, &settings, sandbox))?;
        // What fails here fails again in the boot that follows, which says why.
        record.check_paths().ok()?;
        let mut files = Vec::new();
        if self.for_agents {
            files.extend(agents::briefing_files(sandbox, record));
        }
        files.extend(copied_files(sandbox.home(), record).ok()?);

        let keeper = standby.take_keeper()?;
        match self.move_in(sandbox, &standby).and_then(|()| sandbox.prepare_recording(record)) {
            Ok(recording) => {
                Some(Claim { keeper, inputs: BootInputs { files, shares: Vec::new(), recording } })
            }
            // What has been moved is that of a guest whose power was cut before it did anything.
            Err(_) => {
                keeper.end_standby();
                None
            }
        }
    }

    fn move_in(&self, sandbox: &Sandbox, standby: &Standby) -> Result<(), Error> {
        let old = standby.as_sandbox(sandbox.home(), sandbox.name().clone());
        sandbox.adopt_journal(&self.record, standby)?;
        let move_the_rest = || {
            standby.pass_on(VM, &sandbox.folder().join(VM))?;
            fs::rename(old.log_path(), sandbox.log_path())?;
            sandbox.adopt_git_state(&old)?;
            match self.name {
                None => standby.pass_on_agent_state(&sandbox.agent_state(&self.record)),
                Some(_) => Ok(()),
            }
        };
        Ok(move_the_rest().context("take over the standby")?)
    }

    /// Makes such a standby in place of any other, unless one is there or memory is short.
    pub(super) fn fulfil(&self, home: &Home) -> Result<(), Error> {
        let _turn = home.lock_standbys()?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id: SandboxName = format!("standby-{:x}", now.as_micros()).parse()?;
        let name = self.name.clone().unwrap_or(id.clone());
        let settings = self.settings(home)?;
        let like = home.handle(name.clone());
        if home.standbys().iter().any(|it| self.is_met_by(it, &settings, &like) && it.is_alive()) {
            return Ok(());
        }
        home.clear_standbys();
        if self.term.has_lost_its_owner() || sys::has_less_memory_than(home.memory_reserve()?) {
            return Ok(());
        }
        let (standby, lock) = home.create_standby(&id)?;
        let sandbox = standby.as_sandbox(home, name);
        let record = &self.record;
        let launch = || {
            if self.name.is_none() {
                standby.own_agent_state(&sandbox.agent_state(record)).context("make a standby")?;
            }
            let inputs = sandbox.boot_inputs(record, self.for_agents)?;
            let offer = Offer {
                settings,
                workspace: record.workspace.clone(),
                folders: inputs.open_folders(record),
                expires: SystemTime::now() + self.term.lifetime,
            };
            offer.store(standby.folder())?;
            let provider = home.select_provider(record.provider)?;
            sandbox.launch_standby(&lock, record, provider, inputs, self.term, self.program.clone())
        };
        launch().inspect_err(|_| standby.remove())
    }
}
