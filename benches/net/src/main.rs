//! Measures the network stack beside slirp4netns and pasta, with no VM, and then in a guest.
//!
//! Each contestant joins a network namespace to a test server through a TAP device. They take
//! turns, and every figure is a median, so that other load on the machine hits them alike.

mod contestant;
mod download;
mod guest;
mod measure;
mod report;

use std::collections::BTreeMap;
use std::io;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clawk_lab::{HOST_IP, Lab, TestCa};
use clawk_netstack::{Layer, MTU};

use crate::contestant::{Contestant, Kind, NEAR_IP, SERVER_NAME, Tuning};
use crate::measure::{Direction, median};
use crate::report::{Blocklist, BothWays, Figures, Report, SCHEMA};

const USAGE: &str = "usage: clawk-bench-net [--json] [--rounds N]";
const KINDS: [Kind; 4] = [Kind::Clawk, Kind::Slirp, Kind::Pasta, Kind::Loopback];
const PEER_MTUS: [u16; 5] = [1500, 9000, 16384, 32768, MTU];
const SERVER_BUFFERS: [Option<usize>; 4] = [None, Some(32 << 10), Some(64 << 10), Some(96 << 10)];
const LONG: Duration = Duration::from_millis(600);
const SHORT: Duration = Duration::from_millis(200);

fn main() -> ExitCode {
    let Some((json, rounds)) = options(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let text = run(rounds).and_then(|report| {
        Ok(if json { serde_json::to_string_pretty(&report)? } else { report.to_string() })
    });
    match text {
        Ok(text) => println!("{text}"),
        Err(error) => {
            eprintln!("clawk-bench-net: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn options(mut arguments: impl Iterator<Item = String>) -> Option<(bool, usize)> {
    let mut json = false;
    let mut rounds = 5;
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--json" => json = true,
            "--rounds" => rounds = arguments.next()?.parse().ok().filter(|&n| n > 0)?,
            _ => return None,
        }
    }
    Some((json, rounds))
}

fn run(rounds: usize) -> io::Result<Report> {
    if !rustix::process::geteuid().is_root() {
        return Err(io::Error::other("it makes network namespaces, so run it with sudo"));
    }
    clawk_lab::allow_descriptors(13_000);
    let ca = TestCa::generate();
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("SSL_CERT_FILE", ca.path()) };
    let lab = Lab::enter();
    lab.name(SERVER_NAME);
    // pasta wants a default route. The test host forwards nothing.
    lab.own().ip(&format!("route add default via {HOST_IP}\naddress add {NEAR_IP} dev lo"));

    let mib_for_4000_connections = memory_of_connections(&lab)?;
    let mut entries = Vec::new();
    for kind in KINDS {
        entries.push(Entry { kind, tuning: best_tuning(kind, &lab)?, samples: Vec::new() });
    }
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for entry in &mut entries {
            entry.sample(&lab)?;
        }
    }
    let ratios = |is_other: fn(Kind) -> bool| {
        let ratio = |figure: fn(&Figures) -> f64| {
            let best = |is_in: fn(Kind) -> bool| {
                let group = entries.iter().filter(|entry| is_in(entry.kind));
                group.map(|entry| entry.median(figure)).fold(0.0, f64::max)
            };
            best(|kind| kind == Kind::Clawk) / best(is_other)
        };
        BothWays { out: ratio(|f| f.gbit_per_s.out), r#in: ratio(|f| f.gbit_per_s.r#in) }
    };
    // It exits without flushing its output.
    let version = Command::new("stdbuf").args(["-oL", "pasta", "--version"]).output()?.stdout;
    Ok(Report {
        schema: SCHEMA,
        bed: "no VM, the host kernel's TCP behind a TAP device",
        rounds,
        ratios: ratios(Kind::is_peer),
        over_loopback: ratios(|kind| kind == Kind::Loopback),
        pasta_version: String::from_utf8_lossy(&version).lines().next().unwrap_or_default().into(),
        in_guest: guest::measure(rounds, &lab)?,
        contestants: BTreeMap::from_iter(entries.iter().map(|e| (e.kind.name(), e.medians()))),
        mib_for_4000_connections,
        downloads: download::measure(rounds, &lab, &ca)?,
        blocklist: blocklist(rounds, &lab)?,
    })
}

struct Entry {
    kind: Kind,
    tuning: BothWays<Tuning>,
    samples: Vec<Figures>,
}

impl Entry {
    fn sample(&mut self, lab: &Lab) -> io::Result<()> {
        let one_way = |tuning, direction| -> io::Result<_> {
            let via = Contestant::start(self.kind, tuning, lab)?;
            let alone = measure::throughput(&via, direction, LONG)?;
            let _idle = measure::idle_connections(&via, 1000)?;
            Ok((alone, measure::throughput(&via, direction, LONG)?))
        };
        let out = one_way(self.tuning.out, Direction::Out)?;
        let back = one_way(self.tuning.r#in, Direction::In)?;
        let via = Contestant::start(self.kind, self.tuning.r#in, lab)?;
        self.samples.push(Figures {
            mtu: self.mtu(),
            server_buffer: self.tuning.out.server_buffer,
            gbit_per_s: BothWays { out: out.0, r#in: back.0 },
            gbit_per_s_with_1000_idle: BothWays { out: out.1, r#in: back.1 },
            round_trip_us: measure::round_trip(&via, SHORT)?,
            connections_per_s: measure::connection_rate(&via, SHORT)?,
        });
        Ok(())
    }

    fn mtu(&self) -> BothWays<u16> {
        BothWays { out: self.tuning.out.mtu, r#in: self.tuning.r#in.mtu }
    }

    fn median(&self, figure: fn(&Figures) -> f64) -> f64 {
        median(self.samples.iter().map(figure).collect())
    }

    fn medians(&self) -> Figures {
        Figures {
            mtu: self.mtu(),
            server_buffer: self.tuning.out.server_buffer,
            gbit_per_s: BothWays {
                out: self.median(|f| f.gbit_per_s.out),
                r#in: self.median(|f| f.gbit_per_s.r#in),
            },
            gbit_per_s_with_1000_idle: BothWays {
                out: self.median(|f| f.gbit_per_s_with_1000_idle.out),
                r#in: self.median(|f| f.gbit_per_s_with_1000_idle.r#in),
            },
            round_trip_us: self.median(|f| f.round_trip_us),
            connections_per_s: self.median(|f| f.connections_per_s),
        }
    }
}

/// The tuning with which a peer is fastest, for each direction on its own.
fn best_tuning(kind: Kind, lab: &Lab) -> io::Result<BothWays<Tuning>> {
    let mtu = if kind == Kind::Loopback { u16::MAX } else { MTU };
    let plain = Tuning { mtu, server_buffer: None };
    if !kind.is_peer() {
        return Ok(BothWays { out: plain, r#in: plain });
    }
    eprintln!("finding the best settings for {}", kind.name());
    let best = |direction, buffers: &[Option<usize>]| -> io::Result<Tuning> {
        let with = |&server_buffer| PEER_MTUS.map(|mtu| (Tuning { mtu, server_buffer }, vec![]));
        let mut trials: Vec<_> = buffers.iter().flat_map(with).collect();
        for _ in 0..3 {
            for (tuning, speeds) in &mut trials {
                let via = Contestant::start(kind, *tuning, lab)?;
                speeds.push(measure::throughput(&via, direction, LONG)?);
            }
        }
        let medians = trials.into_iter().map(|(tuning, speeds)| (tuning, median(speeds)));
        Ok(medians.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(plain, |best| best.0))
    };
    Ok(BothWays {
        out: best(Direction::Out, &SERVER_BUFFERS)?,
        r#in: best(Direction::In, &[None])?,
    })
}

fn memory_of_connections(lab: &Lab) -> io::Result<f64> {
    let via = Contestant::clawk(Layer::default(), lab)?;
    let before = measure::resident_mib()?;
    let _open = measure::idle_connections(&via, 4000)?;
    Ok(measure::resident_mib()? - before)
}

fn blocklist(rounds: usize, lab: &Lab) -> io::Result<Blocklist> {
    let entries = 1_000_000;
    let mut loads = Vec::new();
    let mut ratios = Vec::new();
    for _ in 0..rounds {
        let (layer, seconds) = measure::load_blocklist(entries)?;
        let rate = |layer| measure::connection_rate(&Contestant::clawk(layer, lab)?, SHORT);
        loads.push(seconds);
        ratios.push(rate(layer)? / rate(Layer::default())?);
    }
    Ok(Blocklist { entries, load_s: median(loads), connection_rate_ratio: median(ratios) })
}
