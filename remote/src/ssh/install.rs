//! Checking the clawk on a remote, and installing one there.

use std::env::consts::{ARCH, OS};
use std::fs::File;
use std::io::{Seek, Write};
use std::process::Stdio;

use clawk_api::{Answer, Call, Code, Error, Event, Question, Result};
use clawk_message::{Context, sanitize, sanitize_lines};

use super::{INSTALLED, SSH_FAILED, Ssh, State, no_ssh};
use crate::locked;

const OURS: &str = env!("CARGO_PKG_VERSION");
const INSTALLER: &str = include_str!("../../../packaging/install.sh");

impl Ssh {
    /// Offers to install this version, unless the remote has it. It fails if the remote is then
    /// left without one that will do.
    pub(crate) fn check(&self, call: &Call) -> Result<()> {
        let name = &self.name;
        let (problem, is_needed) = match self.greet(call, false) {
            Ok((_, hello)) if hello.version == OURS => return Ok(()),
            Ok((_, hello)) => (format!("{name} has clawk {}", hello.version), false),
            Err(Error { code: Code::NotFound, message, .. }) => (message, true),
            Err(error) => return Err(error),
        };
        call.notice(&problem);
        match call.ask(Question::Confirm(format!("Install clawk {OURS} there, under ~/.local?"))) {
            Some(Answer::Yes | Answer::Always) => {}
            _ if !is_needed => return Ok(()),
            answer => {
                let code = if answer.is_some() { Code::Declined } else { Code::ApprovalRequired };
                return Err(Error::new(code, format!("{name} was not added"))
                    .hint("install clawk there, or pass --yes to have that done"));
            }
        }
        call.send(Event::TaskStarted {
            name: format!("Installing clawk on {name}"),
            total_bytes: None,
        });
        let installed = self.install(call);
        call.send(Event::TaskFinished);
        *locked(&self.state) = State::default();
        installed.and_then(|()| self.greet(call, false)).map(drop)
    }

    fn install(&self, call: &Call) -> Result<()> {
        let platform = self.run(call, "uname -sm", Stdio::null())?;
        let platform = platform.lines().last().unwrap_or_default().to_lowercase();
        let platform = platform.replace("darwin", "macos").replace("arm64", "aarch64");
        let folder = format!(r#""$HOME/{INSTALLED}""#);
        if platform == format!("{OS} {ARCH}") {
            let program =
                std::env::current_exe().and_then(File::open).context("read clawk's own file")?;
            let script = format!(
                "mkdir -p {folder} && cd {folder} && cat >new.$$ && chmod 755 new.$$ && ./new.$$ version && mv new.$$ clawk || {{ rm -f new.$$; exit 1; }}"
            );
            return self.run(call, &script, program.into()).map(drop);
        }
        let address = call.caller.text("CLAWK_RELEASE_URL").ok_or_else(|| {
            let message = format_args!("{} runs {platform}, and this clawk is for {OS} {ARCH}", self.name);
            Error::new(Code::Unsupported, sanitize(message))
                .hint("install clawk there yourself, or set CLAWK_RELEASE_URL to the address of a release")
        })?;
        let write = || {
            let mut script = tempfile::tempfile()?;
            write!(script, "CLAWK_RELEASE_URL='{}'\n{INSTALLER}", address.replace('\'', "%27"))?;
            script.rewind().map(|()| script)
        };
        let installer = write().context("write the installer")?;
        self.run(call, &format!("sh -s version && rm -f {folder}/clawk"), installer.into())
            .map(drop)
    }

    fn run(&self, call: &Call, script: &str, input: Stdio) -> Result<String> {
        let output = self.command(call, script, 20).stdin(input).output().map_err(no_ssh)?;
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into()),
            status @ (None | Some(SSH_FAILED)) => Err(self.explain(status, &output.stderr)),
            Some(_) => {
                let said = sanitize_lines(format_args!(
                    "{:.2000}",
                    String::from_utf8_lossy(&output.stderr).trim()
                ));
                Err(Error::new(
                    Code::CommandFailed,
                    format!("cannot install clawk on {}: {said}", self.name),
                )
                .hint("Install it there yourself, and add the remote again."))
            }
        }
    }
}
