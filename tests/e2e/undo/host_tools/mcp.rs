//! `clawk mcp`, driven by the official client.

use std::process::Command;

use super::project;
use crate::fixture::{Outcome, Project, eventually, program, tool};

fn run_client(project: &Project, part: &str) {
    let modules = tool("mcp/node_modules");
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
