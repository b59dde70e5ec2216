//! Remotes over ssh.

mod hostile;
pub mod journey;
mod machine;
mod moves;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use clawk_lab::{HttpsServer, Lab, Reply, TestCa};
use serde_json::json;

use self::journey::{places, read};
use self::machine::ADDRESS;
pub use self::machine::Far;
use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually};

/// Bytes that do not compress.
fn write_noise(project: &Project, path: &str, len: u64) {
    let mut noise = fs::File::open("/dev/urandom").unwrap().take(len);
    std::io::copy(&mut noise, &mut fs::File::create(project.repo.join(path)).unwrap()).unwrap();
}

/// Without the disks' bases, which are large and never written.
fn any_file_holds(far: &Far, text: &str) -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-rqF", "--exclude-dir=images", "--exclude-dir=kernels", "--devices=skip", text]);
    grep.arg(&far.user_home).status().unwrap().success()
}

#[test]
fn the_same_commands_work_by_the_sandboxs_name() {
    let mut project = journey::project();
    let far = Far::added_to(&mut project);
    journey::work_and_review(&project);
    journey::files_ports_and_rules(&project);
    journey::forks_and_attempts(&project);
    project.clawk(&["down"]).succeeds();
    assert!(any_file_holds(&far, "uncommitted") && !any_file_holds(&far, "hidden-3f81"));

    assert_contains(&project.clawk(&["remote", "remove", "far"]).fails_with(1), "repo is on far");
    assert_contains(&project.clawk(&["share", "add", "/usr/share"]).fails_with(1), "--to local");
    project.clawk(&["destroy"]).succeeds();
    assert_eq!(far.sandboxes(), [] as [std::path::PathBuf; 0]);
    project.clawk(&["remote", "remove", "far"]).succeeds();
    assert!(!any_file_holds(&far, "uncommitted"));
}

#[test]
fn on_never_means_a_sandbox_that_is_elsewhere() {
    let mut project = journey::project();
    let _far = Far::added_to(&mut project);
    let hostname =
        |on: &[&str]| project.clawk(on).args(["--yes", "run", "--", "hostname"]).succeeds();
    assert_eq!([hostname(&["--on=far"]), hostname(&[])], ["repo", "repo"]);
    for command in [&["destroy", "repo"][..], &["down", "repo"], &["cp", "new", "repo:x"]] {
        assert_contains(
            &project.clawk(&["--on=local"]).args(command).fails_with(1),
            "repo is on far",
        );
    }
    project.clawk(&["--on=local", "destroy"]).fails_with(1);
    let local = hostname(&["--on=local"]);
    assert_ne!(local, "repo");
    assert_eq!([hostname(&[]), hostname(&["--on=far"])], [local.as_str(), "repo"]);
    let refusal = project.clawk(&["--on=far", "destroy", "--force", &local]).fails_with(1);
    assert_contains(&refusal, "is on this machine");
    // The variable is only a default.
    project.clawk(&["destroy", &local]).env("CLAWK_ON", "far").succeeds();
    assert_eq!(places(&project), json!([["repo", "far", "running"]]));
}

#[test]
fn a_later_sandbox_is_sent_only_what_is_missing() {
    let mut project = journey::project();
    let far = Far::added_to(&mut project);
    write_noise(&project, "large", 8 << 20);
    let run = || {
        let sum = ["--on=far", "--yes", "run", "--rm", "--", "sha256sum", "large"];
        let here = Command::new("sha256sum").arg("large").current_dir(&project.repo).succeeds();
        assert_eq!(project.clawk(&sum).succeeds(), here);
    };
    assert!(far.bytes_of(run) > 8 << 20);
    let file = fs::File::options().write(true).open(project.repo.join("large")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"changed", 5 << 20).unwrap();
    let later = far.bytes_of(run);
    assert!(later < 1 << 20, "{later} bytes");
    assert_eq!((project.sandboxes().len(), far.sandboxes().len()), (0, 0));
}

#[test]
fn a_dropped_link_ends_no_agent_and_hides_no_sandbox() {
    let mut project = journey::project();
    let far = Far::added_to(&mut project);
    project.clawk(&["--on=far", "up", "--yes"]).succeeds();
    let (mut terminal, mut client, process) = journey::start_agent(&project);
    far.break_after(1);
    far.cut();
    terminal.expect("`clawk attach repo` returns to it");
    assert_eq!(client.wait().unwrap().code(), Some(125));
    assert_eq!(places(&project), json!([["repo", "far", "unknown"]]));
    assert_contains(&project.script("true").fails_with(125), "cannot reach far");
    assert_contains(&project.clawk(&["destroy"]).fails_with(1), "repo is not destroyed");
    far.mend();
    journey::talk(&project, "again", &process);

    // Half of a file must not take the place of the whole one.
    write_noise(&project, "../noise", 4 << 20);
    far.break_after(2 << 20);
    project.clawk(&["cp", "../noise", "repo:changed"]).fails_with(1);
    far.mend();
    assert_eq!(project.sh("head -c 20 changed"), read(&project, "changed").trim_end());
}

#[test]
fn a_secret_goes_only_with_consent_and_onto_no_disk() {
    const VALUE: &str = "tok-5c1e07a9d3f2";
    let (lab, ca) = (Lab::enter(), TestCa::generate());
    lab.name("api.test");
    let server = HttpsServer::start(lab.listen(443), &ca, &["api.test"], |_| Reply::new(200, "ok"));
    let mut project = Project::new();
    project.env.push(("SSL_CERT_FILE", ca.path().into()));
    let far = Far::added_to(&mut project);
    project.write(
        "clawk.mod",
        "sandbox ( vm ( memory 512MiB ) network ( allow api.test ) secrets ( TOKEN api.test ) )",
    );
    project.clawk(&["--on=far", "up", "--yes"]).succeeds();

    project.env.push(("TOKEN", VALUE.into()));
    let curl = || project.script("curl -fsS -H \"x-api-key: $TOKEN\" https://api.test/");
    assert_contains(&curl().fails_with(22), "TOKEN, for api.test");
    let answer = |keys: &str| {
        let mut terminal = Pty::new(24, 200);
        let mut client = terminal.spawn(curl());
        terminal.expect("Send them to far");
        terminal.press(keys);
        client.wait().unwrap().code()
    };
    assert_eq!(answer("n\r"), Some(22));
    assert!(!curl().fails_with(22).contains("could read them"), "the answer is kept");
    assert!(server.requests().is_empty());
    project.clawk(&["remote", "secrets", "far", "--forget"]).succeeds();
    assert_eq!(answer("y\r"), Some(0));
    assert_eq!(server.requests()[0].header("x-api-key"), Some(VALUE));
    project.clawk(&["snapshot"]).succeeds();
    assert!(!any_file_holds(&far, VALUE));
}

#[test]
fn remote_add_names_what_is_wrong_and_installs_when_asked() {
    let mut project = Project::new();
    let far = Far::without_clawk(&mut project);
    let add = |address: &str| project.clawk(&["remote", "add", "far", address]);
    for (address, part) in [
        ("far", "write ssh://[USER@]HOST[:PORT] or k8s://"),
        ("ssh://-oProxyCommand=id", "is not an address for ssh"),
        ("ssh://far/home", "no password and no path"),
        ("ssh://stranger@far", "Permission denied"),
        ("ssh://far:1", "Check that `ssh -p 1 far` works"),
        (ADDRESS, "far has no clawk"),
    ] {
        assert_contains(&add(address).fails_with(1), part);
    }
    std::os::unix::fs::symlink(std::env::var("CLAWK_TEST_RELEASED").unwrap(), far.program())
        .unwrap();
    assert_contains(&add(ADDRESS).fails_with(1), "too old");
    assert_contains(&project.clawk(&["--on=far", "up"]).fails_with(1), "no remote named far");

    // Start-up files print things.
    fs::create_dir(far.user_home.join(".ssh")).unwrap();
    fs::write(far.user_home.join(".ssh/rc"), "echo Welcome").unwrap();
    add(ADDRESS).arg("--yes").succeeds();
    assert_eq!(project.json(&["remote", "list"])["remotes"][0]["url"], ADDRESS);
    let installed = far.user_home.join(".local/opt/clawk-remote/bin/clawk");
    assert_eq!(installed.metadata().unwrap().permissions().mode() & 0o777, 0o755);
    let is_running =
        |entry: fs::DirEntry| entry.path().join("exe").read_link().is_ok_and(|it| it == installed);
    eventually("nothing stays running there", || {
        !fs::read_dir("/proc").unwrap().flatten().any(is_running)
    });
}
