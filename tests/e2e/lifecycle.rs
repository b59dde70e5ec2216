//! Creating, stopping and destroying sandboxes, also when things go wrong.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;

use crate::fixture::{
    Outcome, Project, assert_contains, busybox, eventually, fast_kernel, is_alive, signal, text,
};

/// The keeper, the worker, and QEMU if there is one.
fn processes(sandbox: &serde_json::Value) -> Vec<u64> {
    let worker = sandbox["pid"].as_u64().unwrap();
    let parent = |pid: &u64| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|status| status.contains(&format!("\nPPid:\t{worker}\n")))
    };
    let children = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(parent);
    [sandbox["keeper_pid"].as_u64().unwrap(), worker].into_iter().chain(children).collect()
}

fn wait_for_end(pids: &[u64]) {
    eventually("the sandbox's processes have ended", || !pids.iter().any(|&pid| is_alive(pid)));
}

#[test]
fn the_disk_survives_down_and_only_the_repo_survives_destroy() {
    let project = Project::new();
    project.clawk(&["up"]).succeeds();
    let status = project.json(&["status"]);
    assert_eq!(
        (&status["name"], &status["vm_state"], &status["image"]),
        (&"repo".into(), &"running".into(), &"default".into())
    );
    assert_eq!(status["provider"], std::env::var("CLAWK_PROVIDER").unwrap());
    let pids = processes(&status);
    project.sh("echo kept | sudo tee /opt/note; echo work > file");

    project.clawk(&["down"]).succeeds();
    wait_for_end(&pids);
    let status = project.json(&["status"]);
    assert_eq!((&status["vm_state"], &status["stop_reason"]), (&"stopped".into(), &"down".into()));
    assert_contains(&project.clawk(&["logs"]).succeeds(), "stopped");
    assert_eq!(project.sh("cat /opt/note"), "kept");

    project.script("sudo rm -rf /etc /usr/bin").succeeds();
    project.clawk(&["destroy"]).succeeds();
    assert!(project.sandboxes().is_empty());
    assert_eq!(project.sh("cat file; ls /opt"), "work");
}

#[test]
fn first_runs_at_once_share_one_sandbox() {
    let project = Project::new();
    let runs = [(); 4].map(|()| {
        project
            .script("cat /proc/sys/kernel/random/boot_id")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    });
    let boots = runs.map(|run| text(&run.wait_with_output().unwrap().stdout));
    assert!(boots.iter().all(|boot| boot.len() > 30 && *boot == boots[0]), "{boots:?}");
    assert_eq!(project.sandboxes().len(), 1);
}

#[test]
fn folders_of_one_name_get_sandboxes_of_their_own() {
    let project = Project::new();
    let twin = project.outside().join("other/repo");
    fs::create_dir_all(&twin).unwrap();
    project.sh("true");
    let name = project.clawk(&["run", "--", "hostname"]).current_dir(&twin).succeeds();
    assert!(name.starts_with("repo-"), "{name}");
    assert_eq!(
        project.clawk(&["run", "shell", &name, "--", "-c", "pwd"]).succeeds(),
        twin.to_str().unwrap()
    );
}

#[test]
fn an_ephemeral_sandbox_is_gone_at_exit_and_when_its_client_is_killed() {
    let project = Project::new();
    project.clawk(&["run", "--rm", "--", "sh", "-c", "echo done > file; exit 9"]).fails_with(9);
    assert_eq!(fs::read_to_string(project.repo.join("file")).unwrap(), "done\n");
    assert_eq!(fs::read_dir(project.home.join("sandboxes")).unwrap().count(), 0);

    let mut child =
        Project::start(project.clawk(&["run", "--rm", "--", "sh", "-c", "echo ready; sleep 600"]));
    let pids = processes(&project.sandboxes()[0]);
    child.kill().unwrap();
    child.wait().unwrap();
    wait_for_end(&pids);
    assert!(project.sandboxes().is_empty());
}

#[test]
fn a_client_killed_at_any_stage_leaves_what_can_be_removed() {
    let project = Project::new();
    for (round, millis) in [0, 2, 5, 10, 20, 50, 150, 400, 1000].into_iter().enumerate() {
        for flags in [&["--rm"][..], &[]] {
            let mut child =
                project.clawk(&["run"]).args(flags).args(["--", "sleep", "600"]).spawn().unwrap();
            thread::sleep(Duration::from_millis(millis));
            signal(child.id(), [Signal::KILL, Signal::INT][round % 2]);
            child.wait().unwrap();
            for sandbox in project.sandboxes() {
                project.clawk(&["destroy", "-f", sandbox["name"].as_str().unwrap()]).succeeds();
                wait_for_end(&sandbox["pid"].as_u64().into_iter().collect::<Vec<_>>());
            }
            assert!(project.sandboxes().is_empty());
        }
    }
    assert_eq!(project.sh("echo fine"), "fine");
}

#[test]
fn a_killed_daemon_takes_its_vm_along_and_the_next_run_recovers() {
    let project = Project::new();
    project.sh("echo kept > ~/note; sync");
    for victim in ["keeper_pid", "pid"] {
        let status = project.json(&["status"]);
        let pids = processes(&status);
        signal(status[victim].as_u64().unwrap(), Signal::KILL);
        wait_for_end(&pids);
        assert_eq!(project.json(&["status"])["stop_reason"], "crashed");
        assert_eq!(project.sh("cat ~/note"), "kept");
    }
}

#[test]
fn a_guest_that_powers_off_or_panics_stops_its_sandbox() {
    let project = Project::new();
    for (key, logged) in [('o', "sysrq: Power Off"), ('c', "Kernel panic")] {
        let script =
            format!("sudo sh -c 'dmesg -n 8; echo {key} > /proc/sysrq-trigger'; sleep 600");
        let error =
            project.clawk(&["run", "--kernel", "stock", "--", "sh", "-c", &script]).fails_with(125);
        assert_contains(&error, "the sandbox stopped");
        eventually("it is listed as stopped", || {
            project.json(&["status"])["stop_reason"] == "guest_exit"
        });
        assert_contains(&project.clawk(&["logs"]).succeeds(), logged);
    }
}

/// Writes `../image.tar`, and `../vmlinux`: the fast kernel, made to look for an init that is not there.
fn write_machine_that_cannot_boot(project: &Project) {
    let mut kernel = fs::read(fast_kernel()).unwrap();
    // The linker may have made that name the tail of another.
    let names: Vec<_> =
        (0..kernel.len()).filter(|&at| kernel[at..].starts_with(b"/init\0")).collect();
    names.into_iter().for_each(|at| kernel[at + 1] = b'x');
    fs::write(project.outside().join("vmlinux"), kernel).unwrap();
    busybox().save_as_docker_tar(&project.outside().join("image.tar")).unwrap();
}

#[test]
fn a_failed_boot_takes_its_options_back_even_if_the_caller_was_interrupted() {
    let project = Project::new();
    write_machine_that_cannot_boot(&project);
    let clawk = |args: &[&str]| project.with_own_cache(args);
    clawk(&["up", "--cpus", "1", "--image", "../image.tar", "--kernel"])
        .arg(fast_kernel())
        .succeeds();
    let said = clawk(&["up", "--cpus", "2"]).fails_with(1);
    assert_contains(&said, "the number of vCPUs of repo cannot change");
    clawk(&["down"]).succeeds();
    let path = project.home.join("sandboxes/repo/record.json");
    let record = || fs::read_to_string(&path).unwrap();
    let before = record();

    assert_contains(
        &clawk(&["up", "--memory", "999999GiB"]).fails_with(1),
        "too little free memory",
    );
    assert_eq!(record(), before);
    let mut up = clawk(&["up", "--kernel", "../vmlinux", "--allow", "a.test"]).spawn().unwrap();
    eventually("the options are applied", || record() != before);
    up.kill().and_then(|()| up.wait()).unwrap();
    clawk(&["down"]).succeeds();
    assert_eq!(record(), before);
}

#[test]
fn a_failed_boot_shows_the_console_and_leaves_nothing() {
    let project = Project::new();
    write_machine_that_cannot_boot(&project);
    let run = || {
        project.with_own_cache(&[
            "run",
            "--image",
            "../image.tar",
            "--kernel",
            "../vmlinux",
            "--",
            "true",
        ])
    };

    let message = run().fails_with(125);
    assert_contains(&message, "Kernel panic");
    let is_kvm = project.json(&["system", "info"])["provider"] == "kvm";
    assert_eq!(message.contains("export CLAWK_PROVIDER=qemu"), is_kvm, "{message}");
    assert_contains(&run().env("CLAWK_BOOT_TIMEOUT", "0").fails_with(125), "silent for 0 s");
    assert!(project.sandboxes().is_empty());
}

#[test]
fn long_homes_and_awkward_repo_paths_work() {
    let project = Project::at("my café, ü/the répo", &format!("{0}/{0}", "h".repeat(100)));
    assert_eq!(project.sh("touch 'né w'; git status -z | tr -d '\\0'"), "?? né w");
    assert_eq!(project.json(&["status"])["name"], "the-répo");
    project.clawk(&["down"]).succeeds();
    project.clawk(&["destroy"]).succeeds();
}

#[test]
fn folders_that_would_expose_the_host_are_refused() {
    let project = Project::new();
    assert_contains(&project.clawk(&["up"]).current_dir("/").fails_with(1), "will not share /");
    assert_contains(
        &project.clawk(&["up"]).env("HOME", &project.repo).fails_with(1),
        "everything in your home",
    );
    assert_contains(
        &project.clawk(&["up"]).current_dir(project.outside()).fails_with(1),
        "clawk's own",
    );
}
