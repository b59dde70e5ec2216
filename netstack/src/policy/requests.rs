//! Judging by the rules that have methods and a path.

use clawk_scope::{Reading, Scope};

use super::rule::Pattern;
use super::{Layer, Policy, Rule, Verdict};
use crate::address::HOST_NAME;
use crate::name::Name;

/// ssh is no HTTP, so a request rule covers its port only by naming it.
const SSH_PORT: u16 = 22;

/// What a policy says of one reading of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// It may go out.
    Allow,
    /// A [guarded](Layer::guarded) layer allows it.
    AllowIfHarmless,
    /// This rule denies it.
    Deny(Rule),
    /// No rule mentions it.
    Unlisted,
}

#[derive(Clone)]
pub(super) struct RequestRule {
    pub(super) rule: Rule,
    pub(super) is_deny: bool,
}

/// What a policy says of a TCP connection to a name.
pub(crate) struct Access {
    /// Of the requests that no request rule mentions.
    whole: Verdict,
    /// A request rule that comes before that, and allows something.
    opening: Option<Rule>,
    /// Some request could be refused though `whole` allows it.
    is_limited: bool,
}

impl Access {
    pub(crate) fn verdict(self) -> Verdict {
        self.opening.map_or(self.whole, Verdict::Allow)
    }

    /// Whether each request on the connection must be judged.
    pub(crate) fn needs_inspection(&self) -> bool {
        self.is_limited || self.opening.is_some() && !matches!(self.whole, Verdict::Allow(_))
    }
}

impl Rule {
    /// A longer name is more specific.
    fn labels(&self) -> usize {
        self.name().map_or(0, |name| name.split('.').count())
    }
}

impl RequestRule {
    fn is_for(&self, name: &Name, port: u16) -> bool {
        let is_below = |parent: &Name| name.suffixes().skip(1).any(|it| it == parent.as_str());
        let has_name = match &self.rule.pattern {
            Pattern::Name(own) => own == name || self.is_deny && is_below(own),
            Pattern::Subdomains(own) => {
                is_below(own) && (self.is_deny || name.as_str() != HOST_NAME)
            }
            Pattern::Range(_) => false,
        };
        has_name && self.rule.port.map_or(port != SSH_PORT, |own| own == port)
    }

    fn matches(&self, reading: &Reading) -> bool {
        let test = if self.is_deny { Scope::denies } else { Scope::allows };
        self.rule.scope.as_ref().is_some_and(|scope| test(scope, reading))
    }

    fn is_exception_to(&self, deny: &Self) -> bool {
        let (Some(own), Some(other)) = (&self.rule.scope, &deny.rule.scope) else { return false };
        let is_narrower = !other.is_within(own) || self.rule.labels() > deny.rule.labels();
        own.is_within(other) && self.rule.labels() >= deny.rule.labels() && is_narrower
    }
}

impl Layer {
    /// Those that come before `whole`, which is this layer's word on the whole host.
    fn request_rules(&self, name: &Name, port: u16, whole: Option<&Verdict>) -> Vec<&RequestRule> {
        let counts = |it: &&RequestRule| match whole {
            Some(Verdict::Deny(rule)) => it.is_deny || it.rule.labels() >= rule.labels(),
            _ => true,
        };
        self.requests.iter().filter(|it| it.is_for(name, port)).filter(counts).collect()
    }

    fn judge_request(&self, name: &Name, port: u16, reading: &Reading) -> Option<Ruling> {
        if let Some(veto) = &self.veto {
            let ruling = veto.judge_reading(name, port, reading);
            return Some(ruling).filter(|ruling| matches!(ruling, Ruling::Deny(_)));
        }
        let whole = self.judge_name(name, Some(port));
        let rules = self.request_rules(name, port, whole.as_ref());
        let (denies, allows): (Vec<_>, Vec<_>) =
            rules.into_iter().filter(|it| it.matches(reading)).partition(|it| it.is_deny);
        let holds = |deny: &&RequestRule| !allows.iter().any(|it| it.is_exception_to(deny));
        match (denies.into_iter().find(holds), whole) {
            (Some(deny), _) => Some(Ruling::Deny(deny.rule.clone())),
            _ if !allows.is_empty() && self.is_guarded => Some(Ruling::AllowIfHarmless),
            _ if !allows.is_empty() => Some(Ruling::Allow),
            (_, Some(Verdict::Allow(_))) => Some(Ruling::Allow),
            (_, Some(Verdict::Deny(rule))) => Some(Ruling::Deny(rule)),
            _ => None,
        }
    }
}

impl Policy {
    /// What the rules say of one reading of a request to this port of a name.
    #[doc(hidden)]
    pub fn judge_request(&self, host: &str, port: u16, reading: &Reading) -> Ruling {
        Name::new(host).map_or(Ruling::Unlisted, |name| self.judge_reading(&name, port, reading))
    }

    /// Whether each request to this port of a name must be judged.
    #[doc(hidden)]
    pub fn inspects(&self, host: &str, port: u16) -> bool {
        Name::new(host).is_ok_and(|name| self.access(&name, port).needs_inspection())
    }

    fn judge_reading(&self, name: &Name, port: u16, reading: &Reading) -> Ruling {
        if self.is_out_of_bounds(|bounds| bounds.judge_name(name, Some(port))) {
            return Ruling::Unlisted;
        }
        let mut layers = self.layers.iter().rev();
        layers.find_map(|it| it.judge_request(name, port, reading)).unwrap_or(Ruling::Unlisted)
    }

    pub(crate) fn access(&self, name: &Name, port: u16) -> Access {
        let mut access = Access { whole: Verdict::Unlisted, opening: None, is_limited: false };
        if self.is_out_of_bounds(|bounds| bounds.judge_name(name, Some(port))) {
            return Access { whole: self.judge_name(name, Some(port)), ..access };
        }
        for layer in self.layers.iter().rev() {
            let whole = match layer.veto.as_ref().map(|veto| veto.access(name, port)) {
                Some(Access { whole: whole @ Verdict::Deny(_), opening: None, .. }) => Some(whole),
                Some(vetoed) => {
                    access.is_limited |=
                        vetoed.is_limited || matches!(vetoed.whole, Verdict::Deny(_));
                    None
                }
                None => layer.judge_name(name, Some(port)),
            };
            for it in layer.request_rules(name, port, whole.as_ref()) {
                access.is_limited |= it.is_deny || layer.is_guarded;
                if !it.is_deny {
                    access.opening.get_or_insert_with(|| it.rule.clone());
                }
            }
            if let Some(whole) = whole {
                return Access { whole, ..access };
            }
        }
        access
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each layer is rules with `;` between them, and `-` before a deny.
    fn policy(layers: &[&str]) -> Policy {
        Policy::new(layers.iter().map(|rules| {
            let mut layer = Layer::default();
            for rule in rules.split(';') {
                match rule.trim().strip_prefix('-') {
                    Some(rule) => layer.deny(rule.parse().unwrap()),
                    None => layer.allow(rule.parse().unwrap()),
                };
            }
            layer
        }))
    }

    /// Also checks that a connection which nobody inspects carries only what is allowed.
    fn passes(policy: &Policy, host: &str, request: &str) -> bool {
        let (method, path) = request.split_once(' ').unwrap();
        let reading = &clawk_scope::readings(method, path, []).unwrap()[0];
        let passes = policy.judge_request(host, 443, reading) == Ruling::Allow;
        assert!(policy.allows(host, 443) || !passes, "{request} has no connection");
        assert!(policy.inspects(host, 443) || policy.allows(host, 443) == passes, "{request}");
        passes
    }

    #[test]
    fn a_deny_holds_unless_an_allow_is_an_exception_to_it_or_in_a_higher_layer() {
        for (layers, yes, no) in [
            (&["a.test GET /v1/**"][..], "GET /v1/a", "POST /v1/a"),
            (&["a.test:443; -a.test DELETE"], "GET /", "DELETE /"),
            (&["a.test /v1/**; -a.test DELETE"], "PUT /v1", "DELETE /v1"),
            (&["a.test GET /open; -a.test /**"], "GET /open", "GET /"),
            (&["a.test GET /open; -a.test"], "GET /open", "GET /"),
            (&["a.test; a.test /b; -a.test /b"], "GET /", "GET /b"),
            (&["a.test; -test POST"], "GET /", "POST /"),
            (&["-a.test DELETE /a", "a.test DELETE"], "DELETE /a", "GET /a"),
            (&["a.test GET /a; a.test PUT", "-a.test GET"], "PUT /a", "GET /a"),
        ] {
            let policy = policy(layers);
            assert!(passes(&policy, "a.test", yes) && !passes(&policy, "a.test", no), "{layers:?}");
        }
        assert!(!passes(&policy(&["*.test GET; -a.test"]), "a.test", "GET /"));
        assert!(!passes(&policy(&["*.internal GET"]), HOST_NAME, "GET /"));
    }

    #[test]
    fn a_veto_keeps_a_higher_layer_from_lifting_a_deny() {
        for namespace in ["-a.test DELETE", "-a.test; a.test GET"] {
            let mut layers = policy(&[namespace, "a.test"]).layers;
            layers.push(Layer::veto(policy(&[namespace])));
            let policy = Policy::new(layers);
            assert!(passes(&policy, "a.test", "GET /") && !passes(&policy, "a.test", "DELETE /"));
        }
    }

    #[test]
    fn only_a_port_with_a_rule_that_matters_is_inspected() {
        let policy = policy(&["*.test; -a.test DELETE; -b.test:443 PUT; c.test GET; d.org GET"]);
        let inspected = |host| [443, 80, 22].map(|port| policy.inspects(host, port));
        assert_eq!(inspected("a.test"), [true, true, false]);
        assert_eq!(inspected("b.test"), [true, false, false]);
        assert_eq!(inspected("c.test"), [false; 3]);
        assert!(policy.allows("d.org", 80) && !policy.allows("d.org", 22));
    }
}
