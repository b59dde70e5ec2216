//! A scratch VM, in which a host that is no Debian has Debian's own tools make the default image.

use std::io::{self, BufRead, BufReader, Write};
use std::thread;

use clawk_image::{Guest, Installer};

use crate::{Cache, Image, Kernel, Layer, Policy, Provider, Rule, Stdio, Vm, host_certificates};

/// Bounds what is kept of one line.
const MAX_LINE: u64 = 4096;

impl Installer for Provider {
    fn boot(&self, cache: &Cache, image: Image, kernel: Kernel) -> io::Result<Box<dyn Guest>> {
        let machine = Vm::builder().cache(cache.clone()).provider(*self).cold(true);
        let machine = machine.prepared_image(image).prepared_kernel(kernel);
        let vm = machine.trust(&host_certificates()).boot().map_err(io::Error::other)?;
        Ok(Box::new(Scratch(vm)))
    }
}

struct Scratch(Vm);

impl Guest for Scratch {
    fn allow(&self, hosts: &[&str]) -> io::Result<()> {
        let mut layer = Layer::default();
        for host in hosts {
            layer.allow(host.parse::<Rule>().map_err(io::Error::other)?);
        }
        self.0.set_policy(Policy::new([layer]));
        Ok(())
    }

    fn run(
        &self,
        words: &[&str],
        output: &mut (dyn Write + Send),
        log: &mut dyn FnMut(&str),
    ) -> io::Result<std::process::ExitStatus> {
        let mut command = self.0.command("env");
        command.args(words).as_root().stdin(Stdio::null());
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(io::Error::other)?;
        let (mut stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        thread::scope(|scope| {
            let copy = scope.spawn(move || io::copy(&mut stdout, output));
            let mut stderr = BufReader::new(stderr);
            let mut line = Vec::new();
            while io::Read::take(&mut stderr, MAX_LINE).read_until(b'\n', &mut line)? > 0 {
                log(&crate::console::sanitize_message(String::from_utf8_lossy(&line).trim()));
                line.clear();
            }
            copy.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        child.wait().map_err(io::Error::other)
    }
}
