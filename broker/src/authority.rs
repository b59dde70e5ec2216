//! A sandbox's own certificate authority.

use std::collections::BTreeSet;
use std::fmt;

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PKCS_ECDSA_P256_SHA256, SerialNumber,
};
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;

/// The key that signs the certificates which a guest is shown. Only that guest should trust it.
///
/// Its certificates never expire, so a guest's clock does not matter.
pub struct Authority {
    key: KeyPair,
}

impl Authority {
    /// Makes a new P-256 key.
    pub fn generate() -> Result<Self, Error> {
        Ok(Self { key: KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(unusable)? })
    }

    /// The private key, as PKCS #8. Store it where only its owner can read it.
    pub fn to_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// Reads what [`Self::to_pem`] wrote.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let key = KeyPair::from_pkcs8_pem_and_sign_algo(pem, &PKCS_ECDSA_P256_SHA256);
        Ok(Self { key: key.map_err(unusable)? })
    }

    /// 32 hexadecimal digits that depend on this authority and on `label` alone.
    pub(crate) fn tag(&self, label: &str) -> String {
        self.hash(label).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Its own certificate, good for `domains` and their subdomains (RFC 5280, section 4.2.1.10).
    pub(crate) fn certificate(&self, domains: &BTreeSet<String>) -> Result<String, Error> {
        // A kind of name that the constraints do not mention would be unlimited.
        let addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
        let mut params = self.identity();
        params.serial_number = Some(self.serial(&format!("{domains:?}")));
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: domains.iter().cloned().map(GeneralSubtree::DnsName).collect(),
            excluded_subtrees: addresses.map(GeneralSubtree::IpAddress).into(),
        });
        Ok(params.self_signed(&self.key).map_err(unusable)?.pem())
    }

    /// A server's certificate for `host`, with a key of its own.
    pub(crate) fn issue(
        &self,
        host: &str,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), Error> {
        let key = Self::generate()?.key;
        let mut params = CertificateParams::new([host.to_owned()]).map_err(unusable)?;
        params.distinguished_name = subject(DnType::OrganizationName, "clawk");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &Issuer::new(self.identity(), &self.key));
        Ok((certificate.map_err(unusable)?.into(), key.into()))
    }

    /// What stays the same each time its certificate is issued.
    fn identity(&self) -> CertificateParams {
        let mut params = CertificateParams::default();
        let name = format!("clawk sandbox {}", self.tag("own name"));
        params.distinguished_name = subject(DnType::CommonName, &name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params
    }

    fn serial(&self, label: &str) -> SerialNumber {
        self.hash(label).into()
    }

    fn hash(&self, label: &str) -> Vec<u8> {
        let hash = digest(&SHA256, &[self.key.public_key_raw(), label.as_bytes()].concat());
        hash.as_ref()[..16].to_vec()
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

fn subject(kind: DnType, value: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(kind, value);
    name
}

fn unusable(error: rcgen::Error) -> Error {
    // The text of a PEM error can quote the key.
    Error::Authority(match error {
        rcgen::Error::PemError(_) => "it is not in PEM form".into(),
        error => error.to_string(),
    })
}
