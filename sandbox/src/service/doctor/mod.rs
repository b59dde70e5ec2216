//! Checking that this host can run sandboxes.

mod deep;
mod sandbox;

use std::fmt::Display;
use std::path::Path;

use clawk_api::{Check, CheckCounts, CheckStatus, Diagnosis, DoctorOptions, Error, StartOptions};
use clawk_message::sanitize_lines;
use clawk_vmm::Vm;
use rustix::fs::{Access, access};

use super::boot_inputs::unusable_variables;
use super::settings::provider_of;
use crate::policy::Registries;
use crate::store::Home;

fn check(name: &str, status: CheckStatus, detail: impl Display) -> Check {
    Check { name: name.into(), status, detail: sanitize_lines(detail) }
}

fn is_healthy(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status != CheckStatus::Fail)
}

impl Home {
    pub(super) fn doctor(
        &self,
        options: &StartOptions,
        extra: &DoctorOptions,
    ) -> Result<Diagnosis, Error> {
        let sandbox = extra.sandbox.as_ref().map(|name| self.require(Some(name))).transpose()?;
        let (cache, fix) = (&self.cache, extra.fix || extra.deep);
        let provider = provider_of(options)?.unwrap_or_default();
        let selected = match provider.select(cache).map(|it| (it.provider, it.fallback)) {
            Ok((provider, None)) => check("provider", CheckStatus::Ok, provider),
            Ok((_, Some(reason))) => check(
                "provider",
                CheckStatus::Warn,
                format_args!("qemu, which is slow and a weaker boundary: {reason}"),
            ),
            Err(error) => check("provider", CheckStatus::Fail, error),
        };
        let mut checks = vec![
            selected,
            folder("home", self.path(), "CLAWK_HOME"),
            folder("cache", cache.path(), "CLAWK_CACHE"),
        ];
        let problems = unusable_variables(self.caller()).into_iter();
        checks.extend(problems.map(|problem| check("variable", CheckStatus::Warn, problem)));
        let kernel = self.kernel_of(options)?.unwrap_or_default();
        let found =
            if fix { cache.kernel(&kernel).map(Some) } else { Ok(cache.cached_kernel(&kernel)) };
        let ready_kernel = found.as_ref().ok().cloned().flatten();
        checks.push(fetched("kernel", found, |kernel| match kernel.name() {
            "stock" => format!(
                "stock {}; `clawk kernel build` makes one that boots faster",
                kernel.release()
            ),
            name => format!("{name} {}", kernel.release()),
        }));
        let image = self.image_of(options)?.unwrap_or_default();
        let found =
            if fix { cache.image(&image).map(Some) } else { Ok(cache.cached_image(&image)) };
        let ready_image = found.as_ref().ok().cloned().flatten();
        checks
            .push(fetched("image", found, |_| options.image.clone().unwrap_or(image.to_string())));

        if extra.deep {
            checks.splice(..0, deep::describe_host(self, provider));
            let parts = ready_image.zip(ready_kernel);
            if let Some((image, kernel)) = parts.filter(|_| is_healthy(&checks)) {
                checks.extend(deep::try_guests(cache, &|| {
                    let builder = Vm::builder().cache(cache.clone()).provider(provider);
                    builder.prepared_image(image.clone()).prepared_kernel(kernel.clone())
                }));
            }
        }
        if extra.fix && is_healthy(&checks) {
            checks.push(match Registries::discover(self, provider, false) {
                Ok(found) if found.is_incomplete() => check(
                    "packages",
                    CheckStatus::Warn,
                    "some registry could not be reached; `clawk policy refresh default` tries again",
                ),
                Ok(_) => check("packages", CheckStatus::Ok, "`clawk policy show default` lists their registries"),
                Err(error) => check("packages", CheckStatus::Fail, error),
            });
        }
        checks.extend(sandbox.iter().flat_map(|sandbox| sandbox.examine()));
        let count = |status| checks.iter().filter(|check| check.status == status).count();
        let [ok, warn, fail] = [CheckStatus::Ok, CheckStatus::Warn, CheckStatus::Fail].map(count);
        let summary = CheckCounts { ok, warn, fail };
        Ok(Diagnosis { ok: fail == 0, checks, summary, sandbox: extra.sandbox.clone() })
    }
}

fn folder(name: &str, path: &Path, variable: &str) -> Check {
    let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    if nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok() {
        return check(name, CheckStatus::Ok, path.display());
    }
    // A cache that someone else has filled still serves.
    let status =
        if name == "cache" && path.is_dir() { CheckStatus::Warn } else { CheckStatus::Fail };
    check(
        name,
        status,
        format_args!("cannot write to {}; set {variable} to another folder", path.display()),
    )
}

fn fetched<T>(
    name: &str,
    found: Result<Option<T>, impl Display>,
    describe: impl FnOnce(T) -> String,
) -> Check {
    match found {
        Ok(Some(item)) => check(name, CheckStatus::Ok, describe(item)),
        Ok(None) => check(
            name,
            CheckStatus::Warn,
            "not fetched yet; the first run does that, or `clawk doctor --fix`",
        ),
        Err(error) => check(name, CheckStatus::Fail, error),
    }
}
