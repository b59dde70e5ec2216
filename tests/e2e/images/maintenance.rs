//! `clawk image` and `clawk system`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use clawk_vmm::{Cache, ImageRef, KernelRef};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{
    Outcome, Project, assert_contains, busybox, eventually, fast_kernel, signal, text,
};

/// With a cache of its own, and the images `../a.tar`, `../b.tar` and `../c.tar`.
fn project() -> Project {
    let mut project = Project::new();
    project.env.push(("CLAWK_CACHE", project.outside().join("cache").into()));
    project.git(&["commit", "--allow-empty", "--message=first"]);
    for name in ["a", "b", "c"] {
        let path = project.outside().join(format!("{name}.tar"));
        busybox().env(&format!("NAME={name}")).save_as_docker_tar(&path).unwrap();
    }
    project
}

fn from_image(project: &Project, image: &str, args: &[&str]) -> Command {
    let mut command = project.clawk(args);
    command.args(["--image", &format!("../{image}.tar"), "--kernel"]).arg(fast_kernel());
    command
}

/// Each image's file name, with what needs it.
fn needs(project: &Project) -> Value {
    let images = project.json(&["image", "list"])["images"].clone();
    let entry = |image: &Value| {
        let name = image["names"][0].as_str().unwrap().rsplit('/').next().unwrap();
        (name.to_owned(), image["needed_by"].clone())
    };
    images.as_array().unwrap().iter().map(entry).collect()
}

fn kinds(report: &Value) -> Vec<&str> {
    report["removed"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

fn total(project: &Project) -> u64 {
    project.json(&["system", "df"])["total_bytes"].as_u64().unwrap()
}

#[test]
fn gc_removes_only_what_no_home_uses_and_says_what_that_freed() {
    let project = project();
    let other = project.outside().join("other");
    from_image(&project, "a", &["work", "--bare", "ours"]).succeeds();
    from_image(&project, "b", &["work", "--bare", "theirs"]).env("CLAWK_HOME", &other).succeeds();
    assert_eq!(project.json(&["image", "pull", "../c.tar"])["changed"], true);
    let all = json!({ "a.tar": "sandbox", "b.tar": "other_home", "c.tar": null });
    assert_eq!(needs(&project), all);

    let before = total(&project);
    let planned = project.json(&["image", "gc", "--dry-run"]);
    assert_eq!((needs(&project), total(&project)), (all, before));
    let done = project.json(&["image", "gc"]);
    assert_eq!((kinds(&done), &done["removed"]), (vec!["image"], &planned["removed"]));
    assert_eq!(needs(&project), json!({ "a.tar": "sandbox", "b.tar": "other_home" }));
    // Its entry in the cache's index goes too.
    let freed = done["freed_bytes"].as_u64().unwrap();
    assert!(freed > 1 << 20 && (before - total(&project)).abs_diff(freed) < 1 << 16, "{done}");

    // A record that cannot be read may name any image.
    let record = project.home.join("sandboxes/ours/record.json");
    let intact = fs::read(&record).unwrap();
    fs::write(&record, "{").unwrap();
    assert_eq!(project.clawk(&["system", "prune", "--all"]).succeeds(), "Nothing to remove");
    fs::write(&record, intact).unwrap();

    project.clawk(&["destroy", "--force", "ours"]).succeeds();
    fs::remove_dir_all(other).unwrap();
    assert_contains(&project.clawk(&["image", "gc"]).succeeds(), "Freed ");
    assert_eq!(needs(&project), json!({}));
}

#[test]
fn prune_takes_kernels_and_leftovers_too_but_nothing_of_the_users() {
    let project = project();
    from_image(&project, "a", &["work", "--bare", "gone"]).succeeds();
    project.clawk(&["destroy", "--force", "gone"]).succeeds();
    let precious = ["agents/x/claude/chat", "blocklists/1a", "work/x/file", "policies/x/file"];
    let litter = ["sandboxes/half/disk.qcow2", "images/.clawk-scratch-x/disk", "runners/pi/v1/pi"];
    for path in precious.iter().chain(&litter).map(|path| project.home.join(path)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "content").unwrap();
    }
    symlink("/usr", project.home.join("agents/x/claude/planted")).unwrap();
    let conversations = project.json(&["system", "df"])["bytes"]["conversations"].as_u64();
    assert!((1..1 << 16).contains(&conversations.unwrap()));

    assert_eq!(kinds(&project.json(&["system", "prune", "--image", "--dry-run"])), ["image"]);
    let expected = ["leftover", "leftover", "runners", "kernel", "image"];
    assert_eq!(kinds(&project.json(&["system", "prune", "--dry-run"])), expected);
    assert_eq!(kinds(&project.json(&["system", "prune"])), expected);
    let exists = |path: &&str| project.home.join(path).exists();
    assert!(precious.iter().all(exists) && !litter.iter().any(exists));
    assert!(total(&project) < 1 << 20);
}

#[test]
fn prune_takes_the_sandbox_of_a_killed_run_with_rm_and_spares_one_that_runs() {
    let project = Project::new();
    let start = |name| {
        let script = format!("touch {name}; sleep 600");
        let run =
            project.clawk(&["run", "--rm", "--name", name, "--", "sh", "-c", &script]).spawn();
        eventually("its command runs", || project.repo.join(name).exists());
        run.unwrap()
    };
    let clients = [start("killed"), start("alive")];
    let status = project.json(&["status", "killed"]);
    signal(status["keeper_pid"].as_u64().unwrap(), Signal::KILL);
    eventually("it has stopped", || project.json(&["status", "killed"])["vm_state"] == "stopped");

    let mut pruner = project.clawk(&["system", "prune", "--json"]);
    pruner.env("CLAWK_CACHE", project.outside().join("empty"));
    assert_contains(&pruner.succeeds(), "sandboxes/killed");
    assert_eq!(project.sandboxes().iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["alive"]);
    for mut client in clients {
        client.kill().and_then(|()| client.wait()).unwrap();
    }
}

#[test]
fn the_default_image_goes_only_on_request_and_the_named_kernels_never() {
    let project = project();
    let cache = Cache::new(project.outside().join("cache"));
    let image =
        cache.image(&ImageRef::Path(project.outside().join("a.tar"))).unwrap().id().to_owned();
    let kernel = cache.kernel(&KernelRef::Path(fast_kernel())).unwrap().id().to_owned();
    // These two take the places of the real ones, which are slow to copy.
    for (shelf, id) in [("refs/images", &image), ("refs/kernels", &kernel)] {
        for entry in fs::read_dir(Cache::from_env().unwrap().path().join(shelf)).unwrap() {
            let stand_in = json!({ "version": 1, "id": id, "name": "default" }).to_string();
            fs::write(cache.path().join(shelf).join(entry.unwrap().file_name()), stand_in).unwrap();
        }
    }
    assert_eq!(project.json(&["system", "info"])["default_image"], image);
    assert_eq!(project.clawk(&["system", "prune"]).succeeds(), "Nothing to remove");
    assert_eq!(kinds(&project.json(&["system", "prune", "--all"])), ["image"]);
}

#[test]
fn prune_spares_what_is_pinned_but_not_yet_in_a_record() {
    let project = project();
    // A repository's first sandbox takes the lock sooner, to store the remotes.
    from_image(&project, "a", &["up"]).succeeds();
    project.clawk(&["destroy"]).succeeds();
    project.clawk(&["system", "prune"]).succeeds();
    let lock = File::create(project.home.join("lock")).unwrap();
    lock.lock().unwrap();
    let mut creator = from_image(&project, "a", &["up"]).spawn().unwrap();
    let pid = creator.id();
    eventually("it waits to write its record", || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.lines().any(|line| line.contains("->") && line.contains(&format!(" {pid} ")))
    });
    signal(pid, Signal::STOP);
    eventually("it has stopped", || {
        fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
    });
    lock.unlock().unwrap();

    // Judged only once the creator runs again, so that a failure does not leave it stopped.
    let [listed, pruned] =
        [["image", "list"], ["system", "prune"]].map(|args| project.clawk(&args).output());
    signal(pid, Signal::CONT);
    assert!(creator.wait().unwrap().success());
    assert_contains(&text(&listed.unwrap().stdout), "a running process");
    assert_eq!(text(&pruned.unwrap().stdout), "Nothing to remove\n");

    assert_eq!(kinds(&project.json(&["system", "prune"])), ["templates"]);
    assert_eq!(project.sh("echo $NAME"), "a");
}
