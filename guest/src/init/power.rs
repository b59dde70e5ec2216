//! Stopping the machine. Every step is best effort: the next one must happen regardless.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::mount::{MountFlags, mount_remount};
use rustix::process::{WaitOptions, wait};
use rustix::system::{RebootCommand, reboot};

/// How long processes get to end by themselves.
const GRACE: Duration = Duration::from_secs(3);

/// Ends every process and leaves the disk clean.
pub fn wind_down() {
    // Interactive shells ignore SIGTERM, and stopped processes act on neither until continued.
    end_processes(&[libc::SIGTERM, libc::SIGHUP, libc::SIGCONT]);
    end_processes(&[libc::SIGKILL]);
    rustix::fs::sync();
    let _ = mount_remount("/", MountFlags::RDONLY, "");
}

fn end_processes(signals: &[libc::c_int]) {
    for &signal in signals {
        // SAFETY: `kill` takes no pointers. A pid of -1 is every process but init.
        unsafe { libc::kill(-1, signal) };
    }
    let deadline = Instant::now() + GRACE;
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => std::thread::sleep(Duration::from_millis(5)),
            Err(_) => return,
        }
    }
}

/// Every backend takes a reboot as the end. If it fails, init's exit panics the kernel, to the
/// same effect.
pub fn off() -> ExitCode {
    let _ = reboot(RebootCommand::Restart);
    ExitCode::FAILURE
}
