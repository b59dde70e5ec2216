//! Pausing, saving and restoring through QMP (`docs/interop/qmp-spec.rst` in QEMU's sources).

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A guest that has taken QEMU over chooses what it sends.
const MAX_LINE: u64 = 1 << 20;
const MAX_STATE: u64 = 64 << 20;

pub(crate) struct Monitor {
    socket: BufReader<UnixStream>,
    is_greeted: bool,
    /// How the last migration ended, once it has.
    migration: Option<bool>,
    state: File,
    /// QEMU's name for `state`.
    uri: Value,
}

impl Monitor {
    pub(crate) fn new(socket: UnixStream, state: File, path: String) -> Self {
        let uri = json!({ "uri": format!("file:{path}") });
        Self { socket: BufReader::new(socket), is_greeted: false, migration: None, state, uri }
    }

    pub(crate) fn run(&mut self, command: &str) -> io::Result<()> {
        self.call(command, &json!({}))
    }

    pub(crate) fn save(&mut self) -> io::Result<Vec<u8>> {
        self.state.set_len(0)?;
        self.migrate("migrate")?;
        let mut bytes = Vec::new();
        self.state.rewind()?;
        (&self.state).take(MAX_STATE).read_to_end(&mut bytes)?;
        self.state.set_len(0).map(|()| bytes)
    }

    pub(crate) fn load(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.state.write_all_at(bytes, 0)?;
        self.migrate("migrate-incoming")?;
        self.state.set_len(0)
    }

    fn migrate(&mut self, command: &str) -> io::Result<()> {
        // The guest's memory is ours to save.
        let capabilities =
            ["x-ignore-shared", "events"].map(|name| json!({ "capability": name, "state": true }));
        self.call("migrate-set-capabilities", &json!({ "capabilities": capabilities }))?;
        // There is no switch to be told that the card has moved.
        self.call("migrate-set-parameters", &json!({ "announce-rounds": 0 }))?;
        self.migration = None;
        self.call(command, &self.uri.clone())?;
        loop {
            match self.migration {
                Some(true) => return Ok(()),
                Some(false) => return Err(io::Error::other("the migration failed")),
                None => self.next_message()?,
            };
        }
    }

    fn call(&mut self, command: &str, arguments: &Value) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            self.socket.get_ref().set_read_timeout(Some(TIMEOUT))?;
            self.run("qmp_capabilities")?;
        }
        let request = json!({ "execute": command, "arguments": arguments });
        self.socket.get_ref().write_all(request.to_string().as_bytes())?;
        loop {
            let message = self.next_message()?;
            if let Some(error) = message["error"]["desc"].as_str() {
                return Err(io::Error::other(clawk_message::sanitize(error)));
            }
            if message.get("return").is_some() {
                return Ok(());
            }
        }
    }

    fn next_message(&mut self) -> io::Result<Value> {
        let mut line = String::new();
        (&mut self.socket).take(MAX_LINE).read_line(&mut line)?;
        let message: Value = serde_json::from_str(&line)?;
        if message["event"] == "MIGRATION" {
            match message["data"]["status"].as_str() {
                Some("completed") => self.migration = Some(true),
                Some("failed") => self.migration = Some(false),
                _ => {}
            }
        }
        Ok(message)
    }
}
