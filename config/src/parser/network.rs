//! The `network` and `policy` blocks.

use std::net::Ipv6Addr;
use std::time::Duration;

use clawk_scope::{Methods, Scope};
use clawk_vmm::Rule;
use url::Url;

use super::cursor::{Cursor, Parsed, repeated, set_once};
use crate::RuleSet;
use crate::lexer::{Kind, Token};

pub(super) const NETWORK: &[&str] = &["use", "allow", "deny", "dns"];
const POLICY: &[&str] = &["use", "allow", "deny", "source", "refresh"];
/// Each is a layer that every connection is judged by.
const MAX_USES: usize = 64;

pub(super) fn network(cursor: &mut Cursor, rules: &mut RuleSet) -> Parsed {
    cursor.block(|cursor| entry(cursor, rules, "a directive of `network`", NETWORK))
}

pub(super) fn policy(cursor: &mut Cursor) -> Parsed<RuleSet> {
    let mut rules = RuleSet::default();
    cursor.block(|cursor| entry(cursor, &mut rules, "a directive of `policy`", POLICY))?;
    Ok(rules)
}

fn entry(cursor: &mut Cursor, rules: &mut RuleSet, what: &str, choices: &[&str]) -> Parsed {
    if cursor.peek().text.contains('.') {
        return Err(cursor.peek().diagnostic("each host needs an `allow` or a `deny` of its own"));
    }
    let key = cursor.keyword(what, choices)?;
    let is_source = key.text == "source"
        || (key.text == "deny" && cursor.take_if(|next| next.text == "source").is_some());
    match key.text.as_str() {
        _ if is_source => rules.sources.push(source(cursor)?),
        "allow" => rules.allow.extend(rule(cursor)?),
        "deny" => match cursor.take_if(|next| next.text == "*") {
            Some(all) => {
                cursor.warn(&all, "`deny *` has no effect: what is not allowed is refused")
            }
            None => rules.deny.extend(rule(cursor)?),
        },
        "use" => uses(cursor, rules.uses.get_or_insert_default())?,
        "refresh" => set_once(&mut rules.refresh, &key, refresh(cursor)?)?,
        _ => rules.dns_open = cursor.keyword("a mode of `dns`", &["open"]).map(|_| true)?,
    }
    Ok(())
}

fn rule(cursor: &mut Cursor) -> Parsed<Option<Rule>> {
    let prefix = cursor.take_if(|next| next.text == "ip").map_or("", |_| "ip ");
    let token = cursor.path("a host, or `ip` and an address")?;
    if token.text.split('/').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok()) {
        cursor.warn(&token, "this rule has no effect: the guest has no IPv6");
        return Ok(None);
    }
    let rule: Rule =
        format!("{prefix}{}", token.text).parse().map_err(|error| token.diagnostic(error))?;
    // Methods are in capitals, so a misspelt directive is not taken for some.
    let is_methods = |next: &Token| {
        next.kind == Kind::Word
            && (next.text.parse::<Methods>().is_ok()
                || !next.text.contains(|c: char| c.is_lowercase() || c == '.'))
    };
    let scope = scope(cursor, is_methods)?;
    if scope.is_some() && cursor.peek().text.parse::<Methods>().is_ok() {
        return Err(cursor
            .peek()
            .diagnostic("join methods with commas before the path, as in GET,HEAD /v1/**"));
    }
    let rule = match scope {
        Some(scope) => {
            format!("{rule} {scope}").parse().map_err(|error| token.diagnostic(error))?
        }
        None => rule,
    };
    if let Some(advice) = void_rule_advice(&rule) {
        cursor.warn(&token, advice);
    }
    Ok(Some(rule))
}

/// `[METHODS] [PATH]`, after a host.
pub(super) fn scope(
    cursor: &mut Cursor,
    is_methods: impl Fn(&Token) -> bool,
) -> Parsed<Option<Scope>> {
    let methods = cursor.take_if(|next| !is_path(next) && is_methods(next));
    if let Some(token) = &methods {
        token.text.parse::<Methods>().map_err(|error| token.diagnostic(error))?;
    }
    // After methods, whatever has a slash is meant as their path.
    let path = cursor.take_if(|next| is_path(next) || methods.is_some() && next.text.contains('/'));
    let words: Vec<_> = methods.iter().chain(&path).map(|token| token.text.as_str()).collect();
    let last = path.as_ref().or(methods.as_ref());
    last.map(|token| words.join(" ").parse().map_err(|error| token.diagnostic(error))).transpose()
}

pub(super) fn is_path(token: &Token) -> bool {
    token.is_value() && token.text.starts_with('/')
}

/// Says why a rule can match no connection, if it cannot.
pub fn void_rule_advice(rule: &Rule) -> Option<String> {
    let text = rule.is_void().then(|| rule.to_string())?;
    let port = text.split_once(':').map_or("PORT", |(_, port)| port);
    Some(format!(
        "{text} has no effect, since no connection to it leaves the guest; \
         your own machine is host.clawk.internal:{port}"
    ))
}

/// The names end with the line, or at the next directive on it.
fn uses(cursor: &mut Cursor, names: &mut Vec<String>) -> Parsed {
    let is_name = |next: &Token| {
        next.is_value() && !NETWORK.iter().chain(POLICY).any(|&word| word == next.text)
    };
    if !is_name(cursor.peek()) {
        return Err(cursor.peek().is_not("the name of a policy"));
    }
    while is_name(cursor.peek()) {
        let name = super::name(cursor)?;
        if names.contains(&name.text) {
            return Err(repeated(&name));
        }
        if names.len() == MAX_USES {
            return Err(
                name.diagnostic(format_args!("a block can use at most {MAX_USES} policies"))
            );
        }
        names.push(name.text);
    }
    Ok(())
}

fn source(cursor: &mut Cursor) -> Parsed<String> {
    let token = cursor.take();
    match Url::parse(&token.text) {
        Ok(url) if matches!(url.scheme(), "https" | "http") => Ok(token.text),
        _ => Err(token.is_not("the URL of a blocklist, such as \"https://example.com/hosts\"")),
    }
}

fn refresh(cursor: &mut Cursor) -> Parsed<Duration> {
    let token = cursor.take();
    let duration = humantime::parse_duration(&token.text).ok().filter(|time| !time.is_zero());
    duration.ok_or_else(|| token.is_not("a duration, such as 24h"))
}
