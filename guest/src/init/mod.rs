//! PID 1 of the guest. It starts in the initramfs, reaches the host, sets the machine up as the
//! host says, and then runs the host's commands until it is told to stop.
//!
//! Started as a command, the same binary is one of the host's tools, or `sudo` for images that
//! have none.

mod channel;
mod early;
mod free_pages;
mod job;
mod listening;
mod output;
mod power;
mod prefetch;
mod private;
mod reports;
mod screen;
mod sessions;
mod setup;
mod sockets;
mod spawn;
mod sudo;
mod supervisor;
mod tools;
mod usage;

use std::fs::File;
use std::io;
use std::process::ExitCode;

use clawk_guest::protocol::{FromGuest, ToGuest, VERSION};
use clawk_guest::{PREFETCH, TOOL, framing};

use crate::init::private::Folders;
use crate::init::setup::Machine;
use crate::init::supervisor::Supervisor;

pub fn main() -> ExitCode {
    if std::process::id() != 1 || std::env::args_os().next().is_none_or(|name| name != "/init") {
        return match &std::env::args_os().collect::<Vec<_>>()[..] {
            [_, option, program] if option == PREFETCH => prefetch::main(program),
            [_, option] if option == TOOL => tools::main(),
            _ => sudo::main(),
        };
    }
    if let Err(error) = early::connect().and_then(serve) {
        eprintln!("clawk-init: {error}");
        // The UART is still sending.
        let _ = rustix::termios::tcdrain(io::stderr());
    }
    power::off()
}

fn serve(control: File) -> io::Result<()> {
    framing::write(&control, &FromGuest::Hello { version: VERSION })?;
    let (machine, private) = match set_up(&control) {
        Ok(ready) => ready,
        Err(error) => {
            framing::write(&control, &FromGuest::Failed(error.to_string()))?;
            // Stay up until the host has read that; it stops the machine.
            return io::copy(&mut &control, &mut io::sink()).map(drop);
        }
    };
    Supervisor::new(&control, machine.uid, machine.replayer.ok(), private)?.run()?;
    // Closing the stream tells the host to cut the power, so the disk must be clean by then.
    power::wind_down();
    Ok(())
}

fn set_up(control: &File) -> io::Result<(Machine, Folders)> {
    let out_of_turn = || io::Error::other("the host did not begin with the set-up");
    let ToGuest::Prepare(common) = next_step(control)? else { return Err(out_of_turn()) };
    let replayer = setup::prepare(&common)?;
    framing::write(control, &FromGuest::Done)?;

    let ToGuest::MountDisk { uid, path } = next_step(control)? else { return Err(out_of_turn()) };
    let shell = setup::mount_disk(&common, uid, &path)?;
    framing::write(control, &FromGuest::Prepared { shell: shell.into() })?;

    let ToGuest::Setup(own) = next_step(control)? else { return Err(out_of_turn()) };
    let machine = Machine { uid, replayer };
    let private = machine.set_up(&own)?;
    framing::write(control, &FromGuest::Ready).map(|()| (machine, private))
}

fn next_step(control: &File) -> io::Result<ToGuest> {
    loop {
        match framing::read(control)? {
            ToGuest::Renew(renewal) => setup::kernel::renew(&renewal)?,
            step => return Ok(step),
        }
        framing::write(control, &FromGuest::Done)?;
    }
}
