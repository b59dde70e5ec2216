//! Measures sandboxes on the cluster of `scripts/cluster`, and what they ask of its API server.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

/// How many sandboxes there are at once, and in how many rounds.
const CROWDS: [(usize, usize); 2] = [(1, 5), (10, 1)];
/// For what the cluster still writes after a command has returned.
const SETTLE: Duration = Duration::from_secs(4);
const IDLE: Duration = Duration::from_secs(20);
/// All sandboxes take each step at once. `NAME` is the sandbox's.
const STEPS: [(&str, &[&str]); 6] = [
    ("create", &["--on far create NAME --memory 512MiB", "run --name NAME -- true"]),
    ("command", &["run --name NAME -- true"]),
    ("idle", &[]),
    ("hibernate", &["snapshot NAME"]),
    ("wake", &["run --name NAME -- true"]),
    ("destroy", &["destroy NAME"]),
];

struct Bench {
    folder: PathBuf,
    kubeconfig: String,
    audit_log: File,
}

fn succeed(command: &mut Command) -> io::Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    } else {
        Err(io::Error::other(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr))))
    }
}

fn kubectl(line: &str) -> io::Result<String> {
    succeed(Command::new("kubectl").args(["--namespace", "bench"]).args(line.split(' ')))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[samples.len() / 2] * 100.0).round() / 100.0
}

impl Bench {
    fn clawk(&self, line: &str) -> io::Result<String> {
        let mut clawk = Command::new("clawk");
        clawk.args(line.split(' ')).current_dir(self.folder.join("repo"));
        succeed(
            clawk.env("CLAWK_HOME", self.folder.join("home")).env("KUBECONFIG", &self.kubeconfig),
        )
    }

    /// Since the last look: clawk's own requests, and all writes in the namespace, by anyone.
    fn requests(&self) -> io::Result<[usize; 2]> {
        let mut text = String::new();
        (&self.audit_log).read_to_string(&mut text)?;
        let entries = text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let is_own = |it: &&Value| it["user"]["username"] == "bench-user";
        let is_write = |it: &&Value| {
            it["objectRef"]["namespace"] == "bench"
                && ["create", "update", "patch", "delete"].iter().any(|verb| it["verb"] == *verb)
        };
        Ok([entries.iter().filter(is_own).count(), entries.iter().filter(is_write).count()])
    }

    /// Gives the median of the seconds, the slowest's, and both counts of requests for each sandbox.
    fn step(&self, count: usize, lines: &[&str]) -> io::Result<[f64; 4]> {
        let time = |index: usize| {
            let start = Instant::now();
            for line in lines {
                self.clawk(&line.replace("NAME", &format!("s{index}")))?;
            }
            Ok(start.elapsed().as_secs_f64())
        };
        let times = thread::scope(|scope| {
            let all: Vec<_> = (0..count).map(|index| scope.spawn(move || time(index))).collect();
            let join = |it: thread::ScopedJoinHandle<'_, _>| it.join().expect("it does not panic");
            all.into_iter().map(join).collect::<io::Result<Vec<f64>>>()
        })?;
        thread::sleep(if lines.is_empty() { IDLE } else { SETTLE });
        let [own, writes] = self.requests()?.map(|it| it as f64 / count as f64);
        Ok([median(times.clone()), times.into_iter().fold(0.0, f64::max), own, writes])
    }

    fn crowd(&self, count: usize, rounds: usize) -> io::Result<Value> {
        let mut figures = Map::new();
        let mut samples = vec![Vec::new(); STEPS.len()];
        for _ in 0..rounds {
            for ((name, lines), samples) in STEPS.iter().zip(&mut samples) {
                samples.push(self.step(count, lines)?);
                if *name == "idle" {
                    self.clawk("list")?;
                    figures.insert("requests_of_one_list".into(), self.requests()?[0].into());
                    figures.insert("object_bytes".into(), object_bytes(count)?);
                }
                if *name == "hibernate" && !kubectl("get pods --output name")?.is_empty() {
                    return Err(io::Error::other("a pod is left, so the wake would be too quick"));
                }
            }
        }
        for ((name, _), samples) in STEPS.iter().zip(samples) {
            let [seconds, slowest, requests, writes] =
                std::array::from_fn(|index| median(samples.iter().map(|it| it[index]).collect()));
            let step = json!({ "seconds": seconds, "slowest": slowest, "requests": requests, "all_writes": writes });
            figures.insert((*name).into(), step);
        }
        Ok(figures.into())
    }
}

/// Of each kind, for one sandbox, as JSON. etcd has them in a denser form.
fn object_bytes(count: usize) -> io::Result<Value> {
    let size = |kind: &str| {
        let list = kubectl(&format!("get {kind} --output json --show-managed-fields"))?;
        let items = serde_json::from_str::<Value>(&list)?["items"].to_string();
        io::Result::Ok((kind.to_owned(), json!(items.len() / count)))
    };
    ["persistentvolumeclaims", "jobs", "pods"].into_iter().map(size).collect()
}

fn run(cluster: &Path) -> io::Result<Value> {
    let checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let repo = folder.path().join("repo");
    fs::create_dir(&repo)?;
    succeed(
        Command::new("git")
            .args(["-c", "safe.directory=*", "clone", "--depth=1", "--no-local", checkout])
            .arg(repo),
    )?;
    let kubeconfig =
        succeed(Command::new(format!("{checkout}/scripts/cluster")).args(["namespace", "bench"]))?;
    // Both nodes share this machine's few cores.
    kubectl(r#"patch configmap clawk --patch {"data":{"cpuRequest":"5%"}}"#)?;
    let audit_log = File::open(cluster.join("audit.log"))?;
    let bench = Bench { folder: folder.path().into(), kubeconfig, audit_log };
    bench.clawk("remote add far k8s://test/bench")?;
    (&bench.audit_log).seek(SeekFrom::End(0))?;
    let crowd = |(count, rounds)| Ok((format!("at_{count}"), bench.crowd(count, rounds)?));
    CROWDS.into_iter().map(crowd).collect()
}

fn main() -> ExitCode {
    let cluster = std::env::var_os("CLAWK_CLUSTER").filter(|_| std::env::args().len() == 1);
    let Some(cluster) = cluster else {
        eprintln!("usage: scripts/bench cluster\nIt prints its figures as JSON.");
        return ExitCode::from(2);
    };
    match run(cluster.as_ref()) {
        Ok(figures) => println!("{figures:#}"),
        Err(error) => {
            eprintln!("clawk-bench-cluster: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
