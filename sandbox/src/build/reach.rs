//! Which hosts a VM has asked for, beyond those that its rules allow.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};

use clawk_vmm::{Cause, Decision, Protocol, Vm};

use crate::git::is_plain;

/// Each as `HOST:PORT`. The guest chose them, and they go into questions and commands.
pub(super) fn refused_hosts(vm: &Vm, since: SystemTime) -> Vec<String> {
    let mut hosts = Vec::new();
    for denial in vm.denials() {
        let is_unlisted = denial.cause == Cause::Unlisted && denial.protocol == Protocol::Tcp;
        if is_unlisted && denial.last >= since && is_plain(&denial.host) {
            hosts.push(format!("{}:{}", denial.host, denial.port));
        }
    }
    hosts.sort();
    hosts
}

/// Lets the guest reach, by name, the web servers that no rule mentions while `work` runs. Also
/// returns those, each as `HOST:PORT`.
pub(super) fn let_through<T>(vm: &Vm, work: impl FnOnce() -> T) -> (T, Vec<String>) {
    let (held, flows) = mpsc::channel();
    vm.observe_network(move |event| {
        if let clawk_vmm::Event::Held(flow) = event {
            let _ = held.send(flow);
        }
    });
    vm.hold_unlisted(Some(Duration::from_secs(30)));
    thread::scope(|scope| {
        let decider = scope.spawn(move || {
            let mut hosts = Vec::new();
            for flow in flows {
                let is_name = flow.host.parse::<std::net::IpAddr>().is_err()
                    && flow.host != "host.clawk.internal";
                let is_web = is_name && [80, 443].contains(&flow.port);
                hosts.extend(is_web.then(|| format!("{}:{}", flow.host, flow.port)));
                vm.decide(flow.id, if is_web { Decision::AllowOnce } else { Decision::Deny });
            }
            hosts
        });
        let outcome = work();
        vm.hold_unlisted(None);
        // This drops the sender, and so ends the thread.
        vm.observe_network(drop);
        (outcome, decider.join().unwrap_or_default())
    })
}
