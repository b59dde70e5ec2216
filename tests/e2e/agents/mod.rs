//! Agents: what they are given, and sessions that outlast a terminal.

mod host_tools;
mod sessions;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::fixture::{Outcome, Project, Pty, assert_contains, signal};

/// Stands in for Claude Code, where the test is about what surrounds it.
const AGENT: &str = r#"#!/bin/bash
printf '\e[?1049hpid %s, %s\r\n' $$ "${1:-safe}"
while read -r line; do
    [ "$line" != quit ] || exit 3
    echo "$$ heard $line at $(stty size)"
done"#;

fn with_stand_in() -> Project {
    let mut project = Project::new();
    let cache = project.borrow_cache_without("runners");
    let release = "runners/claude/v0/claude";
    fs::create_dir_all(cache.join(release).parent().unwrap()).unwrap();
    fs::write(cache.join("runners/claude/newest"), "v0").unwrap();
    fs::write(cache.join(release), AGENT).unwrap();
    fs::set_permissions(cache.join(release), fs::Permissions::from_mode(0o755)).unwrap();
    project
}

#[test]
fn an_agent_outlives_its_terminal_and_attach_redraws_it() {
    let project = with_stand_in();
    let mut first = Pty::new(24, 80);
    let cooked = first.settings();
    let mut client = first.spawn(project.clawk(&[]));
    first.expect("Run `clawk setup` first?");
    first.press("\r");
    first.expect(", --dangerously-skip-permissions");
    first.press("one\r");
    first.expect("heard one at 24 80");
    signal(client.id(), Signal::HUP);
    first.expect("`clawk attach repo` returns to it");
    assert!(client.wait().unwrap().success());
    assert_eq!(first.settings(), cooked);

    let mut second = Pty::new(30, 100);
    let mut client = second.spawn(project.clawk(&[]));
    second.expect("\x1b[?1049h");
    second.expect("heard one at 24 80");
    second.press("two\r");
    second.expect("heard two at 30 100");
    signal(client.id(), Signal::KILL);
    client.wait().unwrap();

    let attach = || {
        let mut terminal = Pty::new(30, 100);
        let mut attach = project.clawk(&["attach", "repo"]);
        attach.current_dir("/");
        let client = terminal.spawn(attach);
        terminal.expect("heard two");
        (terminal, client)
    };
    let (_third, mut loser) = attach();
    let (mut fourth, mut client) = attach();
    assert!(loser.wait().unwrap().success());
    fourth.press("quit\r");
    assert_eq!(client.wait().unwrap().code(), Some(3));
    assert_contains(&project.clawk(&["--safe"]).succeeds(), ", safe");
}

#[test]
fn the_users_identity_locale_and_time_zone_carry_over() {
    let mut project = Project::new();
    let config = project.outside().join("gitconfig");
    fs::write(
        &config,
        "[user]\nname = \"Test \\\"T\\\" Ü\"\nemail = test@example.com\n[core]\npager = secret",
    )
    .unwrap();
    project.env = vec![
        ("GIT_CONFIG_GLOBAL", config.into()),
        ("LC_ALL", "de_DE.utf8".into()),
        ("TZ", "Asia/Tokyo".into()),
    ];
    let seen = project.sh("git config user.name; git config user.email; git config core.pager; echo $LANG; locale charmap 2>&1; date +%z");
    assert_eq!(seen, "Test \"T\" Ü\ntest@example.com\nde_DE.UTF-8\nUTF-8\n+0900");
    assert_contains(
        &project.sh("cat /etc/claude-code/CLAUDE.md"),
        "clawk network allow repo HOST:PORT",
    );
}

#[test]
fn a_stored_token_is_private_and_the_environment_wins() {
    let project = Project::new();
    assert_eq!(project.json(&["auth", "status"])["set"], false);
    assert_contains(&project.clawk(&["auth", "set-token"]).fails_with(1), "not a token");
    let mut terminal = Pty::new(24, 80);
    let cooked = terminal.settings();
    let mut client = terminal.spawn(project.clawk(&["auth", "set-token"]));
    terminal.expect("Token: ");
    terminal.press("sk-ant-oat01-typed\r");
    assert!(client.wait().unwrap().success());
    assert_eq!(terminal.settings(), cooked);

    let file = project.home.join("claude-token");
    assert_eq!(fs::read_to_string(&file).unwrap(), "sk-ant-oat01-typed\n");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(
        &project.clawk(&["auth", "status"]).env("CLAUDE_CODE_OAUTH_TOKEN", "x").succeeds(),
        "$CLAUDE_CODE_OAUTH_TOKEN",
    );
    project.clawk(&["auth", "clear"]).succeeds();
    assert!(!file.exists());
}
