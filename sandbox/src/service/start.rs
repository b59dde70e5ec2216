//! Booting or waking a sandbox, with all that must be in place before its first command.

use clawk_api::{Code, Error};
use clawk_vmm::{ByteSize, Provider};

use super::background::{Chores, Scheduled};
use super::boot_inputs::{copied_files, unusable_variables};
use super::standby::Wish;
use crate::client::{Program, Starting};
use crate::daemon::{Awake, BootInputs, Claim, FirstCommand, Launched, Lease, Preparation, Term};
use crate::git::Asking;
use crate::policy::Registries;
use crate::store::{Live, Record, SNAPSHOT, Sandbox, Status};
use crate::sys;

/// What a sandbox is started for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Agent,
    /// The function describes the command, so that it can travel with a launch.
    Command(&'a Program, &'a dyn Fn(&Sandbox, &Record) -> Result<FirstCommand, Error>),
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    pub(super) sandbox: &'a Sandbox,
    /// It was created just now.
    pub(super) is_new: bool,
    pub(super) is_cold: bool,
    pub(super) purpose: Purpose<'a>,
    /// For how long a standby is kept, if standbys are used.
    pub(super) standby: Option<Term>,
}

/// A sandbox that can run commands.
pub(super) struct Up {
    pub(super) sandbox: Sandbox,
    pub(super) record: Record,
    /// Nothing has run on its disk.
    pub(super) is_pristine: bool,
    /// The command of the [`Purpose`], if the guest has been sent it.
    pub(super) first: Option<Starting>,
    pub(super) lease: Lease,
    pub(super) chores: Option<Scheduled>,
}

impl Start<'_> {
    pub(super) fn run(self) -> Result<Up, Error> {
        let sandbox = self.sandbox;
        let home = sandbox.home();
        let mut status = sandbox.status()?;
        if sandbox.release_replaced_folders(&status)? {
            status = sandbox.status()?;
        }
        let is_stopped = matches!(status, Status::Stopped { .. });
        let boots = status.needs_boot();
        if boots {
            sandbox.narrow()?;
        }
        let record = sandbox.update_secrets(sandbox.update_remotes(Asking::Undecided)?)?;
        if matches!(&status, Status::Running(live) if live.protocol < 2) {
            sandbox.check_daemon_can_follow(&record)?;
        }
        if boots {
            home.mention_exceptions_to_strict(&home.plan(&record)?, None);
            check_memory(record.memory)?;
        }
        let mut chores = Chores::default();
        if is_stopped {
            chores.registries =
                Registries::adopt(home, record.provider)?.then_some(record.provider);
            home.fetch_blocklists(&record)?;
            for name in home.make_room()? {
                home.notice(format_args!(
                    "memory is short, so the idle sandbox {name} is saved to disk"
                ));
            }
        }
        let Awake { lease, mut launched, first } = sandbox.wake_or_launch(&self)?;
        if is_stopped
            && launched.is_none()
            && let Status::Running(Live { boot: Some(boot), closed_ports, .. }) =
                sandbox.status()?
        {
            launched = Some(Launched { boot, closed_ports: closed_ports.into_values().collect() });
        }
        if let Some(launched) = &launched {
            self.announce(launched, &record)?;
            let is_last = home.hosting.as_ref().is_some_and(|it| it.is_for_one);
            chores.templates =
                (launched.boot.missed_a_template && !is_last).then(|| record.clone());
            chores.standby = self.wish(&record);
        }
        let chores = chores.schedule(home);
        if !boots && sandbox.narrow()? {
            return self.run();
        }
        sandbox.refresh_git(&record)?;
        sandbox.run_hooks(&record)?;
        let is_pristine = self.is_new && !record.has_hooks();
        Ok(Up { sandbox: sandbox.clone(), record, is_pristine, first, lease, chores })
    }

    fn announce(&self, launched: &Launched, record: &Record) -> Result<(), Error> {
        let home = self.sandbox.home();
        launched.boot.notice.iter().flat_map(|text| text.lines()).for_each(|it| home.notice(it));
        for why in &launched.closed_ports {
            home.notice(format_args!("a forward is closed: {why}"));
        }
        if record.isolated && launched.boot.start == clawk_vmm::Start::Resumed {
            self.sandbox.refresh_briefing(record)?;
        }
        Ok(())
    }

    fn is_for_agents(&self, record: &Record) -> bool {
        matches!(self.purpose, Purpose::Agent) || !record.ephemeral
    }

    /// The standby that would do for this start, and so for the next one like it. An isolated
    /// sandbox's copy cannot be made in advance.
    fn wish(&self, record: &Record) -> Option<Wish> {
        let term = self.standby.filter(|_| self.is_new && !self.is_cold && !record.isolated)?;
        let mut wish = Wish::new(self.sandbox, record, self.is_for_agents(record), term);
        if let Purpose::Command(program, _) = self.purpose {
            wish.program = program.clone();
        }
        Some(wish)
    }
}

impl Preparation for Start<'_> {
    fn is_cold(&self) -> bool {
        self.is_cold
    }

    fn provider(&self, record: &Record) -> Result<Provider, Error> {
        self.sandbox.home().select_provider(record.provider)
    }

    fn claim(&self, record: &Record) -> Option<Claim> {
        self.wish(record)?.claim(self.sandbox)
    }

    fn inputs(&self, record: &Record) -> Result<BootInputs, Error> {
        let mut inputs = self.sandbox.boot_inputs(record, self.is_for_agents(record))?;
        let home = self.sandbox.home();
        inputs.files.extend(copied_files(home, record)?);
        unusable_variables(home.caller()).iter().for_each(|problem| home.notice(problem));
        Ok(inputs)
    }

    /// Hooks come before the command, and so does what a guest that resumes has missed. A command
    /// that cannot be described fails in the usual way, after the boot.
    fn first_command(&self, record: &Record) -> Option<FirstCommand> {
        let Purpose::Command(_, describe) = self.purpose else { return None };
        let resumes = self.sandbox.folder().join(SNAPSHOT).exists();
        (!record.has_hooks() && !resumes).then(|| describe(self.sandbox, record).ok())?
    }
}

/// A guest's memory is committed as it is used, but its kernel writes 64 bytes for each 4 KiB page
/// as it boots. A size for which even that has no room would boot for ever, or starve the host.
pub(super) fn check_memory(size: ByteSize) -> Result<(), Error> {
    let Some(available) = sys::available_memory() else { return Ok(()) };
    let most = ByteSize::gib(u32::try_from(64 * (available >> 30).max(1)).unwrap_or(u32::MAX));
    if size <= most {
        return Ok(());
    }
    let message = format!("this host has too little free memory to boot a guest with {size}");
    Err(Error::new(Code::LimitExceeded, message)
        .hint(format!("pass a `--memory` well below {most}")))
}
