//! What runs inside the VM: PID 1, the protocol it speaks, and the kernel's configuration.

/// The fragment that turns `make tinyconfig` into the `fast` kernel.
pub const KERNEL_CONFIG: &str = include_str!("../kernel/fast.config");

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
