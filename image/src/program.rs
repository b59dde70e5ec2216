//! Finds and runs the host's programs.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs};

use crate::error::At;
use crate::progress::Task;
use crate::watchdog::Watchdog;
use crate::{Error, Result};

/// Debian leaves these out of an ordinary user's `PATH`.
const SBIN: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];
/// How many lines of a failed program's output its error shows.
const TAIL_LINES: usize = 20;

/// Looks for a program in `PATH` and the `sbin` folders. `package` is the Debian package that
/// provides it.
///
/// # Errors
///
/// [`Error::MissingProgram`], with the install command for this distribution.
pub fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let is_executable = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
    };
    search_path()
        .into_iter()
        .map(|folder| folder.join(name))
        .find(is_executable)
        .ok_or_else(|| missing(name, package))
}

/// Relative entries are left out: the working directory is often a repo that nobody vetted.
fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    env::split_paths(&path).filter(|p| p.is_absolute()).chain(SBIN.map(PathBuf::from)).collect()
}

pub(crate) fn missing(what: &str, package: &str) -> Error {
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let install = install_command(env::consts::OS, &os_release, package);
    Error::MissingProgram { program: what.into(), install }
}

fn install_command(os: &str, os_release: &str, package: &str) -> String {
    let ids = os_release
        .lines()
        .filter_map(|line| line.strip_prefix("ID=").or_else(|| line.strip_prefix("ID_LIKE=")))
        .flat_map(|value| value.trim_matches(['"', '\'']).split_whitespace());
    let installer = [os].into_iter().chain(ids).find_map(|id| match id {
        "macos" => Some("brew install"),
        "fedora" | "rhel" => Some("sudo dnf install"),
        "arch" => Some("sudo pacman -S"),
        "suse" | "opensuse" => Some("sudo zypper install"),
        "alpine" => Some("sudo apk add"),
        _ => None,
    });
    let Some(installer) = installer else { return format!("sudo apt-get install {package}") };
    let package = match (package, installer) {
        ("xz-utils", _) => "xz",
        ("qemu-system-x86" | "qemu-system-arm", "brew install") => "qemu",
        ("qemu-system-x86", "sudo zypper install") => "qemu-x86",
        ("qemu-system-x86", "sudo apk add") => "qemu-system-x86_64",
        ("qemu-system-arm", "sudo zypper install") => "qemu-arm",
        ("qemu-system-arm", _) => "qemu-system-aarch64",
        ("libelf-dev", "sudo dnf install") => "elfutils-libelf-devel",
        ("libelf-dev", "sudo zypper install") => "libelf-devel",
        ("libelf-dev", "sudo apk add") => "elfutils-dev",
        ("libelf-dev", _) => "libelf",
        ("debian-archive-keyring", "sudo dnf install") => "debian-keyring",
        _ => package,
    };
    format!("{installer} {package}")
}

/// A host program that this crate runs.
#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub name: &'static str,
    pub package: &'static str,
}

impl Program {
    pub fn find(self) -> Result<PathBuf> {
        find_program(self.name, self.package)
    }

    /// A command whose output does not depend on the user's locale or working directory.
    pub fn command(self) -> Result<Command> {
        let mut command = Command::new(self.find()?);
        command.env("LC_ALL", "C").current_dir("/").stdin(Stdio::null());
        if let Ok(path) = env::join_paths(search_path()) {
            command.env("PATH", path);
        }
        Ok(command)
    }
}

/// Runs a command to its end, showing each line that it prints as the task's detail.
///
/// The command and its children do not outlive this process.
pub(crate) fn run(mut command: Command, task: &Task) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    let (reader, writer) = io::pipe().at("run", &program)?;
    command.stdout(writer.try_clone().at("run", &program)?).stderr(writer);
    let mut child = command.process_group(0).spawn().at("run", &program)?;
    let watchdog = Watchdog::over_group(child.id())?;
    // The command holds the pipe's writing end, which would keep the loop below from ending.
    drop(command);

    let mut tail = VecDeque::new();
    for line in BufReader::new(reader).split(b'\n').map_while(io::Result::ok) {
        note(&String::from_utf8_lossy(&line), task, &mut tail);
    }
    let status = child.wait().at("wait for", &program)?;
    watchdog.dismiss();
    check(&program, status, &Vec::from(tail).join("\n"))
}

/// Shows a line that a program has printed, and keeps it if it is among the last.
pub(crate) fn note(line: &str, task: &Task, tail: &mut VecDeque<String>) {
    let line = line.trim().rsplit('\r').next().unwrap_or_default();
    if !line.is_empty() {
        task.detail(line);
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line.to_owned());
    }
}

/// Runs a command to its end, and returns its standard output.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().at("run", command.get_program())?;
    check(command.get_program().as_ref(), output.status, &String::from_utf8_lossy(&output.stderr))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(crate) fn check(program: &Path, status: ExitStatus, output: &str) -> Result<()> {
    if status.success() {
        return Ok(());
    }
    let program = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Err(Error::Program { program, status, output: output.trim_end().into() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::progress::Silent;

    #[test]
    fn the_install_command_fits_the_distribution() {
        let command = |release| install_command("linux", release, "xz-utils");
        assert_eq!(command("ID=ubuntu\nID_LIKE=debian\n"), "sudo apt-get install xz-utils");
        assert_eq!(command("ID=\"rocky\"\nID_LIKE=\"rhel centos\"\n"), "sudo dnf install xz");
        assert_eq!(install_command("macos", "", "qemu-system-x86"), "brew install qemu");
    }

    #[test]
    fn a_missing_program_is_one_line_that_names_the_package() {
        let message = find_program("no-such-program", "its-package").unwrap_err().to_string();
        assert!(message.starts_with("no-such-program is not installed: run `"), "{message}");
        assert!(message.ends_with(" its-package`") && !message.contains('\n'), "{message}");
    }

    #[test]
    fn a_failure_shows_the_end_of_both_outputs() {
        let mut command = Program { name: "sh", package: "dash" }.command().unwrap();
        command.args(["-c", "seq 100; echo oops >&2; exit 3"]);
        let message = run(command, &Task::start(&Silent, "", None)).unwrap_err().to_string();
        assert!(message.starts_with("sh failed (exit status: 3):\n82\n"), "{message}");
        assert!(message.ends_with("100\noops"), "{message}");
    }
}
