//! Fetches an image in a process of its own, for tests of the environment and of being killed.

use std::env;
use std::process::Command;
use std::sync::Arc;

use clawk_image::{Cache, Progress};

use crate::fixture::Bench;

const IMAGE: &str = "TEST_CHILD_IMAGE";
/// Names a task. The child kills itself when that first advances.
pub const DIE_IN: &str = "TEST_CHILD_DIE_IN";

/// A process with nothing in its environment but the bench's cache and home.
pub fn command(bench: &Bench, image: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        "child::fetches_what_its_parent_asks_for",
        "--ignored",
        "--nocapture",
    ]);
    command.env_clear().env(IMAGE, image).env("HOME", bench.path("home"));
    command.env("CLAWK_CACHE", bench.path("cache"));
    command
}

pub fn fetch(command: &mut Command) -> Result<(), String> {
    let output = command.output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[derive(Default)]
struct Mortal(std::sync::atomic::AtomicBool);

impl Progress for Mortal {
    fn start(&self, task: &str, _: Option<u64>) {
        let is_last = env::var(DIE_IN).is_ok_and(|last| task == last);
        self.0.store(is_last, std::sync::atomic::Ordering::Relaxed);
    }
    fn advance(&self, _: u64) {
        if self.0.load(std::sync::atomic::Ordering::Relaxed) {
            let this = rustix::process::getpid();
            rustix::process::kill_process(this, rustix::process::Signal::KILL).unwrap();
        }
    }
    fn detail(&self, _: &str) {}
    fn finish(&self) {}
}

#[test]
#[ignore = "the body of a child process, which other tests start"]
fn fetches_what_its_parent_asks_for() {
    let image = env::var(IMAGE).expect("only other tests can run this").parse().unwrap();
    let cache = Cache::from_env().unwrap().with_progress(Arc::new(Mortal::default()));
    cache.image(&image).unwrap_or_else(|error| panic!("{error}"));
}
