//! Starts on a host that has rebooted, has changed, or is slow to name its registries.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::fixture::{Outcome, Project, program};

#[test]
fn templates_outlast_a_reboot_of_the_host_but_not_a_change_of_its_cpu() {
    let mut project = Project::new();
    project.borrow_cache_without("templates");
    let start_with = |file: &str, text: &str| {
        let stand_in = project.outside().join("stand-in");
        fs::write(&stand_in, text).unwrap();
        let mut command = project.command_of("unshare", &["--mount", "sh", "-ec"]);
        command.arg(r#"mount --bind "$1" "$2"; "$0" up"#).arg(program("clawk"));
        command.arg(stand_in).arg(file).succeeds();
        let start = project.json(&["status"])["start"].clone();
        project.clawk(&["destroy"]).succeeds();
        project.wait_for_background_work();
        start
    };
    let boot_id = "/proc/sys/kernel/random/boot_id";
    assert_eq!(start_with(boot_id, "one boot"), "cold");
    assert_eq!(start_with(boot_id, "the next boot"), "warm");
    assert_eq!(start_with("/proc/cpuinfo", "vendor_id\t: another\n"), "cold");
}

#[test]
fn a_start_does_not_wait_for_a_registry_that_is_asked_for_again() {
    let mut project = Project::new();
    let answers = project.borrow_cache_without("registries").join("registries");
    let tools = project.outside().join("tools");
    let go_on = project.outside().join("go-on");
    fs::create_dir(&tools).unwrap();
    let script = format!(
        "#!/bin/sh\nuntil [ -e {} ]; do sleep 0.1; done\necho https://late.test/",
        go_on.display()
    );
    fs::write(tools.join("npm"), script).unwrap();
    fs::set_permissions(tools.join("npm"), Permissions::from_mode(0o755)).unwrap();
    project.clawk(&["policy", "show", "default"]).succeeds();
    for folder in fs::read_dir(answers).unwrap() {
        let file = folder.unwrap().path().join("registries.json");
        let mut answer: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        answer["incomplete"] = json!({ "secs_since_epoch": 1, "nanos_since_epoch": 0 });
        fs::write(file, answer.to_string()).unwrap();
    }

    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    project.clawk(&["up"]).env("PATH", path).succeeds();
    let is_allowed =
        || project.clawk(&["network", "list", "--json"]).succeeds().contains("late.test");
    assert!(!is_allowed());
    fs::write(go_on, "").unwrap();
    project.wait_for_background_work();
    assert!(is_allowed());
}
