//! Copying files between the host and a guest, by the rules of `docker cp`.

mod unpack;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::thread;

use clawk_api::{
    Code, CopyRequest, Direction, Ending, Error, Process, Service, Target, Tunnel, relay,
};
use clawk_message::{Context as _, sanitize};

use self::unpack::Destination;
use crate::build::{self, Context};
use crate::store::{Home, expand_guest_home};

/// The name that a source has inside a folder. With none, its contents go there.
fn name_of(source: &str) -> Option<&str> {
    source.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "" | "." | ".."))
}

fn names_a_folder(source: &str) -> bool {
    source.ends_with('/') || name_of(source).is_none()
}

impl Home {
    /// The host is this machine, and `service` has the guest.
    pub(super) fn copy(
        &self,
        service: &dyn Service,
        target: Target<'_>,
        request: &CopyRequest,
    ) -> Result<(), Error> {
        let sandbox = service.status(&self.call, target, true)?;
        let guest = sandbox.workspace.join(expand_guest_home(&request.guest));
        let guest = guest.display().to_string();
        let open = &|tunnel| service.open_tunnel(&self.call, Some(&sandbox.name), tunnel);
        match request.direction {
            Direction::ToGuest => self.copy_in(open, &request.host, guest, request.follows_link),
            Direction::ToHost => self.copy_out(open, &guest, &request.host, request.follows_link),
        }
    }

    /// Like `resolve_typed`, but a symlink at the very end stays.
    fn resolve_above(&self, text: &str) -> Result<PathBuf, Error> {
        match (Path::new(text).parent(), name_of(text)) {
            (Some(parent), Some(name)) => Ok(self.resolve_typed(parent)?.join(name)),
            _ => self.resolve_typed(text.as_ref()),
        }
    }

    fn copy_in(
        &self,
        open: &dyn Fn(Tunnel) -> Result<Process, Error>,
        source: &str,
        guest: String,
        follows: bool,
    ) -> Result<(), Error> {
        let path = if follows || names_a_folder(source) {
            self.resolve_typed(source.as_ref())
        } else {
            self.resolve_above(source)
        }?;
        let shown = sanitize(source);
        let kind = path
            .symlink_metadata()
            .map_err(|cause| Error::new(Code::NotFound, format!("cannot read {shown}: {cause}")))?
            .file_type();
        if !(kind.is_dir() || kind.is_file() || kind.is_symlink()) {
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{shown} is neither a file nor a folder"),
            ));
        }
        let folder = Context::open(path.parent().unwrap_or(&path), &[])?;
        let name = Vec::from_iter(path.file_name().map(|name| name.to_string_lossy().into_owned()));
        let tunnel = Tunnel::Unpack { path: guest, name: name_of(source).map(Into::into) };
        use_tool(open(tunnel)?, |input, _| {
            let (tar, writer) = io::pipe().context("create a pipe")?;
            thread::spawn(|| relay(tar, input));
            build::pack(&self.cache, &folder, &name, &File::from(OwnedFd::from(writer)))
        })
    }

    fn copy_out(
        &self,
        open: &dyn Fn(Tunnel) -> Result<Process, Error>,
        source: &str,
        host: &str,
        follows: bool,
    ) -> Result<(), Error> {
        let destination = Destination::open(
            &self.resolve_typed(host.as_ref())?,
            name_of(source),
            host.ends_with('/'),
        )?;
        let tunnel =
            Tunnel::Pack { path: source.into(), follow: follows || names_a_folder(source) };
        let skipped = use_tool(open(tunnel)?, |_, output| destination.unpack(output))?;
        if let Some(path) = skipped {
            self.notice(sanitize(format_args!(
                "{} is left as it was, since your git would run what is in it",
                path.display()
            )));
        }
        Ok(())
    }
}

/// Waits for one of init's tools, while `work` has its input and its output.
pub(super) fn use_tool<T>(
    tool: Process,
    work: impl FnOnce(Box<dyn Write + Send>, Box<dyn Read + Send>) -> Result<T, Error>,
) -> Result<T, Error> {
    let Process { sandbox, stdin, stdout, stderr, control, .. } = tool;
    let (outcome, said) = thread::scope(|scope| {
        let errors = scope.spawn(|| {
            let mut bytes = Vec::new();
            stderr.take(4096).read_to_end(&mut bytes).map(|_| bytes)
        });
        (
            work(stdin, stdout),
            errors.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    let said = said.context("read a command's output")?;
    let said = sanitize(String::from_utf8_lossy(&said).trim());
    // Whichever side fails first breaks the other's pipe.
    let is_ours = outcome.is_err()
        && ["Broken pipe", "unexpected end", "unexpected EOF"].iter().any(|it| said.contains(it));
    match control.wait()? {
        Ending::Exited(1..) if !is_ours => {
            Err(Error::new(Code::CommandFailed, format!("in {sandbox}: {said}")))
        }
        Ending::Killed(signal) if outcome.is_ok() => Err(Error::new(
            Code::CommandFailed,
            format!("the copy was ended by the signal {signal}"),
        )),
        _ => outcome,
    }
}
