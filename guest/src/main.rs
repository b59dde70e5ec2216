//! The guest's init. It is of use only for Linux, but a whole workspace must build on any host.

#[cfg(target_os = "linux")]
mod init;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    init::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    eprintln!("clawk-init runs only inside a guest; build it for a Linux target");
    std::process::ExitCode::FAILURE
}
