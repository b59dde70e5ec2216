//! The user's credentials, which exist only in the keeper's memory.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clawk_api::{Error, SandboxEvent};
use clawk_broker::{Authority, Broker, Loopback, Place, Problem, Secret, Use};
use clawk_guard::Guard;
use clawk_message::Context;
use clawk_netstack::HOST_NAME;
use clawk_vmm::{Keys, SshAgent};

use super::secret_commands::Sources;
use crate::agents::Renewer;
use crate::client::{BrokerConfig, Credentials};
use crate::error::vm_error;
use crate::lock::Locked;
use crate::store::{AUTHORITY, Audit, Home, Record, Sandbox};

/// The guest chooses what goes wrong, so only this many different notices are kept and logged.
const MAX_NOTICES: usize = 100;
/// The use of one secret at one host is logged once in this time.
const USE_INTERVAL: Duration = Duration::from_secs(60);
const UNAUTHORIZED: u16 = 401;

/// When each was last given.
type Notices = Arc<Mutex<BTreeMap<String, SystemTime>>>;

pub(super) struct CredentialStore {
    home: Home,
    /// A remote has no logins and no commands to renew a value with. The owner sends each anew.
    renews: bool,
    authority: PathBuf,
    /// Made when the first secret or request rule is.
    broker: OnceLock<Broker>,
    agent: SshAgent,
    notices: Notices,
    sources: Arc<Sources>,
    audit: Arc<Audit>,
    /// Held while the worker is told.
    state: Mutex<State>,
    /// The servers on this machine that have secrets.
    gateways: Mutex<Vec<Loopback>>,
}

#[derive(Default)]
struct State {
    /// What the worker was last told.
    told: BrokerConfig,
    /// Those that the last client trusts.
    certificates: String,
    /// The names that have request rules.
    inspected: BTreeSet<String>,
}

impl CredentialStore {
    pub(super) fn new(sandbox: &Sandbox, record: &Record, audit: Arc<Audit>) -> Self {
        let agent = SshAgent::new();
        agent.set_keys(record.ssh_keys.clone());
        let log = audit.clone();
        agent.on_signature(move |signature| {
            if let Err(error) = log.record_signature(signature) {
                tracing::error!("cannot log a signature: {error}");
            }
        });
        Self {
            home: sandbox.home().clone(),
            renews: !record.location.is_hosted,
            authority: sandbox.folder().join(AUTHORITY),
            broker: OnceLock::new(),
            agent,
            notices: Notices::default(),
            sources: Arc::default(),
            audit,
            state: Mutex::default(),
            gateways: Mutex::default(),
        }
    }

    pub(super) fn set_keys(&self, keys: Keys) {
        self.agent.set_keys(keys);
    }

    /// Takes a client's credentials, and returns the name and the placeholder of each of its secrets.
    pub(super) fn accept(
        &self,
        credentials: Credentials,
        tell_worker: impl FnOnce(BrokerConfig) -> io::Result<()>,
    ) -> Result<Vec<(String, String)>, Error> {
        let mut state = self.state.locked();
        state.certificates = credentials.certificates;
        credentials.commands.into_iter().for_each(|commands| self.sources.set(commands));
        let mut config = state.told.clone();
        if let Some(socket) = credentials.ssh_agent {
            self.agent.set_socket(Some(socket));
            config.ssh_agent = true;
        }
        let mut placeholders = Vec::new();
        for (secret, value) in credentials.secrets {
            let broker = self.broker()?;
            let name = secret.name().to_owned();
            let old = config.secrets.iter().position(|old| old.name() == name);
            // A value stays with the hosts that it was given for.
            if value.is_some() || old.is_none() || secret.is_renewed() {
                // A request that has just renewed its value is about to use it.
                if value.is_some() || !secret.is_renewed() {
                    broker.set_value(&name, value.as_deref()).map_err(vm_error)?;
                }
                replace_or_add(&mut config.secrets, old, secret);
                broker.declare(&config.secrets);
            }
            placeholders.push((name.clone(), broker.placeholder(&name)));
        }
        let hosts = config.secrets.iter().flat_map(Secret::hosts);
        *self.gateways.locked() = hosts.filter_map(|host| Loopback::of(host)).collect();
        self.tell(&mut state, config, tell_worker).map(|()| placeholders)
    }

    /// Has the guest trust the broker for these names too.
    pub(super) fn set_inspected(
        &self,
        names: BTreeSet<String>,
        tell_worker: impl FnOnce(BrokerConfig) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut state = self.state.locked();
        if names.is_subset(&state.inspected) {
            return Ok(());
        }
        self.broker()?;
        state.inspected.extend(names);
        let config = state.told.clone();
        self.tell(&mut state, config, tell_worker)
    }

    fn tell(
        &self,
        state: &mut State,
        mut config: BrokerConfig,
        tell_worker: impl FnOnce(BrokerConfig) -> io::Result<()>,
    ) -> Result<(), Error> {
        let own = self.broker.get().and_then(|it| it.certificate_with(state.inspected.clone()));
        config.certificates = state.certificates.clone() + &own.unwrap_or_default();
        if state.told != config {
            tell_worker(config.clone()).map_err(|_| Error::stopped())?;
            state.told = config;
        }
        Ok(())
    }

    /// What a new worker must be told.
    pub(super) fn config(&self) -> Option<BrokerConfig> {
        Some(self.state.locked().told.clone()).filter(|told| *told != BrokerConfig::default())
    }

    pub(super) fn forget(&self, name: &str) {
        self.sources.forget(name);
        let _ = self.broker.get().map(|broker| broker.set_value(name, None));
    }

    /// The caller holds `state`.
    fn broker(&self) -> Result<&Broker, Error> {
        if let Some(broker) = self.broker.get() {
            return Ok(broker);
        }
        let broker = Broker::new(self.authority()?);
        let notices = self.notices.clone();
        broker.on_notice(move |notice| {
            // The command's own failure says more.
            if !matches!(notice.problem, Problem::NotPrinted(_)) {
                note(&notices, notice.to_string());
            }
        });
        let notices = self.notices.clone();
        let sources = self.sources.clone();
        let logins = Renewer::new(self.home.clone());
        let renew = move |name: &str| {
            let printed = sources.value(name, |text| note(&notices, text));
            printed.unwrap_or_else(|| logins.value(name, |error| note(&notices, error.to_string())))
        };
        if self.renews {
            broker.renew_with(renew);
        }
        broker.on_use(log_uses(self.sources.clone(), self.audit.clone()));
        Ok(self.broker.get_or_init(|| broker))
    }

    /// It is kept, so that placeholders which the guest has written down outlast a boot.
    fn authority(&self) -> Result<Authority, Error> {
        if let Some(stored) =
            fs::read_to_string(&self.authority).ok().and_then(|pem| Authority::from_pem(&pem).ok())
        {
            return Ok(stored);
        }
        let authority = Authority::generate().map_err(vm_error)?;
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&self.authority);
        let written = file.and_then(|mut file| file.write_all(authority.to_pem().as_bytes()));
        written.context(format_args!("write {}", self.authority.display()))?;
        Ok(authority)
    }

    pub(super) fn notices_since(&self, time: SystemTime) -> Vec<String> {
        self.notices
            .locked()
            .iter()
            .filter(|&(_, &last)| last >= time)
            .map(|(text, _)| text.clone())
            .collect()
    }

    pub(super) fn broker_connection(&self, host: &str, fds: Vec<OwnedFd>) {
        if let (Some(broker), Ok([guest, server])) =
            (self.broker.get(), <[OwnedFd; 2]>::try_from(fds))
        {
            broker.serve(host, guest, server);
        }
    }

    /// Has `guard` judge each request of a connection. Secrets are put into those that pass.
    pub(super) fn inspect(&self, place: Place, guard: Arc<Guard>, [guest, server]: [OwnedFd; 2]) {
        let is_there = |it: &&Loopback| place.host == HOST_NAME && it.port == place.port;
        let gateway = self.gateways.locked().iter().find(is_there).map(|it| it.host());
        if let Some(broker) = self.broker.get() {
            broker.inspect(&gateway.unwrap_or(place.host.clone()), (place, guard), guest, server);
        }
    }

    /// Likewise for ssh, with the keys of the user's agent.
    pub(super) fn inspect_ssh(
        &self,
        place: Place,
        guard: Arc<Guard>,
        [guest, server]: [OwnedFd; 2],
    ) -> io::Result<()> {
        let key = self.home.ssh_guard_key().map_err(io::Error::other)?;
        guard.serve_ssh(place, (key, self.agent.clone()), guest, server)
    }

    pub(super) fn serve_agent_client(&self, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        let agent = self.agent.clone();
        let client = fds.pop().ok_or(io::ErrorKind::InvalidInput)?;
        thread::Builder::new().spawn(move || agent.serve(UnixStream::from(client))).map(drop)
    }
}

fn log_uses(sources: Arc<Sources>, audit: Arc<Audit>) -> impl Fn(Use) + Send + Sync {
    let logged = Mutex::new(BTreeMap::new());
    move |Use { name, host, status, .. }| {
        if status == Some(UNAUTHORIZED) {
            sources.distrust(&name);
        }
        let mut logged = logged.locked();
        logged.retain(|_, time: &mut Instant| time.elapsed() < USE_INTERVAL);
        if let Entry::Vacant(entry) = logged.entry((name.clone(), host.clone())) {
            entry.insert(Instant::now());
            audit.note(SandboxEvent::Secret { name, host });
        }
    }
}

fn note(notices: &Notices, text: String) {
    let mut notices = notices.locked();
    if (notices.len() < MAX_NOTICES || notices.contains_key(&text))
        && notices.insert(text.clone(), SystemTime::now()).is_none()
    {
        tracing::warn!("{text}");
    }
}

fn replace_or_add(secrets: &mut Vec<Secret>, index: Option<usize>, secret: Secret) {
    match index {
        Some(index) => secrets[index] = secret,
        None => secrets.push(secret),
    }
}
