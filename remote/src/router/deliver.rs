//! Giving a new sandbox its files.

use std::path::Path;

use clawk_api::{Call, Code, Error, Result};
use clawk_sandbox::transfer::{Capabilities, Draft, MissingParts, Owned, Part};

use super::far::RemoteSandbox;
use crate::protocol::Transfer;

/// A smaller workspace is sent sooner than another pod could be asked for it.
const WORTH_SEEDING: u64 = 8 << 20;

fn size_of(folder: &Path, enough: u64) -> u64 {
    let mut total = 0;
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop().filter(|_| total < enough) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(found) if found.is_dir() => pending.push(entry.path()),
                found => total += found.map_or(0, |it| it.len()),
            }
        }
    }
    total
}

impl RemoteSandbox {
    /// Leaves it whole there, and dormant.
    pub(super) fn deliver(&self, call: &Call, draft: &Draft, owned: &Owned) -> Result<()> {
        let settings = owned.settings()?;
        if let Some(cluster) = self.site.cluster() {
            cluster.reserve(&owned.describe(true)?, &settings.stamp(), None)?;
        }
        let trees = settings.trees();
        let capabilities: Capabilities =
            self.transfer(call, Transfer::Capabilities(settings.into()))?;
        match self.provide_base(call, draft, owned, &capabilities, false) {
            // It may need a login that only this machine has.
            Err(error @ Error { code: Code::DownloadFailed, .. })
                if capabilities.architecture == std::env::consts::ARCH =>
            {
                call.notice(format_args!(
                    "{error}\nIt is fetched here instead, and sent to {}.",
                    self.site.name
                ));
                self.provide_base(call, draft, owned, &capabilities, true)?;
            }
            outcome => outcome?,
        }
        for part in (0..trees).map(Part::Workspace) {
            let folder = owned.part(part)?;
            if self.site.cluster().is_some()
                && size_of(&folder.root, WORTH_SEEDING) >= WORTH_SEEDING
            {
                self.seed(call, owned, part);
            }
            self.push(call, part, &folder)?;
        }
        self.transfer(call, Transfer::Seal)
    }

    /// Gives it its kernel and its image.
    fn provide_base(
        &self,
        call: &Call,
        draft: &Draft,
        owned: &Owned,
        capabilities: &Capabilities,
        sends_image: bool,
    ) -> Result<()> {
        let (sources, settings) = draft.choose_sources(owned, capabilities, sends_image)?;
        let mut lacking: MissingParts = self.transfer(call, Transfer::Arrive(settings.into()))?;
        lacking.kernel &= sources.kernel.is_none();
        lacking.image &= sources.image.is_none();
        lacking.parts().try_for_each(|part| self.push(call, part, &owned.part(part)?))?;
        owned.pin_fetched(&sources, self.transfer(call, Transfer::FetchBase(sources.clone()))?)
    }

    /// Each volume starts empty, so it takes what it can from another sandbox of this workspace.
    /// If that fails, more is sent from here.
    fn seed(&self, call: &Call, owned: &Owned, part: Part) {
        let workspace = |it: &Owned| it.describe(true).ok().map(|it| it.workspace);
        let own = workspace(owned);
        let mut others = self.router.all_far(call).unwrap_or_default();
        others.retain(|it| {
            it.site.name == self.site.name && it.owned.as_ref().and_then(workspace) == own
        });
        let has_pod = |far: &&RemoteSandbox| {
            far.site.cluster().is_some_and(|it| matches!(it.link(&far.name), Ok(Some(_))))
        };
        if let Some(other) = others.iter().find(has_pod).or(others.first()) {
            let _ = other.pass_directly(call, self, part, true);
        }
    }
}
