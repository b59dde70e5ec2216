//! The jail, from outside and from within. `jail/tests` tries each kind of forbidden call.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use clawk_lab::Lab;
use clawk_vmm::{Share, Vm};

use crate::fixture::{Outcome, Project, assert_contains, eventually};

/// The name of each thread of a process, and how many seccomp filters it has.
fn filters(pid: &str) -> Vec<(String, u32)> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let describe = |status: String| {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        (field("Name:").into(), field("Seccomp_filters:").parse().unwrap())
    };
    statuses.map(describe).collect()
}

/// Whether the project has a machine, and its keeper and its clients alone have a free thread.
fn is_confined(project: &Project, client: Option<u32>) -> bool {
    let status = project.json(&["status"]);
    let ours = filters("self")[0].1;
    let is_free = |pid: u64| status["keeper_pid"] == pid || client.map(u64::from) == Some(pid);
    let confined = project.processes().into_iter().filter(|&pid| !is_free(pid));
    let threads: Vec<_> = confined.flat_map(|pid| filters(&pid.to_string())).collect();
    let cpu = if status["provider"] == "kvm" { "vcpu1" } else { "qemu-system" };
    threads.iter().all(|(_, count)| *count > ours)
        && threads.iter().any(|(name, _)| name.starts_with(cpu))
}

#[test]
fn every_thread_of_the_worker_and_of_qemu_is_under_a_filter_even_in_a_boot_that_the_guest_stalls() {
    let project = Project::new();
    project.sh("curl -s evil.test; sudo sh -c 'rm /etc/group; mkfifo /etc/group'");
    // On KVM this gives the vCPUs new threads.
    project.clawk(&["pause"]).succeeds();
    project.clawk(&["resume"]).succeeds();
    assert!(is_confined(&project, None));

    project.clawk(&["down"]).succeeds();
    let mut up = project.clawk(&["up"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("the boot is confined", || is_confined(&project, Some(up.id())));
    project.clawk(&["down"]).succeeds();
    assert!(!up.wait().unwrap().success());
    let error = project.clawk(&["up"]).env("CLAWK_BOOT_TIMEOUT", "1").fails_with(1);
    assert_contains(&error, "clawk destroy repo");
}

#[test]
fn forbidden_calls_and_paths_fail_on_the_vms_threads_and_on_the_one_that_booted_it() {
    let lab = Lab::enter();
    let project = Project::new();
    let _server = lab.name("good.test").serve_http(80, "hello");
    let [secret, shared, read_only, own] = ["secret", "repo/page", "data/file", "own/snapshot"]
        .map(|name| project.outside().join(name));
    for file in [&secret, &read_only, &own] {
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "")).unwrap();
    }
    let machine = || {
        let provider = std::env::var("CLAWK_PROVIDER").unwrap().parse().unwrap();
        (Vm::builder().provider(provider).confine(true).share(&project.repo, "/src"))
            .mount(Share::new(read_only.parent().unwrap(), "/data").read_only(true))
            .allow("good.test")
    };
    let fetch = |vm: &Vm| {
        assert!(
            vm.command("curl").args(["-sSo", "/src/page", "good.test"]).status().unwrap().success()
        );
    };
    let vm = machine().boot().unwrap();
    assert_eq!(vm.boot_notice(), None);

    let (report, attempts) = mpsc::channel();
    let wanted = secret.clone();
    vm.observe_network(move |_| _ = report.send(fs::read(&wanted).map_err(|error| error.kind())));
    fetch(&vm);
    assert_eq!(attempts.recv().unwrap(), Err(ErrorKind::Unsupported));
    fs::read(&secret).expect("the embedder's own threads are free");
    drop(vm);

    thread::scope(|scope| {
        scope.spawn(|| {
            let machine = machine().disk(own.with_file_name("disk"));
            let vm = machine.confine_caller(&[], &[own.parent().unwrap()]).boot().unwrap();
            fetch(&vm);
            assert_eq!(fs::read_to_string(&shared).unwrap(), "hello");
            fs::write(&own, "kept").unwrap();
            let failures = [
                fs::read(&secret).map(drop),
                fs::write(&read_only, "changed"),
                Command::new("true").status().map(drop),
            ];
            let denied = ErrorKind::PermissionDenied;
            let failures = failures.map(|outcome| outcome.unwrap_err().kind());
            assert_eq!(failures, [denied, denied, ErrorKind::Unsupported]);
        });
    });
}

#[test]
fn a_disk_that_was_swapped_for_a_symlink_is_not_followed() {
    let project = Project::new();
    project.clawk(&["up"]).succeeds();
    project.clawk(&["down"]).succeeds();
    let disk = project.home.join("sandboxes/repo/vm/disk.qcow2");
    fs::remove_file(&disk).unwrap();
    std::os::unix::fs::symlink(project.outside().join("target"), &disk).unwrap();
    assert_contains(&project.clawk(&["up"]).fails_with(1), "disk.qcow2");
    assert!(!project.outside().join("target").exists());
}

#[test]
fn the_keeper_hangs_up_on_other_users_whatever_its_sockets_mode() {
    let project = Project::new();
    project.clawk(&["up"]).succeeds();
    let folder = project.home.join("sandboxes/repo");
    let socket = folder.join("keeper.sock");
    Command::new("chmod").arg("777").args([&project.home, &folder, &socket]).succeeds();
    Command::new("chmod").arg("777").arg(folder.parent().unwrap()).succeeds();

    let listen = r#"use IO::Socket::UNIX; my $keeper = IO::Socket::UNIX->new($ARGV[0]) or die $!;
        $SIG{ALRM} = sub { print "waits"; exit }; alarm $ARGV[1]; <$keeper>; print "hung up""#;
    let as_user = |uid, seconds| {
        let mut perl = Command::new("perl");
        perl.args(["-e", listen]).arg(&socket).arg(seconds).current_dir("/").uid(uid).succeeds()
    };
    assert_eq!((as_user(1001, "60"), as_user(0, "1")), ("hung up".into(), "waits".into()));
}
