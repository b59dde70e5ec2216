//! Named policies, blocklists, the audit log and `network watch`.

use std::fs;
use std::io::Read;

use clawk_lab::{Lab, Server};

use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually, text};

fn apply(project: &Project, manifest: &str) -> std::process::Command {
    let file = project.outside().join("manifest");
    fs::write(&file, manifest).unwrap();
    project.clawk(&["apply", "-f", file.to_str().unwrap()])
}

/// Those of `names` that the guest reaches.
fn reachable(project: &Project, names: &str) -> String {
    project.sh(&format!(
        "for name in {names}; do ! curl -so /dev/null $name.test || printf '%s ' $name; done"
    ))
}

#[test]
fn layers_decide_in_their_order_and_a_blocklist_is_never_silently_empty() {
    let lab = Lab::enter();
    let names = "a ads.a spared.a b secret.b c";
    names.split(' ').for_each(|name| _ = lab.name(&format!("{name}.test")));
    let _site = lab.name("lists.test").serve_http(80, "hello");
    let project = Project::new();
    let manifest = r#"
        policy base ( allow a.test  allow *.a.test  allow c.test )
        policy ads ( use base  source "http://lists.test:81/ads"  allow spared.a.test )
        namespace default ( network ( deny secret.b.test ) )"#;
    apply(&project, manifest).succeeds();
    let modfile = "sandbox ( network ( use ads  allow b.test  allow secret.b.test  deny c.test ) )";
    fs::write(project.repo.join("clawk.mod"), modfile).unwrap();
    assert_contains(&project.clawk(&["up", "--yes"]).fails_with(1), "http://lists.test:81/ads");

    let list = lab.serve_http(81, "0.0.0.0 ads.a.test\n||spared.a.test^\n");
    project.up_with(modfile);
    assert_eq!(reachable(&project, names), "a spared.a b");
    let denials = project.json(&["network", "denials"]);
    assert_eq!(
        (&denials["denials"][0]["rule"], &denials["denials"][0]["port"]),
        (&"c.test".into(), &80.into())
    );

    drop(list);
    assert_contains(&project.clawk(&["policy", "refresh", "ads"]).fails_with(1), "lists.test:81");
    apply(&project, "policy base ( allow *.a.test )").succeeds();
    project.clawk(&["network", "allow", "c.test"]).succeeds();
    assert_eq!(reachable(&project, names), "spared.a b c");
    assert_contains(
        &project.clawk(&["policy", "delete", "base"]).fails_with(1),
        "the policy ads uses it",
    );
}

#[test]
fn a_block_ends_an_open_connection_and_the_audit_log_has_its_bytes() {
    let lab = Lab::enter();
    let _server = Server::echo(lab.name("good.test").listen(7));
    let project = Project::new();
    let script = "exec 3<>/dev/tcp/good.test/7; echo hello >&3; cat <&3";
    let client =
        Project::start(project.clawk(&["run", "--allow", "good.test", "--", "bash", "-c", script]));
    project.clawk(&["network", "block", "GOOD.test."]).succeeds();
    assert_contains(&text(&client.wait_with_output().unwrap().stderr), "reset by peer");

    let entries = || project.json(&["network", "audit"])["entries"].clone();
    eventually("the end is logged", || entries()[1].is_object());
    let entries = entries();
    assert_eq!(
        (&entries[0]["event"], &entries[0]["host"]),
        (&"opened".into(), &"good.test".into())
    );
    assert_eq!((&entries[1]["sent"], &entries[1]["received"]), (&6.into(), &6.into()));
}

#[test]
fn watch_holds_a_connection_until_the_user_decides() {
    let lab = Lab::enter();
    let _server = lab.name("new.test").serve_http(80, "hello");
    let project = Project::new();
    project.clawk(&["up"]).succeeds();
    assert_contains(&project.clawk(&["network", "watch"]).fails_with(1), "needs a terminal");
    let mut terminal = Pty::new(24, 120);
    let mut watch = terminal.spawn(project.clawk(&["network", "watch"]));
    terminal.expect("now wait for you");

    for (key, expected) in [("o", "hello"), ("d", ""), ("a", "hello")] {
        let mut curl = Project::start(project.script("echo; curl -s new.test"));
        terminal.expect("new.test:80  allow");
        terminal.press(&format!("{key}\n"));
        let mut page = String::new();
        curl.stdout.take().unwrap().read_to_string(&mut page).unwrap();
        assert_eq!((&*page, curl.wait().unwrap().success()), (expected, key != "d"));
    }
    terminal.press("\x03");
    watch.wait().unwrap();
    assert_eq!(project.sh("curl -s new.test"), "hello");
    assert_eq!(project.json(&["network", "list"])["allow"], serde_json::json!(["new.test:80"]));
    project.script("curl -s --max-time 60 other.test").fails_with(7);
}
