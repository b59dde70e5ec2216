//! Pausing and hibernating, by the user's wish or to make room.

use std::time::Duration;

use clawk_api::{Code, Error, SandboxName, StopReason};
use clawk_vmm::ByteSize;

use crate::client::Request;
use crate::error::daemon_error;
use crate::store::{Home, Sandbox, Status};
use crate::sys;

/// The host's memory counts as short below this, unless `CLAWK_HOST_RESERVE_MIB` says otherwise.
const RESERVE: ByteSize = ByteSize::gib(1);

impl Sandbox {
    /// Freezes the guest in memory, until the next `up`.
    pub fn pause(&self) -> Result<(), Error> {
        if self.status()?.is_hibernating() {
            return Err(self.not_running());
        }
        self.tell(&Request::Pause)
    }

    /// Saves the guest to disk and frees its memory, until the next `up` or a
    /// connection to a forwarded port.
    pub fn hibernate(&self) -> Result<(), Error> {
        self.tell(&Request::Hibernate(StopReason::Snapshot))
    }

    /// Gives the running guest the shares that its record now has.
    pub fn replace_worker(&self) -> Result<(), Error> {
        self.tell(&Request::ReplaceWorker)
    }

    /// There is no timeout, since a guest's memory takes as long to write as the disk needs.
    fn tell(&self, request: &Request) -> Result<(), Error> {
        let answer = self
            .connect(request)?
            .map(|keeper| self.unless_gone(keeper.receive::<Result<(), String>>()));
        answer.transpose()?.flatten().ok_or_else(|| self.not_running())?.map_err(daemon_error)
    }

    /// For what only a sandbox on this machine can do.
    pub(crate) fn is_elsewhere(&self, remote: &str) -> Error {
        let name = self.name();
        Error::new(Code::Unsupported, format!("{name} runs on {remote}, where that cannot be done"))
            .hint(format!("`clawk move {name} --to local` brings it here"))
    }

    pub fn not_running(&self) -> Error {
        let name = self.name();
        Error::new(Code::NotRunning, format!("{name} is not running"))
            .hint(format!("`clawk up {name}` starts it"))
    }
}

impl Home {
    /// The host's memory is short while less than this is available.
    pub(crate) fn memory_reserve(&self) -> Result<u64, Error> {
        let Some(text) = self.caller().text("CLAWK_HOST_RESERVE_MIB") else {
            return Ok(RESERVE.bytes());
        };
        text.parse::<u32>().map(|mib| u64::from(mib) << 20).map_err(|_| {
            Error::new(Code::InvalidArgument, format!("CLAWK_HOST_RESERVE_MIB is {text:?}"))
                .hint("set it to a number of MiB")
        })
    }

    /// While the host is short of memory, drops the standby, and then hibernates the sandbox that
    /// has been idle for longest. Returns their names. When none is left, a new sandbox starts
    /// regardless.
    pub fn make_room(&self) -> Result<Vec<SandboxName>, Error> {
        let reserve = self.memory_reserve()?;
        let is_short = || sys::has_less_memory_than(reserve);
        if !is_short() {
            return Ok(Vec::new());
        }
        self.drop_standbys();
        let idle_for = |sandbox: &Sandbox| match sandbox.status() {
            Ok(Status::Running(live)) => live.idle_for,
            _ => None,
        };
        let mut idle: Vec<(Duration, Sandbox)> = self
            .list()?
            .into_iter()
            .filter_map(|sandbox| Some((idle_for(&sandbox)?, sandbox)))
            .collect();
        idle.sort_by_key(|&(idle_for, _)| std::cmp::Reverse(idle_for));
        let candidates = idle.into_iter().map(|(_, sandbox)| sandbox).take_while(|_| is_short());
        let asleep = candidates
            .filter(|sandbox| sandbox.tell(&Request::Hibernate(StopReason::LowMemory)).is_ok());
        Ok(asleep.map(|sandbox| sandbox.name().clone()).collect())
    }
}
