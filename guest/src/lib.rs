//! What runs inside the VM: PID 1, the protocol it speaks, and the kernel's configuration.
//!
//! The library is what both sides share. PID 1 itself is this crate's binary, under `init/`.

pub mod errand;
pub mod framing;
pub mod pattern;
pub mod protocol;
#[cfg(target_os = "linux")]
pub mod replay;
pub mod sftp;
pub mod tool;
#[cfg(target_os = "linux")]
mod watchers;

/// The fragment that turns `make tinyconfig` into the `fast` kernel.
#[cfg(target_arch = "x86_64")]
pub const KERNEL_CONFIG: &str =
    concat!(include_str!("../kernel/fast-x86_64.config"), include_str!("../kernel/fast.config"));
/// The fragment that turns `make tinyconfig` into the `fast` kernel.
#[cfg(target_arch = "aarch64")]
pub const KERNEL_CONFIG: &str =
    concat!(include_str!("../kernel/fast-aarch64.config"), include_str!("../kernel/fast.config"));

/// The drivers that init needs to reach the host, for kernels that have them as modules.
pub const BOOT_MODULES: &[&str] = &[
    "virtio_mmio",
    "virtio_blk",
    "virtio_net",
    "virtio_console",
    "virtiofs",
    "vmw_vsock_virtio_transport",
    "ext4",
];

/// The folder of the initramfs whose modules init loads, in the order of their names.
pub const MODULE_FOLDER: &str = "modules";

/// On the kernel's command line, tells init that the control stream is a virtio-serial port.
/// The kernel hands it over as an environment variable.
pub const SERIAL_CONTROL: (&str, &str) = ("clawk_control", "serial");

/// Otherwise the control stream is a connection to this vsock port of the host.
pub const CONTROL_PORT: u32 = 1;

/// Given this and a program's name, init's own binary reads that program, and exits.
pub const PREFETCH: &str = "--clawk-prefetch";

/// Given this, init's own binary reads a [`Tool`](tool::Tool) from its stdin, and does that job.
pub const TOOL: &str = "--clawk-tool";
/// Where a disk has its image once that is [set aside](protocol::Prepare::sets_image_aside).
pub const IMAGE_ASIDE: &str = "/.image";
/// The folder that package clients keep their downloads in. The host may mount a share there.
pub const DOWNLOADS: &str = "/var/cache/clawk";
/// Each folder in [`DOWNLOADS`], and the path in the user's home that leads to it. None holds
/// settings or credentials.
pub const DOWNLOAD_FOLDERS: [(&str, &str); 13] = [
    ("npm", ".npm/_cacache"),
    ("pnpm", ".local/share/pnpm/store"),
    ("yarn", ".cache/yarn"),
    ("yarn-berry", ".yarn/berry/cache"),
    ("bun", ".bun/install/cache"),
    ("pip", ".cache/pip"),
    ("uv", ".cache/uv"),
    ("cargo", ".cargo/registry/cache"),
    ("cargo-index", ".cargo/registry/index"),
    ("go", "go/pkg/mod/cache/download"),
    ("maven", ".m2/repository"),
    ("gradle", ".gradle/caches/modules-2"),
    ("bundler", ".bundle/cache"),
];
/// The folder for agents' state that has no share of its own. It mirrors the user's home, which
/// has links into it. The host may mount a share there.
pub const KEPT: &str = "/var/lib/clawk/home";
/// The links into [`KEPT`] that every disk has.
pub const KEPT_FOLDERS: [&str; 3] = [".agents", ".copilot", ".gemini"];
/// The folders of the scripts that start agents: one sandbox's own, and those of all.
pub const LAUNCHERS: [&str; 2] = ["/run/clawk/bin", "/run/clawk/runners/bin"];
/// The user that commands run as.
pub const USER: &str = "agent";

/// That user's home.
pub const HOME: &str = "/home/agent";

/// The certificates of [`Trust`](protocol::ToGuest::Trust), alone.
pub const EXTRA_CERTIFICATES: &str = "/usr/local/share/ca-certificates/clawk.crt";

/// The image's certificates together with those.
pub const ALL_CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
