//! `clawk debug`.

use std::fs;
use std::process::Command;

use crate::fixture::{Outcome, Project, assert_contains};

const MODFILE: &str = r#"sandbox (
    env ( PASSED  WRITTEN = hush-literal  SPARE = ${UNSET:-hush-fallback} )
    secrets ( BROKERED api.example.test )
    on up ( "true hush-hook" )
    agent ( instructions "hush-instructions" )
)"#;

fn furnished() -> Project {
    let mut project = Project::new();
    let env = [("PASSED", "hush-passed"), ("BROKERED", "hush-brokered"), ("A_KEY", "hush-key")];
    project.env.extend(env.map(|(name, value)| (name, value.into())));
    project.up_with(MODFILE);
    project
}

/// The names of the files in a new dump, and all their text.
fn dump(project: &Project, name: &str) -> (String, String) {
    let file = project.clawk(&["debug", "dump", "repo", "--output", name]).succeeds();
    let tar = |mode| {
        Command::new("tar").args([mode, file.as_str()]).current_dir(&project.repo).succeeds()
    };
    (tar("-tzf"), tar("-xzOf"))
}

#[test]
fn a_dump_has_the_state_and_the_logs_but_no_secret() {
    let project = furnished();
    fs::write(project.home.join("claude-token"), "hush-token\n").unwrap();
    project.sh(r#"curl -s http://refused.test
        echo "<2>leak $PASSED $WRITTEN hush-brokered hush-token hush-key" | sudo tee /dev/kmsg
        echo "leak $PASSED $WRITTEN hush-brokered hush-token hush-key" | sudo tee /dev/console"#);
    let (_, running) = dump(&project, "running.tar.gz");
    assert_contains(&running, "worker_pid");
    project.clawk(&["down"]).succeeds();
    let (names, stopped) = dump(&project, "stopped.tar.gz");
    assert_contains(&stopped, "leak [redacted]");
    for text in [running, stopped] {
        for part in ["refused.test", "api.example.test", "os_release"] {
            assert_contains(&text, part);
        }
        assert!(!text.contains("hush") && !text.contains("PRIVATE KEY"), "{text}");
    }
    assert!(project.home.join("sandboxes/repo/authority.pem").exists());
    assert!(!names.contains(".pem") && !names.contains("qcow2"), "{names}");

    let again = project.clawk(&["debug", "dump", "-o", "stopped.tar.gz"]).fails_with(1);
    assert_contains(&again, "--output");
    let path = project.json(&["debug", "dump"])["path"].as_str().unwrap().to_owned();
    assert!(path.starts_with("clawk-dump-repo-2") && project.repo.join(path).exists());
    fs::write(project.home.join("sandboxes/repo/record.json"), "{").unwrap();
    let (_, damaged) = dump(&project, "damaged.tar.gz");
    assert!(damaged.contains("cannot read") && !damaged.contains("hush"), "{damaged}");
}

#[test]
fn vshell_gets_no_variables_boots_nothing_and_needs_no_sudo() {
    let project = furnished();
    let vshell = |options: &[&str], script: &str| {
        project.clawk(&[&["debug", "vshell"], options, &["--", "sh", "-c", script]].concat())
    };
    let script = "echo $(id -un) $PWD $PASSED $WRITTEN $BROKERED";
    assert_eq!(vshell(&[], script).succeeds(), "agent /");
    project.sh("sudo rm /usr/bin/sudo");
    assert_eq!(vshell(&["repo", "--root"], script).succeeds(), "root /");
    vshell(&[], "exit 7").fails_with(7);
    project.clawk(&["down"]).succeeds();
    assert_contains(&vshell(&[], "true").fails_with(1), "clawk up repo");
}
