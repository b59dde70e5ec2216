//! `reload`, `cp`, and ports that forward themselves.

use std::fs;
use std::io::Read;
use std::net::TcpStream;

use clawk_lab::Lab;
use serde_json::json;

use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually};
use crate::workspace::on_host;

const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";

#[test]
fn a_reload_keeps_the_disk_rules_and_forwards_and_restarts_only_where_it_must() {
    let _lab = Lab::enter();
    let project = Project::new();
    on_host(
        &project,
        "mkdir ../data; echo shared >../data/file; echo copied >../netrc; echo secret >.env",
    );
    project.up_with(r#"sandbox ( env ( A = old ) network ( allow old.test ) forwards 8001 on create "echo first >>~/log" )"#);
    project.clawk(&["network", "allow", "live.test"]).succeeds();
    project.clawk(&["forward", "add", "8002"]).succeeds();
    let boot = project.sh(BOOT);

    let edited = r#"env ( A = new ) network ( allow new.test ) forwards 8003 shares ( ../data /data ) files ( ../netrc ~/netrc 0600 )
        on create ( "echo second >>~/log" "echo first >>~/log" )"#;
    project.write("clawk.mod", &format!("sandbox ( {edited} hide .env )"));
    assert_contains(
        &project.says(&["run", "--yes", "--", "true"]),
        "`clawk reload repo` applies it",
    );
    assert_eq!(project.says(&["run", "--", "sh", "-c", "test $A = old"]), "");
    assert_contains(&project.clawk(&["reload"]).fails_with(1), "+ allow new.test");
    assert_eq!(project.json(&["reload", "--yes"])["restarted"], false);
    let seen = project.sh(&format!("echo $A $(cat /data/file ~/netrc ~/log .env; {BOOT})"));
    assert_eq!(seen, format!("new shared copied first second {boot}"));
    assert_eq!(project.json(&["status"])["mod_changed"], false);

    project.write("clawk.mod", &format!("sandbox ( {edited} vm ( cpu 1 ) )"));
    let mut pty = Pty::new(24, 200);
    let mut run = pty.spawn(project.script("echo $(nproc; cat .env ~/log)"));
    for question in ["Reload repo now? [y/N]", "Approve? [y/N]"] {
        pty.expect(question);
        pty.press("y\n");
    }
    pty.expect("cpu, hide needs a restart");
    pty.expect("1 secret first second\r");
    assert!(run.wait().unwrap().success());
    let rules = project.clawk(&["network", "list"]).succeeds();
    assert!(
        rules.contains("live.test") && rules.contains("new.test") && !rules.contains("old.test"),
        "{rules}"
    );
    let ports = [8002, 8003].map(|port| json!({ "host_port": port, "guest_port": port }));
    assert_eq!(project.json(&["status"])["forwards"], json!(ports));

    project.write("clawk.mod", "sandbox ( tools ( cobol ) )");
    assert_contains(&project.clawk(&["reload", "--yes"]).fails_with(1), "clawk.mod:1:");
    assert_eq!(project.sh("echo $A"), "new");
}

#[test]
fn cp_follows_dockers_rules_and_no_link_of_the_guests() {
    let project = Project::new();
    on_host(
        &project,
        "mkdir -p ../in/deep ../secret; echo a >../in/a; chmod 750 ../in/a; ln ../in/a ../in/deep/same; ln -s /etc ../in/link; echo key >../secret/key",
    );
    project.sh("mkdir /tmp/there; ln -s ../secret planted; echo guest >/tmp/key");
    let cp = |from: &str, to: &str| project.clawk(&["cp", from, to]);
    for (from, to) in [
        ("../in", "repo:/tmp/new"),
        ("../in", ":/tmp/there"),
        ("../in/.", ":/tmp/there"),
        ("../in/a", ":~"),
    ] {
        cp(from, to).succeeds();
    }
    let seen = project.sh("cd /tmp; echo $(ls new there there/in) $(stat -c '%U %a %h' new/a) $(readlink new/link) $(cat ~/a)");
    assert_eq!(
        seen,
        "new: a deep link there: a deep in link there/in: a deep link agent 750 2 /etc a"
    );

    cp("repo:/tmp/new", "../out").succeeds();
    cp("repo:/tmp/key", "../out").succeeds();
    assert_eq!(
        on_host(
            &project,
            "cd ..; rm out/key; diff -r --no-dereference in out && stat -c '%a %h' out/a"
        ),
        "750 2"
    );
    assert_contains(&cp(":/tmp/key", "planted/").fails_with(1), "a guest may have made");
    assert_contains(&cp("planted/key", ":/tmp").fails_with(1), "a guest may have made");
    assert_contains(&cp(":/tmp/missing", "../out/a").fails_with(1), "/tmp/missing");
    assert_contains(&cp(":/tmp/key", "../nowhere/").fails_with(1), "there is no folder");
    assert_contains(&cp("../in", ":/tmp/key").fails_with(1), "a file is in the way");
    assert_eq!(fs::read_to_string(project.outside().join("secret/key")).unwrap(), "key\n");
    assert_eq!(fs::read_to_string(project.outside().join("out/a")).unwrap(), "a\n");
}

#[test]
fn a_port_is_listed_and_forwards_itself_for_as_long_as_the_guest_listens() {
    let _lab = Lab::enter();
    let project = Project::new();
    let server = "import socket, sys, threading
server = socket.create_server(('127.0.0.1', 3000))
def serve():
    while True: server.accept()[0].sendall(b'hello')
threading.Thread(target=serve, daemon=True).start()
print('ready', flush=True)
sys.stdin.read()";
    let mut server = Project::start(project.clawk(&["run", "--", "python3", "-c", server]));
    let listening = json!([{ "port": 3000, "address": "127.0.0.1", "host_port": null }]);
    assert_eq!(project.json(&["status"])["listening"], listening);
    let connect = || TcpStream::connect("127.0.0.1:3000");
    assert!(connect().is_err());

    project.clawk(&["forward", "auto", "on"]).succeeds();
    eventually("the port is open", || connect().is_ok());
    let mut greeting = [0; 5];
    connect().unwrap().read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"hello");
    assert_eq!(project.json(&["status"])["listening"][0]["host_port"], 3000);
    server.wait().unwrap();
    eventually("the port is closed", || connect().is_err());
}
