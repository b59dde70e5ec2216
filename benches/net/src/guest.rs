//! Throughput from inside a real guest, which also counts its CPU and its virtio-net device.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use clawk_lab::Lab;
use clawk_vmm::{Stdio, Vm};

use crate::contestant::SERVER_NAME;
use crate::measure::{Direction, median};
use crate::report::{BothWays, InGuest};

const PERIOD: Duration = Duration::from_secs(2);

pub fn measure(rounds: usize, lab: &Lab) -> io::Result<InGuest> {
    let vm = Vm::builder().allow(SERVER_NAME).boot().map_err(io::Error::other)?;
    let one_way = |direction| {
        (0..rounds).map(|_| throughput(&vm, direction, lab)).collect::<io::Result<_>>().map(median)
    };
    let gbit_per_s = BothWays { out: one_way(Direction::Out)?, r#in: one_way(Direction::In)? };
    Ok(InGuest { provider: vm.provider().to_string(), gbit_per_s })
}

/// Gbit/s on one connection, as the server counts them once the buffers on the way are full.
fn throughput(vm: &Vm, direction: Direction, lab: &Lab) -> io::Result<f64> {
    let listener = lab.listen(0);
    let socket = format!("/dev/tcp/{SERVER_NAME}/{}", listener.local_addr()?.port());
    let script = match direction {
        Direction::Out => format!("exec dd if=/dev/zero bs=128K >{socket}"),
        Direction::In => format!("exec dd of=/dev/null bs=128K <{socket}"),
    };
    let mut command = vm.shell();
    command.args(["-c", &script]).stdin(Stdio::null()).stderr(Stdio::null());
    let mut client = command.spawn().map_err(io::Error::other)?;
    let (mut server, _) = listener.accept()?;
    let mut block = vec![0; 128 << 10];
    let mut transfer = |period| -> io::Result<f64> {
        let start = Instant::now();
        let mut bytes = 0;
        while start.elapsed() < period {
            bytes += match direction {
                Direction::Out => server.read(&mut block)?,
                Direction::In => server.write(&block)?,
            };
        }
        Ok(bytes as f64 * 8e-9 / start.elapsed().as_secs_f64())
    };
    let speed = transfer(PERIOD / 4).and_then(|_| transfer(PERIOD));
    client.kill().and_then(|()| client.wait()).map_err(io::Error::other)?;
    speed
}
