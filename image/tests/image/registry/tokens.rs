//! A token server that docker-registry trusts (its "Token Authentication Implementation").

use std::fs;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use super::LOGIN;
use crate::fixture::Bench;
use crate::server::serve;

/// Signs with the bench's `key.pem`, and returns the registry's `auth` settings. [`LOGIN`] may do
/// anything, and anyone may pull from `public/`.
pub fn start(bench: &Bench) -> Value {
    let body = |name| {
        let pem = fs::read_to_string(bench.path(name)).unwrap();
        pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()
    };
    let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [body("cert.pem")]});
    let pkcs8 = STANDARD.decode(body("key.pem")).unwrap();
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &pkcs8, &random).unwrap();

    let address = serve(move |request| {
        let is_user = match request.header("authorization") {
            Some(login) if login != format!("Basic {LOGIN}") => return request.reply(401, "", b""),
            login => login.is_some(),
        };
        let query = request.target.replace("%3A", ":").replace("%2F", "/").replace("%2C", ",");
        let fields = || query.split(['?', '&']);
        let grant = |field: &str| {
            let (name, actions) = field.strip_prefix("scope=repository:")?.split_once(':')?;
            let is_allowed = is_user || (name.starts_with("public/") && actions == "pull");
            let actions = Vec::from_iter(actions.split(','));
            is_allowed.then(|| json!({"type": "repository", "name": name, "actions": actions}))
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let claims = json!({
            "iss": "issuer",
            "aud": fields().find_map(|field| field.strip_prefix("service=")),
            "nbf": now,
            "exp": now + 300,
            "access": Vec::from_iter(fields().filter_map(grant)),
        });
        let signed =
            [&header, &claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap());
        let reply = json!({"token": format!("{signed}.{signature}")});
        request.reply(200, "", reply.to_string().as_bytes());
    });
    json!({"token": {
        "realm": format!("http://{address}/token"),
        "service": "registry",
        "issuer": "issuer",
        "rootcertbundle": bench.path("cert.pem"),
    }})
}
