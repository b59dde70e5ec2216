//! Filtering a settings file. Agents differ in their keys, but agree on how a command, a server and
//! a credential look.

use std::path::Path;

use clawk_broker::{Secret, is_authentication_header};
use serde_json::{Map, Value};

use super::{Reader, scrub};
use crate::agents::gateway::Gateway;
use crate::digest;

const SERVER_LISTS: [&str; 3] = ["mcpServers", "mcp_servers", "mcp"];
const URLS: [&str; 7] =
    ["url", "httpUrl", "serverUrl", "baseUrl", "baseURL", "base_url", "openai_base_url"];
const COMMANDS: [&str; 2] = ["command", "bash"];
/// Beside an address, these hold a key that is sent in a header.
const KEYS: [&str; 4] = ["apiKey", "api_key", "bearer_token", "experimental_bearer_token"];
/// Likewise, by the name of a variable.
const KEY_VARIABLES: [&str; 2] = ["bearer_token_env_var", "env_key"];

/// Where in which file a value is.
#[derive(Clone)]
struct Spot<'a> {
    file: &'a Path,
    keys: Vec<String>,
    /// Its number in the list that the keys lead to.
    entry: Option<usize>,
    /// The server that the settings around it are about.
    server: Option<Gateway>,
}

impl Spot<'_> {
    fn below(&self, key: impl ToString) -> Self {
        let mut spot = Self { entry: None, ..self.clone() };
        spot.keys.push(key.to_string());
        spot
    }

    /// The key that is so many steps up.
    fn key(&self, steps: usize) -> &str {
        self.keys.iter().rev().nth(steps).map_or("", String::as_str)
    }
}

/// The variable in `${NAME}`, `$NAME` or `{env:NAME}`.
fn variable_in(text: &str) -> Option<&str> {
    let braced =
        ["${", "{env:"].iter().find_map(|start| text.strip_prefix(start)?.strip_suffix('}'));
    let is_name =
        |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    braced.or(text.strip_prefix('$')).filter(is_name)
}

impl Reader<'_> {
    pub(super) fn filter(&mut self, file: &Path, settings: &mut Value) {
        if !self.keeps(&Spot { file, keys: Vec::new(), entry: None, server: None }, settings) {
            *settings = Map::new().into();
        }
    }

    /// Makes `value` fit for the guest, and says whether it is.
    fn keeps(&mut self, spot: &Spot<'_>, value: &mut Value) -> bool {
        let outcome = match value {
            Value::Object(object) => self.filter_object(spot, object).map(|()| true),
            Value::Array(_) if spot.keys == ["notify"] => {
                let words = value.as_array_mut().into_iter().flatten();
                self.check_words(words).map(|()| true)
            }
            Value::Array(list) => {
                let mut numbers = 1..;
                list.retain_mut(|entry| {
                    self.keeps(&Spot { entry: numbers.next(), ..spot.clone() }, entry)
                });
                Ok(true)
            }
            Value::String(text) => self.filter_text(spot, text),
            _ => Ok(true),
        };
        outcome.unwrap_or_else(|why| {
            let entry = spot.entry.map(|number| format!("entry {number} of ")).unwrap_or_default();
            self.leave_out(
                format_args!("{entry}{} in {}", spot.keys.join("."), spot.file.display()),
                why,
            );
            false
        })
    }

    fn check_words<'v>(
        &mut self,
        values: impl Iterator<Item = &'v mut Value>,
    ) -> Result<(), String> {
        let mut words = Vec::new();
        for value in values {
            match value {
                Value::String(word) => words.push(word),
                Value::Array(list) => words.extend(list.iter_mut().filter_map(|it| match it {
                    Value::String(word) => Some(word),
                    _ => None,
                })),
                _ => {}
            }
        }
        self.check_command(&mut words)?;
        words.into_iter().for_each(|word| self.move_paths(word));
        Ok(())
    }

    fn filter_object(
        &mut self,
        spot: &Spot<'_>,
        object: &mut Map<String, Value>,
    ) -> Result<(), String> {
        let mut spot = spot.clone();
        let is_mcp = SERVER_LISTS.contains(&spot.key(1));
        // Among permissions, `bash` is a tool's name.
        let runs = is_mcp || object.contains_key("type");
        if runs && COMMANDS.iter().any(|key| object.contains_key(*key)) {
            let is_word = |key: &str| COMMANDS.contains(&key) || key == "args";
            let mut parts: Vec<_> = object.iter_mut().filter(|(key, _)| is_word(key)).collect();
            parts.sort_by_key(|(key, _)| *key == "args");
            self.check_words(parts.into_iter().map(|(_, value)| value))?;
        }
        let is_server = |key: &str| URLS.contains(&key) && (is_mcp || key != "url");
        if let Some((_, Value::String(url))) = object.iter_mut().find(|(key, _)| is_server(key))
            && let Some(server) = Gateway::parse(url)
        {
            if scrub::has_credential(url) {
                return Err("its address holds a credential; put that in a header".into());
            }
            if server.is_on_host && is_mcp {
                return Err("it runs on the host, and could act there for the guest".into());
            }
            url.clone_from(&server.url);
            self.findings.hosts.push(server.rule.clone());
            spot.server = Some(server);
        }
        object.retain(|key, value| self.keeps(&spot.below(key), value));
        Ok(())
    }

    /// `false` says that it reaches the guest in another way.
    fn filter_text(&mut self, spot: &Spot<'_>, text: &mut String) -> Result<bool, String> {
        let (key, parent) = (spot.key(0), spot.key(1));
        let block = &self.runner.block;
        if spot.keys.len() == 2
            && parent == "env"
            && (block.secrets.contains_key(key)
                || block.gateways.values().any(|it| it == key)
                || key == "AWS_REGION")
        {
            self.findings.variables.insert(key.into(), text.clone());
            return Ok(key == "AWS_REGION");
        }
        let is_header = parent.to_ascii_lowercase().ends_with("headers");
        if KEY_VARIABLES.contains(&key) || parent == "env_http_headers" {
            let value = self.home.caller().text(text).map(String::from);
            value.into_iter().try_for_each(|value| self.add_secret(spot, text, value))?;
        } else if (is_header && is_authentication_header(key))
            || (KEYS.contains(&key) && spot.server.is_some())
        {
            self.replace_by_secret(spot, text)?;
        } else if let Some(hosts) = self.record.all_secrets().remove(key) {
            let secret = Secret::new(key, hosts).map_err(|error| error.to_string())?;
            if variable_in(text).is_none() && self.home.caller().variable(key).is_none() {
                self.findings.secrets.push((secret, text.clone()));
            }
            *text = format!("${{{key}}}");
        } else if variable_in(text).is_none() && !text.is_empty() && text.parse::<f64>().is_err() {
            let is_variable = matches!(parent, "env" | "environment" | "set");
            if scrub::is_credential_name(key) && is_variable {
                return Err(format!(
                    "it is a credential; `secrets ( {key} HOST )` in clawk.mod gives it a placeholder"
                ));
            }
            let is_verdict = matches!(text.as_str(), "allow" | "ask" | "deny");
            if (scrub::is_credential_name(key) && !is_verdict) || scrub::has_credential(text) {
                return Err("it looks like a credential".into());
            }
            self.move_paths(text);
            self.add_marketplace(text);
        }
        Ok(true)
    }

    /// The scheme in front of a header's value stays, since the broker fills only the rest.
    fn replace_by_secret(&mut self, spot: &Spot<'_>, text: &mut String) -> Result<(), String> {
        let start = text.trim_end().rfind(' ').map_or(0, |space| space + 1);
        let word = text[start..].trim_end();
        let value = match variable_in(word) {
            Some(name) if self.runner.block.secrets.contains_key(name) => return Ok(()),
            Some(name) => self.home.caller().text(name).ok_or(format!("${name} is not set"))?,
            None if text.starts_with(['!', '{']) => {
                return Err("the host would have to compute it".into());
            }
            None => word,
        };
        let place = format!("{} {}", self.runner.name, spot.keys.join("\0"));
        let name = format!("CLAWK_SETTING_{}", &digest::short(place)[..12]);
        self.add_secret(spot, &name, value.into())?;
        text.replace_range(start.., &format!("${{{name}}}"));
        Ok(())
    }

    fn add_secret(&mut self, spot: &Spot<'_>, name: &str, value: String) -> Result<(), String> {
        let host = spot.server.as_ref().and_then(|server| server.secret_host.as_ref());
        let host = host.ok_or("a credential goes only to an https address with a name")?;
        let secret = Secret::new(name, [host]).map_err(|error| error.to_string())?;
        self.findings.secrets.push((secret, value));
        Ok(())
    }
}
