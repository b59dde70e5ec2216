//! The jobs of [`Tool`].

mod errand;
mod layers;
mod pack;
mod step;
mod tunnel;
mod unpack;

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::process::ExitCode;

use clawk_guest::protocol::CHUNK;
use clawk_guest::tool::Tool;
use clawk_guest::{framing, sftp};

pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

fn run() -> io::Result<ExitCode> {
    // In an image without sudo, this binary is setuid root.
    let uid = rustix::process::getuid();
    rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let buffered = BufReader::with_capacity(CHUNK, &input);
    match framing::read(&input)? {
        Tool::Pack { path, follow } => pack::file(path.as_ref(), follow, output),
        Tool::PackDisk { except, except_links } => pack::disk(except, except_links, output),
        Tool::PackLayer(number) => pack::layer(&layers::folder(number), output),
        Tool::Unpack { path, name } => unpack::for_user(path.as_ref(), name, buffered),
        Tool::AddLayer(number) => unpack::layer(&layers::mount(number)?, buffered),
        Tool::AddFolder(path) => unpack::layer(path.as_ref(), buffered),
        Tool::RunStep(step) => return step::run(&step),
        Tool::Errand => errand::run(&input, &output),
        Tool::Sftp => sftp::serve(buffered, output),
        Tool::Connect(socket) => tunnel::connect(&socket, input, output),
        Tool::Listen(port) => tunnel::listen(port, input, output),
    }
    .map(|()| ExitCode::SUCCESS)
}
