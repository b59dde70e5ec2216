//! `reload`, `cp`, and ports that forward themselves.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::path::Path;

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
    project.sh("mkfifo /tmp/pipe; ln -s key /tmp/alias");
    assert_contains(&cp(":/tmp/pipe", "../pipe").fails_with(1), "neither a file nor a folder");
    assert_contains(&cp("../in/a", ":/tmp/pipe").fails_with(1), "is in the way");
    cp("../in/a", ":/tmp/alias").succeeds();
    assert_eq!(project.sh("cat /tmp/key"), "a");
    assert_eq!(fs::read_to_string(project.outside().join("secret/key")).unwrap(), "key\n");
    assert_eq!(fs::read_to_string(project.outside().join("out/a")).unwrap(), "a\n");
}

#[test]
fn a_copy_that_is_cut_short_leaves_the_destination_as_it_was() {
    let project = Project::new();
    on_host(
        &project,
        "echo mine >notes; mkdir ../out; echo mine >../out/notes; truncate -s 4G ../big",
    );
    project.sh("truncate -s 4G /var/tmp/big");
    let drafts = |folder: &Path| {
        let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with(".clawk-copy")).count()
    };
    let mut inward = project.clawk(&["cp", "../big", ":notes"]).spawn().unwrap();
    eventually("the copy is under way", || drafts(&project.repo) == 1);
    inward.kill().unwrap();
    inward.wait().unwrap();
    eventually("the part is gone", || drafts(&project.repo) == 0);

    let mut outward = project.clawk(&["cp", ":/var/tmp/big", "../out/notes"]).spawn().unwrap();
    let out = project.outside().join("out");
    eventually("the copy is under way", || {
        let open = fs::read_dir(format!("/proc/{}/fd", outward.id())).unwrap().flatten();
        open.flat_map(|it| it.path().read_link()).any(|it| it.parent() == Some(&out))
    });
    outward.kill().unwrap();
    outward.wait().unwrap();
    assert_eq!(on_host(&project, "cat notes ../out/notes; ls -A ../out"), "mine\nmine\nnotes");
}

#[test]
fn a_reload_finishes_hooks_that_failed_and_follows_private_patterns() {
    let project = Project::new();
    let modfile = |private: &str| {
        let hooks = r#"on create "test -e ~/mended" on up "echo up >>~/log""#;
        project.write("clawk.mod", &format!("sandbox ( private ( {private} ) {hooks} )"));
    };
    modfile("**/modules build");
    assert_contains(&project.clawk(&["up", "--yes"]).fails_with(1), "`clawk reload` tries again");
    assert_contains(&project.clawk(&["reload"]).fails_with(1), "on create");
    project.sh("mkdir modules; touch ~/mended build/kept");
    for _ in 0..2 {
        project.clawk(&["reload"]).succeeds();
        assert_eq!(project.sh("cat ~/log"), "up");
    }

    modfile("**/build");
    project.clawk(&["reload", "--yes"]).succeeds();
    assert_eq!(project.sh("mkdir modules; touch modules/work; ls build"), "kept");
    assert_eq!(on_host(&project, "find * -type f | sort"), "clawk.mod\nmodules/work");
}

#[test]
fn a_port_is_listed_and_forwards_itself_for_as_long_as_the_guest_listens() {
    let _lab = Lab::enter();
    let project = Project::new();
    let server = "import socket, sys, threading
server, aside = socket.create_server(('127.0.0.1', 3000)), socket.create_server(('127.0.0.2', 3001))
def serve():
    while True: server.accept()[0].sendall(b'hello')
threading.Thread(target=serve, daemon=True).start()
print('ready', flush=True)
sys.stdin.read()";
    let mut server = Project::start(project.clawk(&["run", "--", "python3", "-c", server]));
    let listening = json!([{ "port": 3000, "address": "127.0.0.1", "host_port": null }, { "port": 3001, "address": "127.0.0.2", "host_port": null }]);
    assert_eq!(project.json(&["status"])["listening"], listening);
    let connect = || TcpStream::connect("127.0.0.1:3000");
    assert!(connect().is_err());

    project.clawk(&["forward", "auto", "on"]).succeeds();
    eventually("the port is open", || connect().is_ok());
    let mut greeting = [0; 5];
    connect().unwrap().read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"hello");
    assert_eq!(project.json(&["status"])["listening"][0]["host_port"], 3000);
    assert!(TcpStream::connect("127.0.0.1:3001").is_err());
    assert_contains(&project.clawk(&["forward", "remove", "3000"]).fails_with(1), "auto off");
    project.clawk(&["forward", "add", "3000"]).succeeds();
    project.clawk(&["forward", "remove", "3000"]).succeeds();
    eventually("the port is open again", || connect().is_ok());
    server.wait().unwrap();
    eventually("the port is closed", || connect().is_err());
}
