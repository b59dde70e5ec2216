//! The coding agents that clawk knows: where each comes from, what it needs, and how it starts.

mod briefing;
mod install;
mod launch;
mod npm;
mod state;

use clawk_api::{Caller, Code, Error, Runner, TOKEN_VARIABLE};

pub(crate) use self::briefing::files as briefing_files;
pub(crate) use self::install::update;
pub(crate) use self::state::{DOWNLOADS, files, shares};
use crate::address::Address;

/// A variable that holds a provider's credential.
pub(crate) struct Key {
    pub(crate) name: &'static str,
    host: &'static str,
    /// The variable with which the user sends its requests to a gateway.
    base_url: Option<&'static str>,
}

const fn anthropic(name: &'static str) -> Key {
    Key { name, host: "api.anthropic.com", base_url: Some("ANTHROPIC_BASE_URL") }
}

const fn openai(name: &'static str) -> Key {
    Key { name, host: "api.openai.com", base_url: Some("OPENAI_BASE_URL") }
}

const CLAUDE_KEYS: [Key; 3] =
    [anthropic(TOKEN_VARIABLE), anthropic("ANTHROPIC_API_KEY"), anthropic("ANTHROPIC_AUTH_TOKEN")];
const CODEX_KEYS: [Key; 2] = [openai("CODEX_API_KEY"), openai("OPENAI_API_KEY")];
const PROVIDER_KEYS: [Key; 5] = [
    anthropic("ANTHROPIC_API_KEY"),
    openai("OPENAI_API_KEY"),
    Key { name: "GEMINI_API_KEY", host: "generativelanguage.googleapis.com", base_url: None },
    Key { name: "OPENROUTER_API_KEY", host: "openrouter.ai", base_url: None },
    Key { name: "OPENCODE_API_KEY", host: "opencode.ai", base_url: None },
];

impl Key {
    /// Where its value may go: to the user's gateway if there is one, else to the provider.
    pub(crate) fn host(&self, caller: &Caller) -> Result<String, Error> {
        let gateway = self.base_url.and_then(|name| Some((name, caller.text(name)?)));
        let Some((variable, url)) = gateway else { return Ok(self.host.into()) };
        // The value is left out of the error, since it may hold a password.
        Address::parse(url).and_then(|address| address.name().map(String::from)).ok_or_else(|| {
            let message = format!(
                "{variable} is not a URL with a host's name, so {} has no host that it may go to",
                self.name
            );
            Error::new(Code::InvalidArgument, message)
                .hint(format!("set {variable} to https://NAME[:PORT][/PATH], or unset it"))
        })
    }
}

pub(crate) fn keys(runner: Runner) -> &'static [Key] {
    match runner {
        Runner::Claude => &CLAUDE_KEYS,
        Runner::Codex => &CODEX_KEYS,
        Runner::Opencode | Runner::Pi => &PROVIDER_KEYS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_to_the_gateway_or_nowhere_once_one_is_set() {
        let host = |url: &str| {
            let variables = [("OPENAI_BASE_URL".into(), url.into())].into();
            CODEX_KEYS[0].host(&Caller { variables, ..Caller::default() }).ok()
        };
        assert_eq!(host("").unwrap(), "api.openai.com");
        assert_eq!(host("HTTPS://me:pw@Gw.test:8443/v1").unwrap(), "gw.test");
        for url in ["https://[::1]/v1", "gw.test/v1", "htps://gw.test"] {
            assert_eq!(host(url), None, "{url}");
        }
    }
}
