//! What must work on every kind of remote. The project's remote is called `far`.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;
use std::time::Duration;

use serde_json::json;

use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually};

const MODFILE: &str = r#"
sandbox ( vm ( memory 512MiB ) hide ( .env ) agent ( default talk ) )
runner talk (
    command sh -c "echo \"$1\" >answer; while [ -z \"$1\" ] && read line; do echo $line >>~/.talk/log; echo heard $line in $$; done" talk
    state ( ~/.talk )
)
"#;

/// A repository with a commit, changes on top of that, and a hidden file.
pub fn project() -> Project {
    let project = Project::new();
    project.write("clawk.mod", MODFILE);
    project.write("src/kept", "committed\n");
    project.write("changed", "committed\n");
    project.git(&["add", "."]);
    project.git(&["commit", "--quiet", "--message=start"]);
    project.write("changed", "uncommitted\n");
    project.write("new", "untracked\n");
    project.write(".env", "hidden-3f81\n");
    project
}

pub fn read(project: &Project, path: &str) -> String {
    fs::read_to_string(project.repo.join(path)).unwrap_or_default()
}

/// The remote and the state of each sandbox.
pub fn places(project: &Project) -> serde_json::Value {
    let all = project.sandboxes().into_iter();
    all.map(|it| json!([it["name"], it["remote"], it["vm_state"]])).collect()
}

/// Makes the sandbox `repo` there, changes it, reviews that and brings it home.
pub fn work_and_review(project: &Project) {
    project.clawk(&["--on", "far", "up", "--yes"]).succeeds();
    assert_eq!(places(project), json!([["repo", "far", "running"]]));
    assert_eq!(project.sh("cat changed; git status --short"), "uncommitted\n M changed\n?? new");
    let mut below = project.script("cat kept; echo wrong >&2; exit 3");
    assert_eq!(below.current_dir(project.repo.join("src")).fails_with(3), "wrong\n");
    project.write("../big", &"0123456789abcdef".repeat(1 << 16));
    let mut echo = project.clawk(&["run", "--", "cat"]);
    assert_eq!(
        echo.stdin(fs::File::open(project.outside().join("big")).unwrap()).succeeds().len(),
        1 << 20
    );

    project.clawk(&["checkpoint", "--tag", "clean"]).succeeds();
    project.sh("rm -rf src .git; sudo touch /marker");
    assert_contains(&project.clawk(&["diff", "--stat"]).succeeds(), "src/kept");
    project.clawk(&["rollback", "--yes", "--to", "clean"]).succeeds();
    project.sh("test ! -e /marker && echo guest >>src/kept && git -c user.name=a -c user.email=a@b.test commit -qam there");
    assert_contains(&project.clawk(&["diff"]).succeeds(), "+guest");
    assert_eq!(read(project, "src/kept"), "committed\n");

    project.write("meanwhile", "host\n");
    project.clawk(&["accept", "--yes"]).succeeds();
    let files = ["src/kept", "meanwhile", ".env"].map(|it| read(project, it));
    assert_eq!(files, ["committed\nguest\n", "host\n", "hidden-3f81\n"]);
    assert_eq!(project.git(&["log", "--format=%s"]), "there\nstart");
}

pub fn files_ports_and_rules(project: &Project) {
    project.clawk(&["cp", "src", "repo:/tmp/in"]).succeeds();
    project.clawk(&["cp", "repo:/tmp/in/kept", "../out"]).succeeds();
    assert_eq!(read(project, "../out"), read(project, "src/kept"));
    assert_eq!(project.clawk(&["ssh", "repo", "--", "ls", "/tmp/in"]).succeeds(), "kept");

    let serve = "cd /tmp/in && exec python3 -m http.server 8000";
    project.clawk(&["run", "-d", "--session", "web", "--", "sh", "-c", serve]).succeeds();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    project.clawk(&["forward", "add", &format!("{port}:8000")]).succeeds();
    eventually("the forward leads to the guest's server", || {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut reply = String::new();
        let _ = stream.write_all(b"GET /kept HTTP/1.0\r\n\r\n");
        stream.read_to_string(&mut reply).is_ok() && reply.contains("committed")
    });
    assert_eq!(project.json(&["ps"])["sessions"][0]["label"], "web");
    assert_contains(&project.clawk(&["peek", "web"]).succeeds(), "GET /kept");
    project.clawk(&["kill", "web"]).succeeds();
    project.clawk(&["forward", "remove", &port.to_string()]).succeeds();
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());

    assert_contains(
        &project.script("curl -s http://evil.test/").fails_with(7),
        "blocked evil.test",
    );
    assert_eq!(project.json(&["network", "denials"])["denials"][0]["host"], "evil.test");
    project.clawk(&["network", "allow", "good.test"]).succeeds();
    assert_contains(&project.clawk(&["network", "list"]).succeeds(), "good.test");
    assert_contains(&project.clawk(&["events"]).succeeds(), "evil.test");
}

pub fn forks_and_attempts(project: &Project) {
    project.sh("echo original >/tmp/memory");
    project.clawk(&["fork", "repo", "twin"]).succeeds();
    let script = "cat /tmp/memory; echo twin >from-twin";
    assert_eq!(
        project.clawk(&["run", "--name=twin", "--", "sh", "-c", script]).succeeds(),
        "original"
    );
    project.sh("test ! -e from-twin");
    project.clawk(&["destroy", "twin"]).succeeds();
    project.clawk(&["accept", "twin", "--yes"]).succeeds();
    assert_eq!(read(project, "from-twin"), "twin\n");

    let tried = project.json(&["try", "-n", "2", "--check", "grep -qx 42 answer", "42"]);
    let attempts = tried["attempts"].as_array().unwrap().iter();
    let rows: Vec<_> =
        attempts.map(|it| json!([it["check_exit_code"], it["files_changed"]])).collect();
    assert_eq!(rows, [json!([0, 1]), json!([0, 1])]);
    project.clawk(&["accept", "repo-try2", "--yes"]).succeeds();
    assert_eq!(read(project, "answer"), "42\n");
    project.clawk(&["try", "--clean"]).succeeds();
    assert_eq!(project.sandboxes().len(), 1);
}

/// An agent on a terminal, which has heard `first`. Also returns how it names its process.
pub fn start_agent(project: &Project) -> (Pty, Child, String) {
    let mut terminal = Pty::new(24, 200);
    let client = terminal.spawn(project.clawk(&["--yes"]));
    eventually("the agent runs", || {
        project.json(&["ps"])["sessions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["attached"] == true)
    });
    terminal.press("first\r");
    terminal.expect("heard first in ");
    eventually("its line is whole", || terminal.rest().contains('\r'));
    let process = terminal.rest().split('\r').next().unwrap().to_owned();
    (terminal, client, process)
}

pub fn return_to_agent(project: &Project) -> (Pty, Child) {
    let mut terminal = Pty::new(24, 200);
    let client = terminal.spawn(project.clawk(&["attach", "repo"]));
    terminal.expect("heard first");
    (terminal, client)
}

/// Attaches, has the same `process` hear `word`, and detaches.
pub fn talk(project: &Project, word: &str, process: &str) {
    let (mut terminal, mut client) = return_to_agent(project);
    terminal.press(&format!("{word}\r"));
    terminal.expect(&format!("heard {word} in {process}"));
    terminal.press("\x1c");
    assert!(client.wait().unwrap().success());
}

/// Carries a local sandbox with a running agent there and back.
pub fn there_and_back(project: &Project) {
    let (mut terminal, mut client, process) = start_agent(project);
    terminal.press("\x1c");
    client.wait().unwrap();
    project.sh("echo here | sudo tee /on-disk >in-workspace");
    project.clawk(&["move", "repo", "--to", "far"]).succeeds();
    assert_eq!(places(project), json!([["repo", "far", "running"]]));
    assert!(!project.home.join("sandboxes/repo/vm/disk.qcow2").exists());
    talk(project, "there", &process);
    project.sh("echo there | sudo tee -a /on-disk >>in-workspace");

    project.clawk(&["move", "repo", "--to", "local"]).succeeds();
    assert_eq!(places(project), json!([["repo", null, "running"]]));
    talk(project, "back", &process);
    let all = project.sh("cat /on-disk in-workspace ~/.talk/log | xargs");
    assert_eq!(all, "here there here there first there back");
    project.clawk(&["accept", "--yes"]).succeeds();
    assert_eq!(read(project, "in-workspace"), "here\nthere\n");
}
