//! Joins this process to a command in the guest: streams, signals, terminal and exit status.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use clawk_api::{Code, Ending, Error, Process, ProcessControl, Signal, relay};
use clawk_message::Context;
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

/// Starts a command, on a terminal if we are on one, and returns the status to exit with.
pub fn run(
    start: impl FnOnce(Option<clawk_api::Terminal>) -> Result<Process, Error>,
) -> Result<u8, Error> {
    let described = Terminal::is_available().then(|| {
        let (rows, columns) = Terminal::size();
        clawk_api::Terminal { rows, columns, separate_stderr: !io::stderr().is_terminal() }
    });
    let process = start(described)?;
    let control = process.control.clone();
    let name = process.sandbox.clone();
    let outcome = join(process, described.and_then(|_| Terminal::detect()));
    if outcome == Ok(Ending::Detached) {
        notice(format_args!("detached; `clawk attach {name}` returns to it"));
    }
    control.finish();
    Ok(outcome?.status().unwrap_or(0).try_into().unwrap_or(u8::MAX))
}

fn join(process: Process, terminal: Option<Terminal>) -> Result<Ending, Error> {
    let control = process.control.clone();
    let is_session = process.is_session;
    let (events, inbox) = mpsc::channel();
    catch_signals(events.clone()).context("attach to the command")?;
    if let Some(terminal) = &terminal {
        terminal.make_raw();
        // It may have changed before signals were caught.
        resize(&*control);
    }
    relay_streams(process, events.clone()).context("attach to the command")?;

    let outcome = event_loop(&*control, terminal.as_ref(), is_session, &events, &inbox);
    let interruption = control.interruption();
    if interruption.is_some() || !matches!(outcome, Ok(Ending::Exited(_))) {
        terminal.iter().for_each(Terminal::reset_modes);
    }
    drop(terminal);
    // That error gives the reason itself.
    if !matches!(outcome, Err(Error { code: Code::SandboxStopped, .. })) {
        interruption.iter().for_each(notice);
    }
    outcome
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
fn relay_streams(process: Process, events: Sender<Event>) -> io::Result<()> {
    let stdin = Standard::new(io::stdin())?;
    let stdout = Standard::new(io::stdout())?;
    let stderr = Standard::new(io::stderr())?;
    if !terminal::stdin_is_out_of_reach() {
        thread::Builder::new().spawn(|| relay(stdin, process.stdin))?;
    }
    let errors = thread::Builder::new().spawn(|| relay(process.stderr, stderr))?;
    thread::Builder::new().spawn(move || {
        let written = match relay(process.stdout, stdout) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("write the command's output").map_err(Error::from),
        };
        let _ = errors.join();
        events.send(Event::Ended(written.and_then(|()| process.control.wait())))
    })?;
    Ok(())
}

fn event_loop(
    control: &dyn ProcessControl,
    terminal: Option<&Terminal>,
    is_session: bool,
    events: &Sender<Event>,
    inbox: &Receiver<Event>,
) -> Result<Ending, Error> {
    loop {
        match (inbox.recv().map_err(|_| Error::stopped())?, terminal) {
            (Event::Ended(outcome), _) => return outcome,
            (Event::GraceOver(signal), _) => return Ok(Ending::Killed(signal)),
            // Both come when a terminal is closed or its user logs out.
            (Event::Signal(SIGHUP | SIGTERM), _) if is_session => return Ok(Ending::Detached),
            (Event::Signal(SIGWINCH), Some(_)) => resize(control),
            (Event::Signal(SIGTSTP), _) => {
                terminal.map_or_else(|| control.signal(Signal::Stop), Terminal::restore);
                let _ = signal_hook::low_level::raise(SIGSTOP);
            }
            (Event::Signal(SIGCONT), Some(terminal)) => {
                terminal.make_raw();
                resize(control);
            }
            (Event::Signal(SIGCONT), None) => control.signal(Signal::Continue),
            (Event::Signal(number), _) => {
                FORWARDED
                    .into_iter()
                    .filter(|&(ours, _)| ours == number)
                    .for_each(|(_, signal)| control.signal(signal));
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

fn resize(control: &dyn ProcessControl) {
    let (rows, columns) = Terminal::size();
    control.resize(rows, columns);
}
