//! Ending what has reached its timeout, and measuring the rest.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error, Result, SandboxName};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::lifecycle::{kill, pause};
use super::metrics;
use super::note::{Fate, Lease};
use crate::context::Context;
use crate::{Server, locked};

const TICK: Duration = Duration::from_millis(500);
/// While there is no sandbox to look after.
const SLOW_TICK: Duration = Duration::from_secs(2);
/// Each look is a request to the cluster.
const REPLICA_TICK: Duration = Duration::from_secs(5);
/// After a failure.
const RETRY: Duration = Duration::from_secs(60);

fn is_due(lease: &Lease) -> bool {
    lease.deadline().is_some_and(|it| it <= SystemTime::now())
}

fn end(context: &Context, name: &SandboxName) -> Result<()> {
    context.alone_with(name, || match context.leases(Some(name))?.pop() {
        Some((_, lease)) if !is_due(&lease) => Ok(()),
        Some((_, lease)) if lease.is_paused || lease.at_end == Fate::Kill => {
            if context.hide(name, Some(&lease))? { kill(context, name) } else { Ok(()) }
        }
        Some((_, lease)) => match pause(context, name, &lease, lease.at_end == Fate::Pause) {
            // Another server was quicker.
            Err(Error { code: Code::Conflict, .. }) => Ok(()),
            outcome => outcome,
        },
        None => Ok(()),
    })
}

pub(crate) async fn keep_house(server: Arc<Server>) {
    let ending = Arc::new(Mutex::new(BTreeSet::new()));
    loop {
        let context = server.own_context();
        let leases = spawn_blocking(move || context.leases(None)).await;
        let leases = leases.ok().and_then(Result::ok).unwrap_or_default();
        metrics::sample_due(&server, &leases);
        for (name, _) in leases.iter().filter(|(_, lease)| is_due(lease)) {
            if !locked(&ending).insert(name.clone()) {
                continue;
            }
            let (context, name, ending) = (server.own_context(), name.clone(), ending.clone());
            std::thread::spawn(move || {
                if let Err(error) = end(&context, &name) {
                    context
                        .server
                        .call
                        .notice(format_args!("cannot end {name} at its timeout: {error}"));
                    std::thread::sleep(RETRY);
                }
                locked(&ending).remove(&name);
            });
        }
        let tick = if leases.is_empty() { SLOW_TICK } else { TICK };
        sleep(if server.settings.is_replica { REPLICA_TICK } else { tick }).await;
    }
}
