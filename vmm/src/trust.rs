//! Certificate authorities that the guest trusts beside its image's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use clawk_guest::protocol::ToGuest;
use clawk_guest::{ALL_CERTIFICATES, EXTRA_CERTIFICATES};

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
        let certificates: String = certificates(pem).collect();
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
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let mut found = BTreeSet::from_iter(certificates(&sys::added_certificates()));
    let named = VARIABLES.into_iter().filter_map(env::var_os).map(PathBuf::from);
    let named: BTreeSet<_> = named.filter(|path| path != Path::new(ALL_CERTIFICATES)).collect();
    if !named.is_empty() {
        // Such a file is often the public list with one more at its end.
        let known: BTreeSet<_> = certificates(&read(ALL_CERTIFICATES.as_ref())).collect();
        for file in named {
            found.extend(certificates(&read(&file)).filter(|found| !known.contains(found)));
        }
    }
    found.into_iter().collect()
}

/// Each certificate, and nothing else: a file may hold a private key too.
fn certificates(pem: &str) -> impl Iterator<Item = String> {
    let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    bodies.filter(|body| !body.contains('-')).map(to_pem)
}

/// Makes PEM of a certificate's lines of base64.
pub(crate) fn to_pem(body: &str) -> String {
    let lines: Vec<_> = body.split_whitespace().collect();
    format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_taken_from_a_file() {
        let key = "-----BEGIN PRIVATE KEY-----\nKEY\n-----END PRIVATE KEY-----\n";
        let pem = format!("# note\r\n{BEGIN}\r\nAAAA\r\n{END}{key}{BEGIN}\ncut off\n{key}{END}");
        assert_eq!(certificates(&pem).collect::<String>(), format!("{BEGIN}\nAAAA\n{END}\n"));
    }
}
