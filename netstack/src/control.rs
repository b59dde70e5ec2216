//! Controlling and watching a stack from other threads.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mio::Waker;
use serde::{Deserialize, Serialize};

use crate::denial::{Denials, Refusal};
use crate::intercept::{Handler, Interposer};
use crate::name::Name;
use crate::{Denial, Intercepted, Policy, Protocol, Rule};

/// Names one flow for the life of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FlowId(pub(crate) usize);

/// A TCP connection, or a run of UDP datagrams or pings between the same two ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlowInfo {
    /// Ties the events of a flow together.
    pub id: FlowId,
    /// The name or address, in characters that are safe to print.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The protocol.
    pub protocol: Protocol,
}

/// What an observer is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A connection waits for [`Control::decide`].
    Held(FlowInfo),
    /// An allowed flow reached its host.
    Opened(FlowInfo),
    /// A flow that had opened is over.
    Closed {
        /// Which one.
        flow: FlowInfo,
        /// Bytes of payload from the guest.
        sent: u64,
        /// Bytes of payload to the guest.
        received: u64,
        /// How long it was open.
        duration: Duration,
    },
    /// An allowed flow could not reach its host.
    Failed {
        /// Which one.
        flow: FlowInfo,
        /// What the host's resolver, socket or proxy said.
        error: String,
    },
    /// Something was refused.
    Denied(Denial),
}

/// The answer for a held connection. To allow it always, change the policy instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// Let this one connection through.
    AllowOnce,
    /// Refuse it.
    Deny,
}

type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// A handle to a [`Stack`](crate::Stack), for any thread.
#[derive(Clone)]
pub struct Control {
    shared: Arc<Mutex<Shared>>,
    waker: Arc<Waker>,
}

#[derive(Default)]
struct Shared {
    policy: Arc<Policy>,
    hold_timeout: Option<Duration>,
    denials: Denials,
    held: BTreeMap<FlowId, FlowInfo>,
    observer: Option<Observer>,
    interposer: Option<Interposer>,
    request_judge: Option<Handler>,
    pending: PendingChanges,
}

/// What the stack has yet to act on.
#[derive(Default)]
pub(crate) struct PendingChanges {
    /// Every flow must be judged again.
    pub(crate) review: bool,
    pub(crate) decisions: Vec<(FlowId, Decision)>,
}

impl Control {
    /// Replaces the policy. Flows that it refuses are ended, and held ones that it allows go on.
    pub fn set_policy(&self, policy: Policy) {
        // Freeing a large blocklist takes a while, so the old policy outlives the lock.
        let _old = self.order(|shared| {
            shared.pending.review = true;
            std::mem::replace(&mut shared.policy, Arc::new(policy))
        });
    }

    /// The last 1,024 destinations that were refused, newest first.
    pub fn denials(&self) -> Vec<Denial> {
        self.lock().denials.newest_first()
    }

    /// Sets the one observer. It runs on the stack's thread, so it must not block.
    pub fn observe(&self, observer: impl Fn(Event) + Send + Sync + 'static) {
        let _old = self.lock().observer.replace(Arc::new(observer));
    }

    /// Gives `handler` each allowed connection that one of `rules` matches by name, and that starts
    /// with a TLS hello for that name. The rules allow nothing by themselves.
    ///
    /// This replaces the last call, for hellos from now on. The handler runs on the stack's thread,
    /// so it must not block.
    pub fn intercept(
        &self,
        rules: impl IntoIterator<Item = Rule>,
        handler: impl Fn(Intercepted) + Send + Sync + 'static,
    ) {
        let interposer = Interposer::new(rules, Arc::new(handler));
        let _old = self.lock().interposer.replace(interposer);
    }

    /// Gives `handler` each connection whose requests the policy must judge, from its first byte,
    /// and in place of the handler of [`Self::intercept`]. Without one, those are refused.
    pub fn judge_requests_with(&self, handler: impl Fn(Intercepted) + Send + Sync + 'static) {
        let _old = self.lock().request_judge.replace(Arc::new(handler));
    }

    /// Makes TCP connections that no rule mentions wait up to `timeout` for [`Self::decide`].
    /// `None` refuses them at once again, along with those that wait.
    pub fn hold_unlisted(&self, timeout: Option<Duration>) {
        self.order(|shared| {
            shared.hold_timeout = timeout;
            shared.pending.review = true;
        });
    }

    /// The connections that wait for a decision, oldest first.
    pub fn held(&self) -> Vec<FlowInfo> {
        self.lock().held.values().cloned().collect()
    }

    /// Settles a held connection. Returns `false` if it no longer waits.
    pub fn decide(&self, id: FlowId, decision: Decision) -> bool {
        self.order(|shared| {
            let waits = shared.held.remove(&id).is_some();
            shared.pending.decisions.extend(waits.then_some((id, decision)));
            waits
        })
    }

    pub(crate) fn new(policy: Policy, waker: Arc<Waker>) -> Self {
        let shared = Shared { policy: Arc::new(policy), ..Shared::default() };
        Self { shared: Arc::new(Mutex::new(shared)), waker }
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.lock().policy)
    }

    pub(crate) fn hold_timeout(&self) -> Option<Duration> {
        self.lock().hold_timeout
    }

    pub(crate) fn interposer_for(&self, name: &Name, port: u16) -> Option<Handler> {
        self.lock().interposer.as_ref()?.handler_for(name, port)
    }

    pub(crate) fn request_judge(&self) -> Option<Handler> {
        self.lock().request_judge.clone()
    }

    pub(crate) fn take_pending(&self) -> PendingChanges {
        std::mem::take(&mut self.lock().pending)
    }

    pub(crate) fn hold(&self, flow: FlowInfo) {
        self.lock().held.insert(flow.id, flow.clone());
        self.report(|| Event::Held(flow));
    }

    pub(crate) fn release(&self, id: FlowId) {
        self.lock().held.remove(&id);
    }

    pub(crate) fn deny(&self, host: String, port: u16, protocol: Protocol, refusal: Refusal) {
        let denial = self.lock().denials.record(host, port, protocol, refusal);
        // A guest can be refused a million times a second, and the log is on the user's disk.
        if denial.count == 1 {
            tracing::debug!(host = denial.host, port, %protocol, "refused: {}", denial.cause);
        }
        self.report(|| Event::Denied(denial));
    }

    pub(crate) fn fail(&self, flow: FlowInfo, error: &std::io::Error) {
        tracing::debug!(host = flow.host, port = flow.port, "unreachable: {error}");
        self.report(|| Event::Failed { flow, error: error.to_string() });
    }

    pub(crate) fn report(&self, event: impl FnOnce() -> Event) {
        let observer = self.lock().observer.clone();
        if let Some(observer) = observer {
            observer(event());
        }
    }

    fn order<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let result = change(&mut self.lock());
        if let Err(error) = self.waker.wake() {
            tracing::warn!("cannot wake the network stack: {error}");
        }
        result
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}
