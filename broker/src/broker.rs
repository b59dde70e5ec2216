//! The handle that owns a sandbox's secrets.

use std::collections::BTreeSet;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::https::{Inspection, Service};
use crate::observer::Observer;
use crate::vault::{self, Vault};
use crate::{Authority, Error, Filter, Notice, Place, Problem, Secret, Use};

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
    pub(crate) uses: Observer<Use>,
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
            uses: Observer::default(),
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
        self.certificate_with(BTreeSet::new())
    }

    /// Likewise, but good for these names and their subdomains too.
    pub fn certificate_with(&self, mut domains: BTreeSet<String>) -> Option<String> {
        domains.extend(self.shared.vault().secrets().flat_map(Secret::domains).map(str::to_owned));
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

    /// Sets the one observer of the requests that have carried a value. It must not block.
    pub fn on_use(&self, observer: impl Fn(Use) + Send + Sync + 'static) {
        self.shared.uses.set(observer);
    }

    /// Sets what is asked, by name, for the value of each [renewed](Secret::is_renewed) secret
    /// before a request carries it. Only that request waits for it. Only the first call counts.
    pub fn renew_with(&self, renewer: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
        let _ = self.shared.renewer.set(Box::new(renewer));
    }

    /// Takes over a connection to `host`, and returns at once: the broker's own thread serves it.
    ///
    /// Both are stream sockets. `guest` starts with the guest's TLS hello, and `server` is
    /// connected and unused. If no secret is for `host`, or the hello offers only protocols other
    /// than HTTP, the bytes are carried as they are.
    pub fn serve(&self, host: &str, guest: OwnedFd, server: OwnedFd) {
        self.service.serve(Arc::clone(&self.shared), host, None, guest, server);
    }

    /// Like [`Self::serve`], for a connection to `place` on which `filter` must pass each request.
    /// `guest` may speak plain HTTP/1 too, and any other protocol ends the connection.
    pub fn inspect(
        &self,
        host: &str,
        (place, filter): (Place, Arc<dyn Filter>),
        guest: OwnedFd,
        server: OwnedFd,
    ) {
        let inspection = Some(Inspection { filter, place });
        self.service.serve(Arc::clone(&self.shared), host, inspection, guest, server);
    }
}

impl Shared {
    pub(crate) fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It may block.
    pub(crate) fn renew(&self, secrets: &[Secret]) {
        let Some(renewer) = self.renewer.get() else { return };
        for secret in secrets {
            let value = renewer(secret.name());
            if let Err(error) = self.vault().set_value(secret.name(), value.as_deref()) {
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
