//! Builds the guest's init as a static Linux binary, for the crate to embed.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    let folder = PathBuf::from(env::var("OUT_DIR")?).join("guest");
    let target = format!("{}-unknown-linux-gnu", env::var("CARGO_CFG_TARGET_ARCH")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package=clawk-guest", "--bin=clawk-init", "--profile=guest"])
        .args(["--target", &target, "--target-dir"])
        .arg(&folder)
        .current_dir(&workspace)
        // A shared build folder would be locked by the cargo that is running this script.
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // This also replaces the host's flags, which may name CPU features that the guest lacks.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "cannot build the guest's init, which needs a static C library (Debian: libc6-dev)"
                .into(),
        );
    }
    let (init, mut hash) = (folder.join(target).join("guest/clawk-init"), DefaultHasher::new());
    hash.write(&fs::read(&init)?);
    println!("cargo::rustc-env=CLAWK_INIT={}", init.display());
    println!("cargo::rustc-env=CLAWK_INIT_HASH={:016x}", hash.finish());
    println!("cargo::rerun-if-changed={}", workspace.join("guest").display());
    Ok(())
}
