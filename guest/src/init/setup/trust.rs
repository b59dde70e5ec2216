//! The certificate authorities that the guest trusts beside its image's.

use std::fs;
use std::io;
use std::path::Path;

use clawk_guest::{ALL_CERTIFICATES, EXTRA_CERTIFICATES};
use clawk_message::Context;

use super::files;

/// Where Red Hat, Alpine and SUSE keep their bundles.
const OTHER_BUNDLES: [&str; 3] =
    ["/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem"];

/// `update-ca-certificates` finds the extra file too, so they outlast a rebuild of the bundle.
pub fn install(certificates: &str) -> io::Result<()> {
    let old = files::read(EXTRA_CERTIFICATES);
    if old == certificates {
        return Ok(());
    }
    let others = OTHER_BUNDLES.iter().filter_map(|path| fs::canonicalize(path).ok());
    let mut bundles: Vec<String> = others.map(|path| path.display().to_string()).collect();
    for path in
        [ALL_CERTIFICATES, EXTRA_CERTIFICATES].iter().filter_map(|path| Path::new(path).parent())
    {
        fs::create_dir_all(path).context(format_args!("create {}", path.display()))?;
    }
    if let Some(other) = bundles.first().filter(|_| !Path::new(ALL_CERTIFICATES).exists()) {
        fs::copy(other, ALL_CERTIFICATES).context("copy the image's certificates")?;
    }
    let own = fs::canonicalize(ALL_CERTIFICATES).unwrap_or(ALL_CERTIFICATES.into());
    bundles.push(own.display().to_string());
    bundles.sort();
    bundles.dedup();
    for bundle in bundles {
        // A bundle is long, and the first command waits for this.
        if old.is_empty() {
            files::append(&bundle, &format!("\n{certificates}"))?;
        } else {
            files::edit(&bundle, 0o644, |text| {
                format!("{}\n{certificates}", text.replace(&old, "").trim_end())
            })?;
        }
    }
    super::java::replace(&old, certificates).context("update Java's certificates")?;
    files::edit(EXTRA_CERTIFICATES, 0o644, |_| certificates.into())
}
