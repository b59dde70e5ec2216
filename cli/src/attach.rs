//! Joins this process to a command in the guest: streams, signals, terminal and exit status.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, SystemTime};

use clawk_sandbox::{CommandSpec, Ending, Error, Pipes, Running, Sandbox, relay};
use clawk_vmm::{Attach, Signal};
use signal_hook::consts::{
    SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::Signals;

use crate::output::notice;
use crate::terminal::{self, Standard, Terminal};

const FORWARDED: [(i32, Signal); 6] = [
    (SIGHUP, Signal::Hangup),
    (SIGINT, Signal::Interrupt),
    (SIGQUIT, Signal::Quit),
    (SIGTERM, Signal::Terminate),
    (SIGUSR1, Signal::User1),
    (SIGUSR2, Signal::User2),
];
/// An interactive shell ignores the signals that ask it to end, so on a terminal the command gets
/// this long before it is hung up on.
const TERMINAL_GRACE: Duration = Duration::from_secs(2);

enum Event {
    Signal(i32),
    GraceOver(i32),
    Ended(Result<Ending, Error>),
}

/// Runs `spec` to its end, on a terminal if we are on one, and returns the status to exit with.
pub fn run(sandbox: &Sandbox, mut spec: CommandSpec) -> Result<u8, Error> {
    let terminal = Terminal::detect();
    if let Some(terminal) = &terminal {
        spec.terminal = Some(terminal.size());
        spec.separate_stderr = !spec.outlasts_client && !io::stderr().is_terminal();
        // In front, so that `-e` wins.
        let described = ["TERM", "COLORTERM"]
            .into_iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        spec.env.splice(..0, described);
    }
    let is_session = terminal.is_some() && spec.outlasts_client;
    join(sandbox, sandbox.run(spec)?, terminal, is_session)
}

/// Returns to a session, if there is one and we are on a terminal.
pub fn resume(sandbox: &Sandbox, which: Attach) -> Result<Option<u8>, Error> {
    let Some(terminal) = Terminal::detect() else { return Ok(None) };
    let session = sandbox.attach(which, terminal.size())?;
    session.map(|session| join(sandbox, session, Some(terminal), true)).transpose()
}

fn join(
    sandbox: &Sandbox,
    (running, pipes): (Running, Pipes),
    mut terminal: Option<Terminal>,
    is_session: bool,
) -> Result<u8, Error> {
    let began = SystemTime::now();
    let (running, (events, inbox)) = (Arc::new(running), mpsc::channel());
    let host_error = |cause| Error::Host { action: "attach to the command".into(), cause };
    catch_signals(events.clone()).map_err(host_error)?;
    if let Some(terminal) = &terminal {
        terminal.make_raw();
        // It may have changed before signals were caught.
        resize(&running, terminal);
    }
    relay_streams(pipes, running.clone(), events.clone()).map_err(host_error)?;

    let outcome = attend(&running, terminal.as_ref(), is_session, &events, &inbox);
    let interruption = sandbox.interruption_since(began);
    if interruption.is_some()
        || !outcome
            .as_ref()
            .is_ok_and(|ending| matches!(ending, Ending::Exited(status) if status.code().is_some()))
    {
        terminal.iter().for_each(Terminal::reset_modes);
    }
    if terminal.take().is_none() && matches!(outcome, Ok(Ending::Detached)) {
        return Err(Error::Daemon(
            "the sandbox was saved to disk; the command goes on when it wakes, without its streams"
                .into(),
        ));
    }
    match (interruption, &outcome) {
        (Some(reason), Err(Error::Stopped)) => return Err(Error::Daemon(reason)),
        (Some(reason), _) => notice(reason),
        (None, _) => {}
    }
    let Ending::Exited(status) = outcome? else {
        notice(format_args!("detached; `clawk attach {}` returns to it", sandbox.name()));
        return Ok(0);
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
}

fn catch_signals(events: Sender<Event>) -> io::Result<()> {
    let mut signals = Signals::new(
        FORWARDED.map(|(number, _)| number).into_iter().chain([SIGWINCH, SIGTSTP, SIGCONT]),
    )?;
    thread::Builder::new().spawn(move || {
        signals.forever().try_for_each(|number| events.send(Event::Signal(number)))
    })?;
    Ok(())
}

/// When one of our outputs is closed, its relay drops the pipe, and the command's breaks in turn.
fn relay_streams(pipes: Pipes, running: Arc<Running>, events: Sender<Event>) -> io::Result<()> {
    let (stdin, stdout, stderr) =
        (Standard::new(io::stdin())?, Standard::new(io::stdout())?, Standard::new(io::stderr())?);
    if !terminal::stdin_is_out_of_reach() {
        thread::Builder::new().spawn(|| relay(stdin, pipes.stdin))?;
    }
    let errors = thread::Builder::new().spawn(|| relay(pipes.stderr, stderr))?;
    thread::Builder::new().spawn(move || {
        let written = match relay(pipes.stdout, stdout) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::Host { action: "write the command's output".into(), cause })
            }
            _ => Ok(()),
        };
        let _ = errors.join();
        events.send(Event::Ended(written.and_then(|()| running.wait())))
    })?;
    Ok(())
}

fn attend(
    running: &Running,
    terminal: Option<&Terminal>,
    is_session: bool,
    events: &Sender<Event>,
    inbox: &Receiver<Event>,
) -> Result<Ending, Error> {
    loop {
        match (inbox.recv().map_err(|_| Error::Stopped)?, terminal) {
            (Event::Ended(outcome), _) => return outcome,
            (Event::GraceOver(signal), _) => {
                return Ok(Ending::Exited(ExitStatus::from_raw(signal)));
            }
            // Both come when a terminal is closed or its user logs out.
            (Event::Signal(SIGHUP | SIGTERM), _) if is_session => return Ok(Ending::Detached),
            (Event::Signal(SIGWINCH), Some(terminal)) => resize(running, terminal),
            (Event::Signal(SIGTSTP), _) => {
                terminal.map_or_else(|| running.signal(Signal::Stop), Terminal::restore);
                let _ = signal_hook::low_level::raise(SIGSTOP);
            }
            (Event::Signal(SIGCONT), Some(terminal)) => {
                terminal.make_raw();
                resize(running, terminal);
            }
            (Event::Signal(SIGCONT), None) => running.signal(Signal::Continue),
            (Event::Signal(number), _) => {
                FORWARDED
                    .into_iter()
                    .filter(|&(ours, _)| ours == number)
                    .for_each(|(_, signal)| running.signal(signal));
                if terminal.is_some() && [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&number) {
                    let events = events.clone();
                    thread::spawn(move || {
                        thread::sleep(TERMINAL_GRACE);
                        events.send(Event::GraceOver(number))
                    });
                }
            }
        }
    }
}

fn resize(running: &Running, terminal: &Terminal) {
    let (rows, columns) = terminal.size();
    running.resize(rows, columns);
}
