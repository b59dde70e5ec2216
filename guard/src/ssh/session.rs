//! One command of the guest's, from its judgement to its exit status.

use std::io::{self, BufRead, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use clawk_broker::{Place, SshAgent};
use russh::client::Handle as Upstream;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, client, server};
use tokio::runtime::Handle;

use super::command::{Command, Kind};
use super::upstream::{self, KnownKeys};
use crate::git::{self, Push};
use crate::guard::Passed;
use crate::{Guard, Refusal};

/// RFC 4254, section 5.2.
const STDERR: u32 = 1;
const FAILED: u32 = 1;
/// What has been read of a push is kept until it is judged.
const MAX_KEPT: usize = 32 << 20;
/// Commits come first in a pack.
const MAX_FETCHED: u64 = 256 << 10;
/// git tells the server its version of the protocol in this.
const PROTOCOL: &str = "GIT_PROTOCOL";

type ToGuest = Arc<ChannelWriteHalf<server::Msg>>;

pub(super) struct Session {
    pub(super) guard: Arc<Guard>,
    pub(super) place: Place,
    pub(super) agent: SshAgent,
    pub(super) server: OwnedFd,
    pub(super) runtime: Handle,
}

/// Why a command has not run to its end.
enum Stop {
    /// The guest gets this on its stderr.
    Message(String),
    /// It gets the `report` as the server's answer. Its input `has_ended`, or has yet to.
    Rejection { report: Vec<u8>, has_ended: bool },
}

impl From<russh::Error> for Stop {
    fn from(error: russh::Error) -> Self {
        Self::Message(format!("clawk: ssh from the host failed: {error}\n"))
    }
}

/// A channel's data, of which all that was read is kept.
struct Input<'a> {
    runtime: &'a Handle,
    channel: &'a mut ChannelReadHalf,
    kept: Vec<u8>,
    position: usize,
    has_ended: bool,
}

impl<'a> Input<'a> {
    fn new(runtime: &'a Handle, channel: &'a mut ChannelReadHalf) -> Self {
        Self { runtime, channel, kept: Vec::new(), position: 0, has_ended: false }
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.position == self.kept.len() && !self.has_ended {
            if self.kept.len() > MAX_KEPT {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            match self.runtime.block_on(self.channel.wait()) {
                Some(ChannelMsg::Data { data }) => self.kept.extend_from_slice(&data),
                Some(ChannelMsg::Eof | ChannelMsg::Close) | None => self.has_ended = true,
                Some(_) => {}
            }
        }
        Ok(&self.kept[self.position..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&len| self.consume(len))
    }
}

impl Session {
    pub(super) fn serve(self, channel: Channel<server::Msg>) {
        let runtime = self.runtime.clone();
        let (mut from_guest, to_guest) = channel.split();
        let to_guest = Arc::new(to_guest);
        let Err(stop) = self.run(&mut from_guest, &to_guest) else { return };
        let _ = runtime.block_on(async {
            let status = match stop {
                Stop::Message(text) => {
                    to_guest.extended_data_bytes(STDERR, text).await.map(|()| FAILED)?
                }
                Stop::Rejection { report, has_ended } => {
                    to_guest.data_bytes(report).await?;
                    // git reads no answer until it has sent its whole pack.
                    while !has_ended
                        && !matches!(from_guest.wait().await, Some(ChannelMsg::Eof) | None)
                    {
                    }
                    0
                }
            };
            drop(from_guest);
            finish(&to_guest, status).await
        });
    }

    fn run(self, from_guest: &mut ChannelReadHalf, to_guest: &ToGuest) -> Result<(), Stop> {
        let (command, is_version_2) = self.runtime.block_on(self.receive_command(from_guest))?;
        let Self { guard, place, agent, server, runtime } = self;
        let rules = guard.owner.rules();
        let target = command.target();
        let readings = clawk_scope::readings("POST", &target, []).unwrap_or_default();
        let is_guarded = match rules.judge(&place, "POST", &target, &readings) {
            Ok(passed) => passed == Passed::IfHarmless && command.kind == Kind::Push,
            Err(refusal) => guard.appeal(&refusal).map(|()| false).map_err(Stop::Message)?,
        };

        // Each remote may have a key of its own, as for two accounts on one forge.
        let here =
            rules.strict.repositories.iter().filter(|it| it.is_at(&place) && it.ssh.is_some());
        let nearest = here.min_by_key(|it| !it.has_path(&command.repository()));
        let settings = nearest.and_then(|it| it.ssh.as_ref()).ok_or(russh::Error::Disconnect)?;
        let upstream = runtime.block_on(upstream::log_in(settings, server, agent));
        let upstream = upstream.map_err(|why| Stop::Message(format!("clawk: {why}\n")))?;
        let branches = is_guarded.then(|| fetch(&runtime, &upstream, &command, None)).flatten();
        let channel = runtime.block_on(start(&upstream, &command, is_version_2))?;
        let (from_server, to_server) = channel.split();
        let answers = runtime.spawn(pass_answers(from_server, to_guest.clone()));

        let mut input = Input::new(&runtime, from_guest);
        // A client that has nothing to push may just hang up.
        if is_guarded && input.fill_buf().is_ok_and(|data| !data.is_empty()) {
            let push = Push::read(&mut input).ok();
            let fetch = |request: &str| fetch(&runtime, &upstream, &command, Some(request));
            let found = push.as_ref().ok_or(git::UNREADABLE.to_owned());
            if let Err(reason) =
                found.and_then(|push| push.check(branches.as_deref(), &mut input, fetch))
            {
                let refusal = Refusal::for_content(&place, ("POST", &target), &readings, &reason);
                if let Err(text) = guard.appeal(&refusal) {
                    answers.abort();
                    return Err(match push.and_then(|push| push.rejection(&text)) {
                        Some(report) => Stop::Rejection { report, has_ended: input.has_ended },
                        None => Stop::Message(text),
                    });
                }
            }
            if let Some(push) = push.filter(Push::has_updates) {
                guard.owner.pushed(&place, &command.repository(), push.refs());
            }
        }
        let Input { kept, has_ended, .. } = input;
        runtime.block_on(async {
            // The server may end first, and then says why.
            let _ = pass_input(kept, (!has_ended).then_some(&mut *from_guest), &to_server).await;
            while from_guest.wait().await.is_some() {}
        });
        Ok(())
    }

    /// Also returns whether the guest's git speaks version 2.
    async fn receive_command(
        &self,
        from_guest: &mut ChannelReadHalf,
    ) -> Result<(Command, bool), Stop> {
        let mut is_version_2 = false;
        let text = loop {
            match from_guest.wait().await.ok_or(russh::Error::Disconnect)? {
                ChannelMsg::SetEnv { variable_name, variable_value, .. } => {
                    is_version_2 |= variable_name == PROTOCOL && variable_value == "version=2";
                }
                ChannelMsg::Exec { command, .. } => {
                    break String::from_utf8_lossy(&command).into_owned();
                }
                ChannelMsg::RequestShell { .. } | ChannelMsg::RequestSubsystem { .. } => {
                    break String::new();
                }
                _ => {}
            }
        };
        // git-lfs tries this first, and does without it.
        if text.starts_with("git-lfs-transfer ") {
            return Err(Stop::Message("clawk: LFS files travel over HTTPS here\n".into()));
        }
        let command = Command::parse(&text).ok_or_else(|| {
            let reason = "ssh carries only git's fetches and pushes in a strict sandbox";
            Stop::Message(self.guard.refuse(&Refusal::new(&self.place, "ssh", reason)))
        })?;
        Ok((command, is_version_2))
    }
}

async fn start(
    upstream: &Upstream<KnownKeys>,
    command: &Command,
    is_version_2: bool,
) -> Result<Channel<client::Msg>, russh::Error> {
    let channel = upstream.channel_open_session().await?;
    if is_version_2 && command.kind == Kind::Fetch {
        channel.set_env(false, PROTOCOL, "version=2").await?;
    }
    channel.exec(true, command.line()).await.map(|()| channel)
}

/// Fetches from the repository of a `push`, and returns the start of the answer to the `request`.
/// Without one, it returns the first line, which names the default branch.
fn fetch(
    runtime: &Handle,
    upstream: &Upstream<KnownKeys>,
    push: &Command,
    request: Option<&str>,
) -> Option<Vec<u8>> {
    let command = Command { kind: Kind::Fetch, path: push.path.clone() };
    let (mut from_server, to_server) =
        runtime.block_on(start(upstream, &command, false)).ok()?.split();
    let converse = |mut input: Input<'_>| {
        let mut line = git::read_line(&mut input).ok()?;
        let Some(request) = request else { return Some(line.unwrap_or_default()) };
        while line.is_some() {
            line = git::read_line(&mut input).ok()?;
        }
        runtime.block_on(to_server.data_bytes(request.to_owned())).ok()?;
        let mut answer = Vec::new();
        input.take(MAX_FETCHED).read_to_end(&mut answer).ok().map(|_| answer)
    };
    let answer = converse(Input::new(runtime, &mut from_server));
    drop(from_server);
    let _ = runtime.block_on(to_server.close());
    answer
}

async fn pass_input(
    kept: Vec<u8>,
    mut rest: Option<&mut ChannelReadHalf>,
    to_server: &ChannelWriteHalf<client::Msg>,
) -> Result<(), russh::Error> {
    to_server.data_bytes(kept).await?;
    while let Some(from_guest) = &mut rest {
        match from_guest.wait().await {
            Some(ChannelMsg::Data { data }) => to_server.data_bytes(data).await?,
            Some(ChannelMsg::Eof | ChannelMsg::Close) | None => break,
            Some(_) => {}
        }
    }
    to_server.eof().await
}

async fn pass_answers(
    mut from_server: ChannelReadHalf,
    to_guest: ToGuest,
) -> Result<(), russh::Error> {
    let mut status = FAILED;
    while let Some(message) = from_server.wait().await {
        match message {
            ChannelMsg::Data { data } => to_guest.data_bytes(data).await?,
            ChannelMsg::ExtendedData { data, ext } => {
                to_guest.extended_data_bytes(ext, data).await?
            }
            ChannelMsg::ExitStatus { exit_status } => status = exit_status,
            ChannelMsg::Close | ChannelMsg::Failure => break,
            _ => {}
        }
    }
    finish(&to_guest, status).await
}

async fn finish(to_guest: &ToGuest, status: u32) -> Result<(), russh::Error> {
    to_guest.eof().await?;
    to_guest.exit_status(status).await?;
    to_guest.close().await
}
