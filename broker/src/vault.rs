//! The values of secrets, and where in a request they may go. Nothing here does I/O.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use clawk_scope::Reading;
use hyper::header::{HeaderMap, HeaderValue};

use crate::{Authority, Error, Problem, Secret};

/// Headers that servers read a credential from, and have no reason to store or send back.
const AUTHENTICATION: [&str; 17] = [
    "authorization",
    "api-key",
    "apikey",
    "circle-token",
    "dd-api-key",
    "dd-application-key",
    "deploy-token",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-jfrog-art-api",
    "x-vault-token",
];
const MAX_VALUE: usize = 16 << 10;
/// Bytes of values in one request, where a short placeholder could be repeated many times.
const MAX_INSERTED: usize = 4 * MAX_VALUE;

/// A shorter value would be found by chance in answers that do not echo it.
const MIN_ECHO: usize = 8;
/// The same for the user in a login, which is an ordinary name unless it is a token.
const MIN_ECHO_OF_USER: usize = 20;

/// Whose credentials a request has in its authentication headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credential {
    /// It has none.
    None,
    /// Each is just the placeholder of a secret that is for this request.
    Own,
    /// Some is anything else.
    Foreign,
}

/// The request that values are wanted for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) host: &'a str,
    pub(crate) path: &'a str,
    /// `None` if they are too many, or no secret needs them.
    pub(crate) readings: Option<&'a [Reading]>,
}

impl Target<'_> {
    /// Why it must not have the value of `secret`, if it must not.
    fn objection(self, secret: &Secret) -> Option<Problem> {
        let problem = if !secret.is_for(self.host) {
            Problem::NotForHost
        } else if !secret.covers(self.path) {
            Problem::NotForPath
        } else if !secret.has_in_scope(self.host, self.readings) {
            Problem::OutOfScope
        } else {
            return None;
        };
        Some(problem(secret.name().into()))
    }
}

/// Whether a placeholder in the header of this name is replaced.
pub fn is_authentication_header(name: &str) -> bool {
    AUTHENTICATION.iter().any(|header| header.eq_ignore_ascii_case(name))
}

#[derive(Default)]
pub(crate) struct Vault {
    /// Each secret, after its placeholder.
    declared: Vec<(String, Secret)>,
    values: HashMap<String, String>,
}

/// Some clients tell the kinds of credentials apart by how they start.
pub(crate) fn placeholder(authority: &Authority, name: &str) -> String {
    let prefix = match name {
        "ANTHROPIC_API_KEY" => "sk-ant-api03-",
        "ANTHROPIC_OAUTH_TOKEN" | "CLAUDE_CODE_OAUTH_TOKEN" => "sk-ant-oat01-",
        "COPILOT_GITHUB_TOKEN" => "github_pat_",
        _ => "",
    };
    format!("{prefix}clawk-placeholder-{}", authority.tag(name))
}

impl Vault {
    pub(crate) fn declare(&mut self, secrets: &[Secret], authority: &Authority) {
        let entry = |secret: &Secret| (placeholder(authority, secret.name()), secret.clone());
        self.declared = secrets.iter().map(entry).collect();
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.declared.iter().map(|(_, secret)| secret)
    }

    pub(crate) fn set_value(&mut self, name: &str, value: Option<&str>) -> Result<(), Error> {
        let refuse = |reason| Err(Error::Value { name: name.to_owned(), reason });
        match value.unwrap_or_default().trim_end_matches(['\r', '\n']) {
            "" => self.values.remove(name),
            value if value.len() > MAX_VALUE => return refuse("it is over 16 KiB"),
            value if value.contains(char::is_control) => {
                return refuse("it holds a line break or another control character");
            }
            value => self.values.insert(name.to_owned(), value.to_owned()),
        };
        Ok(())
    }

    /// Drops what stands in front of a login's placeholder, in the header's last word.
    fn without_disguise(&self, header: &HeaderValue) -> Vec<u8> {
        let text = header.as_bytes().trim_ascii();
        let mut logins = self.declared.iter().filter(|(_, secret)| secret.is_login());
        match logins.find(|(placeholder, _)| text.ends_with(placeholder.as_bytes())) {
            Some((placeholder, _)) => {
                [&text[..text.len() - last_word(header).len()], placeholder.as_bytes()].concat()
            }
            None => header.as_bytes().into(),
        }
    }

    /// The secrets for `target` whose placeholders are in `headers`.
    pub(crate) fn wanted(&self, target: Target<'_>, headers: &HeaderMap) -> Vec<Secret> {
        let own = headers.iter().filter(|(name, _)| is_authentication_header(name.as_str()));
        let texts: Vec<_> =
            own.map(|(_, it)| basic_login(it.as_bytes()).unwrap_or(it.as_bytes().into())).collect();
        let is_wanted = |(placeholder, secret): &&(String, Secret)| {
            target.objection(secret).is_none()
                && texts.iter().any(|it| memchr::memmem::find(it, placeholder.as_bytes()).is_some())
        };
        self.declared.iter().filter(is_wanted).map(|(_, secret)| secret.clone()).collect()
    }

    pub(crate) fn credential_in(&self, target: Target<'_>, headers: &HeaderMap) -> Credential {
        let is_own = |text: &[u8]| {
            let mut all = self.declared.iter();
            all.any(|(own, secret)| own.as_bytes() == text && target.objection(secret).is_none())
        };
        let judge = |header: &HeaderValue| {
            let text = self.without_disguise(header);
            let login = basic_login(&text);
            let mut parts: Vec<_> = match &login {
                Some(login) => login.split(|&byte| byte == b':').collect(),
                None => text.split(|&byte| byte == b' ').collect(),
            };
            let is_scheme = |it: &[u8]| it.eq_ignore_ascii_case(b"bearer") || it == b"token";
            parts.retain(|part| !part.is_empty() && !is_scheme(part));
            match parts.iter().all(|part| is_own(part)) {
                _ if parts.is_empty() => Credential::None,
                true => Credential::Own,
                false => Credential::Foreign,
            }
        };
        // CGI reads an underscore in a name as a hyphen.
        let counts = |name: &str| is_authentication_header(&name.replace('_', "-"));
        let all = headers.iter().filter(|(name, _)| counts(name.as_str()));
        all.map(|(_, header)| judge(header)).max().unwrap_or(Credential::None)
    }

    /// Puts values in place of the placeholders of the secrets that are for `target`.
    pub(crate) fn fill(
        &self,
        target: Target<'_>,
        headers: &mut HeaderMap,
    ) -> Result<Filled, Problem> {
        let mut filler =
            Filler { vault: self, target, room: MAX_INSERTED, filled: Filled::default() };
        for (name, header) in headers.iter_mut() {
            if is_authentication_header(name.as_str()) {
                filler.fill_header(header)?;
            }
        }
        Ok(filler.filled)
    }
}

/// What has become of a request's placeholders.
#[derive(Default)]
pub(crate) struct Filled {
    /// Why one was left as it is.
    pub(crate) stray: Option<Problem>,
    /// Each credential that goes out, and what the guest sent in its place.
    pub(crate) echoes: Vec<(Vec<u8>, Vec<u8>)>,
    /// The names of the secrets that were put in.
    pub(crate) used: Vec<String>,
}

fn last_word(header: &HeaderValue) -> Vec<u8> {
    header.as_bytes().trim_ascii().rsplit(|&byte| byte == b' ').next().unwrap_or_default().into()
}

struct Filler<'a> {
    vault: &'a Vault,
    target: Target<'a>,
    room: usize,
    filled: Filled,
}

impl<'a> Filler<'a> {
    fn fill_header(&mut self, header: &mut HeaderValue) -> Result<(), Problem> {
        let mut filled = self.fill_text(&self.vault.without_disguise(header), MIN_ECHO)?;
        if let Some(login) = basic_login(header.as_bytes()) {
            let end = login.iter().position(|&byte| byte == b':').unwrap_or(login.len());
            let (user, password) = login.split_at(end);
            let new_user = self.fill_text(user, MIN_ECHO_OF_USER)?;
            let new_password = self.fill_text(password, MIN_ECHO)?;
            if new_user.is_some() || new_password.is_some() {
                let login =
                    [new_user.unwrap_or(user.into()), new_password.unwrap_or(password.into())];
                let encoded = STANDARD.encode(login.concat());
                filled = Some(format!("Basic {encoded}").into_bytes());
                if encoded.len() >= MIN_ECHO {
                    self.filled.echoes.insert(0, (encoded.into(), last_word(header)));
                }
            }
        }
        if let Some(Ok(filled)) = filled.map(HeaderValue::try_from) {
            *header = filled;
            // This keeps it out of `Debug`, and out of HTTP/2's compression tables.
            header.set_sensitive(true);
        }
        Ok(())
    }

    /// `None` if nothing changes. It makes one pass, so a value is never searched for placeholders.
    fn fill_text(&mut self, mut text: &[u8], min_echo: usize) -> Result<Option<Vec<u8>>, Problem> {
        let mut filled = Vec::new();
        let room = self.room;
        while !text.is_empty() {
            let Some((placeholder, secret)) = self.take_placeholder(&mut text) else {
                filled.extend(text.split_off_first());
                continue;
            };
            let name = secret.name().to_owned();
            let has_command = secret.is_renewed() && !secret.is_login();
            let missing = if has_command { Problem::NotPrinted } else { Problem::MissingValue };
            let value = self.vault.values.get(&name).ok_or(missing(name.clone()))?;
            self.room = self.room.checked_sub(value.len()).ok_or(Problem::TooLarge)?;
            filled.extend_from_slice(value.as_bytes());
            let echo = (value.clone().into(), placeholder.clone().into());
            if value.len() >= min_echo && !self.filled.echoes.contains(&echo) {
                self.filled.echoes.push(echo);
            }
            if !self.filled.used.contains(&name) {
                self.filled.used.push(name);
            }
        }
        Ok((self.room < room).then_some(filled))
    }

    /// If `text` starts with a placeholder that is for this request, skips it and gives its secret.
    fn take_placeholder(&mut self, text: &mut &[u8]) -> Option<&'a (String, Secret)> {
        let mut stray = None;
        // One name may be declared twice, for different hosts.
        for entry @ (placeholder, secret) in &self.vault.declared {
            let Some(rest) = text.strip_prefix(placeholder.as_bytes()) else { continue };
            stray = self.target.objection(secret);
            if stray.is_none() {
                *text = rest;
                return Some(entry);
            }
        }
        self.filled.stray = self.filled.stray.take().or(stray);
        None
    }
}

/// The `user:password` of the Basic scheme (RFC 7617).
fn basic_login(header: &[u8]) -> Option<Vec<u8>> {
    let (_, encoded) =
        header.split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Basic "))?;
    STANDARD_PAD_INDIFFERENT.decode(encoded.trim_ascii()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `A` is for `a.test` and `B` for `b.test`. The value of `A` is the placeholder of `B`.
    fn vault() -> Vault {
        let secret = |name, host| (format!("<{name}>"), Secret::new(name, [host]).unwrap());
        let declared = vec![secret("A", "a.test"), secret("B", "b.test"), secret("B", "c.test")];
        let values = [("A", "<B>"), ("B", "bee")].map(|(name, value)| (name.into(), value.into()));
        Vault { declared, values: values.into() }
    }

    fn filled(host: &str, header: &str) -> HeaderValue {
        let mut headers = HeaderMap::new();
        headers.insert("authorization", header.parse().unwrap());
        vault().fill(Target { host, path: "/", readings: None }, &mut headers).unwrap();
        headers.remove("authorization").unwrap()
    }

    #[test]
    fn a_value_that_cannot_be_in_a_header_is_refused_unquoted_and_the_old_one_stays() {
        let mut vault = vault();
        for value in ["hush\r\nHost: b.test", "hush\0", &"hush".repeat(MAX_VALUE)] {
            let error = vault.set_value("B", Some(value)).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hush"));
        }
        assert_eq!(vault.values["B"], "bee");
    }

    #[test]
    fn a_credential_is_the_users_own_only_if_nothing_else_comes_with_it() {
        let basic = format!("authorization:Basic {}", STANDARD.encode("key:<A>"));
        for (headers, expected) in [
            ("x-api-key:;accept:key", Credential::None),
            ("authorization:Bearer <A>;x-api-key:", Credential::Own),
            ("authorization:Bearer <B>", Credential::Foreign),
            ("authorization:Bearer key <A>", Credential::Foreign),
            ("x-api-key:key,<A>", Credential::Foreign),
            ("x-api-key:<A>;x_api_key:key", Credential::Foreign),
            (&basic, Credential::Foreign),
        ] {
            let pairs = headers.split(';').filter_map(|it| it.split_once(':'));
            let map = pairs.map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())).collect();
            let target = Target { host: "a.test", path: "/", readings: None };
            assert_eq!(vault().credential_in(target, &map), expected, "{headers}");
        }
    }

    #[test]
    fn a_filled_header_does_not_show_in_debug() {
        assert_eq!(format!("{:?}", filled("b.test", "<B>")), "Sensitive");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_the_hosts_own_placeholders_change(text in "(<A>|<B>|[<>AB :=]){0,12}") {
            let basic = |login: &str| format!("Basic {}", STANDARD.encode(login));
            for (host, from, to) in [("a.test", "<A>", "<B>"), ("c.test", "<B>", "bee")] {
                let expected = text.replace(from, to);
                prop_assert_eq!(filled(host, &basic(&text)), basic(&expected));
                prop_assert_eq!(filled(host, &text), expected);
            }
        }
    }
}
