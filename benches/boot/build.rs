//! Compiles the two programs in `examples/` statically, to be the whole user space of the guests.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    compile("examples/hello.rs")?;
    compile("examples/launcher.rs")
}

fn compile(source: &str) -> Result<(), Box<dyn Error>> {
    let flags = [
        "opt-level=s",
        "lto",
        "panic=abort",
        "strip=symbols",
        "target-feature=+crt-static",
        "relocation-model=static",
    ];
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .args([source, "--out-dir", &env::var("OUT_DIR")?])
        .args(flags.map(|flag| format!("-C{flag}")));
    if cfg!(target_os = "macos") {
        let target = format!("{}-unknown-linux-musl", env::var("CARGO_CFG_TARGET_ARCH")?);
        rustc.args(["--target", &target, "-Clinker=rust-lld"]);
    }
    println!("cargo::rerun-if-changed={source}");
    if rustc.status()?.success() { Ok(()) } else { Err(format!("cannot compile {source}").into()) }
}
