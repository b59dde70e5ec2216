//! Judging each request by the rules.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use clawk_broker::{Exchange, Filter, Place, Reply, readings_of};
use clawk_netstack::{HOST_NAME, Policy, Rule, Ruling};
use clawk_scope::Reading;
use http::{HeaderMap, HeaderValue};

use crate::git::{self, Push};
use crate::harm::{self, Harm};
use crate::{Refusal, Strict};

/// All that requests are judged by.
#[derive(Default)]
pub struct Rules {
    /// Every layer.
    pub policy: Policy,
    /// What its guarded layer was made from.
    pub strict: Strict,
    /// The user's own deny rules, which no allow overrides.
    pub blocks: Vec<Rule>,
}

/// Whoever runs the guest.
pub trait Owner: Send + Sync {
    /// The rules as they now stand.
    fn rules(&self) -> Arc<Rules>;

    /// Whether there is a user to ask.
    fn is_watched(&self) -> bool;

    /// Whether the user lets the request out all the same. It may wait for them.
    fn lets_out(&self, refusal: &Refusal) -> bool;

    /// Hears of each refusal that holds. It must not wait.
    fn refused(&self, refusal: &Refusal);

    /// The command with which the user adds a rule, up to that rule.
    fn allow_command(&self) -> String;

    /// Hears of each push that a strict guest makes, before the server does.
    fn pushed(&self, place: &Place, path: &str, refs: Vec<String>);

    /// Sends a GET, or a POST of `body`, from the host. Returns the answer if its status is 200.
    fn ask(&self, url: &str, headers: &HeaderMap, body: Option<&str>) -> Option<Vec<u8>>;
}

/// Decides on the requests of one guest.
pub struct Guard {
    pub(crate) owner: Box<dyn Owner>,
    pub(crate) ssh_connections: AtomicUsize,
}

/// What the rules say of a request that they do not refuse.
#[derive(PartialEq)]
pub(crate) enum Passed {
    Freely,
    IfHarmless,
}

impl Rules {
    pub(crate) fn judge(
        &self,
        place: &Place,
        method: &str,
        path: &str,
        readings: &[Reading],
    ) -> Result<Passed, Box<Refusal>> {
        let refusal = |reason: &str| Refusal::new(place, &format!("{method} {path}"), reason);
        let rulings: Vec<_> = readings
            .iter()
            .map(|it| self.policy.judge_request(&place.host, place.port, it))
            .collect();
        let denial = rulings.iter().find_map(|ruling| match ruling {
            Ruling::Deny(rule) => Some(rule.to_string()),
            _ => None,
        });
        let refusal = match denial {
            _ if rulings.is_empty() => {
                return Err(refusal("its path can be read in too many ways").into());
            }
            Some(rule) if self.blocks.iter().any(|it| it.to_string() == rule) => {
                let refusal = refusal(&format!(
                    "the user has blocked `{rule}`, until `clawk network remove`"
                ));
                return Err(Refusal { denied_by: Some(rule), ..refusal }.into());
            }
            Some(rule) => {
                let refusal = refusal(&format!("the rule `{rule}` denies it"));
                Refusal { denied_by: Some(rule), ..refusal }
            }
            None if rulings.first() == Some(&Ruling::Unlisted) => refusal("no rule allows it"),
            None if rulings.contains(&Ruling::Unlisted) => {
                refusal("a server could read it as a request that no rule allows")
            }
            None if rulings.contains(&Ruling::AllowIfHarmless) => return Ok(Passed::IfHarmless),
            None => return Ok(Passed::Freely),
        };
        Err(refusal.with_rule_for(path, readings).into())
    }
}

impl Guard {
    /// A guard that goes by the rules of `owner`.
    pub fn new(owner: impl Owner + 'static) -> Self {
        Self { owner: Box::new(owner), ssh_connections: AtomicUsize::new(0) }
    }

    /// Passes if the user says so. Otherwise it returns what the guest is told.
    pub(crate) fn appeal(&self, refusal: &Refusal) -> Result<(), String> {
        match refusal.can_be_appealed() && self.owner.lets_out(refusal) {
            true => Ok(()),
            false => Err(self.refuse(refusal)),
        }
    }

    pub(crate) fn refuse(&self, refusal: &Refusal) -> String {
        self.owner.refused(refusal);
        let fix = refusal.allow_with.as_ref().map(|rule| {
            let how = match refusal.is_for_content {
                true => "once in `clawk network watch`, or stop checking all such requests with",
                false => "with",
            };
            format!("clawk: the user can allow it {how}: {} '{rule}'\n", self.owner.allow_command())
        });
        format!("clawk: {refusal}\n{}", fix.unwrap_or_default())
    }

    /// What sends requests of our own to the server of `exchange`, with the same credentials. It takes
    /// a target, and for a POST, the body's type and the body.
    pub(crate) fn beside(
        &self,
        exchange: &Exchange,
    ) -> impl Fn(&str, Option<(&'static str, &str)>) -> Option<Vec<u8>> + use<'_> {
        let Place { host, port } = &exchange.place;
        let site = match (host.as_str(), exchange.is_secure) {
            (HOST_NAME, _) => format!("http://localhost:{port}"),
            (_, true) => format!("https://{host}:{port}"),
            (_, false) => format!("http://{host}:{port}"),
        };
        let authentication = exchange.authentication();
        move |target, post| {
            let mut headers = authentication.clone();
            headers.extend(
                post.map(|(kind, _)| (http::header::CONTENT_TYPE, HeaderValue::from_static(kind))),
            );
            self.owner.ask(&format!("{site}{target}"), &headers, post.map(|(_, body)| body))
        }
    }

    /// git shows only the status of a refused POST, but the text of a refused GET. So a push is
    /// refused when it asks for the server's branches, unless the user may yet let it out.
    fn check_start_of_push(&self, rules: &Rules, exchange: &Exchange) -> Result<(), String> {
        let Some(path) = git::push_announced_by(&exchange.head.uri) else { return Ok(()) };
        let readings = clawk_scope::readings("POST", &path, []).unwrap_or_default();
        match rules.judge(&exchange.place, "POST", &path, &readings) {
            Err(refusal) if !(refusal.can_be_appealed() && self.owner.is_watched()) => {
                Err(self.refuse(&refusal))
            }
            _ => Ok(()),
        }
    }
}

impl Filter for Guard {
    fn check(&self, exchange: &mut Exchange) -> Result<(), Reply> {
        let rules = self.owner.rules();
        let place = exchange.place.clone();
        let method = exchange.head.method.to_string();
        let path = exchange.head.uri.path().to_owned();
        let readings = readings_of(&exchange.head).unwrap_or_default();
        let mut push = None;
        let refusal = match rules.judge(&place, &method, &path, &readings) {
            Ok(Passed::Freely) => None,
            Ok(Passed::IfHarmless) => {
                let found = harm::find(self, &rules.strict, exchange, &readings, &mut push);
                found.err().map(|Harm(reason)| {
                    Refusal::for_content(&place, (&method, &path), &readings, &reason)
                })
            }
            Err(refusal) => Some(*refusal),
        };
        let outcome = match refusal {
            Some(refusal) => self.appeal(&refusal),
            None => self.check_start_of_push(&rules, exchange),
        };
        let refs = push.as_ref().map(Push::refs).filter(|refs| !refs.is_empty());
        let Err(text) = outcome else {
            refs.into_iter()
                .for_each(|refs| self.owner.pushed(&place, git::repository(&path), refs));
            return Ok(());
        };
        Err(match push.and_then(|push| push.rejection(&text)) {
            Some(body) => Reply { status: 200, kind: git::PUSH_RESULT, body },
            None => forbidden(exchange, text),
        })
    }

    fn on_other_protocol(&self, place: &Place) {
        let reason = "it carries no HTTP, and its host is limited to some requests";
        self.owner.refused(&Refusal::for_connection(place, "a connection", reason));
    }
}

/// A client of a JSON API shows the `message` or the `error` of an answer, and drops other text.
fn forbidden(exchange: &Exchange, text: String) -> Reply {
    let wants_json = [http::header::ACCEPT, http::header::CONTENT_TYPE].iter().any(|name| {
        exchange
            .head
            .headers
            .get(name)
            .and_then(|it| it.to_str().ok())
            .is_some_and(|it| it.contains("json"))
    });
    if !wants_json {
        return Reply { status: 403, kind: "text/plain", body: text.into() };
    }
    let line = text.trim_end().replace("\nclawk: ", "; ");
    let body = serde_json::json!({ "message": line, "error": line }).to_string().into();
    Reply { status: 403, kind: "application/json", body }
}
