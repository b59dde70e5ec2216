//! One thread that looks at all sandboxes, for however many clients follow them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use clawk_api::{Call, EventEntry, Result, SandboxInfo, SandboxName, SessionInfo, Usage, VmState};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::broadcast::{self, Receiver, Sender};

use crate::access::{Grant, reaches};
use crate::context::Presence;
use crate::{Server, locked};

const INTERVAL: Duration = Duration::from_secs(1);
/// A client that falls this many messages behind misses some.
const BACKLOG: usize = 1024;

#[derive(Default)]
pub(crate) struct Hub(Mutex<Option<Sender<Arc<Update>>>>);

/// Its `type` is also the name of its server-sent event.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Update {
    /// About once a second.
    Overview(Overview),
    Event {
        sandbox: SandboxName,
        #[serde(flatten)]
        entry: EventEntry,
    },
    /// The client has read too slowly.
    Missed { count: u64 },
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Overview {
    pub(crate) sandboxes: Vec<SandboxInfo>,
    pub(crate) sessions: Vec<SessionInfo>,
    /// Of each guest that runs, by its name.
    pub(crate) usage: BTreeMap<String, Usage>,
}

impl Overview {
    pub(crate) fn take(server: &Server) -> Result<Self> {
        let Server { service, .. } = server;
        // A sandbox that cannot be read would be a notice each second.
        let call = Call::new(server.call.caller.clone(), |_| None);
        let sandboxes = service.list(&call)?.sandboxes;
        let usage_of = |it: &SandboxInfo| {
            Some((it.name.to_string(), service.usage(&call, Some(&it.name)).ok()??))
        };
        let usage = sandboxes
            .iter()
            .filter(|it| it.vm_state == VmState::Running)
            .filter_map(usage_of)
            .collect();
        Ok(Self { sessions: service.sessions(&call, None)?.sessions, usage, sandboxes })
    }
}

impl Update {
    /// The part of it that `grant` may see.
    pub(crate) fn within(&self, grant: &Grant) -> Option<Self> {
        let mut update = self.clone();
        match &mut update {
            Self::Overview(Overview { sandboxes, sessions, usage }) => {
                sandboxes.retain(|it| reaches(grant, &it.name));
                sessions.retain(|it| reaches(grant, &it.sandbox));
                usage.retain(|name, _| sandboxes.iter().any(|it| it.name.as_str() == name));
            }
            Self::Event { sandbox, .. } if !reaches(grant, sandbox) => return None,
            _ => {}
        }
        Some(update)
    }
}

pub(crate) fn subscribe(server: &Arc<Server>) -> Receiver<Arc<Update>> {
    let mut current = locked(&server.hub.0);
    if let Some(sender) = &*current {
        return sender.subscribe();
    }
    let (sender, receiver) = broadcast::channel(BACKLOG);
    *current = Some(sender.clone());
    let server = server.clone();
    let since = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    thread::spawn(move || look_while_wanted(&server, &sender, &since));
    receiver
}

fn look_while_wanted(server: &Arc<Server>, sender: &Sender<Arc<Update>>, since: &str) {
    // A name may be used again.
    let mut followed: HashMap<(String, String), Presence> = HashMap::new();
    while locked(&server.hub.0).take_if(|it| it.receiver_count() == 0).is_none() {
        if let Ok(overview) = Overview::take(server) {
            let mut before = std::mem::take(&mut followed);
            for SandboxInfo { name, created, .. } in &overview.sandboxes {
                let key = (name.to_string(), created.clone());
                let follower =
                    before.remove(&key).unwrap_or_else(|| follow(server, name, sender, since));
                followed.insert(key, follower);
            }
            let _ = sender.send(Update::Overview(overview).into());
        }
        thread::sleep(INTERVAL);
    }
}

fn follow(
    server: &Server,
    name: &SandboxName,
    sender: &Sender<Arc<Update>>,
    since: &str,
) -> Presence {
    let call = Call::new(server.call.caller.clone(), |_| None);
    let presence = Presence::of(&call);
    let (service, name, sender, since) =
        (server.service.clone(), name.clone(), sender.clone(), since.to_owned());
    thread::spawn(move || {
        let events =
            service.events(&call, Some(&name), true).into_iter().flatten().map_while(Result::ok);
        for entry in events.filter(|entry| entry.time >= since) {
            let _ = sender.send(Update::Event { sandbox: name.clone(), entry }.into());
        }
    });
    presence
}
