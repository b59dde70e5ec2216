//! A server, and a small client of it.

mod access;
mod api;
mod console;
mod description;
mod e2b;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::fixture::{Outcome, Project};

/// Dropping it ends the server.
struct Served {
    process: Child,
    client: Client,
    /// The variables that it has printed for E2B's SDKs.
    exports: Vec<(String, String)>,
}

#[derive(Clone)]
struct Client {
    url: String,
    token: String,
}

impl Served {
    fn start(project: &Project, args: &[&str]) -> Self {
        Self::of(project.clawk(&["serve"]).args(args).env("CLAWK_STANDBY", "0"))
    }

    fn of(serve: &mut Command) -> Self {
        let mut process = serve.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let address: Value = serde_json::from_str(&lines.next().unwrap()).unwrap();
        let mut exports: Vec<(String, String)> = Vec::new();
        while exports.last().is_none_or(|(name, _)| name != "E2B_API_KEY") {
            let line = lines.next().unwrap();
            let (name, value) = line.strip_prefix("export ").unwrap().split_once('=').unwrap();
            exports.push((name.into(), value.trim_matches('\'').into()));
        }
        let [url, token] = ["url", "token"].map(|key| address[key].as_str().unwrap().into());
        Self { process, client: Client { url, token }, exports }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Client {
    /// `line` is a method and a path. A path that has no slash in front is below `/v1/sandboxes/`.
    fn curl(&self, line: &str) -> Command {
        let (method, path) = line.split_once(' ').unwrap();
        let below = if path.starts_with('/') { "" } else { "/v1/sandboxes/" };
        let mut curl = Command::new("curl");
        curl.args(["-qsS", "--noproxy", "*", "-X", method, &format!("{}{below}{path}", self.url)]);
        curl.args(["-H", &format!("Authorization: Bearer {}", self.token)]);
        curl
    }

    /// Returns the status and the reply.
    fn ask(&self, line: &str, body: Value) -> (u16, Value) {
        let mut curl = self.curl(line);
        curl.args(
            (!body.is_null()).then(|| ["--json".into(), body.to_string()]).into_iter().flatten(),
        );
        answer_to(&mut curl)
    }

    #[track_caller]
    fn ok(&self, line: &str, body: Value) -> Value {
        let (status, reply) = self.ask(line, body);
        assert_eq!(status, 200, "{line}: {reply}");
        reply
    }

    /// Returns its stdout.
    #[track_caller]
    fn sh(&self, name: &str, script: &str) -> String {
        let reply = self.ok(
            &format!("POST {name}/exec"),
            serde_json::json!({ "command": ["sh", "-c", script] }),
        );
        assert_eq!(reply["exit_code"], 0, "{reply}");
        reply["stdout"].as_str().unwrap().trim_end().into()
    }
}

fn answer_to(curl: &mut Command) -> (u16, Value) {
    let output = curl.args(["-w", "\n%{http_code}"]).succeeds();
    let (body, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(body).unwrap_or(body.into()))
}
