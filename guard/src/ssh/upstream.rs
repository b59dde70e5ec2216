//! Logging in to the real server, as the host's own ssh would.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use clawk_broker::SshAgent;
use russh::client::{Config, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::{IDLE_TIMEOUT, stream};
use crate::SshServer;

const AUTHORITY: &str = "@cert-authority";

pub(super) struct KnownKeys(SshServer);

impl KnownKeys {
    fn marked(&self, wanted: &str) -> Vec<PublicKey> {
        let keys = self.0.keys.iter().filter(|(marker, _)| marker == wanted);
        keys.filter_map(|(_, key)| key.parse().ok()).collect()
    }

    /// A server has keys of several kinds, and must be asked for one that we know.
    fn config(&self) -> Config {
        let mut config = Config::default();
        config.inactivity_timeout = Some(IDLE_TIMEOUT);
        if !self.marked(AUTHORITY).is_empty() {
            config.preferred.host_key_certificates = config.preferred.key.clone();
        }
        let known = self.marked("");
        let is_known = |kind: &Algorithm| {
            known
                .iter()
                .map(PublicKey::algorithm)
                .any(|it| it == *kind || it.is_rsa() && kind.clone().is_rsa())
        };
        config.preferred.key.to_mut().sort_by_key(|kind| !is_known(kind));
        config
    }
}

impl russh::client::Handler for KnownKeys {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        key: &PublicKeyOrCertificate,
    ) -> Result<bool, russh::Error> {
        let (data, signer) = match key {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(it) => (it.public_key(), Some(it.signature_key())),
        };
        let has = |marker, data| self.marked(marker).iter().any(|it| it.key_data() == data);
        let authorities: Vec<_> =
            self.marked(AUTHORITY).iter().map(|it| it.fingerprint(HashAlg::Sha256)).collect();
        let is_certified = matches!(key, PublicKeyOrCertificate::Certificate(it)
            if it.cert_type().is_host()
                && it.valid_principals().contains(&self.0.key_name)
                && it.critical_options().is_empty()
                && it.validate(&authorities).is_ok());
        let is_new = self.0.accepts_new && self.marked("").is_empty();
        let is_revoked = [Some(data), signer].into_iter().flatten().any(|it| has("@revoked", it));
        Ok(!is_revoked && (has("", data) || is_certified || is_new))
    }
}

/// Fails with what the user is to be told.
pub(super) async fn log_in(
    server: &SshServer,
    socket: OwnedFd,
    agent: SshAgent,
) -> Result<Handle<KnownKeys>, String> {
    let failed = |error: &dyn std::error::Error| format!("ssh from the host failed: {error}");
    let known = KnownKeys(server.clone());
    let socket = stream(socket).map_err(|error| failed(&error))?;
    let connected = russh::client::connect_stream(Arc::new(known.config()), socket, known).await;
    let mut handle = connected.map_err(|error| match error {
        russh::Error::UnknownKey if !server.keys.is_empty() => {
            "the server's key differs from the one that the host knows, so it may be an impostor"
                .into()
        }
        russh::Error::UnknownKey => {
            "the server's key is not one that the host knows; run `git fetch` on the host first"
                .into()
        }
        error => failed(&error),
    })?;
    match offer_keys(&mut handle, server, agent).await {
        Ok(true) => Ok(handle),
        Ok(false) => {
            Err("the server took no key of the host's ssh-agent; on the host, check `ssh-add -l` and `clawk ssh-agent status`".into())
        }
        Err(error) => Err(failed(&*error)),
    }
}

async fn offer_keys(
    handle: &mut Handle<KnownKeys>,
    server: &SshServer,
    agent: SshAgent,
) -> Result<bool, Box<dyn std::error::Error>> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    thread::Builder::new().spawn(move || agent.serve(theirs))?;
    let mut agent = AgentClient::connect(stream(ours.into())?);
    let chosen: Vec<PublicKey> =
        server.identities.iter().filter_map(|it| it.parse().ok()).collect();
    let rank = |identity: &AgentIdentity| {
        chosen.iter().position(|it| it.key_data() == identity.public_key().key_data())
    };
    let mut identities = agent.request_identities().await?;
    identities.retain(|it| !server.identities_only || rank(it).is_some());
    identities.sort_by_key(|it| rank(it).unwrap_or(usize::MAX));
    for identity in identities {
        let hash = match identity.public_key().algorithm().is_rsa() {
            true => handle.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha512)),
            false => None,
        };
        let user = &server.user;
        let outcome = match identity {
            AgentIdentity::PublicKey { key, .. } => {
                handle.authenticate_publickey_with(user, key, hash, &mut agent).await
            }
            AgentIdentity::Certificate { certificate, .. } => {
                handle.authenticate_certificate_with(user, certificate, hash, &mut agent).await
            }
        };
        if outcome?.success() {
            return Ok(true);
        }
    }
    Ok(false)
}
