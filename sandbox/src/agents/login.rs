//! An agent's login, kept on the host: its tokens, their renewal, and what a guest has instead.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use clawk_api::{Code, Error, Runner};
use clawk_broker::Secret;
use clawk_config::{LoginBlock, TokenBlock};
use clawk_message::{Context, sanitize};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::document;
use crate::digest;
use crate::error::vm_error;
use crate::lock::Locked;
use crate::store::{Home, NamedStore, Stored};

/// What agents call these in their files.
const ACCESS: [&str; 5] = ["accessToken", "access_token", "access", "key", "token"];
const REFRESH: [&str; 3] = ["refreshToken", "refresh_token", "refresh"];
const EXPIRY_IN_MS: [&str; 3] = ["expiresAt", "expires", "expiry_date"];
/// Clients tell the kind of a token by these.
const PREFIXES: [&str; 5] = ["sk-ant-oat01-", "sk-ant-api03-", "gho_", "ghu_", "github_pat_"];
/// The year 2100. A guest that renewed a token itself would fail, and sign out.
const NEVER: u64 = 4_102_444_800;
/// In seconds. A token is renewed this long before it expires.
const MARGIN: u64 = 300;
/// How long a keeper waits after a renewal has failed.
const PAUSE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Login {
    pub signed_in: SystemTime,
    /// In the guest's home.
    pub(super) file: PathBuf,
    /// That file, with `${NAME}` for each token.
    pub(super) for_guest: Value,
    /// By the names of their secrets.
    tokens: BTreeMap<String, Token>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    #[serde(flatten)]
    rules: TokenBlock,
    access: String,
    refresh_token: Option<String>,
    /// In seconds since the Unix epoch, like `renew_at`.
    expires: Option<u64>,
    renew_at: Option<u64>,
}

impl Stored for Login {
    const FILE: &str = "login.json";
    const VERSION: u32 = 1;
    const MODE: u32 = 0o600;

    fn is_precious(&self) -> bool {
        true
    }
}

impl NamedStore for Login {
    const FOLDER: &str = "logins";
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The header and the claims, if `token` is a JWT.
fn jwt(token: &str) -> Option<(&str, Map<String, Value>)> {
    let [header, claims, _] = token.split('.').collect::<Vec<_>>().try_into().ok()?;
    Some((header, serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?))
}

/// A text that a client reads as it would `token`, and that ends in `end`.
fn disguise(token: &str, end: &str) -> String {
    match jwt(token) {
        Some((header, mut claims)) => {
            claims.insert("exp".into(), NEVER.into());
            format!("{header}.{}.{end}", URL_SAFE_NO_PAD.encode(Value::from(claims).to_string()))
        }
        None => {
            format!("{}{end}", PREFIXES.iter().find(|it| token.starts_with(**it)).unwrap_or(&""))
        }
    }
}

impl Token {
    /// Takes the tokens out of one entry of an agent's file. An entry may also be a map from
    /// accounts to tokens, of which the last is taken.
    fn take(entry: &mut Map<String, Value>, rules: &TokenBlock, name: &str) -> Option<Self> {
        let named = ACCESS.iter().find(|key| entry.get(**key).is_some_and(Value::is_string));
        let key = match named {
            Some(key) => key.to_string(),
            None => {
                let (account, value) = entry.iter_mut().next_back()?;
                if let Value::Object(inner) = value {
                    let token = Self::take(inner, rules, name);
                    *entry = Map::from_iter([(account.clone(), value.clone())]);
                    return token;
                }
                let account = account.clone();
                entry.retain(|key, _| *key == account);
                account
            }
        };
        let access = entry.get(&key)?.as_str().filter(|it| !it.is_empty())?.to_owned();
        let refresh_token = REFRESH.iter().find_map(|key| Some(entry.get(*key)?.as_str()?.into()));
        let stated = EXPIRY_IN_MS.iter().find_map(|key| entry.get(*key)?.as_u64());
        let stated = stated.filter(|&time| time > 0).map(|time| time / 1000);
        let expires = stated.or_else(|| jwt(&access)?.1.get("exp")?.as_u64());
        for (field, value) in entry.iter_mut() {
            match value {
                Value::String(text) if *field == key => {
                    *text = disguise(text, &format!("${{{name}}}"))
                }
                Value::String(text)
                    if REFRESH.contains(&field.as_str())
                        || field.to_lowercase().ends_with("token") =>
                {
                    *text = disguise(text, "kept-on-the-host");
                }
                Value::Number(_) if field.to_lowercase().contains("expir") => {
                    *value = (NEVER * 1000).into()
                }
                _ => {}
            }
        }
        let mut token =
            Self { rules: rules.clone(), access, refresh_token, expires: None, renew_at: None };
        token.set_expiry(expires);
        Some(token)
    }

    /// One that lives for less than the margin would otherwise be renewed for every request.
    fn set_expiry(&mut self, expires: Option<u64>) {
        self.expires = expires;
        self.renew_at = expires.map(|time| time - MARGIN.min(time.saturating_sub(now()) / 2));
    }

    fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= now())
    }

    /// RFC 6749, section 6. The providers take JSON.
    fn renew(&mut self) -> Result<(), String> {
        let (Some((url, client)), Some(refresh_token)) = (&self.rules.refresh, &self.refresh_token)
        else {
            return Err("clawk does not know how to renew it".into());
        };
        let request = json!({ "grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": client });
        let (status, text) =
            clawk_image::post_json(url, &request.to_string()).map_err(|it| it.to_string())?;
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        let Some(access) = answer["access_token"].as_str().filter(|_| status == 200) else {
            let code =
                answer["error"].as_str().or(answer["error"]["code"].as_str()).unwrap_or_default();
            return Err(sanitize(format_args!("{url} answered {status} {code:.60}")));
        };
        self.access = access.into();
        self.refresh_token =
            answer["refresh_token"].as_str().map(String::from).or(self.refresh_token.take());
        let stated = answer["expires_in"].as_u64().map(|seconds| now().saturating_add(seconds));
        self.set_expiry(stated.or_else(|| jwt(access)?.1.get("exp")?.as_u64()));
        Ok(())
    }
}

impl Login {
    /// From the file that the agent's own login has written. `None` if that has no token that
    /// `block` names. Any other entry that could hold one stays out of the guest's file.
    pub(crate) fn capture(runner: &Runner, block: &LoginBlock, bytes: &[u8]) -> Option<Self> {
        let Value::Object(mut file) = document::parse(&block.file, bytes).ok()? else {
            return None;
        };
        let mut tokens = BTreeMap::new();
        file.retain(|key, value| {
            let name = format!("CLAWK_LOGIN_{}", &digest::short(format!("{runner} {key}"))[..12]);
            match (block.tokens.get(key), value) {
                (Some(rules), Value::Object(entry)) => Token::take(entry, rules, &name)
                    .map(|token| tokens.insert(name, token))
                    .is_some(),
                (None, Value::String(time)) if key == "last_refresh" => {
                    *time = humantime::format_rfc3339(
                        SystemTime::UNIX_EPOCH + Duration::from_secs(NEVER),
                    )
                    .to_string();
                    true
                }
                (None, _) => key == "auth_mode" || key.to_lowercase().contains("loggedinuser"),
                _ => false,
            }
        });
        let login = Self {
            signed_in: SystemTime::now(),
            file: block.file.clone(),
            for_guest: file.into(),
            tokens,
        };
        (!login.tokens.is_empty()).then_some(login)
    }

    /// Keeps what `earlier` has for other providers.
    pub(crate) fn add_to(mut self, earlier: Option<Self>) -> Self {
        let Some(Self { for_guest: Value::Object(entries), tokens, .. }) = earlier else {
            return self;
        };
        if let Value::Object(own) = &mut self.for_guest {
            entries.into_iter().for_each(|(key, value)| _ = own.entry(key).or_insert(value));
        }
        self.tokens = tokens.into_iter().chain(self.tokens).collect();
        self
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &String> {
        self.tokens.values().flat_map(|token| &token.rules.hosts)
    }

    pub(super) fn secrets(&self) -> Result<Vec<(Secret, Option<String>)>, Error> {
        let secret = |(name, token): (&String, &Token)| {
            let secret = Secret::new(name, &token.rules.hosts).map_err(vm_error)?;
            Ok((secret.as_login(), Some(token.access.clone())))
        };
        self.tokens.iter().map(secret).collect()
    }

    /// Held while a login changes, since a refresh token works only once.
    pub(crate) fn lock(home: &Home) -> Result<File, Error> {
        let folder = File::open(home.private_folder(Self::FOLDER)?);
        Ok(folder.and_then(|it| it.lock().map(|()| it)).context("lock the logins")?)
    }

    /// The stored login of `runner`, renewed if that is due. The error of a renewal comes along
    /// once the token has expired.
    pub(super) fn fresh(home: &Home, runner: &str) -> Result<Option<(Self, Option<Error>)>, Error> {
        let Some(login) = Self::get(home, runner)? else { return Ok(None) };
        if !login.tokens.values().any(Token::is_due) {
            return Ok(Some((login, None)));
        }
        let _lock = Self::lock(home)?;
        let Some(mut login) = Self::get(home, runner)? else { return Ok(None) };
        let mut failure = None;
        for token in login.tokens.values_mut().filter(|token| token.is_due()) {
            if let Err(why) = token.renew()
                && token.expires <= Some(now())
            {
                let message =
                    format!("the login of {runner} has expired, and was not renewed: {why}");
                let hint = format!("if that lasts, run `clawk auth login {runner}`");
                failure = Some(Error::new(Code::DownloadFailed, message).hint(hint));
            }
        }
        login.store(&home.path().join(Self::place(runner)?))?;
        Ok(Some((login, failure)))
    }
}

/// A keeper's way to the newest tokens, which another keeper may have renewed.
pub(crate) struct Renewer {
    home: Home,
    /// When it last tried, and the token was still due afterwards.
    failed: Mutex<Option<Instant>>,
}

impl Renewer {
    pub(crate) fn new(home: Home) -> Self {
        Self { home, failed: Mutex::default() }
    }

    /// The value of the secret `name`, unless the user has signed out.
    pub(crate) fn value(&self, name: &str, report: impl Fn(Error)) -> Option<String> {
        let logins = Login::all(&self.home).map_err(&report).ok()?;
        let (runner, mut login) =
            logins.into_iter().find(|(_, it)| it.tokens.contains_key(name))?;
        let mut failed = self.failed.locked();
        if login.tokens.get(name)?.is_due() && failed.is_none_or(|time| time.elapsed() > PAUSE) {
            let (fresh, failure) = Login::fresh(&self.home, &runner).map_err(&report).ok()??;
            failure.into_iter().for_each(report);
            login = fresh;
            *failed = login.tokens.get(name)?.is_due().then(Instant::now);
        }
        login.tokens.remove(name).map(|token| token.access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::definition::built_in;

    fn capture(runner: &str, file: &Value) -> Option<Login> {
        let block = built_in(runner).unwrap().login.clone().unwrap();
        Login::capture(&runner.parse().unwrap(), &block, file.to_string().as_bytes())
    }

    #[test]
    fn no_token_of_any_agents_file_reaches_the_guest() {
        let signed = format!("e30.{}.hush", URL_SAFE_NO_PAD.encode(r#"{"exp":5,"plan":"pro"}"#));
        let files = [
            (
                "claude",
                json!({ "claudeAiOauth": { "accessToken": "sk-ant-oat01-hush", "refreshToken": "hush", "expiresAt": 5000 }, "mcpOAuth": { "a": "hush" } }),
            ),
            (
                "codex",
                json!({ "OPENAI_API_KEY": "hush", "tokens": { "id_token": signed, "access_token": signed, "refresh_token": "hush" } }),
            ),
            (
                "opencode",
                json!({ "openai": { "access": "hush", "refresh": "hush", "expires": 5000 }, "other": { "key": "hush" } }),
            ),
            ("copilot", json!({ "copilotTokens": { "a": "gho_hush", "b": "gho_hush" } })),
        ];
        for (runner, file) in files {
            let login = capture(runner, &file).unwrap();
            let text = login.for_guest.to_string();
            assert!(!text.contains("hush") && text.contains("${CLAWK_LOGIN_"), "{text}");
            let token = login.tokens.values().next().unwrap();
            assert!(token.access.ends_with("hush"));
            assert_eq!(token.expires, (runner != "copilot").then_some(5));
        }
        assert!(capture("codex", &json!({ "tokens": null })).is_none());
    }
}
