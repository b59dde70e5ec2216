//! The results, as JSON or as a table.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    pub schema: u32,
    pub bed: &'static str,
    pub rounds: usize,
    /// Our throughput over the better peer's.
    pub ratios: BothWays<f64>,
    pub over_loopback: BothWays<f64>,
    pub pasta_version: String,
    pub in_guest: InGuest,
    pub contestants: BTreeMap<&'static str, Figures>,
    /// What 4,000 open connections add to our resident memory.
    pub mib_for_4000_connections: f64,
    pub downloads: [Download; 2],
    pub blocklist: Blocklist,
}

/// Over HTTPS with curl, in Gbit/s.
#[derive(Serialize)]
pub struct Download {
    pub protocol: &'static str,
    pub undecrypted: f64,
    pub under_a_rule: f64,
    pub ratio: f64,
}

#[derive(Clone, Copy, Serialize)]
pub struct BothWays<T> {
    pub out: T,
    pub r#in: T,
}

#[derive(Serialize)]
pub struct InGuest {
    pub provider: String,
    pub gbit_per_s: BothWays<f64>,
}

/// Medians over the rounds.
#[derive(Serialize)]
pub struct Figures {
    pub mtu: BothWays<u16>,
    /// The size of the server's receive buffer while the client sends, if it is fixed.
    pub server_buffer: Option<usize>,
    pub gbit_per_s: BothWays<f64>,
    pub gbit_per_s_with_1000_idle: BothWays<f64>,
    pub round_trip_us: f64,
    pub connections_per_s: f64,
}

#[derive(Serialize)]
pub struct Blocklist {
    pub entries: u32,
    pub load_s: f64,
    /// Connections a second with the list, over those without.
    pub connection_rate_ratio: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Medians of {} rounds; {}. Pairs are out / in.\n", self.rounds, self.bed)?;
        let mut row = |cells: [&str; 6]| {
            let [name, mtu, busy, idle, trip, rate] = cells;
            writeln!(f, "{name:<12}{mtu:>15}{busy:>15}{idle:>18}{trip:>12}{rate:>15}")
        };
        row(["", "MTU", "Gbit/s", "with 1,000 idle", "round trip", "connections/s"])?;
        let pair = |both: BothWays<f64>| format!("{:.1} / {:.1}", both.out, both.r#in);
        for (name, figures) in &self.contestants {
            row([
                name,
                &format!("{} / {}", figures.mtu.out, figures.mtu.r#in),
                &pair(figures.gbit_per_s),
                &pair(figures.gbit_per_s_with_1000_idle),
                &format!("{:.0} µs", figures.round_trip_us),
                &format!("{:.0}", figures.connections_per_s),
            ])?;
        }
        let BothWays { out, r#in } = self.ratios;
        writeln!(f, "\nclawk over the better peer: {out:.2} out, {:.2} in", r#in)?;
        let BothWays { out, r#in } = self.over_loopback;
        writeln!(f, "clawk over loopback: {out:.2} out, {:.2} in", r#in)?;
        writeln!(f, "The pasta is {:?}; use Debian 13's or a newer one", self.pasta_version)?;
        let InGuest { provider, gbit_per_s } = &self.in_guest;
        writeln!(f, "Inside a guest on {provider}: {} Gbit/s", pair(*gbit_per_s))?;
        writeln!(f, "4,000 open connections take {:.0} MiB", self.mib_for_4000_connections)?;
        for Download { protocol, undecrypted, under_a_rule, ratio } in &self.downloads {
            write!(f, "A download by {protocol}: {under_a_rule:.1} Gbit/s under a request rule, ")?;
            writeln!(f, "{undecrypted:.1} undecrypted, a ratio of {ratio:.2}")?;
        }
        let Blocklist { entries, load_s, connection_rate_ratio: ratio } = self.blocklist;
        write!(f, "A blocklist of {entries} names loads in {load_s:.2} s; ")?;
        write!(f, "connections then open at {ratio:.2} times the rate")
    }
}
