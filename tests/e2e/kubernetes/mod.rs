//! Sandboxes on a real cluster. `scripts/test cluster` runs these.

mod faults;
mod namespace;
mod replicas;

use serde_json::json;

use self::namespace::Namespace;
use crate::fixture::{Outcome, assert_contains, eventually, text};
use crate::remote::host_tools::journey::{self, places};

#[test]
fn the_same_commands_work_and_destroy_leaves_no_object() {
    let namespace = Namespace::new("commands");
    let project = &namespace.project;
    journey::work_and_review(project);
    let [pod, _] = namespace.pod_of("repo");
    let used = namespace.kubectl(&format!("exec {pod} -- du -sm /data")).succeeds();
    assert!(used.split('\t').next().unwrap().parse::<u32>().unwrap() < 300, "the image was copied");
    journey::files_ports_and_rules(project);
    journey::forks_and_attempts(project);
    project.clawk(&["destroy"]).succeeds();
    assert_eq!(namespace.objects(), "");
}

#[test]
fn a_move_carries_a_running_agent_into_a_pod_and_back() {
    let namespace = Namespace::new("moves");
    journey::there_and_back(&namespace.project);
    assert_eq!(namespace.objects(), "");
}

#[test]
fn an_idle_sandbox_gives_up_its_pod_and_use_wakes_it() {
    let namespace = Namespace::new("idle");
    let project = &namespace.project;
    let created = project.clawk(&["--on=far", "up", "--yes", "--provider=auto"]).output().unwrap();
    assert_contains(&text(&created.stderr), "emulated by QEMU");
    let limits = &namespace.pods()[0]["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(*limits, json!({ "cpu": "3", "memory": "1536Mi" }));

    project.edit_record("repo", "idle_timeout", json!({ "secs": 3, "nanos": 0 }));
    project.sh("echo kept >/dev/shm/memory");
    namespace.wait_until_no_pod();
    eventually("its job is gone", || !namespace.objects().contains("job"));
    assert_eq!(places(project), json!([["repo", "far", "stopped"]]));
    assert_eq!(project.json(&["status"])["stop_reason"], "idle");
    assert!(namespace.pods().is_empty(), "looking has woken it");
    assert_eq!(project.sh("cat /dev/shm/memory"), "kept");

    project.clawk(&["down"]).succeeds();
    namespace.wait_until_no_pod();
    assert_eq!(project.json(&["status"])["stop_reason"], "down");
}

#[test]
fn a_sandbox_that_gets_no_pod_has_the_clusters_reason_and_leaves_nothing() {
    let namespace = Namespace::new("refusals");
    let refused = |part: &str| {
        assert_contains(&namespace.project.clawk(&["--on=far", "up", "--yes"]).fails_with(1), part);
        assert_eq!((namespace.objects().as_str(), namespace.project.sandboxes().len()), ("", 0));
    };
    for limit in ["persistentvolumeclaims=0", "requests.memory=1Gi"] {
        namespace.kubectl(&format!("create quota full --hard {limit}")).succeeds();
        namespace.kubectl("wait quota/full --for jsonpath={.status.used}").succeeds();
        refused("exceeded quota: full");
        namespace.kubectl("delete quota full").succeeds();
    }
    namespace.configure("kvmResource", "devices.test/kvm");
    refused("2 Insufficient devices.test/kvm");
    namespace.configure("kvmResource", "");
    namespace.configure("storageClass", "misspelt");
    refused("\"misspelt\" not found");
    namespace.configure("storageClass", "");
    namespace.configure("container", r#"{"imagePullPolicy": "Never"}"#);
    namespace.configure("image", "localhost/missing:1");
    refused("\"localhost/missing:1\" is not present");

    let add =
        |address: &str| namespace.project.clawk(&["remote", "add", "other", address]).fails_with(1);
    assert_contains(&add("k8s://test/default"), "is forbidden");
    assert_contains(&add("k8s://nowhere/refusals"), "kubectl config get-contexts");
}
