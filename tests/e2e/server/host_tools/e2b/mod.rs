//! E2B's own SDKs, against real guests. The checks are in the programs beside this file.

use std::process::Command;

use clawk_lab::{KeyAgent, Lab, OWN_IP, TestCa};
use serde_json::json;

use super::Served;
use crate::fixture::{Outcome, Project, assert_contains, busybox, program, tool};

/// Runs one function of `sdk.py`, with `args`.
fn python(project: &Project, served: &Served, args: &[&str]) -> Command {
    project.write("../sdk.py", include_str!("sdk.py"));
    let mut python = project.command_of(tool("e2b/bin/python"), &["../sdk.py"]);
    python.args(args).envs(served.exports.clone()).env("CLAWK", program("clawk"));
    python
}

fn passes(function: &str) {
    let project = Project::new();
    let served = Served::start(&project, &[]);
    python(&project, &served, &[function]).succeeds();
    assert_eq!(project.sandboxes().len(), 0);
}

#[test]
fn python_runs_commands_and_terminals_and_reaches_files_and_ports() {
    passes("inside");
}

#[test]
fn python_pauses_forks_snapshots_lists_and_times_out() {
    passes("lifecycle");
}

#[test]
fn python_works_asynchronously_in_an_image_with_no_tools() {
    let project = Project::new();
    let (_registry, image) = crate::fixture::Registry::holding(&project, &busybox());
    let served = Served::start(&project, &[]);
    python(&project, &served, &["asynchronous", &image]).succeeds();
}

#[test]
fn a_client_gets_no_more_than_the_server_was_started_with() {
    let lab = Lab::enter();
    let _web = lab.name("good.test").name("also.test").name("evil.test").serve_http(80, "hello");
    let mut project = Project::new();
    let (ca, agent) = (TestCa::generate(), KeyAgent::start());
    agent.add("the user's key");
    project
        .env
        .extend([("SSL_CERT_FILE", ca.path().into()), ("SSH_AUTH_SOCK", agent.socket().into())]);
    let served = Served::start(
        &project,
        &["--allow", "good.test", "--allow", "also.test", "--workspace", "."],
    );
    python(&project, &served, &["limits"]).succeeds();
    assert!(!lab.queries().iter().any(|name| name.contains("evil")), "{:?}", lab.queries());

    let token = served.client.ok("POST /v1/tokens", json!({ "max_sandboxes": 1 }));
    python(&project, &served, &["workspace", token["token"].as_str().unwrap()]).succeeds();
    assert_contains(&project.clawk(&["serve", "--workspace", "nowhere"]).fails_with(1), "nowhere");
}

#[test]
fn a_sandbox_and_its_process_outlast_the_server() {
    let project = Project::new();
    let id = python(&project, &Served::start(&project, &[]), &["leave"]).succeeds();
    python(&project, &Served::start(&project, &[]), &["come_back", &id]).succeeds();
}

#[test]
fn javascript_works_by_a_domain_with_tls() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let project = Project::new();
    let [key, certificate] = ca.issue_pem(&["*.boxes.test"]);
    project.write("../cert.pem", &certificate);
    project.write("../key.pem", &key);
    lab.dns().point("*.boxes.test", &[OWN_IP]);
    let args = format!(
        "--listen {OWN_IP}:7777 --domain boxes.test --tls-cert ../cert.pem --tls-key ../key.pem"
    );
    let served = Served::start(&project, &args.split(' ').collect::<Vec<_>>());
    assert_eq!(served.exports[0], ("E2B_DOMAIN".into(), "boxes.test:7777".into()));
    let mut node = project.command_of(tool("node/bin/node"), &["-e", include_str!("sdk.js")]);
    node.envs(served.exports.clone()).env("NODE_EXTRA_CA_CERTS", ca.path());
    node.env("NODE_PATH", tool("e2b-js/node_modules")).succeeds();
}

#[test]
fn the_example_does_a_task_through_a_frameworks_adapter() {
    let project = Project::new();
    project.write("../deep_agent.py", include_str!("../../../../../server/examples/deep_agent.py"));
    let served = Served::start(&project, &[]);
    python(&project, &served, &["example"]).succeeds();
}
