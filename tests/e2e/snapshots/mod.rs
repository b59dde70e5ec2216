//! Pausing and hibernating.

mod idle;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use clawk_lab::{Lab, Server};
use rustix::process::Signal;

use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually, is_alive, signal, text};

/// In Perl. It goes into the background, and answers each connection to port 80 with its number.
pub const COUNTING_SERVER: &str = "use IO::Socket::INET;
$server = IO::Socket::INET->new(LocalAddr => '127.0.0.1:80', Listen => 1);
fork and exit;
open STDOUT, '>/dev/null'; open STDERR, '>/dev/null';
while ($client = $server->accept) { print $client ++$count; close $client }";

/// The guest's clock must lie between two readings of ours, give or take a second.
fn assert_clock_is_right(project: &Project) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = now();
    let guest = project.sh("date +%s.%N").parse().unwrap();
    let after = now();
    assert!((before - 1.0..after + 1.0).contains(&guest), "{before} {guest} {after}");
}

#[test]
fn processes_terminals_and_open_files_carry_on_after_a_snapshot() {
    let lab = Lab::enter();
    let _server = Server::echo(lab.name("good.test").listen(7));
    let project = Project::new();
    for name in ["grown", "replaced", "deleted"] {
        fs::write(project.repo.join(name), "old\n").unwrap();
    }
    let mut terminal = Pty::new(24, 120);
    let mut client = terminal.spawn(project.clawk(&["run", "--allow", "good.test", "shell"]));
    terminal.press("exec 3<grown 4<deleted 5<>/dev/tcp/good.test/7; rm deleted; cat replaced; kept=$((6*7)); echo ready-$kept\r");
    terminal.expect("ready-42");
    let piped = Project::start(
        project.script("echo; until [ -e go ]; do sleep 0.2; echo unheard; done; touch went"),
    );

    let worker = project.json(&["status"])["pid"].as_u64().unwrap();
    project.clawk(&["snapshot"]).succeeds();
    terminal.expect("`clawk attach repo` returns to it");
    client.wait().unwrap();
    assert_contains(&text(&piped.wait_with_output().unwrap().stderr), "saved to disk");
    let status = project.json(&["status"]);
    assert_eq!(
        (&status["vm_state"], &status["stop_reason"]),
        (&"stopped".into(), &"snapshot".into())
    );
    let snapshot = fs::metadata(project.home.join("sandboxes/repo/vm/snapshot")).unwrap();
    assert!(!is_alive(worker) && snapshot.blocks() * 512 < 512 << 20, "{snapshot:?}");

    fs::write(project.repo.join("grown"), "old\nmore\n").unwrap();
    fs::write(project.repo.join("go"), "new\n").unwrap();
    fs::copy(project.repo.join("go"), project.repo.join("draft")).unwrap();
    fs::rename(project.repo.join("draft"), project.repo.join("replaced")).unwrap();
    thread::sleep(Duration::from_secs(2));
    assert_clock_is_right(&project);
    assert_eq!(project.json(&["status"])["start"], "resumed");

    let mut client = terminal.spawn(project.clawk(&["attach"]));
    terminal.expect("ready-42");
    terminal.press("echo $kept $(cat <&3) $(cat <&4) $(cat replaced); cat <&5; exit 3\r");
    terminal.expect("42 old more old new");
    terminal.expect("reset by peer");
    assert_eq!(client.wait().unwrap().code(), Some(3));
    eventually("the other command goes on", || project.repo.join("went").exists());
}

#[test]
fn a_paused_guest_stands_still_and_a_damaged_snapshot_costs_only_its_processes() {
    let project = Project::new();
    project
        .sh("echo kept > ~/file; (while :; do echo >> ticks; sleep 0.1; done) > /dev/null 2>&1 &");
    project.clawk(&["pause"]).succeeds();
    assert_eq!(project.json(&["status"])["vm_state"], "paused");
    let ticks = || fs::read(project.repo.join("ticks")).unwrap_or_default().len();
    let before = ticks();
    thread::sleep(Duration::from_secs(2));
    assert_eq!(ticks(), before);
    project.clawk(&["resume"]).succeeds();
    assert_clock_is_right(&project);
    eventually("it goes on", || ticks() > before);

    // A snapshot outlasts its keeper, as it must a reboot of the host.
    let keeper = project.json(&["status"])["keeper_pid"].as_u64().unwrap();
    project.clawk(&["suspend"]).succeeds();
    signal(keeper, Signal::KILL);
    project.clawk(&["up"]).succeeds();
    assert_eq!(project.json(&["status"])["start"], "resumed");

    project.clawk(&["snapshot"]).succeeds();
    let snapshot =
        File::options().write(true).open(project.home.join("sandboxes/repo/vm/snapshot")).unwrap();
    snapshot.write_all_at(&[0x55; 1 << 20], 20 << 20).unwrap();
    let output = project.script("cat ~/file").output().unwrap();
    assert_contains(&text(&output.stderr), "the snapshot cannot be used");
    assert_eq!(text(&output.stdout), "kept\n");

    project.clawk(&["snapshot"]).succeeds();
    project.clawk(&["down"]).succeeds();
    assert!(!project.home.join("sandboxes/repo/vm/snapshot").exists());
    assert_eq!(project.json(&["status"])["stop_reason"], "down");
}

/// Counts into a file on the disk and one in the share, and checks an echo of each number.
const LOAD: &str = r#"n=0
until [ -e stop ]; do
    n=$((n+1))
    echo $n >> shared
    echo $n | dd of=$HOME/own oflag=append conv=notrunc,fsync status=none
    if { exec 3<>/dev/tcp/good.test/7 && echo $n >&3 && read -r back <&3; } 2> /dev/null; then
        [ "$back" = $n ] && echo $n >> echoed || touch wrong
    fi
done
echo $n > stopped"#;

/// `CLAWK_TEST_CYCLES` makes it longer.
#[test]
fn cycles_under_load_lose_nothing() {
    let lab = Lab::enter();
    let _server = Server::echo(lab.name("good.test").listen(7));
    let project = Project::new();
    fs::write(project.repo.join("load"), LOAD).unwrap();
    project
        .clawk(&[
            "run",
            "--memory=512MiB",
            "--allow=good.test",
            "--",
            "sh",
            "-c",
            "bash load > log 2>&1 &",
        ])
        .succeeds();
    let read = |name| fs::read_to_string(project.repo.join(name)).unwrap_or_default();
    for _ in 0..env::var("CLAWK_TEST_CYCLES").map_or(4, |count| count.parse().unwrap()) {
        let before = read("echoed").len();
        eventually("the load goes on", || read("echoed").len() > before + 4);
        project.clawk(&["snapshot"]).succeeds();
        project.clawk(&["resume"]).succeeds();
    }
    fs::write(project.repo.join("stop"), "").unwrap();
    eventually("the load stops", || !read("stopped").is_empty());
    let expected: String =
        (1..=read("stopped").trim().parse().unwrap()).map(|n: u32| format!("{n}\n")).collect();
    assert!(
        read("shared") == expected
            && !project.repo.join("wrong").exists()
            && read("log").is_empty(),
        "{}",
        read("log")
    );
    project.clawk(&["down"]).succeeds();
    assert_eq!(project.sh("cat ~/own"), expected.trim_end());
}
