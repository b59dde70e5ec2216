//! Which `runner` block a name means: a stored one, or else the sandbox's, or else ours.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;

use clawk_api::{Code, Error, Runner};
use clawk_config::{RunnerBlock, suggest};

use crate::store::{Home, NamedStore, Record, Sandbox};

/// In the order of [`Runner::BUILT_IN`].
const FILES: [&str; 6] = [
    include_str!("runners/claude.mod"),
    include_str!("runners/codex.mod"),
    include_str!("runners/opencode.mod"),
    include_str!("runners/pi.mod"),
    include_str!("runners/gemini.mod"),
    include_str!("runners/copilot.mod"),
];

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Definition {
    pub name: Runner,
    pub block: RunnerBlock,
}

/// A boot asks for each several times, so each is parsed once.
pub(super) fn built_in(name: &str) -> Option<&'static RunnerBlock> {
    static PARSED: [OnceLock<Option<RunnerBlock>>; FILES.len()] =
        [const { OnceLock::new() }; FILES.len()];
    let index = Runner::BUILT_IN.iter().position(|own| *own == name)?;
    let parse = || clawk_config::parse(Path::new(name), FILES[index]).ok()?.0.runners.remove(name);
    PARSED[index].get_or_init(parse).as_ref()
}

impl Definition {
    pub(super) fn new(name: Runner, mut block: RunnerBlock) -> Self {
        // Another block for one of our packages need not say again how that is unpacked.
        if block.unpack.is_none() && block.npm.is_some() {
            let mut ours = Runner::BUILT_IN.into_iter().filter_map(built_in);
            block.unpack = ours.find(|it| it.npm == block.npm).and_then(|it| it.unpack.clone());
        }
        Self { name, block }
    }

    /// Whether `path`, which is in the guest's home, lies in one of its state folders.
    pub(super) fn keeps(&self, path: &Path) -> bool {
        self.block.state.iter().any(|folder| path.starts_with(folder))
    }
}

impl Sandbox {
    /// The hosts that `runner` does without, so that nobody needs to hear of their refusal.
    pub(crate) fn quiet_hosts(&self, runner: Option<&str>) -> Vec<String> {
        let find =
            |name: &str| self.home().runner(&name.parse().ok()?, self.record().ok().as_ref()).ok();
        runner.and_then(find).map(|it| it.block.quiet).unwrap_or_default()
    }
}

impl Home {
    pub(crate) fn runner(
        &self,
        name: &Runner,
        record: Option<&Record>,
    ) -> Result<Definition, Error> {
        let block = RunnerBlock::get(self, name.name())?
            .or_else(|| record?.runners.get(name.name()).cloned())
            .or_else(|| built_in(name.name()).cloned());
        let Some(block) = block else {
            let names = self.runner_names(record)?;
            let names: Vec<_> = names.iter().map(Runner::name).chain(["shell"]).collect();
            let hint = suggest(name.name(), &names);
            return Err(Error::new(Code::InvalidArgument, format!("{:?} is not a runner", name.name()))
                .hint(format!("{hint}\nFor a command, write `clawk run -- {name}`. A `runner` block adds an agent.")));
        };
        Ok(Definition::new(name.clone(), block))
    }

    pub(crate) fn runners(&self, record: Option<&Record>) -> Result<Vec<Definition>, Error> {
        self.runner_names(record)?.iter().map(|name| self.runner(name, record)).collect()
    }

    fn runner_names(&self, record: Option<&Record>) -> Result<BTreeSet<Runner>, Error> {
        let stored = RunnerBlock::all(self)?.into_keys();
        let own = record.into_iter().flat_map(|record| record.runners.keys().cloned());
        let names = Runner::BUILT_IN.map(String::from).into_iter().chain(stored).chain(own);
        Ok(names.filter_map(|name| name.try_into().ok()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_parses_and_writes_only_into_its_own_state() {
        for (name, text) in Runner::BUILT_IN.into_iter().zip(FILES) {
            let (mut blocks, warnings) = clawk_config::parse(Path::new(name), text).unwrap();
            assert_eq!(warnings, [""; 0]);
            let runner =
                Definition::new(name.parse().unwrap(), blocks.runners.remove(name).unwrap());
            let RunnerBlock { set, carry, login, .. } = &runner.block;
            let files = set.iter().map(|it| &it.file).chain(carry.iter().map(|it| &it.guest));
            for file in files.chain(login.iter().map(|it| &it.file)) {
                assert!(runner.keeps(file), "{name}: {file:?}");
            }
        }
    }
}
