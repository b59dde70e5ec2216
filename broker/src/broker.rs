//! The handle that owns a sandbox's secrets.

use std::collections::BTreeSet;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::https::Service;
use crate::observer::Observer;
use crate::vault::{self, Vault};
use crate::{Authority, Error, Notice, Problem, Secret};

/// Puts the values of secrets into a guest's HTTPS requests.
///
/// Clones share everything. Dropping the last one ends its connections.
#[derive(Clone)]
pub struct Broker {
    shared: Arc<Shared>,
    service: Arc<Service>,
    certificate: Arc<Mutex<Certificate>>,
}

/// What connections use.
pub(crate) struct Shared {
    pub(crate) authority: Authority,
    vault: Mutex<Vault>,
    observer: Observer<Notice>,
    renewer: OnceLock<Renewer>,
}

type Renewer = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// The last one issued, since ECDSA signs differently each time.
#[derive(Default)]
struct Certificate {
    domains: BTreeSet<String>,
    pem: Option<String>,
}

impl Broker {
    /// A broker with no secrets. It starts no thread and reads no file until [`Self::serve`].
    pub fn new(authority: Authority) -> Self {
        let shared = Shared {
            authority,
            vault: Mutex::default(),
            observer: Observer::default(),
            renewer: OnceLock::new(),
        };
        Self { shared: Arc::new(shared), service: Arc::default(), certificate: Arc::default() }
    }

    /// Replaces the set of secrets, from the next request on. Values are kept.
    pub fn declare(&self, secrets: &[Secret]) {
        self.shared.vault().declare(secrets, &self.shared.authority);
    }

    /// Sets a value, declared yet or not, from the next request on. It is kept in memory alone.
    ///
    /// Trailing line breaks are dropped, and an empty value is no value. On error nothing changes.
    pub fn set_value(&self, name: &str, value: Option<&str>) -> Result<(), Error> {
        self.shared.vault().set_value(name, value)
    }

    /// What the guest holds instead of the value: letters, digits, `-` and `_`.
    ///
    /// It depends on the authority and the name alone.
    pub fn placeholder(&self, name: &str) -> String {
        vault::placeholder(&self.shared.authority, name)
    }

    /// The certificate for the guest to trust, as PEM. `None` while no secret is declared.
    ///
    /// It is limited to the declared hosts, and one broker returns the same text until they
    /// change. Any certificate that the same authority issued for a host stays good for that host.
    pub fn certificate(&self) -> Option<String> {
        let domains: BTreeSet<_> =
            self.shared.vault().secrets().flat_map(Secret::domains).map(str::to_owned).collect();
        if domains.is_empty() {
            return None;
        }
        let mut last = self.certificate.lock().unwrap_or_else(PoisonError::into_inner);
        if last.domains != domains {
            let issued = self.shared.authority.certificate(&domains);
            let pem = issued.inspect_err(|error| tracing::warn!("{error}")).ok()?;
            *last = Certificate { domains, pem: Some(pem) };
        }
        last.pem.clone()
    }

    /// Sets the one observer. It must not block, and a guest can cause notices without limit.
    pub fn on_notice(&self, observer: impl Fn(Notice) + Send + Sync + 'static) {
        self.shared.observer.set(observer);
    }

    /// Sets what is asked, by name, for the value of each [login](Secret::as_login) before a request
    /// goes to one of its hosts. All connections wait while it works. Only the first call counts.
    pub fn renew_with(&self, renewer: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
        let _ = self.shared.renewer.set(Box::new(renewer));
    }

    /// Takes over a connection to `host`, and returns at once: the broker's own thread serves it.
    ///
    /// Both are stream sockets. `guest` starts with the guest's TLS hello, and `server` is
    /// connected and unused. If no secret is for `host`, or the hello offers only protocols other
    /// than HTTP, the bytes are carried as they are.
    pub fn serve(&self, host: &str, guest: OwnedFd, server: OwnedFd) {
        self.service.serve(Arc::clone(&self.shared), host, guest, server);
    }
}

impl Shared {
    pub(crate) fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn renew(&self, host: &str) {
        let Some(renewer) = self.renewer.get() else { return };
        let is_needed = |secret: &&Secret| secret.is_login() && secret.is_for(host);
        let logins: Vec<_> = self.vault().secrets().filter(is_needed).cloned().collect();
        for login in logins {
            let value = renewer(login.name());
            if let Err(error) = self.vault().set_value(login.name(), value.as_deref()) {
                tracing::warn!("{error}");
            }
        }
    }

    pub(crate) fn notify(&self, host: &str, problem: Problem) -> Notice {
        let notice = Notice { host: host.to_owned(), problem };
        self.observer.tell(notice.clone());
        notice
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}
