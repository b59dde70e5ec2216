//! `clawk doctor`.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use clawk_sandbox::{Error, Registries};
use clawk_vmm::internal::Upkeep;
use rustix::fs::{Access, access};
use serde_json::json;

use crate::args::Format;
use crate::host::Host;
use crate::output;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ok,
    /// Sandboxes will run, but something could be better.
    Warn,
    Fail,
}

impl Verdict {
    fn as_str(self) -> &'static str {
        match self {
            Verdict::Ok => "ok",
            Verdict::Warn => "warn",
            Verdict::Fail => "fail",
        }
    }
}

struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
}

fn check(name: &'static str, verdict: Verdict, detail: impl Display) -> Check {
    Check { name, verdict, detail: detail.to_string() }
}

/// Fails if a sandbox could not be started.
pub fn doctor(host: &Host, fix: bool, format: Format) -> Result<ExitCode, Error> {
    let mut checks = vec![
        provider(host),
        folder("home", host.home.path(), "CLAWK_HOME"),
        folder("cache", host.cache.path(), "CLAWK_CACHE"),
    ];
    let missing = Upkeep(&host.cache).missing_programs();
    checks.extend(missing.iter().map(|error| check("programs", Verdict::Fail, error)));

    let (cache, fetch) = (&host.cache, fix && missing.is_empty());
    let (kernel, image) = (
        host.globals.kernel.clone().unwrap_or_default(),
        host.globals.image.clone().unwrap_or_default(),
    );
    let found =
        if fetch { cache.kernel(&kernel).map(Some) } else { Ok(cache.cached_kernel(&kernel)) };
    checks.push(fetched("kernel", found, |kernel| match kernel.name() {
        "stock" => {
            format!("stock {}; `clawk kernel build` makes one that boots faster", kernel.release())
        }
        name => format!("{name} {}", kernel.release()),
    }));
    let found = if fetch { cache.image(&image).map(Some) } else { Ok(cache.cached_image(&image)) };
    checks.push(fetched("image", found, |_| image.to_string()));

    if fetch && checks.iter().all(|check| check.verdict != Verdict::Fail) {
        let provider = host.globals.provider.unwrap_or_default();
        checks.push(match Registries::discover(&host.home, cache, provider, false) {
            Ok(found) if found.is_incomplete() => check(
                "packages",
                Verdict::Warn,
                "some registry could not be reached; `clawk policy refresh default` tries again",
            ),
            Ok(_) => {
                check("packages", Verdict::Ok, "`clawk policy show default` lists their registries")
            }
            Err(error) => check("packages", Verdict::Fail, error),
        });
    }

    let healthy = checks.iter().all(|check| check.verdict != Verdict::Fail);
    if format.json {
        let entry = |check: &Check| json!({ "name": check.name, "status": check.verdict.as_str(), "detail": check.detail });
        output::json(
            json!({ "ok": healthy, "checks": checks.iter().map(entry).collect::<Vec<_>>() }),
        )?;
    } else {
        checks.iter().try_for_each(|check| {
            output::line(format_args!(
                "{:<5} {:<9} {}",
                check.verdict.as_str(),
                check.name,
                check.detail
            ))
        })?;
    }
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn provider(host: &Host) -> Check {
    match host.globals.provider.unwrap_or_default().select(&host.cache) {
        Ok(selection) => match selection.fallback {
            Some(reason) => check(
                "provider",
                Verdict::Warn,
                format_args!("qemu, which is slow and a weaker boundary: {reason}"),
            ),
            None => check("provider", Verdict::Ok, selection.provider),
        },
        Err(error) => check("provider", Verdict::Fail, error),
    }
}

fn folder(name: &'static str, path: &Path, variable: &str) -> Check {
    let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    if nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok() {
        return check(name, Verdict::Ok, path.display());
    }
    // A cache that someone else has filled still serves.
    let verdict = if name == "cache" && path.is_dir() { Verdict::Warn } else { Verdict::Fail };
    check(
        name,
        verdict,
        format_args!("cannot write to {}; set {variable} to another folder", path.display()),
    )
}

fn fetched<T>(
    name: &'static str,
    found: Result<Option<T>, impl Display>,
    describe: impl FnOnce(T) -> String,
) -> Check {
    match found {
        Ok(Some(item)) => check(name, Verdict::Ok, describe(item)),
        Ok(None) => check(
            name,
            Verdict::Warn,
            "not fetched yet; the first run does that, or `clawk doctor --fix`",
        ),
        Err(error) => check(name, Verdict::Fail, error),
    }
}
