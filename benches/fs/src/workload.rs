//! What is measured. Each workload is a shell command, timed inside the guest.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::bed::{Bed, Contestant, output};

pub const FILES: u32 = 20_000;
const FILES_PER_FOLDER: u32 = 20;

pub struct Workload {
    pub name: &'static str,
    /// What its requests are counted by, and how many of that it handles.
    pub unit: &'static str,
    count: u32,
    /// How often it runs in a round. The short ones need more runs to rise above the noise.
    pub runs: usize,
    /// Not timed.
    prepare: &'static str,
    command: &'static str,
}

/// The programs themselves are read back in, since they are not what is measured.
const DROP_CACHES: &str = "sync -f /mnt/disk; echo 3 | sudo tee /proc/sys/vm/drop_caches
    find --version; dd --version";
const NPM_CI: &str = "cd install; npm ci --offline --cache /mnt/disk/npm-cache --ignore-scripts --no-audit --no-fund";
/// With all that they depend on, these are about 70 packages and 3,000 files.
const PACKAGES: &str = "express@4.21.2 lodash@4.17.21 ramda@0.30.1";
const WALK: &str = "find tree -printf '%s\\n'";

const fn per_file(
    name: &'static str,
    count: u32,
    [prepare, command]: [&'static str; 2],
) -> Workload {
    Workload { name, unit: "file", count, runs: 1, prepare, command }
}

const fn per_mib(name: &'static str, steps: [&'static str; 2]) -> Workload {
    Workload { unit: "MiB", runs: 3, ..per_file(name, 256, steps) }
}

const fn per_run(name: &'static str, steps: [&'static str; 2]) -> Workload {
    Workload { unit: "run", ..per_file(name, 1, steps) }
}

pub const COLD_WALK: Workload = per_file("walk", FILES, [DROP_CACHES, WALK]);

/// They run in this order, and each may rely on the one before. A pause stands for the time
/// between two of an agent's commands.
pub const WORKLOADS: [Workload; 9] = [
    COLD_WALK,
    per_file("walk_warm", FILES, ["find tree -printf '%s\\n'; sleep 1", WALK]),
    per_file("git_status", FILES, ["git -C tree status; sleep 1", "git -C tree status"]),
    per_file("create", 10_000, ["mkdir small", "split -b 1024 -a 4 /dev/shm/small small/"]),
    per_file("delete", 10_000, ["", "rm -r small"]),
    per_mib("write", ["rm -f new", "dd if=/dev/zero of=new bs=1M count=256"]),
    per_mib("read", [DROP_CACHES, "dd if=large of=/dev/null bs=1M"]),
    per_run(
        "checkout",
        ["rm -rf checkout", "git clone -q --no-hardlinks /mnt/disk/source.git checkout"],
    ),
    per_run("npm_ci", ["rm -rf install; cp -r /mnt/disk/app install", NPM_CI]),
];

impl Workload {
    fn script(contestant: Contestant, script: &str) -> String {
        format!("cd {}; {{ :\n{script}\n}} >/dev/null", contestant.folder())
    }

    /// In seconds.
    pub fn time(&self, bed: &Bed, contestant: Contestant) -> Result<f64> {
        let Self { prepare, command, .. } = self;
        let steps = format!("{prepare}\nstart=$EPOCHREALTIME\n{command}\nend=$EPOCHREALTIME");
        let times = bed.sh(&(Self::script(contestant, &steps) + "; echo $start $end"))?;
        let (start, end) = times.split_once(' ').ok_or("the guest gave no times")?;
        Ok(end.parse::<f64>()? - start.parse::<f64>()?)
    }

    pub fn requests(&self, bed: &Bed, contestant: Contestant) -> Result<f64> {
        let run = |script| bed.sh(&Self::script(contestant, script));
        run(self.prepare)?;
        let before = bed.requests(contestant)?;
        run(self.command)?;
        let requests = bed.requests(contestant)? - before;

        Ok(f64::from(requests) / f64::from(self.count))
    }
}

/// Makes `files` small files under `top`, two folders deep.
pub fn grow_tree(top: &Path, files: u32) -> Result<()> {
    for folder in 0..files / FILES_PER_FOLDER {
        let path = top.join(format!("package{}/module{folder}", folder / 25));
        fs::create_dir_all(&path)?;
        (0..FILES_PER_FOLDER).try_for_each(|file| {
            fs::write(path.join(format!("file{file}.c")), format!("{file}\n"))
        })?;
    }
    Ok(())
}

/// Gives each contestant the same repository and the same large file.
pub fn populate(bed: &Bed) -> Result<()> {
    grow_tree(&bed.path("repo/tree"), FILES)?;
    let commit = "cd repo; head -c 256M /dev/urandom > large; cd tree; git init -q; git add .
        git -c user.name=bench -c user.email=bench@test -c commit.gpgsign=false commit -qm all
        cd ../..; cp -a repo/. peer; tar -cf tree.tar -C repo tree; mv tree.tar repo";
    output(Command::new("sh").args(["-ec", commit]).current_dir(bed.path("")))?;
    // virtiofsd shows the host's owners as they are.
    output(Command::new("chown").args(["-R", &bed.sh("id -u")?]).arg(bed.path("peer")))?;
    bed.sh(
        "head -c 10000K large > /dev/shm/small; cp large /mnt/disk; tar -xf tree.tar -C /mnt/disk",
    )?;
    add_real_projects(bed)?;
    output(Command::new("sync").arg("-f").arg(bed.path(""))).map(drop)
}

/// Puts this project's own repository, and an npm project with its downloads, on the guest's disk.
/// The host's npm fetches those, so no network is timed.
fn add_real_projects(bed: &Bed) -> Result<()> {
    let script = format!(
        r#"git clone -q --bare --no-local "$0" source.git; mkdir app; cd app; echo {{}} >package.json
        npm install --cache ../npm-cache --ignore-scripts --no-audit --no-fund \
            --omit-lockfile-registry-resolved=false {PACKAGES}
        rm -r node_modules; cd ..; tar -cf repo/real.tar source.git app npm-cache"#
    );
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    output(Command::new("sh").args(["-ec", &script]).arg(project).current_dir(bed.path("")))?;
    bed.sh("tar -xf real.tar -C /mnt/disk").map(drop)
}
