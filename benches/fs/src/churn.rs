//! How long the guest's next command waits after the host has changed many files.

use std::fmt;
use std::process::Command;
use std::time::Instant;

use serde::Serialize;

use crate::bed::{Bed, output};
use crate::workload::grow_tree;
use crate::{Result, median};

const SWITCHED_FILES: u32 = 3000;
const MAKE_AND_DELETE: &str = "cd build; seq 10000 | split -l 1 -a 4; find . -name 'x*' -delete";
const TWO_BRANCHES: &str = "mkdir build; touch build/kept; git init -qb one; git config gc.auto 0
    commit='git -c user.name=bench -c user.email=bench@test -c commit.gpgsign=false commit -qam all'
    git add .; $commit; git switch -qc two; find tree -type f -exec sed -i 's/$/ changed/' {} +; $commit";
const READ_ALL: &str = "find tree -type f -exec cat {} + >/dev/null";
/// Git itself is read back in, and its index is fresh.
const DROP_CACHES: &str =
    "git status; echo 3 | sudo tee /proc/sys/vm/drop_caches; git --version; env true";

/// Medians of whole `clawk run` commands, in seconds.
#[derive(Serialize)]
pub struct Churn {
    idle: f64,
    after_files: f64,
    after_switch: f64,
    cold_git_status: f64,
    files_over_idle: f64,
    switch_over_git_status: f64,
}

pub fn measure(rounds: usize) -> Result<Churn> {
    eprintln!("changing files on the host");
    let bed = Bed::new()?;
    let host =
        |script| output(Command::new("sh").args(["-ec", script]).current_dir(bed.path("repo")));
    let time = |args: &[&str]| -> Result<f64> {
        let start = Instant::now();
        bed.clawk(&[&["run", "--"], args].concat()).map(|_| start.elapsed().as_secs_f64())
    };
    grow_tree(&bed.path("repo/tree"), SWITCHED_FILES)?;
    host(TWO_BRANCHES)?;
    let mut times: [Vec<f64>; 4] = Default::default();
    for round in 0..rounds {
        bed.sh("ls -l build; env true")?;
        times[0].push(time(&["true"])?);
        host(MAKE_AND_DELETE)?;
        times[1].push(time(&["true"])?);

        bed.sh(READ_ALL)?;
        host(if round % 2 == 0 { "git switch -q one" } else { "git switch -q two" })?;
        times[2].push(time(&["true"])?);
        let sum = "find tree -type f | LC_ALL=C sort | xargs cat | cksum";
        if bed.sh(sum)? != host(sum)? {
            return Err("the guest has missed a change".into());
        }

        bed.sh(DROP_CACHES)?;
        times[3].push(time(&["git", "status"])?);
    }
    let [idle, after_files, after_switch, cold_git_status] = times.map(median);
    Ok(Churn {
        idle,
        after_files,
        after_switch,
        cold_git_status,
        files_over_idle: after_files / idle,
        switch_over_git_status: after_switch / cold_git_status,
    })
}

impl fmt::Display for Churn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "After the host has made and deleted 10,000 files, a command takes {:.3} s: {:.2} of an idle one ({:.3} s).",
            self.after_files, self.files_over_idle, self.idle
        )?;
        write!(
            f,
            "After the host has switched {SWITCHED_FILES} files, it takes {:.3} s: {:.2} of a cold git status ({:.3} s).",
            self.after_switch, self.switch_over_git_status, self.cold_git_status
        )
    }
}
