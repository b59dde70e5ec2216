//! Joining one channel to a process in the guest.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clawk_api::{
    CommandOptions, Process, ProcessControl, Result, RunRequest, SandboxSelector, Signal,
    StartOptions, Terminal, Tunnel, Workload, relay,
};
use russh::server::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::runtime::Handle;

use crate::Target;

pub(crate) const SFTP: &str = "sftp";
/// RFC 4254, section 5.2.
const STDERR: u32 = 1;
/// What ssh itself exits with when it fails.
const FAILED: u32 = 255;
/// A client closes a forwarded connection right behind its last bytes, which the guest has yet to get.
const LINGER: Duration = Duration::from_secs(30);

/// The client's stdout or stderr.
struct Output<'a> {
    runtime: &'a Handle,
    channel: &'a ChannelWriteHalf<Msg>,
    is_stderr: bool,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = bytes.to_vec();
        let sent = match self.is_stderr {
            true => self.runtime.block_on(self.channel.extended_data_bytes(STDERR, data)),
            false => self.runtime.block_on(self.channel.data_bytes(data)),
        };
        sent.map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` if nothing listens there.
pub(crate) fn connect(target: &Target, tunnel: Tunnel) -> Option<Process> {
    let process = target.service.open_tunnel(&target.call, Some(&target.name), tunnel);
    let mut process = process.inspect_err(|error| target.call.notice(error)).ok()?;
    process.stdout.read_exact(&mut [0]).ok().map(|()| process)
}

/// Relays a forwarded connection, of which each direction ends on its own.
pub(crate) fn carry(runtime: &Handle, channel: Channel<Msg>, process: Process) {
    let Process { stdin, stdout, control, .. } = process;
    let (incoming, outgoing) = channel.split();
    feed(runtime, incoming, stdin, control.clone(), LINGER);
    let _ = relay(stdout, Output { runtime, channel: &outgoing, is_stderr: false });
    let _ = runtime.block_on(outgoing.eof());
    let _ = control.wait();
    let _ = runtime.block_on(outgoing.close());
}

pub(crate) fn serve_session(runtime: &Handle, target: &Target, channel: Channel<Msg>) {
    let (mut incoming, outgoing) = channel.split();
    let Some(started) = start(runtime, target, &mut incoming) else { return };
    let output = |is_stderr| Output { runtime, channel: &outgoing, is_stderr };
    let ending = started.and_then(|Process { stdin, stdout, stderr, control, .. }| {
        feed(runtime, incoming, stdin, control.clone(), Duration::ZERO);
        thread::scope(|scope| {
            scope.spawn(|| relay(stderr, output(true)));
            let _ = relay(stdout, output(false));
        });
        let ending = control.wait();
        control.finish();
        ending
    });
    let status = match ending {
        Ok(ending) => ending.status().and_then(|status| status.try_into().ok()),
        Err(error) => write!(output(true), "clawk: {error}\r\n").ok().and(None),
    };
    let _ = runtime.block_on(async {
        outgoing.eof().await?;
        outgoing.exit_status(status.unwrap_or(FAILED)).await?;
        outgoing.close().await
    });
}

fn size(rows: u32, columns: u32) -> (u16, u16) {
    let or =
        |value: u32, usual| u16::try_from(value).ok().filter(|&value| value > 0).unwrap_or(usual);
    (or(rows, 24), or(columns, 80))
}

/// Takes the client's requests until one starts something. `None` if it closes the channel first.
fn start(
    runtime: &Handle,
    target: &Target,
    incoming: &mut ChannelReadHalf,
) -> Option<Result<Process>> {
    let Target { service, call, name } = target;
    let mut command = CommandOptions {
        at_top: true,
        over_ssh: true,
        with_agents: true,
        ..CommandOptions::default()
    };
    command.args = loop {
        match runtime.block_on(incoming.wait())? {
            ChannelMsg::RequestPty { term, col_width, row_height, .. } => {
                let (rows, columns) = size(row_height, col_width);
                command.terminal = Some(Terminal { rows, columns, separate_stderr: false });
                command.env.push(("TERM".into(), term.into()));
            }
            ChannelMsg::SetEnv { variable_name, variable_value, .. } => {
                command.env.push((variable_name.into(), variable_value.into()))
            }
            ChannelMsg::RequestShell { .. } => break vec!["-l".into()],
            ChannelMsg::Exec { command, .. } => {
                break vec!["-c".into(), OsString::from_vec(command)];
            }
            ChannelMsg::RequestSubsystem { name: subsystem, .. } if subsystem == SFTP => {
                return Some(service.open_tunnel(call, Some(name), Tunnel::Sftp));
            }
            _ => {}
        }
    };
    let sandbox = SandboxSelector::Existing(Some(name.clone()));
    Some(service.run(
        call,
        RunRequest { sandbox, start: StartOptions::default(), workload: Workload::Shell, command },
    ))
}

/// Passes on the client's input, sizes and signals, on a thread of its own. Once the channel is
/// closed, the process has the time `linger` before it is hung up on.
fn feed(
    runtime: &Handle,
    mut incoming: ChannelReadHalf,
    stdin: Box<dyn Write + Send>,
    control: Arc<dyn ProcessControl>,
    linger: Duration,
) {
    let runtime = runtime.clone();
    thread::spawn(move || {
        let mut stdin = Some(stdin);
        while let Some(message) = runtime.block_on(incoming.wait()) {
            match message {
                ChannelMsg::Data { data } => {
                    _ = stdin.take_if(|stdin| stdin.write_all(&data).is_err())
                }
                ChannelMsg::Eof => stdin = None,
                ChannelMsg::Close => break,
                ChannelMsg::WindowChange { col_width, row_height, .. } => {
                    let (rows, columns) = size(row_height, col_width);
                    control.resize(rows, columns);
                }
                ChannelMsg::Signal { signal } => control.signal(match signal {
                    Sig::HUP => Signal::Hangup,
                    Sig::INT => Signal::Interrupt,
                    Sig::KILL => Signal::Kill,
                    Sig::QUIT => Signal::Quit,
                    Sig::TERM => Signal::Terminate,
                    Sig::USR1 => Signal::User1,
                    _ => continue,
                }),
                _ => {}
            }
        }
        drop(stdin);
        thread::sleep(linger);
        control.signal(Signal::Hangup);
    });
}
