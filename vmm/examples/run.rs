//! Boots a VM with the current folder shared, and runs a shell command in it.
//!
//! ```sh
//! cargo run -p clawk-vmm --example run -- 'uname -sr; ls'
//! ```

use clawk_vmm::{Error, Vm};

fn main() -> Result<(), Error> {
    let script = std::env::args().nth(1).unwrap_or("uname -sr; ls".into());
    let vm = Vm::builder().share(".", "/src").allow("github.com").boot()?;
    let output = vm.command("sh").args(["-c", &script]).current_dir("/src").output()?;

    print!("{}", String::from_utf8_lossy(&output.stdout));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    eprintln!("{} on {}", output.status, vm.provider());
    for denial in vm.denials() {
        eprintln!("refused: {}:{}", denial.host, denial.port);
    }
    Ok(())
}
