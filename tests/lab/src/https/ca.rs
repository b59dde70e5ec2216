//! A certificate authority for one test.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use tempfile::NamedTempFile;

/// Signs the certificates of test servers.
pub struct TestCa {
    issuer: CertifiedIssuer<'static, KeyPair>,
    file: NamedTempFile,
}

impl TestCa {
    /// Makes a key, and writes its certificate to a file.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "clawk lab");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, key()).expect("sign a certificate");
        let mut file = NamedTempFile::new().expect("make a temporary file");
        file.write_all(issuer.pem().as_bytes()).expect("write a certificate");
        Self { issuer, file }
    }

    /// Its certificate as PEM, for `SSL_CERT_FILE` or `curl --cacert`.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// For a server that is each of `names`.
    pub fn server_config(&self, names: &[&str]) -> ServerConfig {
        let (key, certificate) = self.issue(names);
        #[allow(deprecated, reason = "the other provider is a far larger C build")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(crypto);
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them all");
        let chain = vec![certificate.into()];
        builder.with_no_client_auth().with_single_cert(chain, key.into()).expect("a usable key")
    }

    /// The key and the certificate for such a server, when it is another program.
    pub fn issue_pem(&self, names: &[&str]) -> [String; 2] {
        let (key, certificate) = self.issue(names);
        [key.serialize_pem(), certificate.pem()]
    }

    fn issue(&self, names: &[&str]) -> (KeyPair, Certificate) {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let mut params = CertificateParams::new(names).expect("names fit for a certificate");
        params.use_authority_key_identifier_extension = true;
        let key = key();
        let certificate = params.signed_by(&key, &self.issuer).expect("sign a certificate");
        (key, certificate)
    }
}

fn key() -> KeyPair {
    KeyPair::generate().expect("make a key")
}
