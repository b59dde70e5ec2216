//! `SIGKILL` at seeded moments. `CLAWK_TEST_KILLS` says how often.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{assert_whole, setting, with_work};
use crate::fixture::{Outcome, Project, Registry, busybox, eventually, fast_kernel, is_slow_bed};

const FILES: usize = 40;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Create,
    Snapshot,
    Rollback,
    Destroy,
    Boot,
    Resume,
    Pull,
}

const OPERATIONS: [Operation; 7] = {
    use Operation::{Boot, Create, Destroy, Pull, Resume, Rollback, Snapshot};
    [Create, Pull, Snapshot, Rollback, Destroy, Boot, Resume]
};

fn random(seed: impl Hash, below: u64) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() % below
}

/// Sets the stage, in a sandbox that runs, and returns the command.
fn prepare(project: &Project, operation: Operation, image: &str) -> Command {
    let after = |first: &[&str]| {
        project.clawk(first).succeeds();
        project.clawk(&["up"])
    };
    match operation {
        Operation::Create => after(&["destroy", "-f"]),
        Operation::Boot => after(&["down"]),
        Operation::Resume => after(&["snapshot"]),
        Operation::Snapshot => project.clawk(&["snapshot"]),
        Operation::Destroy => project.clawk(&["destroy", "-f"]),
        Operation::Rollback => {
            fs::create_dir_all(project.repo.join("many")).unwrap();
            (0..FILES).for_each(|n| fs::write(project.repo.join(format!("many/{n}")), "").unwrap());
            project.clawk(&["checkpoint"]).succeeds();
            project.sh("rm many/*");
            project.clawk(&["rollback", "--force"])
        }
        Operation::Pull => {
            let _ = fs::remove_dir_all(project.outside().join("cache"));
            project.with_own_cache(&["image", "pull", image])
        }
    }
}

fn check(project: &Project, operation: Operation, image: &str) {
    assert_whole(project);
    match operation {
        Operation::Rollback => {
            let count = fs::read_dir(project.repo.join("many")).unwrap().count();
            assert!([0, FILES].contains(&count), "the rollback stopped at {count} files");
        }
        Operation::Pull => {
            let mut run = project.with_own_cache(&["run", "--rm", "--image", image]);
            run.arg("--kernel").arg(fast_kernel()).args(["--", "cat", "draft"]);
            assert_eq!(run.succeeds(), "2");
        }
        _ => {}
    }
}

#[test]
fn work_and_conversations_outlast_a_kill_at_any_moment_and_the_next_command_works() {
    let project = with_work(Project::new());
    // A pull has nothing to do with the backend, and the emulated machine has no registry.
    let has_pulls = std::env::var_os("CLAWK_TEST_BED").is_none();
    let registry = has_pulls.then(|| {
        // So large that most of a pull is its download.
        let noise: Vec<u8> = (0..1 << 20).flat_map(|n| random(n, u64::MAX).to_le_bytes()).collect();
        Registry::holding(&project, &busybox().layer([("noise", &noise[..])]).unwrap())
    });
    let image = registry.as_ref().map_or("", |(_, image)| image);
    let is_wanted = |&index: &usize| has_pulls || !matches!(OPERATIONS[index], Operation::Pull);
    // How long each takes when it is left alone, once that is known.
    let mut spans = [Duration::from_millis(300); OPERATIONS.len()];
    let rounds = setting("CLAWK_TEST_KILLS", if is_slow_bed() { 3 } else { 5 });
    let mut hits = 0;
    for (round, index) in (0..rounds).zip((0..OPERATIONS.len()).filter(is_wanted).cycle()) {
        let operation = OPERATIONS[index];
        let span = &mut spans[index];
        let mut command = prepare(&project, operation, image);
        let mut cli = command.stderr(Stdio::null()).spawn().unwrap();
        let began = Instant::now();
        let delay = *span * u32::try_from(random((round, "when"), 1000)).unwrap() / 1000;
        thread::sleep(delay);

        // The CLI, the keeper, the worker and QEMU: whichever there are. A pull has only the first.
        let pids = match operation {
            Operation::Pull => vec![cli.id().into()],
            _ => project.processes(),
        };
        let victim =
            pids.get(usize::try_from(random((round, "whom"), 12)).unwrap() % pids.len().max(1));
        let pid = victim.and_then(|&pid| Pid::from_raw(pid.try_into().ok()?));
        let was_at_it = cli.try_wait().unwrap().is_none();
        hits +=
            u64::from(pid.is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok()) && was_at_it);
        println!("round {round}: {operation:?}, after {delay:?}, {victim:?} of {pids:?}");
        match cli.wait().unwrap().success() {
            true if was_at_it => *span = began.elapsed(),
            true => *span /= 2,
            false => *span = span.mul_f32(1.2),
        }
        // A command that comes before the daemon has noticed is told that the sandbox has stopped.
        if let Some(victim) = victim.filter(|&&pid| pid != u64::from(cli.id())) {
            let is_doomed = |sandbox: &Value| pids.iter().any(|&pid| sandbox["pid"] == pid);
            // A worker that loses its QEMU during a warm start boots another.
            let is_replaced = |now: Vec<u64>| now.len() == 3 && !now.contains(victim);
            eventually("the VM is gone", || {
                is_replaced(project.processes()) || !project.sandboxes().iter().any(is_doomed)
            });
        }
        check(&project, operation, image);
    }
    println!("{hits} of {rounds} kills came while the command was at it");
    assert!(hits > 0);
}
