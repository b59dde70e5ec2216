//! Measures the HTTP API and E2B's SDK beside the command line, with real guests and a home of its own.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Barrier;
use std::time::Instant;
use std::{fs, thread};

use serde_json::{Value, json};

const ROUNDS: usize = 300;
const CLIENTS: usize = 200;
const REQUESTS: usize = 10_000;
const READINGS: usize = 5;
const EXEC: (&str, &str) = ("POST /v1/sandboxes/bench/exec", r#"{"command": ["true"]}"#);
/// The requests over which memory is watched take turns.
const MIX: [(&str, &str); 4] = [
    EXEC,
    ("GET /v1/sandboxes", ""),
    ("GET /v1/sandboxes/bench/diff", ""),
    ("GET /v1/sandboxes/bench/files?path=/etc/hostname", ""),
];

struct Server {
    address: String,
    token: String,
    pid: u32,
}

impl Server {
    /// On a connection of its own, as the command line has a process of its own.
    fn ask(&self, (line, body): (&str, &str)) -> io::Result<()> {
        let Self { address, token, .. } = self;
        let mut stream = TcpStream::connect(address)?;
        let head = format!(
            "{line} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nConnection: close"
        );
        stream.write_all(
            format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let is_good = answer.starts_with("HTTP/1.1 200")
            && (line != EXEC.0 || answer.contains(r#""exit_code":0"#));
        if is_good { Ok(()) } else { Err(io::Error::other(answer)) }
    }

    fn resident_mib(&self) -> io::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let kib = status
            .lines()
            .find_map(|it| it.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse().ok());
        kib.map(|kib: f64| kib / 1024.0).ok_or(io::ErrorKind::NotFound.into())
    }
}

fn clawk(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new("clawk");
    command.args(args).current_dir(folder.join("bench")).env("CLAWK_HOME", folder.join("home"));
    command.stdin(Stdio::null());
    command
}

fn succeed(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr)))
    }
}

fn milliseconds(work: impl FnOnce() -> io::Result<()>) -> io::Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e3)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn measure(folder: &Path, server: &Server) -> io::Result<Value> {
    let by_cli = || succeed(&mut clawk(folder, &["run", "--", "true"]));
    by_cli()?;
    let pair = |_| Ok((milliseconds(by_cli)?, milliseconds(|| server.ask(EXEC))?));
    let (cli, api) = (0..ROUNDS).map(pair).collect::<io::Result<(Vec<_>, Vec<_>)>>()?;
    let [cli, api] = [cli, api].map(median);

    let mut memory = vec![server.resident_mib()?];
    for _ in 0..READINGS {
        MIX.iter()
            .cycle()
            .take(REQUESTS / READINGS)
            .try_for_each(|&request| server.ask(request))?;
        memory.push(server.resident_mib()?);
    }

    let together = Barrier::new(CLIENTS);
    let start = Instant::now();
    let errors = thread::scope(|scope| {
        let client = || {
            together.wait();
            server.ask(EXEC).inspect_err(|error| eprintln!("{error}"))
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients.into_iter().map(|it| it.join()).filter(|it| !matches!(it, Ok(Ok(())))).count()
    });
    Ok(json!({
        "schema": 1,
        "command": { "rounds": ROUNDS, "cli_ms": cli, "api_ms": api, "ratio": api / cli },
        "crowd": { "clients": CLIENTS, "errors": errors, "seconds": start.elapsed().as_secs_f64() },
        "memory": { "requests": REQUESTS, "mib": memory },
    }))
}

/// With a `standby` of 0 or 1, for both contestants. A home has only one, so each has its own home.
fn measure_sdk(folder: &Path, server: &Server, standby: &str) -> io::Result<Value> {
    let python = std::env::var_os("CLAWK_BENCH_PYTHON")
        .ok_or(io::Error::other("run this through scripts/bench"))?;
    let mut client = Command::new(python);
    client.args(["-c", include_str!("e2b_client.py"), &server.pid.to_string()]);
    client
        .current_dir(folder.join("bench"))
        .env("CLAWK_HOME", folder.join("other-home"))
        .env("CLAWK_STANDBY", standby);
    let url = format!("http://{}", server.address);
    client.envs([("E2B_API_URL", &url), ("E2B_SANDBOX_URL", &url), ("E2B_API_KEY", &server.token)]);
    Ok(serde_json::from_slice(&client.stderr(Stdio::inherit()).output()?.stdout)?)
}

fn with_server(
    standby: &str,
    work: impl FnOnce(&Path, &Server) -> io::Result<Value>,
) -> io::Result<Value> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let folder = folder.path();
    fs::create_dir(folder.join("bench"))?;
    let mut process =
        clawk(folder, &["serve"]).env("CLAWK_STANDBY", standby).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    process.stdout.take().map(|it| BufReader::new(it).read_line(&mut line)).transpose()?;
    let said: Value = serde_json::from_str(&line)?;
    let [address, token] =
        ["url", "token"].map(|key| said[key].as_str().unwrap_or_default().replace("http://", ""));
    let figures = work(folder, &Server { address, token, pid: process.id() });
    process.kill().and_then(|()| process.wait())?;
    succeed(&mut clawk(folder, &["destroy", "--force"])).and(figures)
}

fn run(only_sdk: bool) -> io::Result<Value> {
    let mut figures = if only_sdk { json!({ "schema": 1 }) } else { with_server("0", measure)? };
    for (name, standby) in [("e2b", "0"), ("e2b_with_standby", "1")] {
        figures[name] =
            with_server(standby, |folder, server| measure_sdk(folder, server, standby))?;
    }
    Ok(figures)
}

fn main() -> ExitCode {
    if std::env::args().skip(1).any(|argument| argument != "--json" && argument != "--e2b") {
        eprintln!(
            "usage: clawk-bench-serve [--e2b]\nIt prints its figures as JSON. With --e2b, it measures only E2B's SDK."
        );
        return ExitCode::from(2);
    }
    match run(std::env::args().any(|argument| argument == "--e2b")) {
        Ok(figures) => println!("{figures:#}"),
        Err(error) => {
            eprintln!("clawk-bench-serve: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
