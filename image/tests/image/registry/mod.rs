//! Pulls from registries.

mod real;
mod scripted;
mod tokens;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::child;
use crate::fixture::Bench;

/// `user:secret`.
const LOGIN: &str = "dXNlcjpzZWNyZXQ=";

/// A pull by a user with this Docker configuration, and with `docker-credential-test`, which gives
/// `reply` for the image's host alone.
fn pull_as(bench: &Bench, image: &str, config: &serde_json::Value, reply: &str) -> Command {
    let host = image.split('/').next().unwrap();
    let helper = bench.path("home/docker-credential-test");
    fs::create_dir_all(bench.path("home/.docker")).unwrap();
    fs::write(bench.path("home/.docker/config.json"), config.to_string()).unwrap();
    let script = format!(
        "#!/bin/sh\nread -r host\n[ \"$1 $host\" = 'get {host}' ] || exit 2\necho '{reply}'\n"
    );
    fs::write(&helper, script).unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = child::command(bench, image);
    command.env("PATH", bench.path("home"));
    command
}
