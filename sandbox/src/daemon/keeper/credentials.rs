//! The user's credentials, which exist only in the keeper's memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::SystemTime;

use clawk_api::Error;
use clawk_broker::{Authority, Broker, Secret};
use clawk_message::Context;
use clawk_vmm::{Keys, SshAgent};

use crate::agents::Renewer;
use crate::client::{BrokerConfig, Credentials};
use crate::error::vm_error;
use crate::lock::Locked;
use crate::store::{AUTHORITY, Audit, Home, Sandbox};

/// The guest chooses what goes wrong, so only this many different notices are kept and logged.
const MAX_NOTICES: usize = 100;

/// When each was last given.
type Notices = Arc<Mutex<BTreeMap<String, SystemTime>>>;

pub(super) struct CredentialStore {
    home: Home,
    authority: PathBuf,
    /// Made when the first secret is.
    broker: OnceLock<Broker>,
    agent: SshAgent,
    notices: Notices,
    /// What the worker was last told. Held while it is told.
    config: Mutex<Option<BrokerConfig>>,
}

impl CredentialStore {
    pub(super) fn new(sandbox: &Sandbox, keys: Keys, audit: Arc<Audit>) -> Self {
        let agent = SshAgent::new();
        agent.set_keys(keys);
        agent.on_signature(move |signature| {
            if let Err(error) = audit.record_signature(signature) {
                tracing::error!("cannot log a signature: {error}");
            }
        });
        Self {
            home: sandbox.home().clone(),
            authority: sandbox.folder().join(AUTHORITY),
            broker: OnceLock::new(),
            agent,
            notices: Notices::default(),
            config: Mutex::default(),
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
        let mut told = self.config.locked();
        let mut config = BrokerConfig {
            certificates: credentials.certificates,
            ..told.clone().unwrap_or_default()
        };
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
            if value.is_some() || old.is_none() {
                broker.set_value(&name, value.as_deref()).map_err(vm_error)?;
                replace_or_add(&mut config.secrets, old, secret);
                broker.declare(&config.secrets);
            }
            placeholders.push((name.clone(), broker.placeholder(&name)));
        }
        config.certificates.extend(self.broker.get().and_then(Broker::certificate));
        if *told.as_ref().unwrap_or(&BrokerConfig::default()) != config {
            tell_worker(config.clone()).map_err(|_| Error::stopped())?;
            *told = Some(config);
        }
        Ok(placeholders)
    }

    /// What a new worker must be told.
    pub(super) fn config(&self) -> Option<BrokerConfig> {
        self.config.locked().clone()
    }

    pub(super) fn forget(&self, name: &str) {
        let _ = self.broker.get().map(|broker| broker.set_value(name, None));
    }

    /// The caller holds `config`.
    fn broker(&self) -> Result<&Broker, Error> {
        if let Some(broker) = self.broker.get() {
            return Ok(broker);
        }
        let broker = Broker::new(self.authority()?);
        let notices = self.notices.clone();
        broker.on_notice(move |notice| note(&notices, notice.to_string()));
        let notices = self.notices.clone();
        let renewer = Renewer::new(self.home.clone());
        broker
            .renew_with(move |name| renewer.value(name, |error| note(&notices, error.to_string())));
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

    pub(super) fn serve_agent_client(&self, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        let agent = self.agent.clone();
        let client = fds.pop().ok_or(io::ErrorKind::InvalidInput)?;
        thread::Builder::new().spawn(move || agent.serve(UnixStream::from(client))).map(drop)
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
