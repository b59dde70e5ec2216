//! An ad-hoc signature with the hypervisor entitlement, which needs no certificate.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

const ENTITLEMENTS: &str = include_str!("../../../packaging/clawk.entitlements");

/// macOS kills a process whose file changes, so a signed copy takes the place of `program`.
pub fn sign(codesign: &Path, program: &Path) -> io::Result<()> {
    let (folder, name) =
        program.parent().zip(program.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let scratch = tempfile::Builder::new().prefix(".clawk-signing").tempdir_in(folder)?;
    let copy = scratch.path().join(name);
    let list = scratch.path().join("entitlements.plist");
    fs::copy(program, &copy)?;
    fs::write(&list, ENTITLEMENTS)?;
    let mut command = Command::new(codesign);
    command.args(["--force", "--sign", "-", "--entitlements"]).args([&list, &copy]);
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("codesign failed: {}", reason.trim())));
    }
    fs::rename(copy, program)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// Signs with a script for `codesign`. Returns the outcome, and what the program then holds.
    fn signed_by(script: &str) -> (io::Result<()>, String) {
        let folder = tempfile::tempdir().unwrap();
        let [codesign, program] = ["codesign", "clawk"].map(|name| folder.path().join(name));
        fs::write(&codesign, format!("#!/bin/sh\n{script}")).unwrap();
        fs::write(&program, "code\n").unwrap();
        for path in [&codesign, &program] {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let running = fs::File::open(&program).unwrap();
        let outcome = sign(&codesign, &program);
        assert_eq!(io::read_to_string(running).unwrap(), "code\n");
        assert_eq!(program.metadata().unwrap().permissions().mode() & 0o777, 0o755);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
        (outcome, fs::read_to_string(program).unwrap())
    }

    #[test]
    fn a_signed_copy_replaces_the_program_unless_signing_fails() {
        let (outcome, program) = signed_by(r#"cat "$5" >>"$6""#);
        outcome.unwrap();
        assert!(program.starts_with("code\n") && program.contains("com.apple.security.hypervisor"));

        let (outcome, program) = signed_by(r#"echo half >>"$6"; echo no >&2; exit 1"#);
        assert_eq!(outcome.unwrap_err().to_string(), "codesign failed: no");
        assert_eq!(program, "code\n");
    }
}
