//! How mmdebstrap gets to act as root inside the tree that it installs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::MMDEBSTRAP;
use crate::Result;
use crate::error::At;
use crate::program::{self, Program};
use crate::scratch::{self, Scratch};

const FAKEROOT: Program = Program { name: "fakeroot", package: "fakeroot" };
const UNSHARE: Program = Program { name: "unshare", package: "util-linux" };
const OWN_NAMESPACE: [&str; 2] = ["--map-root-user", "--mount"];

/// Maintainer scripts need fakeroot's library, and real devices over its make-believe ones.
const ENTER_FAKEROOT: &str = r#"--setup-hook=set -e
    mkdir "$1/.fakeroot"
    cp "${LD_LIBRARY_PATH%%:*}/$LD_PRELOAD" "$1/.fakeroot"
    for name in null zero random urandom; do mount --bind "/dev/$name" "$1/dev/$name"; done"#;
const LEAVE_FAKEROOT: &str = r#"--customize-hook=set -e
    rm -r "$1/.fakeroot"
    for name in null zero random urandom; do umount "$1/dev/$name"; done"#;

#[derive(Clone, Copy)]
pub(super) enum Privilege {
    Root,
    /// A user namespace over the user's subordinate ids.
    SubordinateIds,
    /// A user namespace with the user's one id, where fakeroot keeps track of file owners.
    Fakeroot,
}

impl Privilege {
    /// The first that works on this host. Ubuntu 24.04's AppArmor allows none to an ordinary user
    /// who has no subordinate ids.
    pub fn find() -> Option<Self> {
        let mut mmdebstrap = MMDEBSTRAP.command().ok()?;
        if rustix::process::geteuid().is_root() {
            return Some(Self::Root);
        }
        if program::output(mmdebstrap.args(["--unshare-helper", "true"])).is_ok() {
            return Some(Self::SubordinateIds);
        }
        // A namespace may be granted, and the right to mount in it be withheld.
        let mount = ["mount", "--bind", "/dev/null", "/dev/null"];
        program::output(UNSHARE.command().ok()?.args(OWN_NAMESPACE).args(mount)).ok()?;
        FAKEROOT.find().ok().map(|_| Self::Fakeroot)
    }

    /// An mmdebstrap command that works in `scratch`.
    pub fn mmdebstrap(self, scratch: &Scratch) -> Result<Command> {
        // With nothing of the host mounted in the tree, removing it is always safe.
        let as_root = ["--mode=root", "--skip=chroot/mount"];
        let mut command = MMDEBSTRAP.command()?;
        match self {
            Self::Root => _ = command.args(as_root),
            Self::SubordinateIds => {
                let open = Permissions::from_mode(0o755);
                fs::set_permissions(scratch.path(), open).at("open up", scratch.path())?;
                command.arg("--mode=unshare");
            }
            Self::Fakeroot => {
                command = UNSHARE.command()?;
                command.args(OWN_NAMESPACE).arg(FAKEROOT.find()?);
                command.args([
                    "sh",
                    "-c",
                    r#"LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/.fakeroot "$@""#,
                    "-",
                ]);
                command
                    .arg(MMDEBSTRAP.find()?)
                    .args(as_root)
                    .args([ENTER_FAKEROOT, LEAVE_FAKEROOT]);
                command.env("FAKEROOTDONTTRYCHOWN", "1");
                command.env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD");
            }
        }
        command.env("TMPDIR", scratch.path());
        Ok(command)
    }

    /// Removes the trees of killed runs, which belong to ids that only a namespace can act as.
    pub fn sweep(self) {
        let remove = |folder: &Path| {
            let trees = fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path());
            if let Ok(mut command) = MMDEBSTRAP.command() {
                command.args(["--unshare-helper", "rm", "-rf", "--one-file-system"]).args(trees);
                // It cannot remove the emptied trees themselves, so it always reports failure.
                let _ = command.output();
            }
        };
        if let Self::SubordinateIds = self {
            scratch::sweep(&scratch::plain_temp_folder(), remove);
        }
    }
}
