//! `clawk serve` and `clawk ui`.

use std::fs::{DirBuilder, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use clap::{Args, Subcommand};
use clawk_api::{Caller, Code, Error, Result};
use clawk_message::Context;
use clawk_server::{Listener, Offer, Settings, fetch_libraries, sign_in_code};
use clawk_vmm::Builder;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::args::Shape;
use crate::client::Client;
use crate::output::{self, notice};

/// In the home. A server on the loopback holds its lock, and has written its [`Address`] there.
const REGISTER: &str = "server.json";
const UNUSED_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Subcommand)]
pub enum Command {
    /// Serve the HTTP API, E2B's API and the console; the first line on stdout has the URL and the token
    Serve(Serve),
    /// Open the console in your browser, and start the server for it if need be
    Ui {
        /// Only print the link, which works once
        #[arg(long)]
        print: bool,
        /// End the server
        #[arg(long, conflicts_with = "print")]
        stop: bool,
        /// Only download the console's libraries, for use offline
        #[arg(long, conflicts_with_all = ["print", "stop"])]
        fetch: bool,
    },
}

#[derive(Args)]
pub struct Serve {
    /// PORT or HOST:PORT; any host but the loopback needs TLS [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Make no sandbox while this many exist
    #[arg(long, value_name = "N", default_value_t = 64)]
    max_sandboxes: usize,
    /// Let E2B's clients name this folder as their workspace
    #[arg(long, value_name = "DIR")]
    workspace: Vec<PathBuf>,
    /// A name that leads to this server, as do those below it; it is what E2B_DOMAIN takes
    #[arg(long, value_name = "NAME", value_parser = parse_domain, requires = "tls_cert")]
    domain: Option<String>,
    #[command(flatten)]
    shape: Shape,
    /// End after an hour with no client
    #[arg(long, hide = true)]
    while_used: bool,
}

#[derive(Serialize, Deserialize)]
struct Address {
    url: String,
    token: String,
    pid: u32,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let named = || text.to_socket_addrs().ok()?.min();
    let port = text
        .trim_start_matches(':')
        .parse()
        .ok()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    port.or_else(named).ok_or("write PORT or HOST:PORT, as in 127.0.0.1:7777".into())
}

fn parse_domain(text: &str) -> Result<String, String> {
    let is_label =
        |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    let name = text.split('.').all(is_label).then(|| text.to_lowercase());
    name.ok_or("write a name with no scheme, `*` or port, as in sandboxes.example.com".into())
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Serve(options) => serve(client, options),
        Command::Ui { fetch: true, .. } => fetch_libraries(&*client.service, &client.call),
        Command::Ui { stop: true, .. } => stop(client),
        Command::Ui { print, .. } => open_console(client, print),
    }
}

fn open_register(client: &Client) -> Result<File> {
    let path = client.home().join(REGISTER);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(client.home());
    let open = |()| {
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)
    };
    Ok(made.and_then(open).context(format_args!("open {}", path.display()))?)
}

/// Reads and approves each workspace's `clawk.mod` now, so that no guest's edit of it counts.
fn offer(client: &Client, options: &Serve) -> Result<Offer> {
    let factory = |folder: &PathBuf| {
        let mut call = client.call.clone();
        let folder = call
            .caller
            .absolute(folder)
            .canonicalize()
            .context(format_args!("find the workspace {}", folder.display()))?;
        if !folder.is_dir() {
            return Err(Error::new(
                Code::InvalidArgument,
                format!("the workspace {} is no folder", folder.display()),
            ));
        }
        call.caller = Caller { folder: Some(folder), ..Caller::clone(&call.caller) }.into();
        client.service.factory(&call, &client.start_options(&options.shape))
    };
    Ok(Offer {
        workspaces: options.workspace.iter().map(factory).collect::<Result<_>>()?,
        domain: options.domain.clone().unwrap_or("localhost".into()),
        cpus: options.shape.cpus.unwrap_or(Builder::DEFAULT_CPUS),
        memory: options.shape.memory.unwrap_or(Builder::DEFAULT_MEMORY).bytes(),
    })
}

/// What points E2B's SDKs at the server, for a shell.
fn exports(listener: &Listener, has_domain: bool) -> String {
    let url = || listener.url.clone();
    let mut variables = match has_domain {
        true => vec![("E2B_DOMAIN", listener.domain())],
        false => vec![("E2B_API_URL", url()), ("E2B_SANDBOX_URL", url())],
    };
    variables.push(("E2B_API_KEY", listener.token().into()));
    let line = |(name, value): &(_, String)| {
        format!("\nexport {name}={}", shlex::try_quote(value).unwrap_or_default())
    };
    variables.iter().map(line).collect()
}

fn serve(client: &Client, options: Serve) -> Result<()> {
    let offer = offer(client, &options)?;
    let settings = Settings {
        address: options.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
        tls: options.tls_cert.zip(options.tls_key).map(Into::into),
        token: client.call.caller.variable("CLAWK_API_TOKEN").map(|it| it.to_string_lossy().into()),
        max_sandboxes: options.max_sandboxes,
        start: client.start_options(&options.shape),
        offer,
        is_replica: client.router.is_on_cluster(),
        idle_timeout: options.while_used.then_some(UNUSED_FOR),
    };
    let is_local = settings.tls.is_none();
    let listener = Listener::bind(client.service.clone(), &client.call, settings)?;
    let address = Address {
        url: listener.url.clone(),
        token: listener.token().into(),
        pid: std::process::id(),
    };
    let line = output::with_schema(address);
    let mut register = open_register(client)?;
    if is_local && register.try_lock().is_ok() {
        register
            .set_len(0)
            .and_then(|()| write!(register, "{line}"))
            .context("note the server's address")?;
    }
    output::line(format_args!("{line}{}", exports(&listener, options.domain.is_some())))?;
    listener.serve()
}

fn running_server(client: &Client) -> Result<Option<Address>> {
    let register = open_register(client)?;
    Ok(register.try_lock_shared().err().and_then(|_| serde_json::from_reader(&register).ok()))
}

fn start_server(client: &Client) -> Result<Address> {
    let log = client.home().join("server.log");
    let start = || {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(["serve", "--while-used"]).current_dir("/").env("CLAWK_HOME", client.home());
        command.envs(client.remote().map(|remote| ("CLAWK_ON", remote)));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let mut line = String::new();
        command
            .spawn()?
            .stdout
            .map(|it| BufReader::new(it).read_line(&mut line))
            .transpose()
            .map(|_| line)
    };
    serde_json::from_str(&start().context("start the server")?).map_err(|_| {
        let said = std::fs::read_to_string(&log).unwrap_or_default();
        Error::new(
            Code::DaemonFailed,
            format!("the server has not started: {}", said.trim().trim_start_matches("clawk: ")),
        )
    })
}

fn open_console(client: &Client, only_prints: bool) -> Result<()> {
    if let Err(error) = fetch_libraries(&*client.service, &client.call) {
        notice(format_args!("the console will have no terminal and no highlighting: {error}"));
    }
    let Address { url, token, .. } =
        running_server(client)?.map_or_else(|| start_server(client), Ok)?;
    let link = || sign_in_code(&token).map(|code| format!("{url}/#code={code}"));
    if !only_prints {
        client.open_in_browser(&link()?).unwrap_or_else(notice);
    }
    output::line(link()?)
}

fn stop(client: &Client) -> Result<()> {
    let server = running_server(client)?.and_then(|it| Pid::from_raw(it.pid.try_into().ok()?));
    let Some(pid) = server else {
        notice("no server is running");
        return Ok(());
    };
    kill_process(pid, Signal::TERM).map_err(std::io::Error::from).context("end the server")?;
    open_register(client)?.lock_shared().context("wait for the server")?;
    notice("the server has ended; its sandboxes go on");
    Ok(())
}
