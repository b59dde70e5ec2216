//! `clawk logs`.

use std::fs::File;
use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use clawk_sandbox::{Error, Status};
use serde_json::json;

use crate::args::Query;
use crate::host::Host;
use crate::output;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub fn logs(host: &Host, query: &Query, follow: bool) -> Result<(), Error> {
    let sandbox = host.require(query.target.name.as_ref())?;
    let unreadable =
        |cause| Error::Host { action: format!("read the log of {}", sandbox.name()), cause };
    let mut log: Box<dyn Read> = match File::open(sandbox.log_path()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Box::new(io::empty()),
        outcome => Box::new(outcome.map_err(unreadable)?),
    };
    loop {
        // Asked first, so that the last read comes after the daemon's last line.
        let more = follow && matches!(sandbox.status()?, Status::Running(_));
        let mut text = Vec::new();
        log.read_to_end(&mut text).map_err(unreadable)?;
        if query.format.json {
            return output::json(
                json!({ "lines": String::from_utf8_lossy(&text).lines().collect::<Vec<_>>() }),
            );
        }
        output::write(&text)?;
        if !more {
            return Ok(());
        }
        thread::sleep(FOLLOW_INTERVAL);
    }
}
