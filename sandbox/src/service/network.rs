//! What a sandbox may reach, and what it was refused.

use clawk_api::{
    ChangedRules, Code, Denial, Denials, Error, NetworkRules, RuleChange, SandboxEvent,
};
use clawk_vmm::Rule;

use super::policies::describe_tier;
use super::settings::parse_rules;
use super::{json_name, texts, timestamp};
use crate::policy::Plan;
use crate::store::{Denied, Home, Rules, Sandbox, Stored};

const MAX_NAMED: usize = 5;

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
        let mut plans =
            self.list()?.into_iter().filter_map(|it| self.plan(&it.record().ok()?).ok());
        if let Some(plan) = plans.find(|plan| plan.strict.is_some()) {
            self.mention_exceptions_to_strict(&plan, Some(&rules));
        }
        for sandbox in self.list()?.iter().filter(|it| it.require_current_daemon().is_err()) {
            self.notice(format_args!(
                "an older clawk has started {0}, so this holds there after `clawk down {0}`",
                sandbox.name()
            ));
        }
        super::combine(self.reload_all()?).map(|()| texts(&rules))
    }

    /// Tells of the rules that let anything out of a strict sandbox: of all, or of those `among` some.
    pub(super) fn mention_exceptions_to_strict(&self, plan: &Plan, among: Option<&[Rule]>) {
        let writing = plan.exceptions_to_strict().filter(|rule| !rule.only_reads());
        let mut rules: Vec<_> = writing
            .filter(|it| among.is_none_or(|among| among.contains(it)))
            .map(Rule::to_string)
            .collect();
        if rules.len() > MAX_NAMED {
            rules[MAX_NAMED] = format!("and {} more", rules.len() - MAX_NAMED);
            rules.truncate(MAX_NAMED + 1);
        }
        if !rules.is_empty() {
            self.notice(format_args!(
                "strict does not check what these rules let out: {}; one such as 'HOST GET,HEAD /**' only reads",
                rules.join(", ")
            ));
        }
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
        self.note_rules(change, &rules);
        self.home().mention_exceptions_to_strict(&self.home().plan(&self.record()?)?, Some(&rules));
        let (name, rules) = (self.name(), texts(&rules));
        if matches!(change, RuleChange::Allow) && rules.iter().any(|rule| rule == name.as_str()) {
            self.home().notice(format_args!(
                "{name} was read as a host; to name the sandbox, run `clawk network allow {name} HOST`"
            ));
        }
        Ok(ChangedRules { sandbox: name.clone(), rules })
    }

    pub(super) fn note_rules<'a>(
        &self,
        change: RuleChange,
        rules: impl IntoIterator<Item = &'a Rule>,
    ) {
        rules
            .into_iter()
            .for_each(|rule| self.note(SandboxEvent::Rule { change, rule: rule.to_string() }));
    }

    pub(super) fn describe_rules(&self) -> Result<NetworkRules, Error> {
        let record = self.record()?;
        let plan = self.home().plan(&record)?;
        Ok(NetworkRules {
            sandbox: self.name().clone(),
            allow: texts(record.network.allowed()),
            block: texts(record.network.blocked()),
            layers: plan
                .fence
                .iter()
                .map(super::fence::describe)
                .chain(plan.written().map(describe_tier))
                .collect(),
            dns_open: plan.dns_open,
            strict: plan.strict.is_some(),
        })
    }

    pub(super) fn describe_denials(&self) -> Result<Denials, Error> {
        let describe =
            |Denied { host, port, protocol, count, last, rule, cause, request }| Denial {
                host,
                port,
                protocol,
                count,
                last_seen: timestamp(last),
                rule,
                cause: json_name(cause),
                reason: request.as_ref().map_or(cause.to_string(), |it| it.reason.clone()),
                allow_with: request
                    .as_ref()
                    .and_then(|it| it.allow_with.clone().filter(|_| !it.is_for_content)),
                request: request.map(|it| it.line),
            };
        let denials = self.denials()?.into_iter().map(describe).collect();
        Ok(Denials { sandbox: self.name().clone(), denials })
    }
}
