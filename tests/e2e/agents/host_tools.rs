//! The real agents, which `clawk update` has put in the cache.

use std::fs;

use clawk_lab::{HttpsServer, Lab, Reply, Request, TestCa};
use serde_json::{Value, json};

use crate::fixture::{Outcome, Project, assert_contains, text};

const TOKEN: &str = "sk-ant-oat01-the-real-one";

/// A streamed answer of the Messages API, with one block.
fn message(block: &Value, delta: &Value, stop_reason: &str) -> Reply {
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let start = json!({ "id": format!("msg_{stop_reason}"), "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage });
    let events = [
        json!({ "type": "message_start", "message": start }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ];
    Reply::events(
        events
            .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())),
    )
}

/// Has the agent write `file`, and then says which of the user's words it has been shown.
fn model(request: &Request, file: &str) -> Reply {
    let body = text(request.body());
    if !request.target.starts_with("/v1/messages") {
        return Reply::new(404, "{}");
    }
    if body.contains(r#""name":"Write""#) && !body.contains(r#""tool_use_id""#) {
        let input = json!({ "file_path": file, "content": "edited\n" }).to_string();
        let call = json!({ "type": "tool_use", "id": "toolu_1", "name": "Write", "input": {} });
        return message(
            &call,
            &json!({ "type": "input_json_delta", "partial_json": input }),
            "tool_use",
        );
    }
    let seen: Vec<_> = ["a clawk sandbox", "Prefer pnpm", "first-prompt", "second-prompt"]
        .into_iter()
        .filter(|words| body.contains(words))
        .collect();
    message(
        &json!({ "type": "text", "text": "" }),
        &json!({ "type": "text_delta", "text": seen.join(", ") }),
        "end_turn",
    )
}

#[test]
fn claude_code_edits_the_repo_and_resumes_in_a_new_vm() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let mut project = Project::new();
    let file = project.repo.join("notes.txt");
    let path = file.to_str().unwrap().to_owned();
    let api = HttpsServer::start(
        lab.name("api.anthropic.com").listen(443),
        &ca,
        &["api.anthropic.com"],
        move |request| model(request, &path),
    );
    project.env.push(("SSL_CERT_FILE", ca.path().into()));
    project.clawk(&["auth", "set-token", TOKEN]).succeeds();
    fs::write(
        project.repo.join("clawk.mod"),
        r#"sandbox ( agent ( instructions "Prefer pnpm" ) )"#,
    )
    .unwrap();

    let first = project.clawk(&["--", "-p", "first-prompt", "--output-format=json"]).succeeds();
    let first: Value = serde_json::from_str(&first).unwrap();
    assert_eq!(first["result"], "a clawk sandbox, Prefer pnpm, first-prompt");
    assert_eq!(fs::read_to_string(file).unwrap(), "edited\n");

    project.clawk(&["destroy"]).succeeds();
    let resume = [
        "run",
        "claude",
        "--",
        "--resume",
        first["session_id"].as_str().unwrap(),
        "-p",
        "second-prompt",
    ];
    assert_contains(&project.clawk(&resume).succeeds(), "first-prompt, second-prompt");
    let requests = api.requests();
    let mut asked = requests.iter().filter(|request| request.target.starts_with("/v1/messages"));
    assert!(
        asked.all(|request| request.header("authorization") == Some(&format!("Bearer {TOKEN}")))
    );
}

#[test]
fn the_other_agents_start_and_keep_their_state() {
    let project = Project::new();
    let run = |args: &[&str]| project.clawk(&["run"]).args(args).output().unwrap();
    let said = |args: &[&str]| {
        let output = run(args);
        assert!(output.status.success(), "{args:?}: {output:?}");
        text(&output.stdout) + &text(&output.stderr)
    };
    said(&["codex", "--", "mcp", "add", "kept-server", "--", "true"]);
    project.sh(r#"echo '{"anthropic": {"type": "api", "key": "k"}}' > ~/.local/share/opencode/auth.json; mkdir kept-package"#);
    said(&["pi", "--", "install", "./kept-package"]);

    project.clawk(&["destroy"]).succeeds();
    assert_contains(&said(&["codex", "--", "mcp", "list"]), "kept-server");
    assert_contains(&said(&["opencode", "--", "auth", "list"]), "1 credential");
    assert_contains(&said(&["pi", "--", "list"]), "kept-package");
}
