//! From the kernel's hand-over to an open control stream.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::{Duration, Instant};

use clawk_guest::{CONTROL_PORT, MODULE_FOLDER, SERIAL_CONTROL};
use clawk_message::Context;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

const PORT_TIMEOUT: Duration = Duration::from_secs(20);

pub fn connect() -> io::Result<File> {
    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::NOSUID, None).context("mount /dev")?;
    load_modules()?;
    let (name, value) = SERIAL_CONTROL;
    if std::env::var_os(name).is_some_and(|found| found == value) {
        Ok(open_serial_port()
            .context("open the virtio-serial port (the kernel needs CONFIG_VIRTIO_CONSOLE)")?)
    } else {
        Ok(connect_vsock().context("reach the host (the kernel needs CONFIG_VIRTIO_VSOCKETS)")?)
    }
}

fn load_modules() -> io::Result<()> {
    let mut paths = fs::read_dir(MODULE_FOLDER)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        match rustix::system::finit_module(File::open(&path)?, c"", 0) {
            // A module for a CPU feature that is absent declines, and its generic twin serves.
            Ok(()) | Err(Errno::EXIST | Errno::NODEV | Errno::OPNOTSUPP) => fs::remove_file(&path)?,
            Err(error) => Err(error).context(format_args!("load {}", path.display()))?,
        }
    }
    Ok(())
}

/// The port appears a moment after its driver, under a number that depends on the other devices.
fn open_serial_port() -> io::Result<File> {
    let deadline = Instant::now() + PORT_TIMEOUT;
    while Instant::now() < deadline {
        let mut devices = fs::read_dir("/dev")?.flatten();
        if let Some(port) =
            devices.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"vport"))
        {
            return File::options().read(true).write(true).open(port.path());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(io::ErrorKind::NotFound.into())
}

fn connect_vsock() -> io::Result<File> {
    // SAFETY: `socket` takes no pointers, and the descriptor that it returns is ours alone.
    let socket = unsafe {
        match libc::socket(libc::AF_VSOCK, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0) {
            -1 => return Err(io::Error::last_os_error()),
            fd => File::from_raw_fd(fd),
        }
    };
    let address = libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK.try_into().map_err(io::Error::other)?,
        svm_reserved1: 0,
        svm_port: CONTROL_PORT,
        svm_cid: libc::VMADDR_CID_HOST,
        svm_zero: [0; 4],
    };
    let len = size_of_val(&address).try_into().map_err(io::Error::other)?;
    // SAFETY: the pointer and the length describe `address`.
    match unsafe { libc::connect(socket.as_raw_fd(), (&raw const address).cast(), len) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}
