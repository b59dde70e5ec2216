//! Named policies, and fetching what rules refer to.

use std::collections::BTreeSet;

use clawk_api::{BlocklistSource, Error, Layer, Policies, PolicyRules, PolicySummary};
use clawk_config::RuleSet;
use clawk_vmm::Provider;

use super::{combine, texts, timestamp};
use crate::policy::{Blocklist, Registries, Tier};
use crate::store::{Home, Record, Sandbox, Status};

pub(super) fn describe_tier(tier: &Tier) -> Layer {
    let source = |list: &Blocklist| BlocklistSource {
        url: list.url.clone(),
        fetched: list.fetched().map(timestamp),
    };
    Layer {
        origin: tier.origin.clone(),
        allow: texts(&tier.allow),
        deny: texts(&tier.deny),
        sources: tier.blocklists.iter().map(source).collect(),
    }
}

impl Home {
    /// The sandbox of the caller's folder may have policies of its own.
    fn nearby_record(&self) -> Option<Record> {
        self.find_target(None).ok()??.record().ok()
    }

    fn policy_names(&self, record: Option<&Record>) -> Result<BTreeSet<String>, Error> {
        let own = record.into_iter().flat_map(|record| record.policies.keys().cloned());
        Ok(self
            .policies()?
            .into_keys()
            .chain(own)
            .chain(RuleSet::BUILT_IN.map(String::from))
            .collect())
    }

    pub(super) fn describe_policies(&self, provider: Provider) -> Result<Policies, Error> {
        Registries::discover(self, provider, false)?;
        let record = self.nearby_record();
        let mut policies = Vec::new();
        for name in self.policy_names(record.as_ref())? {
            let kind = match self.policy(&name)? {
                Some(_) => "stored",
                None if name == RuleSet::DEFAULT => "built-in",
                None if self.is_built_in_strict(&name, record.as_ref())? => "built-in",
                None => "clawk.mod",
            };
            let RuleSet { uses, allow, deny, sources, .. } =
                self.resolve_policy(&name, record.as_ref())?;
            policies.push(PolicySummary {
                name,
                kind: kind.into(),
                uses,
                allow: texts(&allow),
                deny: texts(&deny),
                sources,
            });
        }
        Ok(Policies { policies })
    }

    pub(super) fn describe_policy(
        &self,
        name: &str,
        provider: Provider,
    ) -> Result<PolicyRules, Error> {
        Registries::discover(self, provider, false)?;
        let record = self.nearby_record();
        let policy = self.resolve_policy(name, record.as_ref())?;
        let layers =
            self.plan_of_policy(name, record.as_ref())?.written().map(describe_tier).collect();
        Ok(PolicyRules {
            name: name.into(),
            allow: texts(&policy.allow),
            deny: texts(&policy.deny),
            layers,
        })
    }

    pub(super) fn refresh_policies(
        &self,
        name: Option<&str>,
        provider: Provider,
    ) -> Result<(), Error> {
        let record = self.nearby_record();
        let names = match name {
            Some(name) => [name.into()].into(),
            None => self.policy_names(record.as_ref())?,
        };
        let refresh = |name: &String| self.refresh_policy(name, record.as_ref(), provider).err();
        let mut failures: Vec<_> = names.iter().filter_map(refresh).collect();
        failures.extend(self.reload_all()?);
        combine(failures)
    }

    fn refresh_policy(
        &self,
        name: &str,
        record: Option<&Record>,
        provider: Provider,
    ) -> Result<(), Error> {
        if name == RuleSet::DEFAULT {
            crate::build::ImageHosts::forget(self)?;
            let caveat = if Registries::discover(self, provider, true)?.is_incomplete() {
                "; some index could not be reached, so its download hosts may be missing"
            } else {
                ""
            };
            self.notice(format_args!("asked the package clients for their registries{caveat}"));
        }
        for list in self.plan_of_policy(name, record)?.blocklists() {
            let summary = list.fetch(self)?;
            self.notice(format_args!(
                "{}: {} hosts, {} lines skipped",
                list.url, summary.denied, summary.skipped
            ));
        }
        Ok(())
    }

    /// Gives every running sandbox the rules as they are now stored, and returns the failures.
    pub(super) fn reload_all(&self) -> Result<Vec<Error>, Error> {
        let reload = |sandbox: &Sandbox| match sandbox.status()? {
            Status::Running(_) => {
                let record = sandbox.update_secrets(sandbox.record()?)?;
                self.prepare_network(&record).and_then(|()| sandbox.reload())
            }
            Status::Stopped { .. } => Ok(()),
        };
        let mut failures = Vec::new();
        for sandbox in self.list()? {
            if let Err(mut error) = reload(&sandbox) {
                error.message =
                    format!("{} keeps its old rules: {}", sandbox.name(), error.message);
                failures.push(error);
            }
        }
        Ok(failures)
    }

    /// Fetches what the rules of `record` refer to.
    pub(super) fn prepare_network(&self, record: &Record) -> Result<(), Error> {
        Registries::discover(self, record.provider, false)?;
        self.fetch_blocklists(record)
    }

    pub(super) fn fetch_blocklists(&self, record: &Record) -> Result<(), Error> {
        for list in self.plan(record)?.blocklists().filter(|list| list.is_stale()) {
            match (list.fetch(self), list.fetched()) {
                (Ok(_), _) => {}
                (Err(error), Some(time)) => {
                    self.notice(format_args!("{error}; using the copy of {}", timestamp(time)))
                }
                (Err(error), None) => {
                    return Err(Error::new(error.code, error)
                        .hint("A sandbox does not run without its blocklist; mend or remove the policy's `source`"));
                }
            }
        }
        Ok(())
    }
}
