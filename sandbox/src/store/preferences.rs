//! What the user has chosen once, for every sandbox.

use clawk_api::{Error, Preferences};
use clawk_config::RunnerBlock;

use crate::store::{Home, NamedStore, Stored};

impl Stored for Preferences {
    const FILE: &str = "preferences.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl Stored for RunnerBlock {
    const FILE: &str = "runner.json";
    const VERSION: u32 = 1;

    fn is_precious(&self) -> bool {
        true
    }
}

impl NamedStore for RunnerBlock {
    const FOLDER: &str = "runner-blocks";
}

impl Home {
    /// `None` until the user has been through `clawk setup`.
    pub(crate) fn chosen_preferences(&self) -> Result<Option<Preferences>, Error> {
        Preferences::load(self.path()).map_err(|error| error.hint("run `clawk setup` again"))
    }

    pub(crate) fn preferences(&self) -> Result<Preferences, Error> {
        self.chosen_preferences().map(Option::unwrap_or_default)
    }
}
