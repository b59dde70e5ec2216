//! Random work on the host and in a real guest, against the same work on a plain folder.

use std::process::Output;

use clawk_oracle::{ENVIRONMENT, Guest, compare, furnish_home};

use crate::fixture::{Outcome, Project, is_slow_bed};

impl Guest for &Project {
    fn attempt(&self, script: &str) -> Output {
        let mut command = self.clawk(&["run"]);
        command.args(ENVIRONMENT.map(|(name, value)| format!("--env={name}={value}")));
        command.args(["--", "sh", "-ec", script]).output().unwrap()
    }

    fn apply_held(&self) {
        self.clawk(&["held", "--apply"]).succeeds();
    }
}

#[test]
fn work_on_either_side_ends_as_it_would_on_the_host_alone() {
    let (seeds, steps) = if is_slow_bed() { (3..4, 10) } else { (1..5, 12) };
    for seed in clawk_oracle::seeds(seeds) {
        let mut project = Project::new();
        let top = project.outside().to_owned();
        let home = top.join("user");
        furnish_home(&home);
        project.repo = top.join("shared/repo");
        project.env.extend([("HOME", home.clone().into()), ("GIT_CONFIG_NOSYSTEM", "1".into())]);
        if let Err(report) = compare(seed, steps, [&top, &home], |_| &project) {
            panic!("{report}");
        }
    }
}
