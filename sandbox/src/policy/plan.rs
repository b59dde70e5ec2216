//! A sandbox's layers of rules, in their order.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use clawk_api::{Code, Error, Fence};
use clawk_config::RuleSet;
use clawk_guard::Strict;
use clawk_vmm::{Layer, Policy, Rule};
use serde::{Deserialize, Serialize};

use super::{Blocklist, built_in};
use crate::store::{Home, Record, Rules, Stored};

/// Where the rules that are added to one sandbox come from.
const USER: &str = "you";
/// Where the rules for every sandbox come from.
const ALWAYS: &str = "you, always";

/// Every rule of one sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The lowest first. The highest that has an opinion decides.
    pub tiers: Vec<Tier>,
    /// Names that no rule mentions are sent to the resolver too.
    pub dns_open: bool,
    /// What its guarded tier was made from, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strict: Option<Strict>,
    /// It stands above all tiers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence<Rule>>,
}

/// Rules of equal standing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tier {
    /// Where they were written, such as `policy corp`.
    pub origin: String,
    /// What they allow.
    pub allow: Vec<Rule>,
    /// What they deny.
    pub deny: Vec<Rule>,
    /// What lies just beneath them.
    pub blocklists: Vec<Blocklist>,
    /// It repeats a namespace's tier above a `clawk.mod`'s, which must not lift what that denies.
    pub only_denies: bool,
    /// It is the built-in policy `strict`, whose requests are looked into.
    #[serde(default)]
    pub is_guarded: bool,
}

impl Tier {
    fn is_default(&self) -> bool {
        self.origin.strip_prefix("policy ") == Some(RuleSet::DEFAULT)
    }
}

impl Plan {
    /// The tiers as they were written, the strongest first.
    pub fn written(&self) -> impl DoubleEndedIterator<Item = &Tier> {
        self.tiers.iter().rev().filter(|tier| !tier.only_denies)
    }

    /// The same denials, with nothing allowed but what the default policy does. `None` if it does not
    /// use that.
    pub fn reduced_to_default(&self) -> Option<Self> {
        let is_built_in = |tier: &Tier| tier.is_default() || tier.is_guarded;
        let mut plan = self.tiers.iter().any(is_built_in).then(|| self.clone())?;
        plan.tiers.iter_mut().filter(|tier| !is_built_in(tier)).for_each(|tier| tier.allow.clear());
        Some(plan.by_host())
    }

    /// For a VM that has no keeper to read its requests: each that allows some allows its host.
    /// A host of which a rule denies some stays refused.
    pub fn by_host(mut self) -> Self {
        for tier in &mut self.tiers {
            tier.allow.iter_mut().for_each(|rule| *rule = rule.for_whole_host());
            tier.is_guarded = false;
        }
        self
    }

    /// The user's own deny rules for this sandbox.
    pub fn blocks(&self) -> &[Rule] {
        self.tiers.last().filter(|tier| tier.origin == USER).map_or(&[], |tier| &tier.deny)
    }

    /// The names whose connections may have to be decrypted, with their subdomains.
    pub fn inspected_names(&self) -> BTreeSet<String> {
        let rules = self.tiers.iter().flat_map(|tier| tier.allow.iter().chain(&tier.deny));
        rules.filter(|it| it.is_for_requests()).filter_map(Rule::name).map(String::from).collect()
    }

    /// If it is strict, the rules above that policy, which let out whatever they match.
    pub fn exceptions_to_strict(&self) -> impl Iterator<Item = &Rule> {
        let others = self.written().filter(|tier| self.strict.is_some() && !tier.is_guarded);
        others.flat_map(|tier| &tier.allow)
    }

    /// Whether the keeper stands in for the ssh server there.
    pub fn guards_ssh(&self, host: &str, port: u16) -> bool {
        let mut plan = self.clone();
        plan.tiers.iter_mut().for_each(|tier| tier.blocklists.clear());
        self.strict.is_some()
            && Compiler::default().compile(&plan).is_ok_and(|it| it.inspects(host, port))
    }

    pub fn blocklists(&self) -> impl Iterator<Item = &Blocklist> {
        self.written().rev().flat_map(|tier| &tier.blocklists)
    }
}

impl Home {
    /// The policy that `name` means to a sandbox with `record`, or to none in particular.
    pub fn resolve_policy(&self, name: &str, record: Option<&Record>) -> Result<RuleSet, Error> {
        if let Some(stored) = self.policy(name)? {
            return Ok(stored);
        }
        if name == RuleSet::DEFAULT {
            return Ok(RuleSet {
                allow: built_in::default_hosts(self, record)?,
                ..RuleSet::default()
            });
        }
        if self.is_built_in_strict(name, record)? {
            let (allow, deny) = built_in::strict(self, record)?.rules();
            return Ok(RuleSet { allow, deny, ..RuleSet::default() });
        }
        record.and_then(|record| record.policies.get(name).cloned()).ok_or_else(|| {
            Error::new(Code::NotFound, format!("there is no policy named {name}")).hint(
                "`clawk policy list` shows those that exist, and `clawk apply -f FILE` stores one",
            )
        })
    }

    /// A policy of that name that was written before this one was built in keeps its meaning.
    pub fn is_built_in_strict(&self, name: &str, record: Option<&Record>) -> Result<bool, Error> {
        Ok(name == RuleSet::STRICT
            && record.is_none_or(|record| !record.policies.contains_key(name))
            && self.policy(name)?.is_none())
    }

    /// The layers of a sandbox with `record`, as the stored policies and namespaces now stand.
    pub fn plan(&self, record: &Record) -> Result<Plan, Error> {
        let namespace = self.namespace(&record.namespace)?.unwrap_or_default().network;
        let uses = match (&namespace.uses, &record.declared.uses) {
            (None, None) => vec![RuleSet::DEFAULT.into()],
            (lower, upper) => lower.iter().chain(upper).flatten().cloned().collect(),
        };
        let mut walk = Walk {
            home: self,
            record: Some(record),
            plan: Plan::default(),
            path: Vec::new(),
            seen: Vec::new(),
        };
        if record.is_strict {
            walk.push_strict()?;
        }
        uses.iter().try_for_each(|name| walk.enter(name))?;

        let origin = format!("namespace {}", record.namespace);
        let only = |allow: &[Rule], deny: &[Rule]| RuleSet {
            allow: allow.into(),
            deny: deny.into(),
            ..RuleSet::default()
        };
        let always = Rules::load(self.path())?.unwrap_or_default();
        walk.push(ALWAYS, &only(always.allowed(), &[]));
        walk.push(&origin, &namespace);
        walk.push("clawk.mod", &record.declared);
        if !record.declared.allow.is_empty() {
            let veto = walk.plan.tiers.iter().find(|tier| tier.origin == origin).cloned();
            walk.plan.tiers.extend(veto.map(|tier| Tier { only_denies: true, ..tier }));
        }
        walk.push(ALWAYS, &only(&[], always.blocked()));
        walk.push(USER, &only(record.network.allowed(), &[]));
        // A tier of their own, so that a block beats any allow, however specific.
        walk.push(USER, &only(&[], record.network.blocked()));
        Ok(Plan { fence: record.fence.clone(), ..walk.finish() })
    }

    /// The layers of the policy `name`, with those that it uses.
    pub fn plan_of_policy(&self, name: &str, record: Option<&Record>) -> Result<Plan, Error> {
        let mut walk =
            Walk { home: self, record, plan: Plan::default(), path: Vec::new(), seen: Vec::new() };
        walk.enter(name).map(|()| walk.finish())
    }
}

/// Follows `use` chains.
struct Walk<'a> {
    home: &'a Home,
    record: Option<&'a Record>,
    plan: Plan,
    /// The policies that are being entered, the outermost first.
    path: Vec<String>,
    /// A policy that is used twice keeps its first place.
    seen: Vec<String>,
}

impl Walk<'_> {
    fn enter(&mut self, name: &str) -> Result<(), Error> {
        let is_it = |other: &String| other == name;
        if self.path.iter().any(is_it) {
            let circle = self.path.join(" uses ");
            return Err(Error::new(
                Code::InvalidConfig,
                format!("policies use each other in a circle ({circle} uses {name})"),
            )
            .hint("remove one `use`"));
        }
        if self.seen.iter().any(is_it) {
            return Ok(());
        }
        if self.home.is_built_in_strict(name, self.record)? {
            return self.push_strict();
        }
        let policy = self.home.resolve_policy(name, self.record)?;
        self.seen.push(name.into());
        self.path.push(name.into());
        policy.uses.iter().flatten().try_for_each(|used| self.enter(used))?;
        self.path.pop();
        self.push(&format!("policy {name}"), &policy);
        Ok(())
    }

    /// It is the lowest tier wherever it is named, so that every other can deny what it allows.
    fn push_strict(&mut self) -> Result<(), Error> {
        if self.plan.strict.is_none() {
            let strict = built_in::strict(self.home, self.record)?;
            let (allow, deny) = strict.rules();
            let origin = format!("policy {}", RuleSet::STRICT);
            self.plan
                .tiers
                .insert(0, Tier { origin, allow, deny, is_guarded: true, ..Tier::default() });
            self.plan.strict = Some(strict);
        }
        Ok(())
    }

    /// `strict` takes the place of `default`, whoever else names that.
    fn finish(self) -> Plan {
        let mut plan = self.plan;
        if plan.strict.is_some() {
            plan.dns_open = false;
            plan.tiers
                .iter_mut()
                .filter(|tier| tier.is_default())
                .for_each(|tier| tier.allow.clear());
        }
        plan
    }

    fn push(&mut self, origin: &str, rules: &RuleSet) {
        self.plan.dns_open |= rules.dns_open;
        let blocklists: Vec<_> =
            rules.sources.iter().map(|url| Blocklist::new(self.home, url, rules.refresh)).collect();
        if rules.allow.len() + rules.deny.len() + blocklists.len() > 0 {
            self.plan.tiers.push(Tier {
                origin: origin.into(),
                allow: rules.allow.clone(),
                deny: rules.deny.clone(),
                blocklists,
                ..Tier::default()
            });
        }
    }
}

/// Turns plans into policies. It keeps the last one's blocklists, so that adding a rule does not
/// read a million entries again.
#[derive(Default)]
pub(crate) struct Compiler(HashMap<(PathBuf, Option<SystemTime>), Layer>);

impl Compiler {
    pub(crate) fn compile(&mut self, plan: &Plan) -> Result<Policy, Error> {
        let mut layers = Vec::new();
        let mut kept = HashMap::new();
        for tier in &plan.tiers {
            let first = layers.len();
            for list in &tier.blocklists {
                let key = (
                    list.file.clone(),
                    fs::metadata(&list.file).and_then(|file| file.modified()).ok(),
                );
                let known = self.0.get(&key).or(kept.get(&key)).cloned();
                let layer = known.map_or_else(|| list.load().map(|(layer, _)| layer), Ok)?;
                kept.insert(key, layer.clone());
                layers.push(layer);
            }
            let mut layer = if tier.is_guarded { Layer::guarded() } else { Layer::default() };
            tier.allow.iter().cloned().fold(&mut layer, Layer::allow);
            tier.deny.iter().cloned().fold(&mut layer, Layer::deny);
            layers.push(layer);
            if tier.only_denies {
                let veto = Layer::veto(Policy::new(layers.split_off(first)));
                layers.push(veto);
            }
        }
        self.0 = kept;
        let mut bounds = None;
        if let Some(Fence { allow, deny, denies_rest }) = &plan.fence {
            let [mut allowed, mut denied] = [Layer::default(), Layer::default()];
            allow.iter().cloned().fold(&mut allowed, Layer::allow);
            deny.iter().cloned().fold(&mut denied, Layer::deny);
            bounds = denies_rest.then(|| allowed.clone());
            layers.push(Layer::veto(Policy::new([denied, allowed])));
        }
        let policy = Policy::new(layers).dns_open(plan.dns_open).dns_exact(plan.strict.is_some());
        Ok(bounds.into_iter().fold(policy, Policy::within))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{NamedStore, Namespace, Pinned};

    fn rules(uses: &[&str], allow: &[&str], deny: &[&str]) -> RuleSet {
        let parse = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let uses = (!uses.is_empty()).then(|| uses.iter().map(|&name| name.into()).collect());
        RuleSet { uses, allow: parse(allow), deny: parse(deny), ..RuleSet::default() }
    }

    fn setting() -> (tempfile::TempDir, Home, Record) {
        let folder = tempfile::tempdir().unwrap();
        let pinned = Pinned { name: String::new(), id: String::new() };
        let home = Home::for_tests(folder.path());
        (folder, home, Record::new("/src".into(), pinned.clone(), pinned))
    }

    fn origins(home: &Home, record: &Record) -> Vec<String> {
        home.plan(record).unwrap().tiers.into_iter().map(|tier| tier.origin).collect()
    }

    #[test]
    fn layers_come_in_their_order_and_a_use_line_replaces_the_default() {
        let (_folder, home, mut record) = setting();
        assert_eq!(origins(&home, &record), ["policy default"]);

        rules(&[], &["a.test"], &[]).put(&home, "base").unwrap();
        rules(&["base"], &[], &["a.test"]).put(&home, "corp").unwrap();
        let namespace = Namespace { network: rules(&[], &[], &["b.test"]), ..Namespace::default() };
        namespace.put(&home, "default").unwrap();
        record.declared = rules(&["corp", "base"], &["b.test"], &[]);
        record.network.block(&"c.test".parse().unwrap());
        let expected = [
            "policy base",
            "policy corp",
            "namespace default",
            "clawk.mod",
            "namespace default",
            "you",
        ];
        assert_eq!(origins(&home, &record), expected);
    }

    #[test]
    fn a_stored_policy_beats_a_repos_and_a_circle_is_named() {
        let (_folder, home, mut record) = setting();
        record.declared = rules(&["a"], &[], &[]);
        assert!(home.plan(&record).unwrap_err().to_string().contains("no policy named a"));
        record.policies.insert("a".into(), rules(&[], &["repo.test"], &[]));
        rules(&["b"], &[], &[]).put(&home, "a").unwrap();
        rules(&["a"], &[], &[]).put(&home, "b").unwrap();
        assert!(home.plan(&record).unwrap_err().to_string().contains("a uses b uses a"));
    }

    #[test]
    fn the_default_policy_has_no_wildcard() {
        let (_folder, home, _) = setting();
        let allowed = home.resolve_policy(RuleSet::DEFAULT, None).unwrap().allow;
        assert!(allowed.len() > 7 && allowed.iter().all(|rule| !rule.to_string().contains('*')));
    }

    #[test]
    fn strict_takes_the_place_of_default_and_the_flag_means_the_built_in_one() {
        let (_folder, home, mut record) = setting();
        let is_guarded = |record: &Record| {
            let plan = home.plan(record).unwrap();
            let policy = Compiler::default().compile(&plan).unwrap();
            policy.inspects("github.com", 443) && !policy.allows("github.com", 22) && !plan.dns_open
        };
        assert!(!is_guarded(&record));
        record.declared = RuleSet { dns_open: true, ..rules(&["strict", "default"], &[], &[]) };
        assert!(is_guarded(&record));
        record.policies.insert("strict".into(), rules(&[], &["repo.test"], &[]));
        assert!(!is_guarded(&record));
        record.is_strict = true;
        assert!(is_guarded(&record));
        let plan = home.plan(&record).unwrap();
        assert_eq!(Vec::from_iter(plan.exceptions_to_strict()), [&"repo.test".parse().unwrap()]);
    }
}
