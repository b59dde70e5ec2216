//! Steady work, after which the daemons hold no more than they did. `CLAWK_TEST_SOAK` is a number
//! of minutes, for five sandboxes. Without it, one does a few rounds.

use std::fs;
use std::time::{Duration, Instant};

use clawk_lab::Lab;

use crate::faults::setting;
use crate::fixture::{Outcome, Project, eventually};

const WORK: &str = "set -e; mkdir work; seq 20 | (cd work; xargs touch); ls -l work >/dev/null
    rm -r work; curl -sS good.test; ! curl -s evil.test; echo $$ > ~/last";
/// The allocator keeps a little of what is freed.
const SLACK_KIB: usize = 3 << 10;

#[derive(Debug, Default)]
struct Holdings {
    descriptors: usize,
    threads: usize,
    kibibytes: usize,
}

/// Those of the keeper and the worker. On QEMU the guest's memory is shared, and so not counted.
fn holdings(project: &Project) -> Holdings {
    let status = project.json(&["status"]);
    let mut all = Holdings::default();
    for pid in [&status["pid"], &status["keeper_pid"]] {
        let count = |folder| fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().count();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let private = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        all.descriptors += count("fd");
        all.threads += count("task");
        all.kibibytes += private.trim_end_matches("kB").trim().parse::<usize>().unwrap();
    }
    all
}

#[test]
fn steady_work_leaks_no_descriptor_thread_or_memory() {
    let lab = Lab::enter();
    let minutes = setting("CLAWK_TEST_SOAK", 0);
    let _server = lab.name("good.test").name("evil.test").serve_http(80, "hello");
    let projects: Vec<_> = (0..if minutes > 0 { 5 } else { 1 }).map(|_| Project::new()).collect();
    let round = || {
        for project in &projects {
            assert_eq!(project.sh(WORK), "hello");
            project.clawk(&["pause"]).succeeds();
            project.clawk(&["checkpoint"]).succeeds();
        }
    };
    for project in &projects {
        project.clawk(&["up", "--provider", "qemu", "--allow", "good.test"]).succeeds();
    }
    (0..2).for_each(|_| round());

    let before: Vec<_> = projects.iter().map(holdings).collect();
    let end = Instant::now() + Duration::from_secs(60 * minutes);
    let mut rounds = 0;
    while rounds < 6 || Instant::now() < end {
        round();
        rounds += 1;
    }
    for (project, before) in projects.iter().zip(before) {
        println!("{before:?}, and after {rounds} rounds {:?}", holdings(project));
        eventually("it holds no more than before", || {
            let after = holdings(project);
            // The client that asked for the status may still be served.
            after.descriptors <= before.descriptors + 2
                && after.threads <= before.threads + 2
                && after.kibibytes <= before.kibibytes + SLACK_KIB
        });
    }
}
