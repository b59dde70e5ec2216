//! Hypervisor.framework, with no fallback.

use std::path::PathBuf;

use clawk_hvf_backend::Hvf;
use clawk_image::Cache;
use clawk_machine::{Backend, Config};
use security_framework::trust_settings::{Domain, TrustSettings, TrustSettingsForCertificate};

use crate::{Error, Provider};

pub(crate) const NATIVE: Provider = Provider::Hvf;

/// Apple does not say what a guest's write to a copy-on-write view of a file does.
pub(crate) const RUNS_ON_MAPPED_FILES: bool = false;

/// The files that a running VM reads, beside its own.
pub(crate) const READ_WHILE_RUNNING: [&str; 0] = [];

pub(crate) fn start(_: Provider, config: Config) -> Result<Box<dyn Backend>, Error> {
    Ok(Box::new(Hvf::start(config)?))
}

/// QEMU gets its devices by vhost-user, which needs Linux.
pub(crate) fn find_qemu() -> Result<PathBuf, Error> {
    Err(Error::Provider(match clawk_hvf_backend::probe() {
        Ok(()) => "the qemu provider does not run on macOS; use auto".into(),
        Err(error) => error.to_string(),
    }))
}

/// Says why the framework cannot be used, and what to do about it.
pub(crate) fn check_native(_: &Cache) -> Result<(), String> {
    clawk_hvf_backend::probe().map_err(|error| error.to_string())
}

/// There is no QEMU.
pub(crate) fn qemu_fingerprint() -> String {
    String::new()
}

/// Something that differs for hosts that cannot run each other's templates. Apple does not say
/// what a saved vCPU outlasts, so it differs for each boot.
pub(crate) fn host_fingerprint() -> String {
    let mut text = [0u8; 64];
    let mut len = 64;
    let name = c"kern.bootsessionuuid".as_ptr();
    let output = text.as_mut_ptr().cast();
    // SAFETY: at most `len` bytes are written.
    unsafe { libc::sysctlbyname(name, output, &raw mut len, std::ptr::null_mut(), 0) };
    String::from_utf8_lossy(&text).trim_end_matches('\0').into()
}

/// The authorities that the user or an administrator trusts for TLS in a keychain, as PEM.
pub(crate) fn added_certificates() -> Vec<String> {
    use TrustSettingsForCertificate::{TrustAsRoot, TrustRoot};
    let mut seen = Vec::new();
    let mut pem = Vec::new();
    // The user's word on a certificate comes first.
    for settings in [Domain::User, Domain::Admin].map(TrustSettings::new) {
        for certificate in settings.iter().into_iter().flatten() {
            let der = certificate.to_der();
            let trust = settings.tls_trust_settings_for_certificate(&certificate);
            // Empty settings mean that it is always trusted.
            if !seen.contains(&der) && matches!(trust, Ok(None | Some(TrustRoot | TrustAsRoot))) {
                pem.push(crate::trust::to_pem(&der));
            }
            seen.push(der);
        }
    }
    pem
}
