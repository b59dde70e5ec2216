//! `clawk mcp`, driven by the official client.

use std::path::PathBuf;
use std::process::Command;

use super::project;
use crate::fixture::{Outcome, Project, eventually, program};

fn run_client(project: &Project, part: &str) {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let modules = cache
        .unwrap_or(std::env::home_dir().unwrap().join(".cache"))
        .join("clawk-tools/mcp/node_modules");
    assert!(modules.exists(), "this test needs the MCP SDK: run `scripts/setup test`");
    let mut node = Command::new("node");
    node.args(["-e", include_str!("mcp.js")])
        .arg(program("clawk"))
        .arg(part)
        .current_dir(&project.repo);
    node.env("NODE_PATH", modules).env("CLAWK_HOME", &project.home).succeeds();
    assert_eq!(project.sandboxes().len(), 0);
    eventually("its standby has gone too", || project.processes().is_empty());
}

#[test]
fn the_official_client_uses_every_tool_and_widens_nothing() {
    let project = project();
    project.sh_in("mcp-second", "touch earlier");
    project.clawk(&["checkpoint", "mcp-second", "--tag", "not-yours"]).succeeds();
    project.clawk(&["destroy", "mcp-second"]).succeeds();
    run_client(&project, "tools");
}

#[test]
fn a_slow_start_blocks_nothing_and_a_cancelled_or_interrupted_request_leaves_nothing() {
    let project = project();
    project.on_host(r#"echo 'sandbox ( on up "until [ -e go ]; do sleep 0.2; done" )' >clawk.mod"#);
    run_client(&project, "interruptions");
}
