//! Asking the user about connections and requests as the guest makes them.

use clawk_api::{Answer, Error, Question, RuleChange};
use clawk_guard::Refusal;
use clawk_vmm::{Decision, Rule};

use crate::client::Held;
use crate::store::Sandbox;

impl Sandbox {
    pub(super) fn ask_about_connections(&self) -> Result<(), Error> {
        let name = self.name();
        let call = &self.home().call;
        let held = self.watch()?.ok_or_else(|| self.not_running())?;
        call.notice(format_args!(
            "connections of {name} that no rule mentions now wait for you; Ctrl-C ends that"
        ));
        for held in held {
            let flow = match held {
                Held::Connection(flow) => flow,
                Held::Request { id, refusal } => match self.ask_about_request(id, refusal)? {
                    Some(()) => continue,
                    None => return Ok(()),
                },
            };
            let endpoint = format!("{}:{}", flow.host, flow.port);
            if self.own_rule_settles(&[&flow.host, &endpoint])?.is_some() {
                continue;
            }
            let question = Question::Connection { host: flow.host.clone(), port: flow.port };
            let Some(answer) = call.ask(question) else { return Ok(()) };
            let rule = if matches!(answer, Answer::Never) { flow.host } else { endpoint };
            let keep = |change| self.change_rules(change, std::slice::from_ref(&rule));
            let outcome = match answer {
                Answer::Always => keep(RuleChange::Allow).map(|_| "allowed from now on")?,
                Answer::Never => keep(RuleChange::Block).map(|_| "blocked from now on")?,
                Answer::Yes if self.decide(flow.id, Decision::AllowOnce)? => "allowed once",
                Answer::Yes => "no longer waits",
                Answer::No => self.decide(flow.id, Decision::Deny).map(|_| "denied")?,
            };
            call.notice(format_args!("{rule}: {outcome}"));
        }
        call.notice(format_args!("{name} has stopped"));
        Ok(())
    }

    /// Whether one of these `rules` is the user's own allow, or block. An earlier answer may have
    /// settled what was already queued here.
    fn own_rule_settles(&self, rules: &[&String]) -> Result<Option<bool>, Error> {
        let own = self.record()?.network;
        let has = |list: &[Rule]| list.iter().any(|it| rules.contains(&&it.to_string()));
        Ok(if has(own.blocked()) { Some(false) } else { has(own.allowed()).then_some(true) })
    }

    /// `None` if nobody answers.
    fn ask_about_request(&self, id: u64, refusal: Refusal) -> Result<Option<()>, Error> {
        let call = &self.home().call;
        let Refusal { host, request, reason, allow_with, .. } = refusal;
        let rule = allow_with.unwrap_or_default();
        if let Some(may_go) = self.own_rule_settles(&[&rule])? {
            return self.decide_request(id, may_go).map(|_| Some(()));
        }
        let Some(answer) =
            call.ask(Question::Request { host, request, reason, rule: rule.clone() })
        else {
            return Ok(None);
        };
        let may_go = matches!(answer, Answer::Yes | Answer::Always);
        if matches!(answer, Answer::Always | Answer::Never) {
            let change = if may_go { RuleChange::Allow } else { RuleChange::Block };
            self.change_rules(change, std::slice::from_ref(&rule))?;
        }
        let outcome = match (answer, self.decide_request(id, may_go)?) {
            (Answer::Always, _) => "allowed from now on",
            (Answer::Never, _) => "blocked from now on",
            (Answer::Yes, true) => "allowed once",
            (Answer::Yes, false) => "no longer waits",
            (Answer::No, _) => "denied",
        };
        call.notice(format_args!("{rule}: {outcome}"));
        Ok(Some(()))
    }
}
