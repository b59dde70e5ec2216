//! Signing in once, through the agents' own logins and stand-ins for their providers.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use clawk_lab::{Reply, Request};
use serde_json::{Value, json};

use super::{Bed, assert_sent, models};
use crate::fixture::{Outcome, Project, Pty, assert_contains, text};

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

fn sign_in(project: &mut Project, runner: &str) -> Pty {
    let browser = project.host_program("browser", BROWSER);
    project.env.push(("BROWSER", browser.into()));
    let mut terminal = Pty::new(24, 80);
    let mut client = terminal.spawn(project.clawk(&["auth", "login", runner]));
    terminal.expect("is signed in for every sandbox");
    assert!(client.wait().unwrap().success());
    terminal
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
    let answer =
        json!({ "id_token": jwt(3600, "hush0"), "access_token": access, "refresh_token": refresh });
    Reply::new(200, answer.to_string()).header("content-type", "application/json")
}

#[test]
fn one_login_serves_every_sandbox_and_is_renewed_once_on_the_host() {
    let renewals = Arc::new(AtomicU32::new(0));
    let counted = renewals.clone();
    let mut bed = Bed::new(&["auth.openai.com", "chatgpt.com"], move |request| {
        match request.target.as_str() {
            "/oauth/token" => tokens(request, &counted),
            "/backend-api/wham/accounts/check" => {
                let account = json!({ "id": "account-1", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" });
                Reply::new(200, json!({ "accounts": [account] }).to_string())
            }
            _ => models::answer(request),
        }
    });
    assert_contains(
        &bed.project.clawk(&["auth", "login", "codex"]).fails_with(1),
        "needs a terminal",
    );
    let mut terminal = sign_in(&mut bed.project, "codex");
    let project = &bed.project;
    assert_eq!(project.json(&["auth", "status"])["logins"][0]["runner"], "codex");

    // Shells get the login with no renewal, so it is the two keepers that find it expired.
    project.clawk(&["setup", "--yes"]).succeeds();
    let ask = r#"curl -s https://chatgpt.com/messages -d '' -H "Authorization: Bearer $(grep -o '"access_token": "[^"]*' ~/.codex/auth.json | cut -d'"' -f4)""#;
    let run = |name| {
        project
            .clawk(&["run", "--name", name, "--", "sh", "-c", ask])
            .env("CLAWK_STANDBY", "0")
            .succeeds()
    };
    thread::scope(|scope| {
        ["repo", "other"].map(|name| scope.spawn(move || run(name))).map(|it| it.join().unwrap())
    });
    let exec = [
        "run",
        "codex",
        "repo",
        "--",
        "exec",
        "--disable=enable_request_compression",
        "first-prompt",
    ];
    assert_contains(&bed.edit(&exec), "first-prompt");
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

#[test]
fn claude_code_signs_in_edits_the_repo_and_resumes_in_a_new_vm_with_a_stored_token() {
    let mut bed = Bed::new(&["api.anthropic.com", "platform.claude.com"], |request| {
        let answer = match request.target.as_str() {
            "/v1/oauth/token" => {
                json!({ "access_token": "sk-ant-oat01-hush1", "refresh_token": "hush-refresh", "expires_in": 3600, "scope": "user:inference user:profile" })
            }
            "/api/oauth/profile" => {
                json!({ "account": { "uuid": "a", "email": "test@example.com" }, "organization": { "uuid": "o", "organization_type": "claude_pro" } })
            }
            _ => return models::answer(request),
        };
        Reply::new(200, answer.to_string()).header("content-type", "application/json")
    });
    sign_in(&mut bed.project, "claude");
    let project = &bed.project;
    let first = bed.edit(&["--strict", "--", "-p", "first-prompt", "--output-format=json"]);
    let denials = bed.project.json(&["network", "denials"])["denials"].clone();
    assert!(denials.as_array().unwrap().iter().all(|it| it["request"].is_null()), "{denials}");
    let first: Value = serde_json::from_str(&first).unwrap();
    assert_eq!(first["result"], "a clawk sandbox, Prefer pnpm, first-prompt");
    assert_sent(&bed.api, "authorization", "Bearer sk-ant-oat01-hush1");
    Command::new("grep").args(["-r", "hush[12-]"]).arg(project.home.join("agents")).fails_with(1);

    project.clawk(&["destroy"]).succeeds();
    project.clawk(&["auth", "set-token", "sk-ant-oat01-stored"]).succeeds();
    let resume = ["--", "--resume", first["session_id"].as_str().unwrap(), "-p", "second-prompt"];
    assert_contains(&project.clawk(&resume).succeeds(), "first-prompt, second-prompt");
    let requests = bed.api.requests();
    let last = requests.iter().rfind(|it| it.target.starts_with("/v1/messages")).unwrap();
    assert_eq!(last.header("authorization"), Some("Bearer sk-ant-oat01-stored"));
}
