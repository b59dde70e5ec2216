//! `clawk mod` and `clawk apply`.

use std::process::ExitCode;

use clap::Subcommand;
use clawk_sandbox::Error;

use crate::host::Host;

#[derive(Subcommand)]
pub enum Command {}

pub fn dispatch(_host: &Host, command: Command) -> Result<ExitCode, Error> {
    match command {}
}
