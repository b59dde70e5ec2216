//! The values of secrets, and where in a request they may go. Nothing here does I/O.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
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

    /// Puts values in place of the placeholders of the secrets that are for `host` and `path`.
    pub(crate) fn fill(
        &self,
        host: &str,
        path: &str,
        headers: &mut HeaderMap,
    ) -> Result<Filled, Problem> {
        let mut filler =
            Filler { vault: self, host, path, room: MAX_INSERTED, stray: None, has_paths: false };
        let mut echoes = Vec::new();
        for (name, header) in headers.iter_mut() {
            if is_authentication_header(name.as_str()) {
                let given = header.clone();
                filler.fill_header(header)?;
                if std::mem::take(&mut filler.has_paths) {
                    echoes.push((last_word(header), last_word(&given)));
                }
            }
        }
        Ok(Filled { stray: filler.stray, echoes })
    }
}

/// What has become of a request's placeholders.
pub(crate) struct Filled {
    /// Why one was left as it is.
    pub(crate) stray: Option<Problem>,
    /// Each credential of a secret with paths, and what the guest sent in its place.
    pub(crate) echoes: Vec<(Vec<u8>, Vec<u8>)>,
}

fn last_word(header: &HeaderValue) -> Vec<u8> {
    header.as_bytes().trim_ascii().rsplit(|&byte| byte == b' ').next().unwrap_or_default().into()
}

struct Filler<'a> {
    vault: &'a Vault,
    host: &'a str,
    path: &'a str,
    room: usize,
    stray: Option<Problem>,
    /// A secret that was put in has paths.
    has_paths: bool,
}

impl<'a> Filler<'a> {
    fn fill_header(&mut self, header: &mut HeaderValue) -> Result<(), Problem> {
        let mut filled = self.fill_text(&self.without_disguise(header))?;
        if let Some(login) = basic_login(header.as_bytes())
            && let Some(login) = self.fill_text(&login)?
        {
            filled = Some(format!("Basic {}", STANDARD.encode(login)).into_bytes());
        }
        if let Some(Ok(filled)) = filled.map(HeaderValue::try_from) {
            *header = filled;
            // This keeps it out of `Debug`, and out of HTTP/2's compression tables.
            header.set_sensitive(true);
        }
        Ok(())
    }

    /// Drops what stands in front of a login's placeholder, in the header's last word.
    fn without_disguise(&self, header: &HeaderValue) -> Vec<u8> {
        let text = header.as_bytes().trim_ascii();
        let mut logins = self.vault.declared.iter().filter(|(_, secret)| secret.is_login());
        match logins.find(|(placeholder, _)| text.ends_with(placeholder.as_bytes())) {
            Some((placeholder, _)) => {
                [&text[..text.len() - last_word(header).len()], placeholder.as_bytes()].concat()
            }
            None => header.as_bytes().into(),
        }
    }

    /// `None` if nothing changes. It makes one pass, so a value is never searched for placeholders.
    fn fill_text(&mut self, mut text: &[u8]) -> Result<Option<Vec<u8>>, Problem> {
        let mut filled = Vec::new();
        let room = self.room;
        while !text.is_empty() {
            match self.take_placeholder(&mut text)? {
                Some(value) => {
                    self.room = self.room.checked_sub(value.len()).ok_or(Problem::TooLarge)?;
                    filled.extend_from_slice(value.as_bytes());
                }
                None => filled.extend(text.split_off_first()),
            }
        }
        Ok((self.room < room).then_some(filled))
    }

    /// If `text` starts with a placeholder that is for this host, skips it and gives its value.
    fn take_placeholder(&mut self, text: &mut &[u8]) -> Result<Option<&'a str>, Problem> {
        let mut stray = None;
        // One name may be declared twice, for different hosts.
        for (placeholder, secret) in &self.vault.declared {
            let Some(rest) = text.strip_prefix(placeholder.as_bytes()) else { continue };
            if secret.is_for(self.host) && !secret.covers(self.path) {
                stray = Some(Problem::NotForPath(secret.name().into()));
                continue;
            }
            if secret.is_for(self.host) {
                self.has_paths |= secret.has_paths();
                *text = rest;
                let missing = || Problem::MissingValue(secret.name().to_owned());
                return Ok(Some(self.vault.values.get(secret.name()).ok_or_else(missing)?));
            }
            stray = Some(Problem::NotForHost(secret.name().into()));
        }
        self.stray = self.stray.take().or(stray);
        Ok(None)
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
        vault().fill(host, "/", &mut headers).unwrap();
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
