//! Destroying a sandbox on a remote. Its work is fetched first, so it can be accepted for a week.

use clawk_api::{
    Answer, Call, Code, Destroyed, Error, Question, Result, SandboxInfo, Service, Stopped, Target,
};
use clawk_sandbox::transfer::Owned;

use super::Router;
use super::far::{CallMode, RemoteSandbox};
use crate::protocol::Request;

impl Router {
    pub(super) fn destroy_anywhere(
        &self,
        call: &Call,
        target: Target<'_>,
        force: bool,
    ) -> Result<Option<Destroyed>> {
        let local = &self.0.local;
        if self.is_all_local() {
            return local.destroy(call, target, force);
        }
        let Some(owned) = self.find(call, target)? else {
            let destroyed = match self.locate_now(call, target) {
                Ok(None) => return local.destroy(call, target, force),
                Ok(Some(far)) => far.destroy_unowned(call).map(Some),
                Err(error) => Err(error),
            };
            return destroyed.or_else(|it| {
                if force && it.code == Code::NoSuchSandbox { Ok(None) } else { Err(it) }
            });
        };
        let name = owned.name();
        let locks = self.locks(name);
        let _lock = locks.exclusive(call)?;
        let mut warnings = Vec::new();
        let mut or_warn = |outcome: Result<()>, consequence: &str| match outcome {
            Err(error) if force => {
                warnings.push(format!("{consequence}: {}", error.message));
                Ok(())
            }
            Err(error) => {
                Err(Error::new(error.code, format!("{name} is not destroyed: {}", error.message))
                    .hint(format!(
                        "`clawk destroy --force {name}` goes ahead, though then {consequence}"
                    )))
            }
            Ok(()) => Ok(()),
        };
        let _ = owned.tidy(false);
        if let Some(remote) = owned.location().remote {
            let far = self
                .far_of(&owned)
                .map(|far| far.map(|far| RemoteSandbox { is_locked: true, ..far }));
            let with_far = |work: &dyn Fn(&RemoteSandbox) -> Result<()>| {
                far.clone()?.iter().try_for_each(work)
            };
            or_warn(with_far(&|far| far.fetch_last(call, &owned)), "its newest work is lost")?;
            let stamp = owned.settings().ok().map(|it| it.stamp());
            let discarded = with_far(&|far| far.discard(call, stamp.as_deref(), true));
            or_warn(
                discarded,
                &format!("it stays there until `clawk --on {remote} destroy {name}`"),
            )?;
        }
        or_warn(
            self.remove_leftovers(call, &owned, None),
            "a remote keeps what a move has left there",
        )?;
        let lost_conversations =
            self.far_of(&owned).ok().flatten().is_some_and(|far| far.site.cluster().is_some())
                && owned.settings().is_ok_and(|it| it.has_run_agents());
        let mut destroyed = local.destroy(call, Some(name), force)?;
        locks.remove();
        warnings.extend(
            lost_conversations.then(|| "its conversations are gone with its volume".into()),
        );
        destroyed.iter_mut().for_each(|it| it.warnings.append(&mut warnings));
        Ok(destroyed)
    }
}

impl RemoteSandbox {
    /// Nothing is lost with one that the remote no longer has, or never had.
    fn fetch_last(&self, call: &Call, owned: &Owned) -> Result<()> {
        if owned.location().is_undelivered || owned.settings()?.trees() == 0 {
            return Ok(());
        }
        match self.ask::<Stopped>(call, Request::Down) {
            Err(Error { code: Code::NotFound, .. }) => Ok(()),
            outcome => outcome.and_then(|_| self.pull_work(call, CallMode::Wakes, owned)),
        }
    }

    fn destroy_unowned(&self, call: &Call) -> Result<Destroyed> {
        let Self { name, site, .. } = self;
        let info = match site.cluster() {
            Some(cluster) => cluster.entries(Some(name))?.pop().map(|entry| entry.info),
            None => self.look(call, Request::Status { brief: true })?,
        };
        let info: SandboxInfo = info.ok_or_else(|| Error::no_such_sandbox(name))?;
        let question = format!(
            "{name} was not made from this machine, so its work cannot be fetched. Destroy it?"
        );
        if !info.no_workspace && call.ask(Question::Confirm(question)) == Some(Answer::No) {
            return Err(Error::new(Code::Declined, "nothing was destroyed"));
        }
        self.discard(call, None, false)?;
        Ok(Destroyed { sandbox: name.clone(), was_ticket: false, warnings: Vec::new() })
    }
}
