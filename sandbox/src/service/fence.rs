//! Narrowing a sandbox's network for a client.

use std::net::Ipv4Addr;

use clawk_api::{Code, Error, Fence, Layer};
use clawk_vmm::{Policy, Rule};

use super::settings::parse_rules;
use super::texts;
use crate::policy::{Compiler, Plan};
use crate::store::Sandbox;

impl Sandbox {
    pub(super) fn set_fence(&self, fence: &Fence) -> Result<(), Error> {
        let (allow, deny) = (parse_rules(&fence.allow)?, parse_rules(&fence.deny)?);
        if let Some(rule) = allow.iter().chain(&deny).find(|it| it.is_for_requests()) {
            return Err(Error::new(Code::InvalidArgument, format!("'{rule}' is no host or range")));
        }
        if !allow.is_empty() {
            let plan = Plan { fence: None, ..self.home().plan(&self.record()?)? };
            let policy = Compiler::default().compile(&plan)?;
            let rules = plan.tiers.iter().flat_map(|tier| &tier.allow);
            let ports: Vec<_> = rules.filter_map(Rule::port).chain([443]).collect();
            if let Some(rule) = allow.iter().find(|it| !is_open(&policy, it, &ports)) {
                let message = format!("{rule} is more than the server lets its sandboxes reach");
                return Err(Error::new(Code::Forbidden, message)
                    .hint(format!("its owner can start it with `--allow '{rule}'`")));
            }
        }
        let new = (*fence != Fence::default()).then_some(Fence {
            allow,
            deny,
            denies_rest: fence.denies_rest,
        });
        self.edit(|record| {
            record.fence = new;
            Ok(())
        })
    }
}

/// Whether `policy` allows samples of `rule`, on its port or else on one of `ports`. This is for the
/// client's information: a fence cannot open anything.
fn is_open(policy: &Policy, rule: &Rule, ports: &[u16]) -> bool {
    let text = rule.to_string();
    let host = text.split(':').next().unwrap_or_default();
    let range = host.split_once('/').and_then(|(base, prefix)| {
        let rest = u32::MAX.checked_shr(prefix.parse().ok()?).unwrap_or(0);
        Some([
            base.into(),
            Ipv4Addr::from_bits(base.parse::<Ipv4Addr>().ok()?.to_bits() | rest).to_string(),
        ])
    });
    let samples = range.map_or_else(|| vec![host.replace('*', "any-subdomain")], Vec::from);
    let allows = |port: &u16| samples.iter().all(|it| policy.allows(it, *port));
    rule.port().map_or_else(|| ports.iter().any(allows), |port| allows(&port))
}

pub(super) fn describe(Fence { allow, deny, denies_rest }: &Fence<Rule>) -> Layer {
    let rest = denies_rest.then(|| "everything else".into());
    Layer {
        origin: "its client, within the rules below".into(),
        allow: texts(allow),
        deny: texts(deny).into_iter().chain(rest).collect(),
        sources: Vec::new(),
    }
}
