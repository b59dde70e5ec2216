//! Ends a build when the process that wanted it is gone, even by SIGKILL.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use crate::Result;
use crate::error::At;
use crate::program::Program;

const SH: Program = Program { name: "sh", package: "dash" };

/// An interrupt lets programs tidy up, but mmdebstrap may take minutes to heed one.
const SCRIPT: &str =
    r#"read -r _ || { kill -s INT -- "-$1" && sleep 2 && kill -s KILL -- "-$1"; }"#;

/// A shell that waits on a pipe from this process, and ends a process group if that closes early.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub fn over_group(group: u32) -> Result<Self> {
        let mut shell = SH.command()?;
        shell.args(["-c", SCRIPT, "watchdog", &group.to_string()]);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own, it survives the Ctrl-C that ends this process.
        shell.process_group(0).spawn().map(Self).at("run", SH.name)
    }

    pub fn dismiss(mut self) {
        // This fails only if the shell is gone already.
        let _ = self.0.stdin.as_mut().map(|pipe| pipe.write_all(b"\n"));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn the_group_is_ended_only_if_the_watchdog_is_abandoned() {
        let mut shell = SH.command().unwrap();
        let mut child = shell.args(["-c", "exec sleep 60"]).process_group(0).spawn().unwrap();
        Watchdog::over_group(child.id()).unwrap().dismiss();
        assert_eq!(child.try_wait().unwrap(), None);
        drop(Watchdog::over_group(child.id()).unwrap());
        assert!(child.wait().unwrap().signal().is_some());
    }
}
