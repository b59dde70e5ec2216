//! QEMU's command line. Files and sockets go by inherited descriptor, so QEMU needs no path of
//! ours, and nothing is left to clean up.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use clawk_jail::Access;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::arch;

/// Where systems keep programs, their libraries and firmware.
const SYSTEM: [&str; 6] =
    ["/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store"];

/// Those, and the same for a QEMU that is installed elsewhere.
fn installation(program: &Path) -> Vec<(PathBuf, Access)> {
    let program = program.canonicalize().unwrap_or_else(|_| program.into());
    let beside = ["../lib", "../share/qemu"].map(|folder| program.with_file_name(folder));
    let paths = SYSTEM.map(PathBuf::from).into_iter().chain(beside).chain([program]);
    paths.map(|path| (path, Access::Run)).collect()
}

pub(crate) struct Invocation {
    pub(crate) command: Command,
    pub(crate) inherited: Vec<OwnedFd>,
    /// What it opens by name.
    pub(crate) paths: Vec<(PathBuf, Access)>,
}

impl Invocation {
    pub(crate) fn new(program: &Path, cpus: u8, memory: File, size: u64, nested: bool) -> Self {
        let mut command = Command::new(program);
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-S"])
            .args(arch::machine(nested));
        let mut invocation = Self { command, inherited: Vec::new(), paths: installation(program) };
        let mebibytes = size >> 20;
        let memory = invocation.inherit(memory);
        invocation
            .option("-accel", "tcg,thread=multi")
            .option("-smp", &cpus.to_string())
            .option("-m", &mebibytes.to_string())
            .option("-object", &format!("memory-backend-file,id=ram,size={mebibytes}M,share=on,mem-path=/proc/self/fd/{memory}"))
            .option("-global", "virtio-mmio.force-legacy=false")
            .option("-display", "none")
            .option(
                "-sandbox",
                "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
            );
        invocation
    }

    fn option(&mut self, name: &str, value: &str) -> &mut Self {
        self.command.args([name, value]);
        self
    }

    fn inherit(&mut self, fd: impl Into<OwnedFd>) -> RawFd {
        let fd = fd.into();
        let number = fd.as_raw_fd();
        self.inherited.push(fd);
        number
    }

    fn socket(&mut self, id: &str, socket: UnixStream) -> &mut Self {
        let fd = self.inherit(socket);
        self.option("-chardev", &format!("socket,id={id},fd={fd}"))
    }

    pub(crate) fn boot(
        &mut self,
        kernel: File,
        initrd: &[u8],
        command_line: &str,
    ) -> io::Result<()> {
        let mut initrd_file = File::from(memfd_create("initrd", MemfdFlags::CLOEXEC)?);
        initrd_file.write_all(initrd)?;
        let kernel = self.inherit(kernel);
        let initrd = self.inherit(initrd_file);
        self.paths.push((format!("/proc/self/fd/{kernel}").into(), Access::Read));
        // QEMU does not see our devices write to guest RAM, and would run code that it translated
        // from a page's earlier contents. With `init_on_alloc` the guest wipes the page first.
        self.option("-kernel", &format!("/proc/self/fd/{kernel}"))
            .option("-initrd", &format!("/proc/self/fd/{initrd}"))
            .option("-append", &format!("{command_line} init_on_alloc=1"));
        Ok(())
    }

    /// Returns the path under which QEMU has `state`, the file that it saves to and restores from.
    pub(crate) fn monitor(
        &mut self,
        socket: UnixStream,
        state: File,
        will_restore: bool,
    ) -> String {
        self.socket("monitor", socket).option("-mon", "chardev=monitor,mode=control");
        if will_restore {
            self.option("-incoming", "defer");
        }
        format!("/proc/self/fd/{}", self.inherit(state))
    }

    pub(crate) fn console(&mut self, socket: UnixStream) {
        self.socket("console", socket).option("-serial", "chardev:console");
    }

    pub(crate) fn control(&mut self, socket: UnixStream) {
        self.socket("control", socket)
            .option("-device", "virtio-serial-device,max_ports=2")
            .option("-device", "virtserialport,chardev=control,nr=1");
    }

    pub(crate) fn blk(&mut self, socket: UnixStream) {
        self.socket("blk", socket).option("-device", "vhost-user-blk,chardev=blk,num-queues=1");
    }

    /// QEMU builds this device's configuration `space` itself, so it is told the tag in ours.
    pub(crate) fn fs(&mut self, socket: UnixStream, space: &[u8]) {
        let tag: String =
            space.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect();
        self.socket("fs", socket)
            .option("-device", &format!("vhost-user-fs-device,chardev=fs,tag={tag}"));
    }

    /// Likewise for the address and the MTU in `space`. `named_socket` is an abstract socket's name.
    pub(crate) fn net(&mut self, named_socket: &str, space: &[u8]) {
        let mac: Vec<String> = space[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        let mac = mac.join(":");
        let mtu = u16::from_le_bytes([space[10], space[11]]);
        self.option("-chardev", &format!("socket,id=net,abstract=on,path={named_socket}"))
            .option("-netdev", "vhost-user,id=net,chardev=net")
            .option("-device", &format!("virtio-net-device,netdev=net,mac={mac},host_mtu={mtu}"));
    }
}
