//! What a sandbox may reach, and what it was refused.

use clawk_api::{
    Answer, ChangedRules, Code, Denial, Denials, Error, NetworkRules, Question, RuleChange,
};
use clawk_vmm::{Decision, Rule};

use super::policies::describe_tier;
use super::settings::parse_rules;
use super::{json_name, texts, timestamp};
use crate::store::{Denied, Home, Rules, Sandbox, Stored};

fn change_all(own: &mut Rules, change: RuleChange, rules: &[Rule]) -> Result<(), Error> {
    for rule in rules {
        match change {
            RuleChange::Allow => own.allow(rule),
            RuleChange::Block => own.block(rule),
            RuleChange::Remove if own.remove(rule) => {}
            RuleChange::Remove => {
                return Err(Error::new(Code::NotFound, format!("you have added no rule {rule}")).hint(
                    "`clawk network list` shows where each comes from, and `clawk network block` overrides any",
                ));
            }
        }
    }
    Ok(())
}

impl Home {
    pub(super) fn change_user_rules(
        &self,
        change: RuleChange,
        rules: &[String],
    ) -> Result<Vec<String>, Error> {
        let rules = parse_rules(rules)?;
        let lock = self.lock()?;
        let mut own = Rules::load(self.path())?.unwrap_or_default();
        change_all(&mut own, change, &rules)?;
        own.store(self.path())?;
        drop(lock);
        self.mention_void_rules(&rules);
        for sandbox in self.list()?.iter().filter(|it| it.require_current_daemon().is_err()) {
            self.notice(format_args!(
                "an older clawk has started {0}, so this holds there after `clawk down {0}`",
                sandbox.name()
            ));
        }
        super::combine(self.reload_all()?).map(|()| texts(&rules))
    }

    pub(super) fn mention_void_rules(&self, rules: &[Rule]) {
        for advice in rules.iter().filter_map(clawk_config::void_rule_advice) {
            self.notice(advice);
        }
        if rules.iter().any(|rule| rule.to_string().starts_with("host.docker.internal")) {
            self.notice("in a sandbox, your own machine is host.clawk.internal");
        }
    }
}

impl Sandbox {
    pub(super) fn change_rules(
        &self,
        change: RuleChange,
        rules: &[String],
    ) -> Result<ChangedRules, Error> {
        let rules = parse_rules(rules)?;
        self.edit(|record| change_all(&mut record.network, change, &rules))?;
        if !matches!(change, RuleChange::Remove) {
            self.home().mention_void_rules(&rules);
        }
        let (name, rules) = (self.name(), texts(&rules));
        if matches!(change, RuleChange::Allow) && rules.iter().any(|rule| rule == name.as_str()) {
            self.home().notice(format_args!(
                "{name} was read as a host; to name the sandbox, run `clawk network allow {name} HOST`"
            ));
        }
        Ok(ChangedRules { sandbox: name.clone(), rules })
    }

    pub(super) fn describe_rules(&self) -> Result<NetworkRules, Error> {
        let record = self.record()?;
        let plan = self.home().plan(&record)?;
        Ok(NetworkRules {
            sandbox: self.name().clone(),
            allow: texts(record.network.allowed()),
            block: texts(record.network.blocked()),
            layers: plan.written().map(describe_tier).collect(),
            dns_open: plan.dns_open,
        })
    }

    pub(super) fn describe_denials(&self) -> Result<Denials, Error> {
        let describe = |Denied { host, port, protocol, count, last, rule, cause }| Denial {
            host,
            port,
            protocol,
            count,
            last_seen: timestamp(last),
            rule,
            cause: json_name(cause),
            reason: cause.to_string(),
        };
        let denials = self.denials()?.into_iter().map(describe).collect();
        Ok(Denials { sandbox: self.name().clone(), denials })
    }

    pub(super) fn ask_about_connections(&self) -> Result<(), Error> {
        let name = self.name();
        let call = &self.home().call;
        let held = self.watch()?.ok_or_else(|| self.not_running())?;
        call.notice(format_args!(
            "connections of {name} that no rule mentions now wait for you; Ctrl-C ends that"
        ));
        // A new rule settles the connections that it matches and that are already queued here.
        let mut settled = None;
        for flow in held {
            let endpoint = format!("{}:{}", flow.host, flow.port);
            if settled.as_ref().is_some_and(|rule| [&flow.host, &endpoint].contains(&rule)) {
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
            settled = matches!(answer, Answer::Always | Answer::Never).then_some(rule);
        }
        call.notice(format_args!("{name} has stopped"));
        Ok(())
    }
}
