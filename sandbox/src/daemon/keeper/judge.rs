//! The keeper's side of the guard: the rules that requests are judged by, and what it has refused.

use std::sync::{Arc, Mutex};

use clawk_api::{SandboxEvent, SandboxName};
use clawk_broker::Place;
use clawk_guard::{Owner, Refusal, Rules};
use clawk_image::PlainHttp;
use clawk_message::sanitize;
use http::HeaderMap;

use super::watchers::Watchers;
use crate::lock::Locked;
use crate::policy::{Compiler, Plan};
use crate::store::{Audit, Denied, History};

/// Of one push, in the log.
const MAX_REFS: usize = 10;

/// Clones share everything.
#[derive(Clone)]
pub(super) struct Judge {
    /// `None` if the sandbox is gone at exit.
    name: Option<SandboxName>,
    audit: Arc<Audit>,
    watchers: Arc<Watchers>,
    plan: Arc<Mutex<Arc<Plan>>>,
    compiled: Arc<Mutex<Compiled>>,
    /// Since the worker started.
    refused: Arc<Mutex<History>>,
}

/// Most sandboxes have no request rule, so a plan is compiled when a request first needs it.
#[derive(Default)]
struct Compiled {
    compiler: Compiler,
    plan: Arc<Plan>,
    rules: Arc<Rules>,
}

impl Judge {
    pub(super) fn new(
        name: Option<SandboxName>,
        audit: Arc<Audit>,
        watchers: Arc<Watchers>,
    ) -> Self {
        let (plan, compiled, refused) = Default::default();
        Self { name, audit, watchers, plan, compiled, refused }
    }

    pub(super) fn set_plan(&self, plan: Plan) {
        *self.plan.locked() = plan.into();
    }

    pub(super) fn is_ssh(&self, place: &Place) -> bool {
        self.plan.locked().strict.as_ref().is_some_and(|strict| strict.has_ssh_at(place))
    }

    pub(super) fn denials(&self) -> Vec<Denied> {
        self.refused.locked().denials.clone()
    }

    pub(super) fn take_denials(&self) -> Vec<Denied> {
        std::mem::take(&mut self.refused.locked().denials)
    }
}

impl Owner for Judge {
    fn rules(&self) -> Arc<Rules> {
        let mut compiled = self.compiled.locked();
        let plan = self.plan.locked().clone();
        if !Arc::ptr_eq(&plan, &compiled.plan) {
            match compiled.compiler.compile(&plan) {
                Ok(policy) => {
                    compiled.rules = Rules {
                        policy,
                        strict: plan.strict.clone().unwrap_or_default(),
                        blocks: plan.blocks().into(),
                    }
                    .into();
                    compiled.plan = plan;
                }
                Err(error) => {
                    tracing::error!("every request is refused: {error}");
                    return Arc::default();
                }
            }
        }
        compiled.rules.clone()
    }

    fn is_watched(&self) -> bool {
        self.watchers.any()
    }

    fn lets_out(&self, refusal: &Refusal) -> bool {
        let may_go = self.watchers.ask(refusal);
        if may_go {
            let Refusal { host, request, .. } = refusal.clone();
            self.audit.note(SandboxEvent::Approved { host, request });
        }
        may_go
    }

    fn refused(&self, refusal: &Refusal) {
        let denied = Denied::from(refusal.clone());
        let _ = self.audit.record_denial(&denied);
        let mut refused = self.refused.locked();
        *refused = std::mem::take(&mut *refused).with(vec![denied]);
    }

    fn allow_command(&self) -> String {
        self.name
            .as_ref()
            .map_or("clawk run --allow".into(), |name| format!("clawk network allow {name}"))
    }

    fn pushed(&self, place: &Place, path: &str, refs: Vec<String>) {
        self.audit.note(SandboxEvent::Push {
            host: sanitize(&place.host),
            repository: sanitize(format_args!("{path:.300}")),
            refs: refs.iter().take(MAX_REFS).map(sanitize).collect(),
        });
    }

    fn ask(&self, url: &str, headers: &HeaderMap, body: Option<&str>) -> Option<Vec<u8>> {
        let asked = clawk_image::ask_once(url, PlainHttp::Anywhere, headers, body);
        let (status, answer) =
            asked.inspect_err(|error| tracing::warn!("{}", sanitize(error))).ok()?;
        (status == 200).then_some(answer)
    }
}
