//! A link through the user's own `ssh`, with its config, its keys and its prompts.

mod install;

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use clawk_api::{Call, Code, Error, Result};
use clawk_message::{sanitize, sanitize_lines};
use clawk_sandbox::Local;
use tokio::time::timeout;

use crate::link::{Hello, Link, VERSION, runtime};
use crate::{host, locked};

/// Where `remote add` puts clawk, in the remote's home folder.
const INSTALLED: &str = ".local/opt/clawk-remote/bin";
/// A caller that only looks, such as the console, does not try again for this long.
const PAUSE: Duration = Duration::from_secs(10);
/// With a terminal, the user may have to find a password or a token.
const HELLO_TIMEOUTS: [Duration; 2] = [Duration::from_secs(40), Duration::from_secs(600)];
/// ssh's own failures.
const SSH_FAILED: i32 = 255;

pub(crate) struct Ssh {
    local: Local,
    name: String,
    user: Option<String>,
    host: String,
    port: Option<u16>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<(Link, Hello)>,
    failure: Option<(Instant, Error)>,
}

/// Ends ssh when the link has ended.
struct Connection(Option<Child>);

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            thread::spawn(move || child.kill().and_then(|()| child.wait()));
        }
    }
}

impl Ssh {
    pub(crate) fn new(local: &Local, name: &str, url: &str) -> Result<Self> {
        let invalid = || {
            Error::new(Code::InvalidArgument, sanitize(format_args!("{url:?} is not an address for ssh")))
                .hint("write ssh://[USER@]HOST[:PORT], with no password and no path; the rest belongs in ~/.ssh/config")
        };
        let parsed = url::Url::parse(url).map_err(|_| invalid())?;
        let host = parsed.host_str().ok_or_else(invalid)?.trim_matches(['[', ']']).to_owned();
        let user = Some(parsed.username().replace("%40", "@")).filter(|it| !it.is_empty());
        // ssh may hand either to a shell, in a ProxyCommand.
        let is_word = |word: &str| {
            !word.starts_with('-')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        let has_more =
            parsed.password().is_some() || parsed.path().len() > 1 || parsed.query().is_some();
        if has_more || !is_word(&host) || !user.as_deref().is_none_or(is_word) {
            return Err(invalid());
        }
        Ok(Self {
            local: local.clone(),
            name: name.into(),
            user,
            host,
            port: parsed.port(),
            state: Mutex::default(),
        })
    }

    /// Runs `script`, which has no single quote, there. The user's login shell may be of any kind.
    fn command(&self, call: &Call, script: &str, connect_seconds: u32) -> Command {
        let mut ssh = self.local.host_command(call, "ssh");
        // The remote gets no agent, display or port of the user's, whatever the config says.
        ssh.args([
            "-T",
            "-a",
            "-x",
            "-e",
            "none",
            "-o",
            "ClearAllForwardings=yes",
            "-o",
            "RemoteCommand=none",
        ]);
        ssh.arg("-o").arg(format!("ConnectTimeout={connect_seconds}"));
        if !call.caller.has_terminal && call.caller.variable("SSH_ASKPASS").is_none() {
            ssh.args(["-o", "BatchMode=yes"]);
        }
        ssh.args(self.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(self.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        ssh.arg("--").arg(&self.host).arg(format!("sh -c '{script}'"));
        ssh
    }

    /// With `is_passive` it gives up sooner.
    pub(crate) fn link(&self, call: &Call, is_passive: bool) -> Result<Link> {
        self.greet(call, is_passive).map(|(link, _)| link)
    }

    fn greet(&self, call: &Call, is_passive: bool) -> Result<(Link, Hello)> {
        let mut state = locked(&self.state);
        if let Some(found) = state.link.clone().filter(|(link, _)| link.is_up()) {
            return Ok(found);
        }
        if let Some((_, error)) =
            state.failure.as_ref().filter(|it| is_passive && it.0.elapsed() < PAUSE)
        {
            return Err(error.clone());
        }
        let outcome = self.connect(call, if is_passive { 5 } else { 20 });
        state.link = outcome.clone().ok();
        state.failure = outcome.clone().err().map(|error| (Instant::now(), error));
        outcome
    }

    fn connect(&self, call: &Call, connect_seconds: u32) -> Result<(Link, Hello)> {
        let script = format!(
            r#"PATH="$HOME/{INSTALLED}:$HOME/.local/bin:$PATH"; exec clawk {}"#,
            host::ARGUMENT
        );
        let (mut child, mut stream) =
            spawn(self.command(call, &script, connect_seconds)).map_err(no_ssh)?;
        let (told, said) = mpsc::channel();
        let stderr = child.stderr.take();
        thread::spawn(move || {
            let mut stderr = stderr?;
            let mut bytes = Vec::new();
            let _ = (&mut stderr).take(4096).read_to_end(&mut bytes);
            let _ = told.send(bytes);
            io::copy(&mut stderr, &mut io::sink()).ok()
        });
        let limit = HELLO_TIMEOUTS[usize::from(call.caller.has_terminal)];
        let hello = runtime().block_on(async { timeout(limit, Hello::read(&mut stream)).await });
        let mut connection = Connection(Some(child));
        match hello {
            Ok(Ok(hello)) if hello.protocol == VERSION => {
                let (from, to) = stream.into_split();
                let held = async move {
                    std::future::pending::<()>().await;
                    drop(connection);
                };
                Ok((Link::start(from, to, held), hello))
            }
            Ok(Ok(Hello { version, .. })) => {
                let message =
                    format!("{} has clawk {version}, which is too new for this one", self.name);
                Err(Error::new(Code::Unsupported, message).hint("upgrade clawk here"))
            }
            Ok(Err(why)) if why.kind() != io::ErrorKind::Other => {
                let status = connection.0.take().and_then(|mut child| child.wait().ok());
                let said = said.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
                Err(self.explain(status.and_then(|it| it.code()), &said))
            }
            _ => Err(Error::new(Code::Unreachable, format!("no clawk answers on {}", self.name))),
        }
    }

    fn explain(&self, status: Option<i32>, stderr: &[u8]) -> Error {
        let name = &self.name;
        let said = sanitize_lines(String::from_utf8_lossy(stderr).replace('\r', "").trim());
        let missing = |what: &str| {
            Error::new(Code::NotFound, format!("{name} has {what}"))
                .hint("`clawk remote add`, with its name and address, offers to install this one")
        };
        match status {
            None | Some(SSH_FAILED) => {
                Error::new(Code::Unreachable, format!("cannot reach {name}: {said}"))
                    .hint(format!("Check that `ssh {}` works.", self.destination()))
            }
            Some(127) => missing("no clawk"),
            Some(2) if said.contains(host::ARGUMENT) => missing("a clawk that is too old"),
            Some(status) if said.is_empty() => {
                missing(&format!("no clawk that runs (its shell exits with {status})"))
            }
            Some(_) => missing(&format!("no clawk that runs ({said})")),
        }
    }

    fn destination(&self) -> String {
        let port = self.port.map(|port| format!("-p {port} ")).unwrap_or_default();
        format!(
            "{port}{}{}",
            self.user.as_ref().map(|it| format!("{it}@")).unwrap_or_default(),
            self.host
        )
    }
}

fn no_ssh(why: io::Error) -> Error {
    Error::new(Code::Unsupported, format!("cannot run ssh: {why}")).hint("install OpenSSH's client")
}

fn spawn(mut ssh: Command) -> io::Result<(Child, tokio::net::UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ssh.stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::piped());
    // It needs the terminal for its prompts, but Ctrl-C is for the guest's command. ssh leaves a
    // signal alone that it finds ignored.
    let ignore = || {
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls.
    unsafe { ssh.pre_exec(ignore) };
    ours.set_nonblocking(true)?;
    let _inside = runtime().enter();
    Ok((ssh.spawn()?, tokio::net::UnixStream::from_std(ours)?))
}
