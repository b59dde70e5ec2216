//! Joins this process to a command in the guest: streams, signals, terminal and exit status.

use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{iter, thread};

use clawk_api::{Code, Ending, Error, Process, ProcessControl, Signal, relay};
use clawk_message::Context;
use signal_hook::consts::{
    SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::Signals;

use crate::bridge::{self, Options};
use crate::client::Client;
use crate::console::Console;
use crate::output::notice;
use crate::terminal::{self, BACKGROUND_CHECK, Keyboard, Standard, Terminal};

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
    DetachKey,
    GraceOver(i32),
    /// The command has stopped itself, after so many bytes of output.
    Suspended(u64),
    Ended(Result<Ending, Error>),
}

/// The caller's, if we are on one.
pub fn describe_terminal() -> Option<clawk_api::Terminal> {
    Terminal::is_available().then(|| {
        let (rows, columns) = Terminal::size();
        clawk_api::Terminal { rows, columns, separate_stderr: !io::stderr().is_terminal() }
    })
}

/// Starts a command, on a terminal if we are on one, and returns the status to exit with.
pub fn run(
    client: &Client,
    start: impl FnOnce(Option<clawk_api::Terminal>) -> Result<Process, Error>,
) -> Result<u8, Error> {
    run_with(client, Options::of(client)?, start)
}

pub fn run_with(
    client: &Client,
    options: Options,
    start: impl FnOnce(Option<clawk_api::Terminal>) -> Result<Process, Error>,
) -> Result<u8, Error> {
    let described = describe_terminal();
    let process = start(described)?;
    let control = process.control.clone();
    let way_back = match &process.session {
        Some(id) if !process.is_agent => format!("--session {id}"),
        _ => process.sandbox.to_string(),
    };
    let outcome = join(client, options, process, described.and_then(|_| Terminal::detect()));
    if outcome == Ok(Ending::Detached) {
        notice(format_args!("detached; `clawk attach {way_back}` returns to it"));
    }
    control.finish();
    Ok(outcome?.status().unwrap_or(0).try_into().unwrap_or(u8::MAX))
}

fn join(
    client: &Client,
    options: Options,
    process: Process,
    terminal: Option<Terminal>,
) -> Result<Ending, Error> {
    let control = process.control.clone();
    let is_session = process.is_session;
    let (events, inbox) = mpsc::channel();
    catch_signals(events.clone()).context("attach to the command")?;
    let stdout = Standard::new(io::stdout()).context("attach to the command")?;
    let (console, relayed) = match terminal {
        Some(terminal) => {
            let console = Console::take(terminal, stdout, &*control);
            let screen = console.screen.clone();
            let detach = events.clone();
            let detach = move || _ = detach.send(Event::DetachKey);
            let process = bridge::insert(client, process, screen.clone(), options, detach)
                .context("attach to the command")?;
            (Some(console), relay_streams(process, move |it| relay(it, &*screen), true, &events))
        }
        None => (None, relay_streams(process, |it| relay(it, stdout), false, &events)),
    };
    relayed.context("attach to the command")?;

    let outcome = event_loop(&*control, console.as_ref(), is_session, &events, &inbox);
    let interruption = control.interruption();
    if let Some(console) = console {
        console.hand_back(interruption.is_some() || !matches!(outcome, Ok(Ending::Exited(_))));
    }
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
fn relay_streams(
    process: Process,
    show: impl FnOnce(Box<dyn Read + Send>) -> io::Result<()> + Send + 'static,
    has_terminal: bool,
    events: &Sender<Event>,
) -> io::Result<()> {
    let stdin = Standard::new(io::stdin())?;
    let stderr = Standard::new(io::stderr())?;
    if !terminal::stdin_is_out_of_reach() {
        thread::Builder::new().spawn(|| match io::stdin().is_terminal() {
            true => relay(Keyboard(stdin), process.stdin),
            false => relay(stdin, process.stdin),
        })?;
    }
    let errors = thread::Builder::new().spawn(|| relay(process.stderr, stderr))?;
    let (control, suspended) = (process.control.clone(), events.clone());
    let watch = move || {
        let mut all = iter::from_fn(|| control.wait_for_suspension());
        all.try_for_each(|after| suspended.send(Event::Suspended(after)))
    };
    let suspensions = has_terminal.then(|| thread::Builder::new().spawn(watch)).transpose()?;
    let events = events.clone();
    thread::Builder::new().spawn(move || {
        let written = match show(process.stdout) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("write the command's output").map_err(Error::from),
        };
        let _ = errors.join();
        events.send(Event::Ended(written.and_then(|()| {
            drop(suspensions.map(|watch| watch.join()));
            process.control.wait()
        })))
    })?;
    Ok(())
}

fn event_loop(
    control: &dyn ProcessControl,
    console: Option<&Console>,
    is_session: bool,
    events: &Sender<Event>,
    inbox: &Receiver<Event>,
) -> Result<Ending, Error> {
    let mut is_ending = false;
    loop {
        let event = match console.filter(|console| console.is_in_background()) {
            None => inbox.recv().map_err(|_| Error::stopped())?,
            Some(console) => match inbox.recv_timeout(BACKGROUND_CHECK) {
                Ok(event) => event,
                Err(_) => {
                    console.look_again(control, is_ending);
                    continue;
                }
            },
        };
        match (event, console) {
            (Event::Ended(outcome), _) => return outcome,
            (Event::DetachKey, _) => return Ok(Ending::Detached),
            (Event::GraceOver(signal), _) => return Ok(Ending::Killed(signal)),
            // Both come when a terminal is closed or its user logs out.
            (Event::Signal(SIGHUP | SIGTERM), _) if is_session => return Ok(Ending::Detached),
            (Event::Signal(SIGWINCH), Some(console)) => console.resize(control),
            (Event::Suspended(after), Some(console)) => {
                console.screen.wait_until_written(after);
                console.suspend(control);
            }
            (Event::Signal(SIGTSTP), _) => {
                console.map_or_else(|| control.signal(Signal::Stop), |it| it.hand_back(false));
                let _ = signal_hook::low_level::raise(SIGSTOP);
            }
            (Event::Signal(SIGCONT), Some(console)) => console.resume(control),
            (Event::Signal(SIGCONT) | Event::Suspended(_), None) => {
                control.signal(Signal::Continue)
            }
            (Event::Signal(number), _) => {
                FORWARDED
                    .into_iter()
                    .filter(|&(ours, _)| ours == number)
                    .for_each(|(_, signal)| control.signal(signal));
                if console.is_some() && [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&number) {
                    is_ending = true;
                    // One that is suspended could not act on it.
                    control.signal(Signal::Continue);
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
