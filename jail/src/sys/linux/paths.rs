//! A Landlock ruleset (`Documentation/userspace-api/landlock.rst`).

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, make_bitflags,
};

use crate::Access;

/// Knows of truncation. Later versions add nothing that the filters leave open.
const VERSION: ABI = ABI::V3;

pub(crate) struct PathRules {
    ruleset: Option<OwnedFd>,
    /// A file in `/proc` is the same file for only as long as somebody has it open.
    _pins: Vec<File>,
}

impl PathRules {
    pub(crate) fn new(paths: &[(PathBuf, Access)]) -> io::Result<Self> {
        let mut pins = Vec::new();
        let Ok(mut ruleset) = empty_ruleset() else {
            return Ok(Self { ruleset: None, _pins: pins });
        };
        for (path, access) in paths {
            let Some(pin) = pin(path, *access)? else { continue };
            let rule = PathBeneath::new(&pin, rights(*access));
            ruleset = ruleset.add_rule(rule).map_err(io::Error::other)?;
            pins.extend(path.starts_with("/proc").then_some(pin));
        }
        Ok(Self { ruleset: ruleset.into(), _pins: pins })
    }

    pub(crate) fn shortfall(&self) -> Option<&'static str> {
        self.ruleset.is_none().then_some(
            "this host has no Landlock, so a fault in one of the VM's devices could reach all your \
             files; use Linux 5.19 or newer, with `landlock` in its `lsm=` list",
        )
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        let Some(ruleset) = &self.ruleset else { return Ok(()) };
        // SAFETY: it takes no pointers. The crate's own call would use the ruleset up.
        match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Fails without Landlock, and with its first version, which lets no file change its folder.
fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::Refer)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(VERSION))?
        .create()
}

fn pin(path: &Path, access: Access) -> io::Result<Option<File>> {
    let flags = match access {
        Access::Read | Access::Run => libc::O_PATH,
        Access::Store | Access::Write => libc::O_PATH | libc::O_NOFOLLOW | libc::O_DIRECTORY,
    };
    match File::options().read(true).custom_flags(flags).open(path) {
        Ok(pin) => Ok(Some(pin)),
        Err(error) if flags == libc::O_PATH || error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

fn rights(access: Access) -> BitFlags<AccessFs> {
    let read = make_bitflags!(AccessFs::{ReadFile | ReadDir});
    let store = make_bitflags!(AccessFs::{
        WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer
    });
    match access {
        Access::Read => read,
        Access::Run => read | AccessFs::Execute,
        Access::Store => read | store,
        Access::Write => read | store | make_bitflags!(AccessFs::{MakeSym | MakeFifo | MakeSock}),
    }
}
