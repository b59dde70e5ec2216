//! `clawk mcp`, driven by the official client.

use std::path::PathBuf;
use std::process::Command;

use super::project;
use crate::fixture::{Outcome, program};

#[test]
fn the_official_client_uses_every_tool_and_widens_nothing() {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let modules = cache
        .unwrap_or(std::env::home_dir().unwrap().join(".cache"))
        .join("clawk-tools/mcp/node_modules");
    assert!(modules.exists(), "this test needs the MCP SDK: run `scripts/setup test`");
    let project = project();
    let mut node = Command::new("node");
    node.args(["-e", include_str!("mcp.js")]).arg(program("clawk")).current_dir(&project.repo);
    node.env("NODE_PATH", modules).env("CLAWK_HOME", &project.home).succeeds();
    assert_eq!(project.sandboxes().len(), 0);
}
