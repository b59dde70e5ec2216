//! Who gets in, and how far.

use std::fs;
use std::process::Command;

use clawk_lab::{Lab, OWN_IP, TestCa};
use serde_json::Value::Null;
use serde_json::json;

use super::{Client, Served, answer_to};
use crate::fixture::{Outcome, Project, assert_contains};

#[test]
fn every_route_needs_the_token_and_refuses_other_sites_and_large_bodies() {
    let project = Project::new();
    let served = Served::start(&project, &["--max-sandboxes", "0"]);
    let client = &served.client;
    let stranger = Client { token: "x".repeat(54), ..client.clone() };
    let description = stranger.ok("GET /v1/openapi.json", Null);
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(stranger.ask(&line, Null).0, 401, "{line}");
            for header in ["Origin: http://localhost:3000", "Host: rebound.test"] {
                assert_eq!(answer_to(client.curl(&line).args(["-H", header])).0, 403, "{line}");
            }
        }
    }
    let headers = stranger.curl("GET /").arg("-i").succeeds();
    assert!(headers.contains("frame-ancestors 'none'") && !headers.contains("access-control"));
    // It is refused although none of it is sent.
    for line in ["POST a/exec", "PUT a/files?path=a"] {
        assert_eq!(answer_to(client.curl(line).args(["-H", "Content-Length: 9000000000"])).0, 413);
    }
    assert_eq!(client.ask("POST /v1/sandboxes", Null).0, 429);
}

#[test]
fn any_address_but_the_loopback_needs_tls() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let project = Project::new();
    let address = format!("{OWN_IP}:7777");
    assert_contains(&project.clawk(&["serve", "--listen", &address]).fails_with(1), "--tls-cert");
    let [key, certificate] = ca.issue_pem(&["clawk.test"]);
    project.write("../cert.pem", &certificate);
    project.write("../key.pem", &key);
    let served = Served::start(
        &project,
        &["--listen", &address, "--tls-cert", "../cert.pem", "--tls-key", "../key.pem"],
    );
    lab.dns().point("clawk.test", &[OWN_IP]);
    let client = Client { url: "https://clawk.test:7777".into(), ..served.client.clone() };
    assert_eq!(answer_to(client.curl("GET /v1/sandboxes").arg("--cacert").arg(ca.path())).0, 200);
}

#[test]
fn a_limited_token_has_only_its_own_sandboxes_and_a_guest_has_no_token() {
    let _lab = Lab::enter();
    let mut project = Project::new();
    project.env.push(("CLAWK_API_TOKEN", "the-owners-own-token".into()));
    let served = Served::start(&project, &["--listen", "7777"]);
    let owner = &served.client;
    project.write("clawk.mod", "sandbox ( network ( allow named.test ) )");
    let wanted = json!({ "workspace": project.repo, "isolated": true, "max_sandboxes": 1, "allow": ["host.clawk.internal:7777"] });
    let (status, refusal) = owner.ask("POST /v1/tokens", wanted.clone());
    assert_eq!((status, refusal["notices"].to_string().contains("named.test")), (403, true));
    owner.ok(
        "POST /v1/sandboxes",
        json!({ "name": "mine", "workspace": project.repo, "approve": true }),
    );
    let made = owner.ok("POST /v1/tokens", wanted);
    let client = Client { token: made["token"].as_str().unwrap().into(), ..owner.clone() };
    project.write("clawk.mod", "sandbox ( network ( allow later.test ) )");

    let name =
        client.ok("POST /v1/sandboxes", json!({ "name": "mine", "isolated": false }))["name"]
            .clone();
    let name = name.as_str().unwrap();
    let seen = client.sh(name, "touch made; env | grep -c owners
        for host in localhost:7777 host.clawk.internal:7777; do
            curl -so /dev/null -w '%{http_code}\\n' -H \"Host: $host\" host.clawk.internal:7777/v1/sandboxes; done");
    assert_eq!(seen, "0\n401\n403");
    assert!(!project.repo.join("made").exists());
    let rules = client.ok(&format!("GET {name}/rules"), Null).to_string();
    assert!(rules.contains("named.test") && !rules.contains("later.test"));
    assert_eq!(client.ok("GET /v1/sandboxes", Null)["sandboxes"].as_array().unwrap().len(), 1);
    let overview = client.curl("GET /v1/events").args(["-m", "3"]).output().unwrap().stdout;
    let overview = String::from_utf8(overview).unwrap();
    assert!(overview.contains(name) && !overview.contains("\"mine\""), "{overview}");

    let (_, description) = client.ask("GET /v1/openapi.json", Null);
    for (path, methods) in
        description["paths"].as_object().unwrap().iter().filter(|it| it.0.contains("{name}"))
    {
        for method in methods.as_object().unwrap().keys() {
            let path = path
                .replace("{name}", "mine")
                .replace("{session}", "a")
                .replace("{host_port}", "1");
            let body = match path.rsplit('/').next().unwrap() {
                "exec" => json!({ "command": ["true"] }),
                "rules" => json!({ "change": "allow", "rules": ["a.test"] }),
                "shares" => json!({ "host": "/var" }),
                "forwards" => json!({ "guest_port": 1 }),
                _ => json!({}),
            };
            let has_path =
                path.ends_with("/files") || method == "delete" && path.ends_with("/shares");
            let query = if has_path { "?path=a" } else { "" };
            let (status, reply) =
                client.ask(&format!("{} {path}{query}", method.to_uppercase()), body);
            assert!(
                status == 403 || reply["error"]["code"] == "no_such_sandbox",
                "{method} {path}: {reply}"
            );
        }
    }
    for (line, body, expected) in [
        ("POST /v1/sandboxes".into(), json!({}), 429),
        (format!("POST {name}/fork"), json!({}), 429),
        ("POST /v1/sandboxes".into(), json!({ "workspace": "/var" }), 403),
        ("POST /v1/sandboxes".into(), json!({ "allow": ["a.test"] }), 403),
        ("POST /v1/tokens".into(), json!({}), 403),
        ("GET /metrics".into(), Null, 403),
        (format!("GET {name}/diff?against=mine"), Null, 404),
        (format!("GET {name}/watch"), Null, 403),
        (format!("POST {name}/rules"), json!({ "change": "allow", "rules": ["a.test"] }), 403),
        (format!("POST {name}/shares"), json!({ "host": "/var" }), 403),
        (format!("POST {name}/forwards"), json!({ "guest_port": 1 }), 403),
        (format!("POST {name}/reload"), json!({ "approve": true }), 403),
        (format!("POST {name}/accept"), json!({}), 403),
        (format!("POST {name}/sessions"), json!({ "runner": "claude" }), 403),
    ] {
        assert_eq!(client.ask(&line, body).0, expected, "{line}");
    }
    owner.ok(&format!("DELETE /v1/tokens/{}", made["id"].as_str().unwrap()), Null);
    assert_eq!(client.ask("GET /v1/sandboxes", Null).0, 401);
}

#[test]
fn ui_starts_one_server_and_its_link_works_once() {
    let mut project = Project::new();
    let opened = project.outside().join("opened");
    project.host_program("xdg-open", &format!("#!/bin/sh\necho \"$1\" >{opened:?}"));
    let link = project.clawk(&["ui"]).env_remove("BROWSER").succeeds();
    let again = project.clawk(&["ui", "--print"]).succeeds();
    let (url, code) = link.split_once("/#code=").unwrap();
    let sign_in = || {
        let body = json!({ "code": code }).to_string();
        answer_to(Command::new("curl").args([
            "-qs",
            "--noproxy",
            "*",
            "--json",
            &body,
            &format!("{url}/sign-in"),
        ]))
    };
    let [first, second] = [sign_in(), sign_in()];
    project.clawk(&["ui", "--stop"]).succeeds();

    assert_eq!([first.0, second.0], [200, 401]);
    assert!(again.starts_with(url) && !link.contains(first.1["token"].as_str().unwrap()));
    crate::fixture::eventually("the browser has its link", || {
        fs::read_to_string(&opened).is_ok_and(|it| it.starts_with(url))
    });
    assert_eq!(project.processes(), [0; 0]);
}
