//! The agent's keys, and which of them the guest may use.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::wire::{self, IDENTITIES_ANSWER, Reader};

/// The keys that a guest may list and sign with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Keys {
    /// None. The agent is not contacted.
    Off,
    /// Every key in the agent.
    #[default]
    All,
    /// Those with one of these fingerprints (`SHA256:…`, as `ssh-add -l` prints) or exact comments.
    Only(Vec<String>),
}

impl Keys {
    pub(super) fn include(&self, identity: &Identity) -> bool {
        match self {
            Self::Off => false,
            Self::All => true,
            Self::Only(selectors) => selectors.iter().any(|selector| {
                if selector.starts_with("SHA256:") {
                    *selector == fingerprint(&identity.key)
                } else {
                    selector.as_bytes() == identity.comment
                }
            }),
        }
    }
}

pub(super) struct Identity {
    pub(super) key: Vec<u8>,
    pub(super) comment: Vec<u8>,
}

impl Identity {
    pub(super) fn parse_list(message: &[u8]) -> Option<Vec<Self>> {
        let mut fields = Reader(message.strip_prefix(&[IDENTITIES_ANSWER])?);
        (0..fields.number()?)
            .map(|_| Some(Self { key: fields.string()?.into(), comment: fields.string()?.into() }))
            .collect()
    }

    pub(super) fn encode_list(identities: &[Self]) -> Vec<u8> {
        let mut message = vec![IDENTITIES_ANSWER];
        message.extend(wire::number(identities.len()));
        for Self { key, comment } in identities {
            message.extend([wire::string(key), wire::string(comment)].concat());
        }
        message
    }
}

/// A certificate has the fingerprint of the key that it certifies.
pub(super) fn fingerprint(key: &[u8]) -> String {
    let hash = digest(&SHA256, certified_key(key).as_deref().unwrap_or(key));
    format!("SHA256:{}", STANDARD_NO_PAD.encode(hash))
}

/// A certificate starts with its type, a nonce and the key's fields (OpenSSH's PROTOCOL.certkeys).
fn certified_key(certificate: &[u8]) -> Option<Vec<u8>> {
    let mut fields = Reader(certificate);
    let kind = fields.string()?.strip_suffix(b"-cert-v01@openssh.com")?;
    let (suffix, count): (&[u8], _) = match kind {
        b"ssh-ed25519" => (b"", 1),
        b"ssh-dss" => (b"", 4),
        b"sk-ssh-ed25519" => (b"@openssh.com", 2),
        b"sk-ecdsa-sha2-nistp256" => (b"@openssh.com", 3),
        _rsa_or_ecdsa => (b"", 2),
    };
    let _nonce = fields.string()?;
    let mut key = wire::string(&[kind, suffix].concat());
    for _ in 0..count {
        key.extend(wire::string(fields.string()?));
    }
    Some(key)
}
