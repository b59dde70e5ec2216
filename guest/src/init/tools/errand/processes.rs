//! Processes, each with a minder that holds its streams.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::thread;

use clawk_guest::errand::{Description, Launch, Order, Piece, Report, Selector, Stream};
use clawk_guest::framing;
use clawk_guest::protocol::{CHUNK, TerminalSize};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Gid, Pid, Signal, kill_process_group};

use super::files::take_pieces;
use super::minder::{self, Register};
use super::{User, conclude, invalid, relay};
use crate::init::setup::accounts;
use crate::init::spawn::{lead_session, open_terminal, resize};

const PROCESSES: Register = Register { folder: "/run/clawk-errands/processes", what: "process" };
/// How often the streams are still read once the process has ended. That empties the largest pipe,
/// and what it has left running cannot hold its end up.
const LAST_READS: usize = (1 << 20) / CHUNK + 16;

type Outputs = Vec<(Stream, File)>;

struct Minder {
    pid: Pid,
    greeting: Report,
    stdin: Mutex<Option<File>>,
    terminal: Option<File>,
    followers: Mutex<Vec<Arc<UnixStream>>>,
    status: OnceLock<i32>,
    /// Each order shares it, so that the minder stays until that is answered.
    orders: RwLock<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start(user: &User, launch: Launch, streams: [&File; 2]) -> io::Result<()> {
    minder::start(streams, |first| {
        let started = spawn(user, &launch).and_then(|it| Ok((PROCESSES.enter(it.0.id())?, it)));
        let (listener, (child, stdin, outputs)) = match started {
            Ok(started) => started,
            Err(error) => return conclude(first, Err(error)),
        };
        let minder = Arc::new(Minder {
            pid: Pid::from_child(&child),
            greeting: Report::Process(child.id(), launch.description),
            terminal: launch.terminal.map(|_| outputs[0].1.try_clone()).transpose()?,
            stdin: stdin.into(),
            followers: Mutex::default(),
            status: OnceLock::new(),
            orders: RwLock::default(),
        });
        // The process goes on, whether or not anybody listens.
        let _ = framing::write(&first, &minder.greeting);
        locked(&minder.followers).push(first.into());
        if let Some(timeout) = launch.timeout {
            let minder = minder.clone();
            thread::spawn(move || {
                thread::sleep(timeout);
                minder.signal(Signal::KILL)
            });
        }
        minder.run(child, listener, outputs)
    })
}

/// Also returns our ends of its stdin and its outputs.
fn spawn(user: &User, launch: &Launch) -> io::Result<(Child, Option<File>, Outputs)> {
    let Description { program, args, env, directory, .. } = &launch.description;
    let User { name, account } = user;
    let directory = user.resolve(directory.as_deref().unwrap_or_default());
    if !directory.is_dir() {
        return Err(invalid(format!(
            "the working directory {} does not exist",
            directory.display()
        )));
    }
    // Clients ask for bash whatever the image has.
    let lacks_bash = program == "/bin/bash" && !Path::new(program).exists();
    let mut command = Command::new(if lacks_bash { "/bin/sh" } else { program });
    command.args(args).current_dir(directory);
    command.envs([
        ("HOME", &account.home),
        ("USER", name),
        ("LOGNAME", name),
        ("SHELL", &account.shell),
    ]);
    command.envs(&launch.usual_env).envs(env);
    // Their end must be theirs, or they could not open `/dev/stdout` and the like.
    let theirs = |end: OwnedFd| fchown(&end, Some(account.uid), None).map(|()| end);
    let ours = |end: OwnedFd| File::from(end);
    let (stdin, outputs) = match launch.terminal {
        Some((rows, columns)) => {
            let (master, slave) = open_terminal(TerminalSize { rows, columns })?;
            command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(theirs(slave)?);
            (Some(master.try_clone()?), vec![(Stream::Terminal, master)])
        }
        None => {
            let [(input, stdin), (stdout, output), (stderr, errors)] =
                [io::pipe()?, io::pipe()?, io::pipe()?];
            command.stdin(if launch.has_stdin {
                theirs(input.into())?.into()
            } else {
                Stdio::null()
            });
            command.stdout(theirs(output.into())?).stderr(theirs(errors.into())?);
            let outputs =
                vec![(Stream::Stdout, ours(stdout.into())), (Stream::Stderr, ours(stderr.into()))];
            (launch.has_stdin.then(|| ours(stdin.into())), outputs)
        }
    };
    let groups =
        [account.gid].into_iter().chain(accounts::groups_of(name)).map(Gid::from_raw_unchecked);
    lead_session(
        &mut command,
        (account.uid, account.gid, groups.collect()),
        launch.terminal.is_some(),
        false,
    );
    let child =
        command.spawn().map_err(|error| invalid(format!("cannot start {program}: {error}")))?;
    Ok((child, stdin, outputs))
}

impl Minder {
    fn run(
        self: Arc<Self>,
        mut child: Child,
        listener: UnixListener,
        mut outputs: Outputs,
    ) -> io::Result<()> {
        let (ended, alive) = io::pipe()?;
        let minder = self.clone();
        // A follower that does not read holds the output up, but neither this nor an order.
        thread::spawn(move || {
            let status = child.wait().map_or(libc::SIGKILL, ExitStatusExt::into_raw);
            PROCESSES.leave(child.id());
            let _ = minder.status.set(status);
            drop(alive);
        });
        let minder = self.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let minder = minder.clone();
                let _ = thread::Builder::new().spawn(move || minder.serve(client));
            }
        });
        let mut buffer = vec![0; CHUNK];
        while self.status.get().is_none() {
            self.pass_on(&mut outputs, &mut buffer, Some(&ended));
        }
        (0..LAST_READS).all(|_| self.pass_on(&mut outputs, &mut buffer, None));
        self.dismiss_followers();
        // What it has left running must not die of a broken pipe.
        let (never, _open) = io::pipe()?;
        while !outputs.is_empty() && self.terminal.is_none() {
            self.pass_on(&mut outputs, &mut buffer, Some(&never));
        }
        let _no_more = self.orders.write();
        self.dismiss_followers();
        Ok(())
    }

    /// Reads once from each output that has something, and says whether any had. With `until`, it
    /// first waits for that, or for the pipe's end.
    fn pass_on(
        &self,
        outputs: &mut Outputs,
        buffer: &mut [u8],
        until: Option<&PipeReader>,
    ) -> bool {
        let mut fds: Vec<_> =
            outputs.iter().map(|(_, file)| PollFd::new(file, PollFlags::IN)).collect();
        fds.extend(until.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let _ = poll(&mut fds, until.is_none().then_some(&Timespec::default()));
        let ready: Vec<_> =
            fds.iter().take(outputs.len()).map(|it| !it.revents().is_empty()).collect();
        let mut is_ready = ready.iter();
        outputs.retain_mut(|(stream, file)| {
            if is_ready.next() != Some(&true) {
                return true;
            }
            let Ok(len @ 1..) = file.read(buffer) else { return false };
            self.tell_followers(&Report::Output(*stream, buffer[..len].into()));
            true
        });
        ready.contains(&true)
    }

    fn tell_followers(&self, report: &Report) {
        let followers = locked(&self.followers).clone();
        for gone in followers.iter().filter(|it| framing::write(&***it, report).is_err()) {
            locked(&self.followers).retain(|it| !Arc::ptr_eq(it, gone));
        }
    }

    fn dismiss_followers(&self) {
        let followers = std::mem::take(&mut *locked(&self.followers));
        for follower in followers {
            let _ = conclude(
                &*follower,
                framing::write(&*follower, &Report::Ended(*self.status.wait())),
            );
        }
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        match self.status.get() {
            Some(_) => Ok(()),
            None => Ok(kill_process_group(self.pid, signal)?),
        }
    }

    fn serve(&self, client: UnixStream) -> io::Result<()> {
        let _order = self.orders.read();
        framing::write(&client, &self.greeting)?;
        let outcome = match framing::read(&client)? {
            Order::Follow => {
                // The client hears of the process only now, so that it misses none of what follows.
                let mut followers = locked(&self.followers);
                framing::write(&client, &self.greeting)?;
                followers.push(client.into());
                return Ok(());
            }
            Order::Feed => take_pieces(&client, |bytes| match &mut *locked(&self.stdin) {
                Some(stdin) => stdin.write_all(bytes),
                None => {
                    Err(invalid("its stdin is closed; start it with `stdin` set to true".into()))
                }
            }),
            Order::CloseStdin if self.terminal.is_some() => {
                Err(invalid("a terminal's input ends with Ctrl-D".into()))
            }
            Order::CloseStdin => {
                *locked(&self.stdin) = None;
                Ok(())
            }
            Order::Signal(number) => match Signal::from_named_raw(number) {
                Some(Signal::KILL) => self.signal(Signal::KILL).map(|()| _ = self.status.wait()),
                Some(signal) => self.signal(signal),
                None => Err(invalid(format!("there is no signal {number}"))),
            },
            Order::Resize(rows, columns) => match &self.terminal {
                Some(terminal) => resize(terminal, TerminalSize { rows, columns }),
                None => Err(invalid("it has no terminal".into())),
            },
        };
        conclude(&client, outcome)
    }
}

fn greet(pid: u32) -> Option<(UnixStream, Report)> {
    let minder = PROCESSES.connect(pid).ok()?;
    framing::read(&minder).ok().map(|greeting| (minder, greeting))
}

pub fn list(output: &File) -> io::Result<()> {
    PROCESSES
        .ids()
        .into_iter()
        .filter_map(greet)
        .try_for_each(|(_, it)| framing::write(output, &it))
}

pub fn steer(selector: &Selector, order: &Order, input: &File, output: &File) -> io::Result<()> {
    let (minder, _) = match selector {
        Selector::Pid(pid) => greet(*pid).ok_or_else(|| PROCESSES.missing(pid)),
        Selector::Tag(tag) => {
            let has_tag = |(_, it): &(_, Report)| matches!(it, Report::Process(_, it) if it.tag.as_ref() == Some(tag));
            PROCESSES
                .ids()
                .into_iter()
                .filter_map(greet)
                .find(has_tag)
                .ok_or_else(|| PROCESSES.missing(tag))
        }
    }?;
    framing::write(&minder, order)?;
    if matches!(order, Order::Feed) {
        let pass = |piece| framing::write(&minder, &piece);
        // If the minder refuses them, its report says why.
        let _ = take_pieces(input, |bytes| pass(Piece::Bytes(bytes.into())));
        let _ = pass(Piece::End);
    }
    relay(BufReader::new(&minder), output)
}
