//! The machine that the guest finds itself on.

mod host_tools;

use std::fs;
use std::time::SystemTime;

use crate::fixture::{Outcome, Project, assert_contains, busybox, fast_kernel};

const SHAPE: &str = "nproc; awk '/MemTotal/ { print int($2 / 1048576 + 0.5) }' /proc/meminfo";

#[test]
fn the_default_machine_has_two_cpus_four_gib_and_an_agent_with_sudo() {
    let project = Project::new();
    assert_eq!(project.sh(SHAPE), "2\n4");
    assert_eq!(
        project.sh("id -un; id -u; echo ~; sudo -n id -u; uname -r | grep -o clawk"),
        "agent\n1000\n/home/agent\n0\nclawk"
    );
    assert_eq!(project.sh("ls -d /sys/bus/acpi/devices/LNRO0005* | wc -l"), "4");
    project.sh("for tool in git curl ssh python3 node npm cc make rg jq; do command -v $tool || exit; done");

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let guest = project.sh("date +%s").parse().unwrap();
    let after = now();
    assert!((before - 2..=after + 2).contains(&guest), "{before} {guest} {after}");
}

#[test]
fn a_large_machine_uses_all_its_cpus_and_commits_memory_lazily() {
    let project = Project::new();
    assert_eq!(
        project
            .clawk(&["run", "--cpus", "3", "--memory", "6GiB", "shell", "--", "-c", SHAPE])
            .succeeds(),
        "3\n6"
    );
    // The kernel hands out the highest memory first, so this lands above 4 GiB.
    let on_each_cpu = "for cpu in 0 1 2; do taskset -c $cpu head -c 8M /dev/zero > /dev/shm/$cpu; done; cat /dev/shm/? | wc -c";
    assert_eq!(project.sh(on_each_cpu), (24 << 20).to_string());
    assert_contains(&project.sh("sudo cat /proc/iomem"), "\n100000000-");

    let status =
        fs::read_to_string(format!("/proc/{}/status", project.json(&["status"])["pid"])).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    assert!(resident.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 1 << 20, "{resident}");
    assert_contains(&project.clawk(&["up", "--cpus", "1"]).fails_with(1), "clawk down repo");
}

#[test]
fn the_stock_kernel_boots_and_loads_its_modules() {
    let project = Project::new();
    let script = "uname -r; sudo modprobe dummy && lsmod; sudo touch /lib/modules/$(uname -r)/x 2>&1; git status";
    let output = project.clawk(&["run", "--kernel", "stock", "--", "sh", "-c", script]).succeeds();
    ["cloud", "dummy", "Read-only", "No commits yet"]
        .into_iter()
        .for_each(|part| assert_contains(&output, part));
}

#[test]
fn modprobe_on_the_fast_kernel_succeeds_for_what_is_built_in() {
    let project = Project::new();
    project.sh("sudo modprobe -a overlay bridge veth");
    assert_contains(&project.script("sudo modprobe btrfs").fails_with(1), "not found");
}

#[test]
fn a_nested_guest_can_make_vms_or_hears_why_not() {
    let project = Project::new();
    let make_vm =
        r#"perl -e 'open my $kvm, "+<", "/dev/kvm" or die $!; ioctl $kvm, 0xae01, 0 or die $!'"#;
    let run = |flags: &[&str]| {
        let mut command = project.clawk(&["run", "--rm", "--yes"]);
        command.args(flags).args(["--", "sh", "-c", make_vm]);
        command
    };
    assert_contains(&run(&[]).fails_with(2), "No such file");

    fs::write(project.repo.join("clawk.mod"), "sandbox ( vm ( nested ) )").unwrap();
    let is_on = |module| {
        let setting = fs::read_to_string(format!("/sys/module/{module}/parameters/nested"));
        setting.is_ok_and(|setting| setting.starts_with(['1', 'Y']))
    };
    if std::env::var("CLAWK_PROVIDER").unwrap() == "qemu" || is_on("kvm_amd") || is_on("kvm_intel")
    {
        run(&[]).succeeds();
        assert_contains(&run(&["--kernel", "fast"]).fails_with(125), "use the kernel `stock`");
    } else {
        assert_contains(&run(&[]).fails_with(125), "does not allow nested guests");
    }
}

#[test]
fn doctor_passes_here_and_names_the_package_of_a_missing_program() {
    let project = Project::new();
    assert_eq!(project.json(&["doctor"])["ok"], true);
    let kernels = project.json(&["kernel", "list"]);
    assert!(
        kernels["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .any(|kernel| kernel["name"] == "fast" && kernel["default"] == true)
    );

    let error = project
        .clawk(&["run", "--provider", "qemu", "--", "true"])
        .env("PATH", "/nowhere")
        .fails_with(125);
    assert_eq!(error.lines().count(), 1, "{error}");
    assert_contains(&error, "install qemu-system-x86");
}

#[test]
fn a_deep_doctor_tries_each_part_and_fails_for_a_guest_that_cannot_work() {
    let project = Project::new();
    let report = project.json(&["doctor", "--deep"]);
    let checks = report["checks"].as_array().unwrap();
    for name in ["host", "cpu", "boot", "share", "policy", "snapshot", "warm", "clock"] {
        assert!(checks.iter().any(|it| it["name"] == name && it["status"] == "ok"), "{report:#}");
    }

    let image = project.outside().join("image.tar");
    busybox().save_as_docker_tar(&image).unwrap();
    let mut without_bash = project.with_own_cache(&["doctor", "--deep", "--image", "../image.tar"]);
    let output = without_bash.arg("--kernel").arg(fast_kernel()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_contains(&String::from_utf8(output.stdout).unwrap(), "fail  boot");
}

#[test]
fn doctor_checks_a_sandbox_by_its_name() {
    let project = Project::new();
    assert_contains(&project.clawk(&["doctor", "repo"]).fails_with(1), "repo");
    project.clawk(&["up"]).succeeds();
    assert_contains(&project.clawk(&["doctor", "repo"]).succeeds(), "runs a command in");
    let moved = project.outside().join("moved");
    std::fs::rename(&project.repo, &moved).unwrap();
    let output = project.clawk(&["doctor", "repo"]).current_dir(&moved).output().unwrap();
    std::fs::rename(&moved, &project.repo).unwrap();
    assert_contains(&String::from_utf8(output.stdout).unwrap(), "fail  workspace");
}
