//! One sample of each figure.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use clawk_netstack::Layer;

use crate::contestant::Contestant;

const BLOCK: usize = 128 << 10;

#[derive(Clone, Copy)]
pub enum Direction {
    Out,
    In,
}

/// Gbit/s on one connection, as its receiver counts them.
pub fn throughput(via: &Contestant, direction: Direction, period: Duration) -> io::Result<f64> {
    let [client, server] = via.run(|| via.connect())?;
    let (mut sender, mut receiver) = match direction {
        Direction::Out => (&client, &server),
        Direction::In => (&server, &client),
    };
    thread::scope(|scope| {
        let stop = sender;
        scope.spawn(move || {
            let block = vec![0; BLOCK];
            while sender.write_all(&block).is_ok() {}
        });
        let start = Instant::now();
        let mut block = vec![0; BLOCK];
        let mut bytes = 0;
        while start.elapsed() < period
            && let Ok(len @ 1..) = receiver.read(&mut block)
        {
            bytes += len;
        }
        let seconds = start.elapsed().max(period).as_secs_f64();
        stop.shutdown(Shutdown::Both)?;
        Ok(bytes as f64 * 8e-9 / seconds)
    })
}

/// The median time, in microseconds, for one byte to go to the server and back.
pub fn round_trip(via: &Contestant, period: Duration) -> io::Result<f64> {
    let [mut client, mut server] = via.run(|| via.connect())?;
    thread::spawn(move || -> io::Result<()> {
        loop {
            server.read_exact(&mut [0])?;
            server.write_all(&[0])?;
        }
    });
    let start = Instant::now();
    let mut times = Vec::new();
    while start.elapsed() < period {
        let sent = Instant::now();
        client.write_all(&[0])?;
        client.read_exact(&mut [0])?;
        times.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(median(times))
}

/// Connections a second, one after another, each carrying a byte either way.
pub fn connection_rate(via: &Contestant, period: Duration) -> io::Result<f64> {
    via.run(|| {
        let start = Instant::now();
        let mut count = 0;
        while start.elapsed() < period {
            used_connection(via)?;
            count += 1;
        }
        Ok(f64::from(count) / start.elapsed().as_secs_f64())
    })
}

/// Connections that have each carried a byte either way, and stay open.
pub fn idle_connections(via: &Contestant, count: usize) -> io::Result<Vec<[TcpStream; 2]>> {
    via.run(|| (0..count).map(|_| used_connection(via)).collect())
}

fn used_connection(via: &Contestant) -> io::Result<[TcpStream; 2]> {
    let [client, server] = via.connect()?;
    for (mut from, mut to) in [(&client, &server), (&server, &client)] {
        from.write_all(&[0])?;
        to.read_exact(&mut [0])?;
    }
    // The server's end closes first, so that the client does not run out of ports.
    Ok([server, client])
}

/// A layer from a hosts file of `entries` names, and the seconds that reading it took.
pub fn load_blocklist(entries: u32) -> io::Result<(Layer, f64)> {
    let mut text = String::new();
    for n in 0..entries {
        writeln!(text, "0.0.0.0 ads{n}.tracker{}.test", n % 50_021).map_err(io::Error::other)?;
    }
    let start = Instant::now();
    let mut layer = Layer::default();
    layer.deny_blocklist(&text).map_err(io::Error::other)?;
    Ok((layer, start.elapsed().as_secs_f64()))
}

/// This process's resident memory, in MiB.
pub fn resident_mib() -> io::Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    let kib: f64 = kib.unwrap_or_default().trim().parse().map_err(io::Error::other)?;
    Ok(kib / 1024.0)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}
