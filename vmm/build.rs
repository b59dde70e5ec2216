//! Builds the guest's init as a static Linux binary, for the crate to embed. `CLAWK_PREBUILT_INIT`
//! names one that is built already.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=CLAWK_PREBUILT_INIT");
    let init = match env::var_os("CLAWK_PREBUILT_INIT").map(PathBuf::from) {
        Some(init) if init.is_absolute() && init.is_file() => {
            println!("cargo::rerun-if-changed={}", init.display());
            init
        }
        Some(_) => return Err("CLAWK_PREBUILT_INIT must be the absolute path of a file".into()),
        None => build()?,
    };
    let mut hash = DefaultHasher::new();
    hash.write(&fs::read(&init)?);
    println!("cargo::rustc-env=CLAWK_INIT={}", init.display());
    println!("cargo::rustc-env=CLAWK_INIT_HASH={:016x}", hash.finish());
    Ok(())
}

fn build() -> Result<PathBuf, Box<dyn Error>> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    let folder = PathBuf::from(env::var("OUT_DIR")?).join("guest");
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    let (target, need) = if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        (format!("{arch}-unknown-linux-gnu"), "a static C library (Debian: libc6-dev)".into())
    } else {
        // Rust brings musl and a linker of its own, so no cross compiler is needed.
        flags.push("-Clinker=rust-lld");
        let target = format!("{arch}-unknown-linux-musl");
        let need = format!("`rustup target add {target}`");
        (target, need)
    };
    let mut cargo = Command::new(env::var("CARGO")?);
    if cfg!(target_os = "macos") {
        // Rust's linker needs the toolchain's LLVM. A wrapper that is a shell script, as Homebrew's
        // is, would lose the variable on the way. An empty value also overrides cargo's settings.
        let sysroot =
            Command::new(env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
        let libraries = format!("{}/lib", String::from_utf8(sysroot)?.trim_end());
        cargo.env("DYLD_FALLBACK_LIBRARY_PATH", libraries).env("RUSTC_WRAPPER", "");
    }
    let status = cargo
        .args(["build", "--locked", "--package=clawk-guest", "--bin=clawk-init", "--profile=guest"])
        .args(["--target", &target, "--target-dir"])
        .arg(&folder)
        .current_dir(&workspace)
        // A shared build folder would be locked by the cargo that is running this script.
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // This also replaces the host's flags, which may name CPU features that the guest lacks.
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("cannot build the guest's init, which needs {need}").into());
    }
    for source in ["guest", "message"] {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    Ok(folder.join(target).join("guest/clawk-init"))
}
