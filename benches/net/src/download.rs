//! An HTTPS download under a request rule, beside one that is not decrypted.

use std::io::{self, Write};
use std::sync::Arc;

use clawk_broker::{Authority, Broker, Place};
use clawk_guard::{Guard, Owner, Refusal, Rules};
use clawk_lab::{Guest, HttpsServer, Lab, Reply, TestCa};
use clawk_netstack::{Layer, Policy, Proxies, Stack, SystemResolver};

use crate::contestant::SERVER_NAME;
use crate::measure::median;
use crate::report::Download;

const RULED_NAME: &str = "ruled.test";
const SIZE: usize = 512 << 20;

/// Nothing that the benchmark asks for is refused.
struct Fixed(Arc<Rules>);

impl Owner for Fixed {
    fn rules(&self) -> Arc<Rules> {
        self.0.clone()
    }

    fn is_watched(&self) -> bool {
        false
    }

    fn lets_out(&self, _: &Refusal) -> bool {
        false
    }

    fn refused(&self, refusal: &Refusal) {
        eprintln!("{refusal}");
    }

    fn allow_command(&self) -> String {
        String::new()
    }

    fn pushed(&self, _: &Place, _: &str, _: Vec<String>) {}

    fn ask(&self, _: &str, _: &http::HeaderMap, _: Option<&str>) -> Option<Vec<u8>> {
        None
    }
}

/// For HTTP/1.1 and HTTP/2. The host must trust `ca`.
pub fn measure(rounds: usize, lab: &Lab, ca: &TestCa) -> io::Result<[Download; 2]> {
    let listener = lab.name(RULED_NAME).listen(443);
    let names = [SERVER_NAME, RULED_NAME];
    let _server = HttpsServer::start(listener, ca, &names, |_| Reply::new(200, vec![1; SIZE]));
    let mut layer = Layer::default();
    for rule in [SERVER_NAME, &format!("{RULED_NAME} GET /**")] {
        layer.allow(rule.parse().map_err(io::Error::other)?);
    }
    let policy = Policy::new([layer]);
    let stack = Stack::with_upstream(policy.clone(), Arc::new(SystemResolver), Proxies::default())?;
    let broker = Broker::new(Authority::generate().map_err(io::Error::other)?);
    let mut trusted = tempfile::NamedTempFile::new()?;
    trusted.write_all(&std::fs::read(ca.path())?)?;
    trusted.write_all(
        broker.certificate_with([RULED_NAME.into()].into()).unwrap_or_default().as_bytes(),
    )?;
    let guard = Arc::new(Guard::new(Fixed(Rules { policy, ..Rules::default() }.into())));
    stack.control().judge_requests_with(move |it| {
        let place = Place { host: it.host.clone(), port: it.port };
        broker.inspect(&it.host, (place, guard.clone()), it.guest, it.server);
    });
    let guest = Guest::attach(stack);

    // From the first byte of the answer, since the server takes a while to make it.
    let gbit_per_s = |name: &str, version: &str| {
        let mut curl = guest.machine().command("curl");
        curl.args(["-qfsS", "--noproxy", "*", "-o", "/dev/null", version, "--cacert"])
            .arg(trusted.path());
        curl.args(["-w", "%{time_starttransfer} %{time_total}", &format!("https://{name}/file")]);
        let output = curl.output()?;
        let times = String::from_utf8_lossy(&output.stdout);
        match times.split(' ').map(str::parse::<f64>).collect::<Vec<_>>()[..] {
            [Ok(start), Ok(end)] if output.status.success() => {
                Ok(SIZE as f64 * 8e-9 / (end - start))
            }
            _ => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
        }
    };
    let compare = |protocol: &'static str| -> io::Result<Download> {
        let flag = format!("--{protocol}");
        let pair = |_| Ok((gbit_per_s(SERVER_NAME, &flag)?, gbit_per_s(RULED_NAME, &flag)?));
        let (plain, ruled) = (0..rounds).map(pair).collect::<io::Result<(Vec<_>, Vec<_>)>>()?;
        let [undecrypted, under_a_rule] = [plain, ruled].map(median);
        Ok(Download { protocol, undecrypted, under_a_rule, ratio: under_a_rule / undecrypted })
    };
    Ok([compare("http1.1")?, compare("http2")?])
}
