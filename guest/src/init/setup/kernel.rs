//! The kernel's own settings: time, randomness and limits.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use clawk_guest::protocol::Renewal;
use clawk_message::Context;
use rustix::ioctl::{Setter, ioctl, opcode};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::time::{ClockId, Timespec, clock_settime};

const SETTINGS: [(&str, &str); 5] = [
    // From here on, errors such as an out-of-memory kill are worth logging.
    ("/proc/sys/kernel/printk", "4"),
    // File watchers in large repos run out of the defaults.
    ("/proc/sys/fs/inotify/max_user_watches", "1048576"),
    ("/proc/sys/net/ipv4/ping_group_range", "0 2147483647"),
    ("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"),
    // A request costs far more than its size, so a program starts sooner with fewer of them.
    ("/sys/block/vda/queue/read_ahead_kb", "1024"),
];

pub fn renew(renewal: &Renewal) -> io::Result<()> {
    set_clock(renewal.now).context("set the clock")?;
    Ok(add_entropy(&renewal.entropy).context("seed the random number generator")?)
}

pub fn set_clock(now: Duration) -> io::Result<()> {
    Ok(clock_settime(ClockId::Realtime, Timespec::try_from(now).map_err(io::Error::other)?)?)
}

fn add_entropy(seed: &[u8; 32]) -> io::Result<()> {
    /// `struct rand_pool_info` of `linux/random.h`.
    #[repr(C)]
    struct Pool {
        bits: i32,
        len: i32,
        bytes: [u8; 32],
    }
    const RNDADDENTROPY: rustix::ioctl::Opcode = opcode::write::<[i32; 2]>(b'R', 3);
    const RNDRESEEDCRNG: rustix::ioctl::Opcode = opcode::none(b'R', 7);

    let random = File::open("/dev/urandom")?;
    // SAFETY: the first request reads a `Pool`, and the second ignores its argument.
    unsafe {
        ioctl(&random, Setter::<RNDADDENTROPY, _>::new(Pool { bits: 256, len: 32, bytes: *seed }))?;
        ioctl(&random, Setter::<RNDRESEEDCRNG, _>::new(0))?;
    }
    Ok(())
}

pub fn offer_kvm() -> io::Result<()> {
    fs::set_permissions("/dev/kvm", Permissions::from_mode(0o666)).map_err(|_| {
        io::Error::other(
            "`nested` needs a kernel that has KVM; use the kernel `stock`, or drop `nested`",
        )
    })
}

/// Conveniences, which a kernel may lack without harm.
pub fn lift_limits() {
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(1 << 16), maximum: Some(1 << 20) });
    for (path, value) in SETTINGS {
        let _ = fs::write(path, value);
    }
}

/// Creates the folder where the host will share the kernel's modules, so that a warm start need not.
pub fn make_room_for_modules() {
    let _ = fs::create_dir_all(format!(
        "/lib/modules/{}",
        rustix::system::uname().release().to_string_lossy()
    ));
}
