//! Keeping other people's keys from a model's host.

use clawk_broker::{Credential, Exchange};
use clawk_netstack::HOST_NAME;
use http::header::{COOKIE, SEC_WEBSOCKET_PROTOCOL};

use crate::harm::Harm;

const FOREIGN: &str = "it has a credential that is not the user's own from the host";
/// A parameter with one of these in its name may be a credential, as Google's `key` is.
const KEY_WORDS: [&str; 6] = ["key", "auth", "credential", "signature", "secret", "upload_id"];

/// Whether the request is made as the user. If it is made as nobody, it must be a read.
pub(crate) fn is_the_users(exchange: &mut Exchange, is_read: bool) -> Result<bool, Harm> {
    // A session in a cookie would be somebody's account too.
    exchange.head.headers.remove(COOKIE);
    let query = exchange.head.uri.query().unwrap_or_default().replace(';', "&");
    let in_query = url::form_urlencoded::parse(query.as_bytes()).any(|(name, _)| is_key(&name));
    // A browser cannot set a WebSocket's headers, so OpenAI takes a key in this one.
    let protocols = exchange.head.headers.get_all(SEC_WEBSOCKET_PROTOCOL);
    let in_protocol = protocols.iter().any(|it| it.to_str().map_or(true, is_key));
    match exchange.credential() {
        _ if in_query || in_protocol => Err(FOREIGN.into()),
        Credential::Own => Ok(true),
        // A server on the user's own machine has no accounts for strangers.
        _ if exchange.place.host == HOST_NAME => Ok(true),
        Credential::Foreign => Err(FOREIGN.into()),
        Credential::None if is_read => Ok(false),
        Credential::None => Err("a write to a model's host needs the user's own credential".into()),
    }
}

fn is_key(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // Google's APIs have more that start with a dollar, and one of those sets headers.
    KEY_WORDS.iter().any(|word| name.contains(word))
        || name.contains("token") && !name.contains("page") && !name.contains("next")
        || name.starts_with('$') && name != "$alt"
}
