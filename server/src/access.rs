//! Who may ask: tokens, and the checks that keep other sites' pages out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use axum::http::uri::Authority;
use clawk_api::{Code, Error, Result, SandboxFactory, SandboxName};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac};

use crate::failure::invalid;
use crate::locked;

const MIN_TOKEN: usize = 16;
const MAX_TOKENS: usize = 256;
/// A browser cannot set a WebSocket's headers, so it offers the token as a protocol, in hexadecimal.
const TOKEN_PROTOCOL: &str = "clawk.token.";
const CODE_LIFETIME: Duration = Duration::from_secs(5 * 60);

/// What a token may do. `None` is the owner's, which may do anything.
pub(crate) type Grant = Option<Arc<Limited>>;

/// It has only the sandboxes that it has made, with the settings that the owner has chosen.
pub(crate) struct Limited {
    /// The names of its sandboxes start with this and a hyphen.
    pub(crate) id: String,
    pub(crate) factory: Box<dyn SandboxFactory>,
    pub(crate) max_sandboxes: usize,
}

pub(crate) fn reaches(grant: &Grant, name: &SandboxName) -> bool {
    let is_own =
        |it: &Limited| name.as_str().strip_prefix(&it.id).is_some_and(|rest| rest.starts_with('-'));
    grant.as_deref().is_none_or(is_own)
}

pub(crate) struct Tokens {
    pub(crate) owner: String,
    /// By the hash of the token's hexadecimal form, so that a lookup's time tells nothing of it.
    grants: Mutex<HashMap<String, Grant>>,
    /// Each with its time.
    used_codes: Mutex<BTreeMap<String, u64>>,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn key_of(token_in_hex: &str) -> String {
    hex(digest::digest(&digest::SHA256, token_in_hex.as_bytes()).as_ref())
}

/// The time that it takes tells nothing of either.
pub(crate) fn is_same_secret(one: &[u8], other: &[u8]) -> bool {
    key_of(&hex(one)) == key_of(&hex(other))
}

pub(crate) fn random(bytes: usize) -> Result<String> {
    let mut buffer = vec![0; bytes];
    let filled = SystemRandom::new().fill(&mut buffer);
    filled
        .map(|()| hex(&buffer))
        .map_err(|_| Error::new(Code::HostError, "the host has no random numbers"))
}

/// In seconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn sign(token: &str, text: &str) -> String {
    hex(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), text.as_bytes()).as_ref())
}

/// What the console trades for the owner's `token`, once and within five minutes. Other users can
/// read a browser's command line, so the token itself must not be in its address.
pub fn sign_in_code(token: &str) -> Result<String> {
    let text = format!("{}.{}", now(), random(8)?);
    Ok(format!("{text}.{}", sign(token, &text)))
}

impl Tokens {
    pub(crate) fn new(chosen: Option<String>) -> Result<Self> {
        let owner = chosen.map_or_else(|| random(24).map(|it| format!("clawk_{it}")), Ok)?;
        if owner.len() < MIN_TOKEN || !owner.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid(
                "CLAWK_API_TOKEN is too easy to guess, or cannot be sent in a header",
            )
            .hint(format!("use {MIN_TOKEN} or more ASCII characters with no space, or unset it")));
        }
        let grants = HashMap::from([(key_of(&hex(owner.as_bytes())), None)]).into();
        Ok(Self { owner, grants, used_codes: Mutex::default() })
    }

    pub(crate) fn grant_for(&self, headers: &HeaderMap) -> Result<Grant> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = text(AUTHORIZATION).and_then(|it| it.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let offered = || {
            text(SEC_WEBSOCKET_PROTOCOL)?
                .split(',')
                .find_map(|it| it.trim().strip_prefix(TOKEN_PROTOCOL))
        };
        let token = bearer
            .map(|(_, token)| hex(token.trim().as_bytes()))
            .or_else(|| offered().map(Into::into));
        token.and_then(|token| locked(&self.grants).get(&key_of(&token)).cloned()).ok_or_else(|| {
            Error::new(Code::Unauthorized, "the request has no valid token")
                .hint("send `Authorization: Bearer TOKEN`, with the token that `clawk serve` has printed")
        })
    }

    /// An E2B client's `key` is a token. Older SDKs take only `e2b_` and hexadecimal digits.
    pub(crate) fn grant_for_key(&self, key: Option<&str>) -> Result<Grant> {
        let forms = key.into_iter().flat_map(|it| {
            [hex(it.as_bytes()), it.strip_prefix("e2b_").unwrap_or_default().into()]
        });
        let grants = locked(&self.grants);
        forms.filter_map(|it| grants.get(&key_of(&it))).next().cloned().ok_or_else(|| {
            Error::new(Code::Unauthorized, "the API key is no token of this server")
                .hint("export the E2B_API_KEY that `clawk serve` has printed; it changes with each start, unless CLAWK_API_TOKEN is set")
        })
    }

    /// Hexadecimal digits that depend on `text`, and that only this server can work out.
    pub(crate) fn derive(&self, text: &str) -> String {
        sign(&self.owner, &format!("derive {text}"))
    }

    /// Returns the new token.
    pub(crate) fn add(&self, limited: Limited) -> Result<String> {
        let token = format!("clawk_{}", random(24)?);
        let mut grants = locked(&self.grants);
        if grants.len() > MAX_TOKENS {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("there are {MAX_TOKENS} tokens already"),
            )
            .hint("delete one"));
        }
        grants.insert(key_of(&hex(token.as_bytes())), Some(limited.into()));
        Ok(token)
    }

    /// Says whether it existed.
    pub(crate) fn remove(&self, id: &str) -> bool {
        locked(&self.grants)
            .extract_if(|_, grant| grant.as_ref().is_some_and(|it| it.id == id))
            .count()
            > 0
    }

    /// Whether its token has not been deleted.
    pub(crate) fn is_valid(&self, grant: &Grant) -> bool {
        grant
            .as_ref()
            .is_none_or(|own| locked(&self.grants).values().flatten().any(|it| it.id == own.id))
    }

    pub(crate) fn redeem(&self, code: &str) -> Result<&str> {
        let is_fresh = |time: u64| now().abs_diff(time) <= CODE_LIFETIME.as_secs();
        let redeem = || {
            let (text, signature) = code.rsplit_once('.')?;
            let time = text.split_once('.')?.0.parse().ok().filter(|&time| is_fresh(time))?;
            is_same_secret(signature.as_bytes(), sign(&self.owner, text).as_bytes())
                .then_some(())?;
            let mut used = locked(&self.used_codes);
            used.retain(|_, time| is_fresh(*time));
            used.insert(text.into(), time).is_none().then_some(&*self.owner)
        };
        redeem().ok_or_else(|| {
            Error::new(Code::Unauthorized, "this link has been used, or is too old")
                .hint("run `clawk ui` again")
        })
    }
}

/// A page of another site has its own `Origin`. One whose name has been pointed at this machine has
/// its own `Host`, and with TLS, our certificate is not for that.
pub(crate) fn check_site(headers: &HeaderMap, has_tls: bool) -> Result<()> {
    let host = headers.get(HOST).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let is_loopback = host.parse::<Authority>().is_ok_and(|it| {
        let address = it.host().trim_matches(['[', ']']).parse::<IpAddr>();
        it.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    });
    if !has_tls && !is_loopback {
        return Err(Error::new(
            Code::Forbidden,
            "the request is for another host than this machine's loopback",
        )
        .hint("use the address that `clawk serve` has printed"));
    }
    let own = format!("{}://{host}", if has_tls { "https" } else { "http" });
    match headers
        .get_all(ORIGIN)
        .iter()
        .all(|origin| origin.as_bytes().eq_ignore_ascii_case(own.as_bytes()))
    {
        true => Ok(()),
        false => Err(Error::new(Code::Forbidden, "pages of other sites cannot use this server")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(text: &str) -> HeaderMap {
        let pairs = text.split(';').filter_map(|it| it.split_once('='));
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_our_own_page_and_programs_get_in() {
        for text in ["host=127.0.0.1:80", "host=[::1]:1;origin=http://[::1]:1", "host=localhost:9"]
        {
            assert_eq!(check_site(&headers(text), false), Ok(()), "{text}");
        }
        for text in [
            "",
            "host=rebound.test:80;origin=http://rebound.test:80",
            "host=localhost.evil.test",
            "host=host.clawk.internal:80",
            "host=localhost:80;origin=http://localhost:3000",
            "host=localhost:80;origin=null",
        ] {
            assert!(check_site(&headers(text), false).is_err(), "{text}");
        }
        assert!(check_site(&headers("host=a.test;origin=https://a.test"), true).is_ok());
        assert!(check_site(&headers("host=a.test;origin=http://a.test"), true).is_err());
    }

    #[test]
    fn a_code_works_once_soon_and_for_its_own_server() {
        let tokens = Tokens::new(None).unwrap();
        let code = sign_in_code(&tokens.owner).unwrap();
        assert_eq!(tokens.redeem(&code), Ok(&*tokens.owner));
        let old = format!("1.a.{}", sign(&tokens.owner, "1.a"));
        for code in [code, old, sign_in_code("another").unwrap(), String::new()] {
            assert!(tokens.redeem(&code).is_err(), "{code}");
        }
        assert!(Tokens::new(Some("short".into())).is_err());
    }
}
