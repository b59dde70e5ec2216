//! `clawk ssh` and `clawk ssh-config`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::Args;
use clawk_api::{Code, Error, Result, SandboxName, SandboxSelector, StartOptions};
use clawk_message::Context;

use crate::client::Client;
use crate::output;

const SUFFIX: &str = ".clawk";
/// A guest may write to a folder on the user's `PATH`, such as `node_modules/.bin`.
const CLIENTS: [&str; 4] = [
    "/usr/bin/ssh",
    "/usr/local/bin/ssh",
    "/opt/homebrew/bin/ssh",
    "/run/current-system/sw/bin/ssh",
];
/// An editor starts ssh without the variables of the user's shell.
const PLACES: [&str; 4] = ["CLAWK_HOME", "CLAWK_CACHE", "XDG_DATA_HOME", "XDG_CACHE_HOME"];

#[derive(Args)]
pub struct Ssh {
    /// The sandbox [default: this directory's]
    name: Option<String>,
    /// Be the server, on stdin and stdout, as ssh's ProxyCommand
    #[arg(long, requires = "name", conflicts_with = "args")]
    stdio: bool,
    /// A command to run instead of the shell
    #[arg(last = true, value_name = "COMMAND")]
    args: Vec<OsString>,
}

fn quote(word: &str) -> Result<String> {
    let quoted = shlex::try_quote(word).map_err(|why| Error::new(Code::InvalidArgument, why))?;
    Ok(quoted.into())
}

/// Each as a line of ssh_config. `host` is the word that names the sandbox.
fn options(client: &Client, host: &str) -> Result<Vec<String>> {
    let caller = &client.call.caller;
    let places = PLACES.iter().filter_map(|name| {
        Some(format!("{name}={}", caller.absolute(caller.variable(name)?).display()))
    });
    let mut words: Vec<String> = places.collect();
    if !words.is_empty() {
        words.insert(0, "env".into());
    }
    words.push(std::env::current_exe().context("find clawk's own file")?.display().to_string());
    let program = words.iter().map(|word| quote(word)).collect::<Result<Vec<_>>>()?.join(" ");
    let fixed = [
        "User agent",
        "StrictHostKeyChecking no",
        "UserKnownHostsFile /dev/null",
        "LogLevel ERROR",
        "ForwardAgent no",
        "ForwardX11 no",
    ];
    let proxy = format!("ProxyCommand {} ssh --stdio {host}", program.replace('%', "%%"));
    Ok([proxy].into_iter().chain(fixed.map(String::from)).collect())
}

/// For ~/.ssh/config.
pub fn entry(client: &Client) -> Result<String> {
    Ok(format!("Host *{SUFFIX}\n    {}", options(client, "%n")?.join("\n    ")))
}

pub fn config(client: &Client) -> Result<()> {
    output::line(entry(client)?)
}

pub fn ssh(client: &Client, ssh: Ssh) -> Result<()> {
    let name = ssh
        .name
        .as_deref()
        .map(|name| name.strip_suffix(SUFFIX).unwrap_or(name).parse::<SandboxName>())
        .transpose()?;
    let name = client.service.up(
        &client.call,
        &SandboxSelector::Existing(name),
        &StartOptions::default(),
    )?;
    if ssh.stdio {
        return serve(client, name);
    }
    let program = CLIENTS.iter().find(|path| Path::new(path).exists()).ok_or_else(|| {
        Error::new(Code::Unsupported, "this machine has no ssh client")
            .hint("install OpenSSH's, or use `clawk run shell`")
    })?;
    let mut command = std::process::Command::new(program);
    command.args(["-F", "/dev/null"]).envs(client.remote().map(|remote| ("CLAWK_ON", remote)));
    for option in options(client, &format!("{name}{SUFFIX}"))? {
        command.args(["-o", &option]);
    }
    command.arg(format!("{}{SUFFIX}", name.hostname()));
    if !ssh.args.is_empty() {
        let workspace = client.service.status(&client.call, Some(&name), true)?.workspace;
        command.arg(format!("cd {} || exit;", quote(&workspace.to_string_lossy())?)).args(ssh.args);
    }
    Ok(Err(command.exec()).context("run ssh")?)
}

#[cfg(feature = "ssh")]
fn serve(client: &Client, name: SandboxName) -> Result<()> {
    clawk_ssh::serve(client.service.clone(), &client.call, name)
}

#[cfg(not(feature = "ssh"))]
fn serve(_: &Client, _: SandboxName) -> Result<()> {
    Err(Error::new(Code::Unsupported, "this clawk was built without the `ssh` feature")
        .hint("use `clawk run shell`"))
}
