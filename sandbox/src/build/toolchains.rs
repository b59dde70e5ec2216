//! What `tools` and `packages` add to an image. `toolchains.sh` does the work.

use clawk_api::Error;
use clawk_config::Tool;
use clawk_vmm::Image;

use super::Site;
use super::stage::{Command, Mount, MountSource, Network, Stage};
use crate::store::{GUEST_HOME, Toolchains};

const SCRIPT: &str = include_str!("toolchains.sh");

impl Toolchains {
    pub(crate) fn is_empty(&self) -> bool {
        self.tools.is_empty() && self.packages.is_empty()
    }

    /// The tools, and then the packages.
    pub(crate) fn names(&self) -> Vec<String> {
        self.tools.iter().map(Tool::to_string).chain(self.packages.iter().cloned()).collect()
    }

    /// Those that `other` lacks.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.tools.retain(|tool| !other.tools.contains(tool));
        rest.packages.retain(|package| !other.packages.contains(package));
        rest
    }

    /// The commands that install them as root, each with a title. Each tool is a step of its own, so
    /// that a longer list still finds the first ones cached.
    pub(crate) fn steps(&self) -> Vec<(String, Vec<String>)> {
        let step = |what: &str, args: Vec<String>| {
            let start = ["/bin/sh", "-c", SCRIPT, "clawk"].map(String::from);
            (format!("Installing {what}"), start.into_iter().chain(args).collect())
        };
        let mut tools = self.tools.clone();
        tools.sort_by_key(Tool::rank);
        let mut steps = Vec::new();
        for tool in tools {
            steps.push(step(
                &tool.to_string(),
                vec![tool.name.clone(), tool.version.unwrap_or_default()],
            ));
        }
        if !self.packages.is_empty() {
            let args = ["packages".into()].into_iter().chain(self.packages.clone());
            steps.push(step(&self.packages.join(" "), args.collect()));
        }
        steps
    }

    /// `base` with these on top, from the cache if it is there. A list of images shows it as `name`.
    /// If the base `is_ours`, the steps may reach whatever they ask for.
    pub(crate) fn install(
        &self,
        site: Site<'_>,
        base: Image,
        is_ours: bool,
        name: &str,
    ) -> Result<Image, Error> {
        let cache = &site.home.cache;
        let steps = self.steps();
        let key = serde_json::json!([base.id(), steps]).to_string();
        if let Some(image) = clawk_image::stack::find_built(cache, &key) {
            return Ok(image);
        }
        let mut stage = Stage::new(site, Some(base))?;
        for (title, words) in steps {
            let cached = |folder: &str| Mount {
                target: folder.into(),
                source: MountSource::Cache(folder.into()),
            };
            let command = Command {
                words,
                user: Some("root".into()),
                mounts: ["/var/lib/apt/lists", "/var/cache/apt", "/tmp"].map(cached).into(),
                network: if is_ours { Network::Trusted } else { Network::Policy },
                ..Command::default()
            };
            stage.run(&title, &command)?;
        }
        for (tool, folder) in [("go", "go/bin"), ("rust", ".cargo/bin"), ("bun", ".bun/bin")] {
            if self.tools.iter().any(|it| it.name == tool) {
                let path = stage.variable("PATH").unwrap_or_default();
                stage.set_variable("PATH", &format!("{path}:{GUEST_HOME}/{folder}"));
            }
        }
        stage.finish(&key, name)
    }
}
