//! Claude Code as a new user meets it: on a terminal, with their own set-up and a screenshot.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clawk_lab::{HttpsServer, Reply, Request};
use serde_json::{Value, json};

use super::{Bed, assert_sent, models};
use crate::fixture::{Outcome, Pty, eventually, text};

/// One red pixel.
const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC";

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        crate::fixture::signal(self.0.id(), rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

/// Also returns the value for `DISPLAY`.
fn x_server() -> (Running, String) {
    let mut command = Command::new("Xvfb");
    command.args(["-displayfd", "1", "-nolisten", "tcp", "-nolisten", "unix", "-noreset"]);
    let mut server = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let number = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, format!(":{number}"))
}

fn mcp(request: &Request) -> Reply {
    let Ok(call) = serde_json::from_slice::<Value>(request.body()) else {
        return Reply::new(405, "");
    };
    let result = match call["method"].as_str() {
        Some("initialize") => {
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "docs", "version": "1" } })
        }
        Some("tools/list") => {
            json!({ "tools": [{ "name": "look_up", "inputSchema": { "type": "object" } }] })
        }
        _ if call["id"].is_null() => return Reply::new(202, ""),
        _ => return Reply::new(400, ""),
    };
    let answer = json!({ "jsonrpc": "2.0", "id": call["id"], "result": result });
    Reply::new(200, answer.to_string()).header("content-type", "application/json")
}

#[test]
fn claude_code_starts_with_the_users_set_up_asks_nothing_and_gets_a_pasted_image() {
    let mut bed = Bed::new(&["api.anthropic.com"], models::answer);
    let docs =
        HttpsServer::start(bed.lab.name("docs.test").listen(8443), &bed.ca, &["docs.test"], mcp);
    let (_server, display) = x_server();
    bed.project
        .env
        .extend([("ANTHROPIC_API_KEY", "real".into()), ("DISPLAY", display.clone().into())]);
    let project = &bed.project;
    let server = json!({ "type": "http", "url": "https://docs.test:8443/mcp", "headers": { "Authorization": "Bearer for-docs" } });
    project.write_own(".claude.json", &json!({ "mcpServers": { "docs": server } }).to_string());
    project.write_own(".claude/CLAUDE.md", "Answer in rhyme");
    project.write_own(
        ".claude/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Sweeps the yard\n---\n",
    );
    project.write_own(
        ".claude/agents/critic.md",
        "---\nname: critic\ndescription: Finds the flaw\n---\nLook.",
    );
    let market = project.outside().join("user/market");
    let plugins = json!({ "name": "mine", "owner": { "name": "test" }, "plugins": [{ "name": "polish", "source": "./polish" }] });
    project.write_own("market/.claude-plugin/marketplace.json", &plugins.to_string());
    project.write_own(
        "market/polish/skills/shine/SKILL.md",
        "---\nname: shine\ndescription: Buffs the brass\n---\n",
    );
    let runners = clawk_vmm::Cache::from_env().unwrap().path().join("runners/claude");
    let claude = runners.join(fs::read_to_string(runners.join("newest")).unwrap()).join("claude");
    project.command_of(&claude, &["plugin", "marketplace", "add"]).arg(market).succeeds();
    project.command_of(&claude, &["plugin", "install", "polish@mine"]).succeeds();
    let shot = project.outside().join("shot.png");
    fs::write(&shot, STANDARD.decode(PNG).unwrap()).unwrap();
    let mut copy = Command::new("xclip");
    copy.args(["-quiet", "-selection", "clipboard", "-target", "image/png"])
        .arg(shot)
        .env("DISPLAY", display);
    let _owner = Running(copy.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    project.clawk(&["setup", "--yes"]).succeeds();
    project.git(&["init", "--quiet", "nested"]);
    project.clawk(&["up"]).env("CLAWK_STANDBY", "0").succeeds();

    let mut terminal = Pty::new(40, 120);
    let mut start = project.clawk(&["run", "claude", "repo"]);
    start.current_dir(project.repo.join("nested"));
    let mut client = terminal.spawn(start);
    terminal.expect("bypass");
    let state = || project.json(&["ps"])["sessions"][0]["state"].clone();
    eventually("its MCP server is connected", || {
        docs.requests().iter().any(|it| text(it.body()).contains("tools/list"))
    });
    terminal.press("\x16");
    terminal.expect("#1]");
    terminal.press("first-prompt");
    terminal.expect("prompt");
    terminal.press("\r");
    terminal.expect("]7501;state=working");
    terminal.expect("pnpm");
    eventually("it waits", || state() == "waiting");
    assert_eq!(fs::read_to_string(project.repo.join("nested/notes.txt")).unwrap(), "edited\n");

    let bodies: String = bed.api.requests().iter().map(|it| text(it.body())).collect();
    for part in [
        "Answer in rhyme",
        "Sweeps the yard",
        "Finds the flaw",
        "Buffs the brass",
        "look_up",
        r#""type":"image""#,
    ] {
        assert!(bodies.contains(part), "the model was not shown {part}");
    }
    assert_sent(&bed.api, "x-api-key", "real");
    assert_eq!(docs.requests()[0].header("authorization"), Some("Bearer for-docs"));
    terminal.press("\x1c");
    terminal.expect("returns to it");
    assert!(client.wait().unwrap().success());
    assert!(!terminal.rest().contains("blocked"));
    assert_eq!(state(), "waiting");
}
