//! Signing in once, through the real Codex and a stand-in for OpenAI.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use clawk_lab::{Reply, Request};
use serde_json::json;

use super::{Bed, assert_sent, models};
use crate::fixture::{Outcome, Pty, assert_contains, text};

/// The browser of a user who agrees at once.
const BROWSER: &str = r#"#!/bin/bash
state=${1##*state=} back=${1##*redirect_uri=}
back=${back%%&*}
exec curl -sL --noproxy '*' "$(printf %b "${back//%/\\x}")?code=granted&state=${state%%&*}"
"#;

fn jwt(lifetime: u64, signature: &str) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let account = json!({ "chatgpt_account_id": "account-1", "chatgpt_plan_type": "pro" });
    let claims = json!({ "exp": now + lifetime, "email": "test@example.com", "https://api.openai.com/auth": account });
    format!("eyJhbGciOiJub25lIn0.{}.{signature}", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// The first access token expires at once.
fn tokens(request: &Request, renewals: &AtomicU32) -> Reply {
    let body = text(request.body());
    let (access, refresh) = if body.contains("granted") {
        (jwt(0, "hush1"), "hush-first")
    } else if body.contains("hush-first") && renewals.fetch_add(1, Ordering::SeqCst) == 0 {
        (jwt(3600, "hush2"), "hush-second")
    } else {
        return Reply::new(400, r#"{"error":"invalid_grant"}"#);
    };
    let answer = json!({ "id_token": jwt(3600, "hush0"), "access_token": access, "refresh_token": refresh });
    Reply::new(200, answer.to_string()).header("content-type", "application/json")
}

#[test]
fn one_login_serves_every_sandbox_and_is_renewed_once_on_the_host() {
    let renewals = Arc::new(AtomicU32::new(0));
    let counted = renewals.clone();
    let mut bed = Bed::new(&["auth.openai.com", "chatgpt.com"], move |request| match request.target.as_str() {
        "/oauth/token" => tokens(request, &counted),
        _ => models::answer(request),
    });
    let browser = bed.project.host_program("browser", BROWSER);
    bed.project.env.push(("BROWSER", browser.into()));
    let project = &bed.project;
    assert_contains(&project.clawk(&["auth", "login", "codex"]).fails_with(1), "needs a terminal");
    let mut terminal = Pty::new(24, 80);
    let mut client = terminal.spawn(project.clawk(&["auth", "login", "codex"]));
    terminal.expect("codex is signed in for every sandbox");
    assert!(client.wait().unwrap().success());
    assert_eq!(project.json(&["auth", "status"])["logins"][0]["runner"], "codex");

    // Shells get the login with no renewal, so it is the two keepers that find it expired.
    project.clawk(&["setup", "--yes"]).succeeds();
    let ask = r#"curl -s https://chatgpt.com/messages -d '' -H "Authorization: Bearer $(grep -o '"access_token": "[^"]*' ~/.codex/auth.json | cut -d'"' -f4)""#;
    let run = |name| project.clawk(&["run", "--name", name, "--", "sh", "-c", ask]).env("CLAWK_STANDBY", "0").succeeds();
    thread::scope(|scope| ["repo", "other"].map(|name| scope.spawn(move || run(name))).map(|it| it.join().unwrap()));
    assert_contains(&bed.edit(&["run", "codex", "repo", "--", "exec", "first-prompt"]), "first-prompt");
    assert_eq!(renewals.load(Ordering::SeqCst), 1);
    let stored = fs::read_to_string(project.home.join("logins/codex/login.json")).unwrap();
    let access = stored.split('"').find(|word| word.ends_with(".hush2")).unwrap();
    assert_sent(&bed.api, "authorization", &format!("Bearer {access}"));
    Command::new("grep").args(["-r", "hush[012-]"]).arg(project.home.join("agents")).fails_with(1);

    project.clawk(&["auth", "logout", "codex"]).succeeds();
    let output = project.clawk(&["run", "codex", "repo", "--", "login", "status"]).fails_with(1);
    assert_contains(&output, "run `clawk auth login codex`");
    assert_contains(&output, "Not logged in");

    // A login inside the sandbox has to be agreed to.
    let mut client = terminal.spawn(project.clawk(&["run", "codex", "repo", "--", "login"]));
    terminal.expect("repo asks to open a page of auth.openai.com");
    terminal.expect("[y/N]");
    terminal.press("y\r");
    terminal.expect("Successfully logged in");
    assert!(client.wait().unwrap().success());
}
