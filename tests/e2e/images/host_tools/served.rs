//! A folder on a web server on loopback.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub struct Served {
    pub address: String,
    server: Child,
}

impl Served {
    pub fn start(folder: PathBuf) -> Self {
        let mut command = Command::new("python3");
        command.args(["-um", "http.server", "--bind", "127.0.0.1", "0"]).current_dir(folder);
        let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { address: line.split(['(', ')']).nth(1).unwrap().into(), server }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
