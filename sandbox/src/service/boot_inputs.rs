//! Gathering what a guest is given at boot beside its workspace.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use clawk_api::{Caller, Code, Error};
use clawk_message::{Context, sanitize};
use clawk_netstack::Proxies;
use clawk_vmm::{ByteSize, GuestFile, host_certificate_problems};

use crate::agents;
use crate::daemon::BootInputs;
use crate::policy::Registries;
use crate::store::{CopiedFile, Home, Lack, Record, Sandbox};

const MAX_FILE: ByteSize = ByteSize::mib(1);

impl Sandbox {
    /// All but the files that the user has copied in, which may hold credentials.
    pub(super) fn boot_inputs(
        &self,
        record: &Record,
        for_agents: bool,
    ) -> Result<BootInputs, Error> {
        record.check_paths()?;
        let mut inputs =
            BootInputs { recording: self.prepare_recording(record)?, ..BootInputs::default() };
        if for_agents {
            inputs.shares = agents::shares(self, record)?;
            inputs.files = agents::files(self, record);
        }
        self.add_git_files(record, &mut inputs)?;
        inputs.files.extend(Registries::of(self.home())?.guest_files());
        Ok(inputs)
    }
}

/// Says which of the caller's proxies and certificate authorities a guest will have to do without.
pub(super) fn unusable_variables(caller: &Caller) -> Vec<String> {
    let proxies = Proxies::from_vars(|name| caller.text(name).map(String::from));
    let proxies = proxies.problems().iter().map(ToString::to_string);
    proxies.chain(host_certificate_problems()).collect()
}

pub(super) fn copied_files(home: &Home, record: &Record) -> Result<Vec<GuestFile>, Error> {
    let files: Vec<Copy> = match home.ask_owner(|| Lack::Files)? {
        Some(files) => files,
        None => read_copied_files(home, record)?,
    };
    Ok(files
        .into_iter()
        .map(|(path, contents, mode)| GuestFile::new(path, contents).mode(mode))
        .collect())
}

/// A file's path in the guest, its contents and its mode.
type Copy = (std::path::PathBuf, Vec<u8>, u32);

/// One that does not exist is left out, since a shared `clawk.mod` may name what only some have.
pub(super) fn read_copied_files(home: &Home, record: &Record) -> Result<Vec<Copy>, Error> {
    let is_there = |file: &&CopiedFile| {
        let is_missing = file.host.try_exists().is_ok_and(|exists| !exists);
        if is_missing {
            home.notice(sanitize(format_args!(
                "{} does not exist, so the guest gets no copy of it",
                file.host.display()
            )));
        }
        !is_missing
    };
    record.guest_config.files.iter().filter(is_there).map(copy).collect()
}

fn copy(file: &CopiedFile) -> Result<Copy, Error> {
    let shown = file.host.display();
    let mut contents = Vec::new();
    let mut read = || {
        let source = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(&file.host)?;
        (&source).take(MAX_FILE.bytes() + 1).read_to_end(&mut contents)?;
        source.metadata()
    };
    let metadata = read().context(format_args!("read {shown}"))?;
    if !metadata.is_file() || contents.len() as u64 > MAX_FILE.bytes() {
        return Err(Error::new(
            Code::LimitExceeded,
            format!("cannot copy {shown} into the guest: it is not a file of at most {MAX_FILE}"),
        )
        .hint("share its folder instead"));
    }
    Ok((file.guest.clone(), contents, file.mode.unwrap_or(metadata.permissions().mode() & 0o777)))
}
