//! Certificate authorities that the guest trusts beside its image's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use clawk_guest::protocol::ToGuest;
use clawk_guest::{ALL_CERTIFICATES, EXTRA_CERTIFICATES};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::{Error, Vm, sys};

/// How a user adds some without root.
const VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

impl Vm {
    /// Makes the guest trust the authorities in `pem`, in place of those of an earlier call.
    pub(crate) fn trust(&self, pem: &str) -> Result<(), Error> {
        let certificates: String = certificates(pem).concat();
        if !certificates.is_empty() {
            let mut defaults = self.defaults();
            defaults.set("NODE_EXTRA_CA_CERTS", EXTRA_CERTIFICATES);
            defaults.set("SSL_CERT_FILE", ALL_CERTIFICATES);
            defaults.set("REQUESTS_CA_BUNDLE", ALL_CERTIFICATES);
        }
        let mut trusted = self.parts.trusted.lock();
        if trusted.as_ref() != Some(&certificates) {
            self.parts.control.send(&ToGuest::Trust(certificates.clone()))?;
            *trusted = Some(certificates);
        }
        Ok(())
    }
}

/// The authorities that were added to this host's trust store, or that variables such as
/// `SSL_CERT_FILE` add to it, as PEM for [`Builder::trust`](crate::Builder::trust). A company's
/// proxy or mirror needs them.
pub fn host_certificates() -> String {
    let mut found = BTreeSet::from_iter(sys::added_certificates());
    let named: BTreeSet<_> = named_files().map(|(_, file)| file).collect();
    if !named.is_empty() {
        // Such a file is often the public list with one more at its end.
        let known = BTreeSet::from_iter(in_file(ALL_CERTIFICATES.as_ref()));
        let all = named.iter().flat_map(|file| in_file(file));
        found.extend(all.filter(|found| !known.contains(found)));
    }
    found.into_iter().collect()
}

/// A sentence for each variable that names a file which [`host_certificates`] cannot use.
#[doc(hidden)]
pub fn host_certificate_problems() -> Vec<String> {
    let problem = |(variable, file): (&str, PathBuf)| {
        let why = match fs::read(&file) {
            Ok(bytes) if String::from_utf8_lossy(&bytes).contains(BEGIN) => return None,
            Ok(_) => "it holds no PEM certificate; `openssl x509 -in FILE` converts one".into(),
            Err(error) => error.to_string(),
        };
        Some(format!("the guest does not get {}, which {variable} names: {why}", file.display()))
    };
    named_files().filter_map(problem).collect()
}

fn named_files() -> impl Iterator<Item = (&'static str, PathBuf)> {
    let set = VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    set.filter(|(_, file)| !file.is_empty() && file != ALL_CERTIFICATES)
        .map(|(name, file)| (name, file.into()))
}

/// Comments in such a file come in any encoding.
pub(crate) fn in_file(path: &Path) -> Vec<String> {
    certificates(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default()))
}

/// Each certificate, and nothing else: a file may hold a private key too.
fn certificates(pem: &str) -> Vec<String> {
    // The parser wants a marker on a line of its own, which indentation or `cat` can spoil.
    let pem = pem.replace(BEGIN, &format!("\n{BEGIN}\n")).replace(END, &format!("\n{END}\n"));
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(|der| to_pem(&der)).collect()
}

pub(crate) fn to_pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|part| BASE64_STANDARD.encode(part)).collect();
    format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_taken_from_a_file() {
        let key = "-----BEGIN PRIVATE KEY-----\nKEYS\n-----END PRIVATE KEY-----\n";
        let pem = format!("# note\r\n{BEGIN}\r\nAAAA\r\n{END}{key}{BEGIN}\ncut off\n{key}{END}");
        assert_eq!(certificates(&pem), [format!("{BEGIN}\nAAAA\n{END}\n")]);
    }

    #[test]
    fn a_mark_a_latin_1_comment_and_joined_files_lose_no_certificate() {
        let text = format!("\u{feff}{BEGIN}\nAAAA\n{END}  {BEGIN}\n  BBBB\n  {END}\n");
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [text.as_bytes(), b"# Autorit\xe9\n"].concat()).unwrap();
        let expected = ["AAAA", "BBBB"].map(|body| format!("{BEGIN}\n{body}\n{END}\n"));
        assert_eq!(in_file(file.path()), expected);
    }
}
