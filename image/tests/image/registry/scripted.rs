//! Against a registry that hands out tokens, redirects, stalls and breaks as scripted.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use clawk_image::{Error, Image, Result};
use serde_json::json;

use super::{LOGIN, pull_as};
use crate::fixture::{ARCH, Bench, Tar, assert_fails, gzip, noise, sha256};
use crate::server::{Request, serve};
use crate::{child, disk};

/// Serves an image as `app`. `handler` gets each request with the content that it asks for.
fn registry(
    bench: &Bench,
    layers: &[Tar],
    handler: impl Fn(Request, &[u8]) + Send + Sync + 'static,
) -> String {
    let manifest = bench.blob_path(bench.image(ARCH, layers, gzip)["digest"].as_str().unwrap());
    let address = serve(move |request| {
        let path = match request.target.split_once("/blobs/sha256:") {
            Some((_, hex)) => manifest.with_file_name(hex),
            None => manifest.clone(),
        };
        handler(request, &fs::read(path).unwrap());
    });
    format!("{address}/app")
}

fn pull(bench: &Bench, name: &str) -> Result<Image> {
    bench.cache().image(&name.parse().unwrap())
}

fn large(name: &str) -> Tar {
    Tar::default().file(name, noise(50_000))
}

fn is_large(content: &[u8]) -> bool {
    content.len() > 50_000
}

/// A registry whose tokens serve one request each, and go to those whom `admits` lets in.
fn token_registry(bench: &Bench, admits: fn(&Request) -> bool) -> String {
    let realm = serve(move |request| {
        let fields = format!("{}{}", request.target, request.body);
        if fields.contains("scope=repository%3Aapp%3Apull&service=test") && admits(&request) {
            let token = request.stream.peer_addr().unwrap().port();
            request.reply(200, "", format!(r#"{{"access_token":"t{token}"}}"#).as_bytes());
        } else {
            request.reply(401, "", b"");
        }
    });
    let challenge =
        format!("WWW-Authenticate: Bearer realm=\"http://{realm}/\",service=\"test\"\r\n");
    let spent = Mutex::new(String::new());
    registry(bench, &[large("f")], move |request, content| {
        let token = request.header("authorization").unwrap_or_default().to_owned();
        let last = std::mem::replace(&mut *spent.lock().unwrap(), token.clone());
        if token.starts_with("Bearer t") && token != last {
            request.reply(200, "", content);
        } else {
            request.reply(401, &challenge, b"");
        }
    })
}

#[test]
fn anonymous_tokens_are_renewed_and_need_no_working_helper() {
    let bench = Bench::new();
    let name = token_registry(&bench, |request| request.header("authorization").is_none());
    child::fetch(&mut pull_as(&bench, &name, &json!({"credsStore": "gone"}), "")).unwrap();
}

#[test]
fn a_password_or_an_identity_token_buys_a_token() {
    for (user, secret) in [("user", "secret"), ("<token>", "re+fresh")] {
        let bench = Bench::new();
        let name = token_registry(&bench, |request| {
            request.header("authorization") == Some(&format!("Basic {LOGIN}"))
                || request.body.ends_with("&refresh_token=re%2Bfresh")
        });
        assert_fails(child::fetch(&mut pull_as(&bench, &name, &json!({}), "")), "docker login");
        let reply = json!({"Username": user, "Secret": secret}).to_string();
        child::fetch(&mut pull_as(&bench, &name, &json!({"credsStore": "test"}), &reply)).unwrap();
    }
}

#[test]
fn the_login_does_not_follow_a_redirect_to_storage() {
    let bench = Bench::new();
    let storage = registry(&bench, &[large("f")], |request, content| {
        let status = if request.header("authorization").is_none() { 200 } else { 400 };
        request.reply(status, "", content);
    });
    let name = registry(&bench, &[large("f")], move |request, _| {
        let location = format!("http://{storage}{}", request.target);
        match request.header("authorization") {
            Some(_) => request.redirect(&location),
            None => request.reply(401, "WWW-Authenticate: Basic realm=\"r\"\r\n", b""),
        }
    });
    let config = json!({"auths": {&name: {"auth": LOGIN}}});
    child::fetch(&mut pull_as(&bench, &name, &config, "")).unwrap();
}

#[test]
fn a_busy_server_is_retried_and_a_broken_layer_resumed() {
    static TRIES: AtomicUsize = AtomicUsize::new(0);
    let bench = Bench::new();
    let name = registry(&bench, &[large("f")], |request, content| {
        match (is_large(content).then(|| TRIES.fetch_add(1, Relaxed)), request.header("range")) {
            (None, _) => request.reply(200, "", content),
            (Some(0), _) => request.reply(503, "", b""),
            (Some(1), _) => request.reply_partly(200, "", content, 20_000),
            (_, Some("bytes=20000-")) => request.reply(206, "", &content[20_000..]),
            _ => request.reply(400, "", b""),
        }
    });
    assert_eq!(disk::list(&pull(&bench, &name).unwrap())["f"].content, noise(50_000));
}

#[test]
fn layers_download_side_by_side_and_only_once() {
    let bench = Bench::new();
    let downloads = Arc::new((Mutex::new(0), Condvar::new()));
    let serve = |layers: &[Tar]| {
        let downloads = Arc::clone(&downloads);
        registry(&bench, layers, move |request, content| {
            if is_large(content) {
                let (count, changed) = &*downloads;
                *count.lock().unwrap() += 1;
                changed.notify_all();
                let limit = Duration::from_secs(30);
                let wait = changed.wait_timeout_while(count.lock().unwrap(), limit, |n| *n < 3);
                if wait.unwrap().1.timed_out() {
                    return request.reply(400, "", b"");
                }
            }
            request.reply(200, "", content);
        })
    };
    pull(&bench, &serve(&["a", "b", "c"].map(large))).unwrap();
    let second = pull(&bench, &serve(&["a", "b", "d"].map(large))).unwrap();
    assert_eq!(disk::paths(&second), ["a", "b", "d"]);
    assert_eq!(*downloads.0.lock().unwrap(), 4);
}

#[test]
fn a_server_cannot_swap_a_pinned_manifest_or_outgrow_a_layer() {
    let bench = Bench::new();
    let name = registry(&bench, &[large("f")], |request, content| {
        request.reply(200, "", &content.repeat(if is_large(content) { 2 } else { 1 }));
    });
    let pinned = pull(&bench, &format!("{name}@{}", sha256(b"another manifest")));
    assert!(matches!(pinned, Err(Error::DigestMismatch { .. })));
    assert_fails(pull(&bench, &name), "larger than");
}

#[test]
fn a_server_s_pause_is_kept_unless_it_is_long_and_its_words_are_shown_as_text() {
    let bench = Bench::new();
    let refused = OnceLock::new();
    let name = registry(&bench, &[large("f")], move |request, content| {
        if refused.get_or_init(Instant::now).elapsed() < Duration::from_secs(1) {
            return request.reply(429, "Retry-After: 2\r\n", b"");
        }
        let waited = refused.wait().elapsed() >= Duration::from_secs(2);
        request.reply(if waited { 200 } else { 400 }, "", content);
    });
    pull(&bench, &name).unwrap();

    let name = registry(&bench, &[large("g")], |request, _| {
        let body = json!({"errors": [{"code": "TOOMANYREQUESTS", "message": "pay \x1b[2Jup"}]});
        request.reply(429, "Retry-After: 3600\r\n", body.to_string().as_bytes());
    });
    assert_fails(pull(&bench, &name), r"wait for 60 minutes (the registry says: pay \u{1b}[2Jup)");
}

#[test]
fn a_registry_behind_a_redirect_gets_a_token_of_its_own_and_not_the_login() {
    let bench = Bench::new();
    let other = token_registry(&bench, |request| request.header("authorization").is_none());
    let name = registry(&bench, &[large("f")], move |request, _| {
        let location = format!("http://{}{}", other.trim_end_matches("/app"), request.target);
        match request.header("authorization") {
            Some(_) => request.redirect(&location),
            None => request.reply(401, "WWW-Authenticate: Basic realm=\"r\"\r\n", b""),
        }
    });
    let config = json!({"auths": {&name: {"auth": LOGIN}}});
    child::fetch(&mut pull_as(&bench, &name, &config, "")).unwrap();
}

#[test]
fn podman_s_logins_are_found_and_the_one_for_the_repository_wins() {
    for (variable, file) in [
        ("XDG_RUNTIME_DIR", "place/containers/auth.json"),
        ("XDG_CONFIG_HOME", "place/containers/auth.json"),
        ("REGISTRY_AUTH_FILE", "place"),
    ] {
        let bench = Bench::new();
        let name = token_registry(&bench, |request| {
            request.header("authorization") == Some(&format!("Basic {LOGIN}"))
        });
        let (host, wrong) = (name.trim_end_matches("/app"), json!({"auth": "YTpi"}));
        let auths = json!({host: wrong, &name: {"auth": LOGIN}, format!("{name}le"): wrong});
        fs::create_dir_all(bench.path(file).parent().unwrap()).unwrap();
        fs::write(bench.path(file), json!({"auths": auths}).to_string()).unwrap();
        let mut command = pull_as(&bench, &name, &json!({}), "");
        child::fetch(command.env(variable, bench.path("place"))).unwrap();
    }
}

#[test]
fn https_proxy_wins_over_all_proxy() {
    for all in ["socks5://127.0.0.1:1", "http://127.0.0.1:1"] {
        let (bench, (asked, targets)) = (Bench::new(), mpsc::channel());
        let proxy = serve(move |request| {
            asked.send(request.target.clone()).unwrap();
            request.reply(403, "", b"");
        });
        // No connection can be made to this address, should the proxy be passed over.
        let mut command = child::command(&bench, "255.255.255.255:5000/app");
        command.env("ALL_PROXY", all).env("HTTPS_PROXY", format!("HTTP://{proxy}"));
        assert_fails(child::fetch(&mut command), "403");
        assert_eq!(targets.try_recv().unwrap(), "255.255.255.255:5000");
    }
}
