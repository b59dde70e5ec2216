//! An image in the making, and the cache of its steps.
//!
//! A step's key is a hash of the base, of each step before it with the layer that it gave, and of
//! the step itself. Each stage has a VM of its own, in which nothing else has run. So a hostile
//! build can only write under keys that name its own hostile steps, and poisons no other.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::PathBuf;

use clawk_api::{Answer, Code, Error, Question};
use clawk_guest::tool::{Step, StepMount, Tool};
use clawk_image::stack::{self, Settings, Stack};
use clawk_message::{Context, sanitize};
use clawk_vmm::{Image, Policy, Rule};
use sha2::{Digest, Sha256};

use super::Site;
use super::copy::LayerWriter;
use super::files::invalid;
use super::machine::{Machine, Outcome};
use crate::digest;
use crate::error::vm_error;

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The overlay filesystem stacks 500.
const MAX_LAYERS: usize = 400;

pub(crate) struct Stage<'a> {
    pub(super) site: Site<'a>,
    /// What it started from, unless that is nothing.
    pub(super) base: Option<Image>,
    pub(super) stack: Stack,
    pub(crate) settings: Settings,
    /// The files of its layers.
    layers: Vec<PathBuf>,
    key: String,
    /// Booted for the first command that is not cached.
    machine: Option<Machine>,
    /// The hosts that the user has allowed for it.
    allowed: Vec<Rule>,
}

/// A command that makes a layer.
#[derive(Default)]
pub(super) struct Command {
    pub words: Vec<String>,
    /// Beside the image's, which win.
    pub env: Vec<(String, String)>,
    /// In place of the image's.
    pub user: Option<String>,
    pub mounts: Vec<Mount>,
    pub network: Network,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Network {
    #[default]
    Policy,
    None,
    /// The command and the image are our own, so what they ask for is allowed.
    Trusted,
}

pub(super) struct Mount {
    pub target: String,
    pub source: MountSource,
}

pub(super) enum MountSource {
    Empty,
    /// A folder of this name, which the stage's later commands get too.
    Cache(String),
    /// A layer's entry `top`, and that layer's digest.
    Layer(File, String),
}

impl<'a> Stage<'a> {
    pub(crate) fn new(site: Site<'a>, base: Option<Image>) -> Result<Self, Error> {
        let cache = &site.home.cache;
        let stack = match &base {
            Some(image) => Stack::of(cache, image).map_err(vm_error)?,
            None => Stack::empty(cache),
        };
        let mut settings = base.as_ref().map(stack::settings_of).unwrap_or_default();
        if !settings.env.iter().any(|entry| entry.starts_with("PATH=")) {
            settings.env.push(PATH.into());
        }
        let key = stack.digest();
        Ok(Self {
            site,
            base,
            stack,
            settings,
            layers: Vec::new(),
            key,
            machine: None,
            allowed: Vec::new(),
        })
    }

    /// A stage that starts where this one is now.
    pub(super) fn branch(&self) -> Self {
        Self {
            site: self.site,
            base: self.base.clone(),
            stack: self.stack.clone(),
            settings: self.settings.clone(),
            layers: self.layers.clone(),
            key: self.key.clone(),
            machine: None,
            allowed: self.allowed.clone(),
        }
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let value = |entry: &String| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into());
        self.settings.env.iter().rev().find_map(value)
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: &str) {
        self.settings.env.retain(|entry| entry.split('=').next() != Some(name));
        self.settings.env.push(format!("{name}={value}"));
    }

    /// The file for the layer of the next step, which `description` tells from all others.
    fn place_of(&self, description: &str) -> PathBuf {
        let key = Sha256::digest(format!("clawk step 1 {} {description}", self.key));
        stack::layer_folder(&self.site.home.cache).join(digest::hex(&key[..24]))
    }

    pub(super) fn draft(&self) -> Result<tempfile::NamedTempFile, Error> {
        let folder = stack::layer_folder(&self.site.home.cache);
        let draft =
            fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(&folder));
        Ok(draft.context(format_args!("write to {}", folder.display()))?)
    }

    /// A layer that cannot be read is removed, so that the next build makes it again.
    fn push(&mut self, layer: PathBuf) -> Result<(), Error> {
        if self.layers.len() == MAX_LAYERS {
            return Err(invalid(format_args!("an image can have at most {MAX_LAYERS} steps")));
        }
        let file = File::open(&layer).context("open a cached step")?;
        let digest =
            self.stack.push(file).map_err(vm_error).inspect_err(|_| _ = fs::remove_file(&layer))?;
        self.key =
            digest::short(format!("{} {digest}", layer.file_name().unwrap_or_default().display()));
        self.layers.push(layer);
        Ok(())
    }

    /// Adds a layer that `fill` writes.
    pub(super) fn write(
        &mut self,
        fill: impl FnOnce(&mut LayerWriter<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let draft = self.draft()?;
        let place = {
            let below = self.stack.view().map_err(vm_error)?;
            let mut writer = LayerWriter::new(draft.as_file(), &below);
            fill(&mut writer)?;
            self.place_of(&writer.finish()?)
        };
        // The one that is there has the times that later steps were cached with.
        if !place.exists() {
            keep(draft, &place)?;
        }
        self.push(place)
    }

    /// A layer that is no part of the stage, in which `fill` writes the entry `top`.
    pub(super) fn mountable(
        &self,
        fill: impl FnOnce(&mut LayerWriter<'_>, &[String]) -> Result<(), Error>,
    ) -> Result<MountSource, Error> {
        let file = self.draft()?.into_file();
        let empty = Stack::empty(&self.site.home.cache);
        let below = empty.view().map_err(vm_error)?;
        let mut writer = LayerWriter::new(&file, &below);
        fill(&mut writer, &["top".into()])?;
        let digest = writer.finish()?;
        Ok(MountSource::Layer(file, digest))
    }

    /// Adds the layer of `command`, which is run unless the cache has that. `title` names it.
    pub(super) fn run(&mut self, title: &str, command: &Command) -> Result<(), Error> {
        let mut step = self.describe(command);
        let description = serde_json::json!([step, format!("{:?}", command.network)]);
        let place = self.place_of(&description.to_string());
        if place.exists() && !self.site.ignores_cache {
            self.site.home.notice(format_args!("{title} (cached)"));
            return self.push(place);
        }
        loop {
            let policy = match command.network {
                Network::None => Policy::new([]),
                _ => (self.site.policy)(self.base.as_ref(), &self.allowed)?,
            };
            let cache = &self.site.home.cache;
            let outcome = clawk_image::report(cache, title, || {
                self.attempt(&mut step, command, policy, &place)
            })?;
            if outcome.status.success() {
                return self.push(place);
            }
            // Its layers are no longer those of the stage.
            self.machine = None;
            if command.network == Network::None || !self.offer(&outcome.refused) {
                return Err(failure(title, &outcome, command.network));
            }
        }
    }

    fn describe(&self, command: &Command) -> Step {
        let layer = u32::try_from(self.layers.len() + 1).unwrap_or(u32::MAX);
        let own = self.settings.env.iter().filter_map(|entry| entry.split_once('='));
        let own = own.map(|(name, value)| (name.into(), value.into()));
        let mount = |(index, mount): (usize, &Mount)| StepMount {
            target: mount.target.clone(),
            source: match &mount.source {
                MountSource::Empty => format!("/.mounts/{layer}-{index}"),
                MountSource::Cache(name) => format!("/.mounts/{}", digest::short(name)),
                MountSource::Layer(_, digest) => format!("/.mounts/{layer}-{index}-{digest}/top"),
            },
        };
        Step {
            layer,
            words: command.words.clone(),
            env: command.env.iter().cloned().chain(own).collect(),
            user: command.user.clone().unwrap_or(self.settings.user.clone()),
            directory: format!("/{}", self.settings.directory.trim_start_matches('/')),
            mounts: command.mounts.iter().enumerate().map(mount).collect(),
        }
    }

    fn attempt(
        &mut self,
        step: &mut Step,
        command: &Command,
        policy: Policy,
        place: &std::path::Path,
    ) -> Result<Outcome, Error> {
        let draft = self.draft()?;
        let machine = match &mut self.machine {
            Some(machine) => machine,
            none => {
                let empty = || {
                    Stack::empty(&self.site.home.cache).save(
                        &Settings::default(),
                        "scratch",
                        "scratch",
                    )
                };
                let base = self.base.clone().map_or_else(empty, Ok).map_err(vm_error)?;
                none.insert(Machine::boot(self.site, &base)?)
            }
        };
        for (number, layer) in (1..).zip(&self.layers).skip(machine.layers) {
            let layer = File::open(layer).context("open a cached step")?;
            machine.transfer(&Tool::AddLayer(number), layer, None)?;
        }
        machine.layers = self.layers.len() + 1;
        for (mount, sent) in command.mounts.iter().zip(&step.mounts) {
            if let MountSource::Layer(file, _) = &mount.source {
                let mut file = file;
                file.rewind().context("read a layer")?;
                machine.transfer(
                    &Tool::AddFolder(sent.source.trim_end_matches("/top").into()),
                    file,
                    None,
                )?;
            }
        }
        machine.set_policy(policy);
        let env = machine.variables.iter().chain(&step.env).cloned().collect();
        let run = || machine.run(&Tool::RunStep(Step { env, ..step.clone() }), io::empty(), None);
        let outcome =
            if command.network == Network::Trusted { machine.trusting(run) } else { run() }?;
        if outcome.status.success() {
            machine.transfer(&Tool::PackLayer(step.layer), io::empty(), Some(draft.as_file()))?;
            keep(draft, place)?;
        }
        Ok(outcome)
    }

    /// Asks a user at a terminal whether the build may reach these hosts. `--yes` does not answer
    /// this, since a step may hold the repository's files and pick any host.
    fn offer(&mut self, refused: &[String]) -> bool {
        let home = self.site.home;
        let rules = refused.iter().filter_map(|host| host.parse().ok());
        let rules: Vec<Rule> = rules.filter(|rule| !self.allowed.contains(rule)).collect();
        if rules.is_empty() || home.caller().approves {
            return false;
        }
        let question = format!(
            "The step failed, and was refused {}. Allow that for this build, and try again?",
            refused.join(", ")
        );
        self.allowed.extend(rules);
        home.call.ask(Question::Confirm(question)) == Some(Answer::Yes)
    }

    /// Stops its VM, which the stages that read its files do not need.
    pub(super) fn rest(&mut self) {
        self.machine = None;
    }

    /// Makes it an image, which is found again by `key` and listed as `name`.
    pub(crate) fn finish(mut self, key: &str, name: &str) -> Result<Image, Error> {
        self.rest();
        match self.base {
            Some(base) if self.layers.is_empty() && stack::settings_of(&base) == self.settings => {
                Ok(base)
            }
            _ => self.stack.save(&self.settings, key, name).map_err(vm_error),
        }
    }
}

/// A layer is whole before it has a name, and others who share the cache can read it.
fn keep(draft: tempfile::NamedTempFile, place: &std::path::Path) -> Result<(), Error> {
    let file = draft.as_file();
    let sealed = file
        .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o444))
        .and_then(|()| file.sync_all());
    Ok(sealed.and_then(|()| Ok(draft.persist(place).map(drop)?)).context("store a step")?)
}

fn failure(title: &str, outcome: &Outcome, network: Network) -> Error {
    let Outcome { status, tail, refused } = outcome;
    let mut message = format!("this step failed ({status}): {}", sanitize(title));
    if !tail.is_empty() {
        message += &format!("\n  {tail}");
    }
    let error = Error::new(Code::CommandFailed, message);
    if refused.is_empty() || network == Network::None {
        return error;
    }
    error.hint(format!(
        "It was refused {0}. To allow that, add `--allow {1}`, or run `clawk network allow --always {0}`.",
        refused.join(" "),
        refused.join(" --allow ")
    ))
}
