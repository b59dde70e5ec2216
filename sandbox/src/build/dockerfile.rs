//! Carrying out a Dockerfile. As with BuildKit, only the stages that the last one needs are built.

use std::collections::BTreeMap;
use std::path::Path;

use clawk_api::{Code, Error};
use clawk_config::dockerfile::{Dockerfile, Expander, Instruction};
use clawk_image::stack::Kind;
use clawk_message::sanitize;
use clawk_vmm::ImageRef;

use super::files::{Files, invalid};
use super::stage::{Command, Mount, MountSource, Network, Stage};
use super::transfer::{Source, Transfer};
use super::{Context, Site, copy};
use crate::error::vm_error;

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const MAX_TITLE: usize = 70;

#[derive(Clone, Debug, Default)]
pub(crate) struct BuildOptions {
    pub arguments: Vec<(String, String)>,
    /// The stage to build, if not the last.
    pub target: Option<String>,
}

/// The arguments that are declared, each with its value if it has one.
type Arguments = BTreeMap<String, Option<String>>;

struct Build<'a, 'b> {
    site: Site<'a>,
    path: &'b Path,
    file: &'b Dockerfile,
    context: &'b Context,
    options: &'b BuildOptions,
    globals: Arguments,
    built: BTreeMap<usize, (Stage<'a>, Arguments)>,
    /// The stages that wait for another.
    begun: Vec<usize>,
}

/// Returns the last stage. `path` only names the file in messages.
pub(crate) fn build<'a>(
    site: Site<'a>,
    path: &Path,
    file: &Dockerfile,
    context: &Context,
    options: &BuildOptions,
) -> Result<Stage<'a>, Error> {
    let mut globals = Arguments::new();
    for side in ["BUILD", "TARGET"] {
        let platform = format!("linux/{ARCH}");
        for (name, value) in
            [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", ARCH), ("VARIANT", "")]
        {
            globals.insert(format!("{side}{name}"), Some(value.into()));
        }
    }
    let mut build = Build {
        site,
        path,
        file,
        context,
        options,
        globals,
        built: BTreeMap::new(),
        begun: Vec::new(),
    };
    for instruction in &file.arguments {
        let mut globals = build.globals.clone();
        build
            .declare(instruction, None, &mut globals)
            .map_err(|error| build.locate(instruction, error))?;
        build.globals = globals;
    }
    let last = match &options.target {
        None => file.stages.len() - 1,
        Some(name) => build.named(name).ok_or_else(|| {
            let names: Vec<_> = file.stages.iter().filter_map(|stage| stage.name.clone()).collect();
            Error::new(
                Code::NotFound,
                sanitize(format_args!("{} has no stage {name}", path.display())),
            )
            .hint(sanitize(format_args!("its stages are: {}", names.join(", "))))
        })?,
    };
    Ok(build.stage(last)?.0)
}

impl<'a> Build<'a, '_> {
    /// Says where an error comes from, unless it says that already.
    fn locate(&self, instruction: &Instruction, mut error: Error) -> Error {
        let file = sanitize(self.path.display());
        if !error.message.starts_with(&format!("{file}:")) {
            error.message = format!("{file}:{}: {}", instruction.line, error.message);
        }
        error
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.file.stages.iter().rposition(|stage| stage.name == Some(name.to_lowercase()))
    }

    /// Calls `work` with what expands the words of a stage, in which `ENV` comes before `ARG`.
    fn expanding<T>(
        &self,
        stage: Option<&Stage<'_>>,
        arguments: &Arguments,
        work: impl FnOnce(Expander<'_>) -> Result<T, String>,
    ) -> Result<T, Error> {
        let lookup = |name: &str| {
            stage.and_then(|it| it.variable(name)).or_else(|| arguments.get(name)?.clone())
        };
        work(Expander { escape: self.file.escape, lookup: &lookup }).map_err(invalid)
    }

    /// Builds a stage unless that is done, and returns one that starts at its end.
    fn stage(&mut self, index: usize) -> Result<(Stage<'a>, Arguments), Error> {
        if let Some((stage, arguments)) = self.built.get(&index) {
            return Ok((stage.branch(), arguments.clone()));
        }
        if self.begun.contains(&index) {
            return Err(invalid("stages need each other in a circle"));
        }
        self.begun.push(index);
        let text = &self.file.stages[index];
        let started = self.start(index, &text.from);
        let (mut stage, mut arguments) = started.map_err(|error| self.locate(&text.from, error))?;
        for instruction in &text.instructions {
            let outcome = self.carry_out(instruction, &mut stage, &mut arguments);
            outcome.map_err(|error| self.locate(instruction, error))?;
        }
        stage.rest();
        self.built.insert(index, (stage, arguments));
        self.stage(index)
    }

    fn start(&mut self, index: usize, from: &Instruction) -> Result<(Stage<'a>, Arguments), Error> {
        let name = self.expanding(None, &self.globals, |it| it.word(&from.text))?;
        for (_, platform) in self.flags(from, None, &self.globals, &["platform"])? {
            if !platform.is_empty() && platform.split('/').nth(1) != Some(ARCH) {
                return Err(Error::new(
                    Code::Unsupported,
                    sanitize(format_args!("a guest here is linux/{ARCH}, and not {platform}")),
                )
                .hint("drop the --platform"));
            }
        }
        let earlier =
            self.file.stages[..index].iter().rposition(|it| it.name == Some(name.to_lowercase()));
        match earlier {
            Some(earlier) => self.stage(earlier),
            None => Ok((self.image(&name)?, Arguments::new())),
        }
    }

    fn image(&self, name: &str) -> Result<Stage<'a>, Error> {
        if name == "scratch" {
            return Stage::new(self.site, None);
        }
        let reference = name.parse().map_err(vm_error)?;
        // It could name any archive of the user's.
        if matches!(reference, ImageRef::Path(_)) {
            return Err(invalid(format_args!("{name} is a path"))
                .hint("name an image in a registry, a tag, or `default`"));
        }
        Stage::new(self.site, Some(self.site.home.cache.image(&reference).map_err(vm_error)?))
    }

    /// What a `--from` names.
    fn source(&mut self, name: &str) -> Result<Stage<'a>, Error> {
        let numbered = name.parse().ok().filter(|&index| index < self.file.stages.len());
        match self.named(name).or(numbered) {
            Some(index) => Ok(self.stage(index)?.0),
            None => self.image(name),
        }
    }

    fn flags(
        &self,
        instruction: &Instruction,
        stage: Option<&Stage<'_>>,
        arguments: &Arguments,
        known: &[&str],
    ) -> Result<Vec<(String, String)>, Error> {
        self.expanding(stage, arguments, |expander| {
            let expand = |(name, value): &(String, String)| {
                if !known.contains(&name.as_str()) {
                    return Err(format!(
                        "{} --{name} is not supported; {}",
                        instruction.keyword,
                        clawk_config::suggest(name, known)
                    ));
                }
                Ok((name.clone(), expander.word(value)?))
            };
            instruction.flags.iter().map(expand).collect()
        })
    }

    fn carry_out(
        &mut self,
        instruction: &Instruction,
        stage: &mut Stage<'a>,
        arguments: &mut Arguments,
    ) -> Result<(), Error> {
        let whole = |stage: &Stage<'_>| {
            self.expanding(Some(stage), arguments, |it| it.word(&instruction.text))
        };
        match instruction.keyword.as_str() {
            "ARG" => self.declare(instruction, Some(stage), arguments)?,
            "ENV" => {
                let pairs =
                    self.expanding(Some(stage), arguments, |it| variables(instruction, it))?;
                pairs.iter().for_each(|(name, value)| stage.set_variable(name, value));
            }
            "USER" => stage.settings.user = whole(stage)?,
            "SHELL" => {
                let words = instruction.json().filter(|words| !words.is_empty());
                stage.settings.shell = words
                    .ok_or_else(|| invalid(r#"SHELL takes a list, such as ["/bin/bash", "-c"]"#))?;
            }
            "WORKDIR" => {
                let path = absolute(stage, &whole(stage)?);
                let user = stage.settings.user.clone();
                stage.write(|writer| {
                    writer.changes.owner =
                        (!user.is_empty()).then(|| copy::owner(writer.below, &user)).transpose()?;
                    writer.make_folder(&writer.below.resolve(&[], &path)?)
                })?;
                stage.settings.directory = path;
            }
            "RUN" => self.run(instruction, stage, arguments)?,
            "COPY" | "ADD" => self.transfer(instruction, stage, arguments)?,
            // The rest say how a container starts, or describe it.
            _ => {}
        }
        Ok(())
    }

    fn declare(
        &self,
        instruction: &Instruction,
        stage: Option<&Stage<'_>>,
        arguments: &mut Arguments,
    ) -> Result<(), Error> {
        for word in instruction.words(self.file.escape) {
            let (name, default) =
                word.split_once('=').map_or((word, None), |(name, it)| (name, Some(it)));
            let default = default
                .map(|it| self.expanding(stage, arguments, |expander| expander.word(it)))
                .transpose()?;
            let given = self.options.arguments.iter().rfind(|(other, _)| other == name);
            let earlier = self.globals.get(name).or(arguments.get(name)).cloned().flatten();
            let value = given.map(|(_, value)| value.clone()).or(default).or(earlier);
            arguments.insert(name.into(), value);
        }
        Ok(())
    }

    fn run(
        &mut self,
        instruction: &Instruction,
        stage: &mut Stage<'a>,
        arguments: &Arguments,
    ) -> Result<(), Error> {
        let set = arguments.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let mut command = Command { env: set.collect(), ..Command::default() };
        for (name, value) in
            self.flags(instruction, Some(stage), arguments, &["mount", "network", "security"])?
        {
            match (name.as_str(), value.as_str()) {
                ("mount", _) => command.mounts.extend(self.mount(&value, stage)?),
                ("network", "none") => command.network = Network::None,
                _ => {}
            }
        }
        let mut line = instruction.text.clone();
        match &instruction.heredocs[..] {
            [script] if script.word == line && script.content.starts_with("#!") => {
                let header = copy::header(Kind::File, 0o755, script.content.len() as u64);
                let source = stage
                    .mountable(|writer, top| writer.add(top, header, script.content.as_bytes()))?;
                line = "/dev/pipes/script".into();
                command.mounts.push(Mount { target: line.clone(), source });
            }
            [script] if script.word == line => line.clone_from(&script.content),
            heredocs => line.extend(heredocs.iter().flat_map(|it| ["\n", &it.raw, &it.name])),
        }
        let mut shell = stage.settings.shell.clone();
        if shell.is_empty() {
            shell = vec!["/bin/sh".into(), "-c".into()];
        }
        command.words =
            instruction.json().unwrap_or_else(|| shell.into_iter().chain([line]).collect());
        stage.run(&title(instruction), &command)
    }

    /// `None` for one that a step does without.
    fn mount(&mut self, text: &str, stage: &Stage<'a>) -> Result<Option<Mount>, Error> {
        let fields: BTreeMap<_, _> =
            text.split(',').map(|it| it.split_once('=').unwrap_or((it, "true"))).collect();
        let field = |names: &[&str]| names.iter().find_map(|name| fields.get(name)).copied();
        let target = absolute(stage, field(&["target", "dst", "destination"]).unwrap_or("."));
        let source = match field(&["type"]).unwrap_or("bind") {
            "tmpfs" => MountSource::Empty,
            "cache" => MountSource::Cache(field(&["id"]).unwrap_or(&target).into()),
            "secret" | "ssh" if field(&["required"]) != Some("true") => return Ok(None),
            "secret" | "ssh" => {
                return Err(Error::new(Code::Unsupported, "a build gets no secrets or keys")
                    .hint("do this step in an `on create` hook, which has the sandbox's"));
            }
            "bind" => {
                let from = field(&["from"]).map(|name| self.source(name)).transpose()?;
                let view = from.as_ref().map(|it| it.stack.view()).transpose().map_err(vm_error)?;
                let files = view.as_ref().map_or(self.context as &dyn Files, |view| view);
                let name = field(&["source", "src"]).unwrap_or(".");
                let path = files.resolve(&[], name)?;
                files
                    .header(&path)
                    .ok_or_else(|| invalid(format_args!("there is no {name} to mount")))?;
                stage.mountable(|writer, top| writer.copy(files, &path, top))?
            }
            other => return Err(invalid(format_args!("there is no mount of the type {other}"))),
        };
        Ok(Some(Mount { target, source }))
    }

    fn transfer(
        &mut self,
        instruction: &Instruction,
        stage: &mut Stage<'a>,
        arguments: &Arguments,
    ) -> Result<(), Error> {
        self.site.home.notice(title(instruction));
        let mut transfer = Transfer { is_add: instruction.keyword == "ADD", ..Transfer::default() };
        let mut from = None;
        let known = ["from", "chown", "chmod", "link", "parents", "exclude", "checksum"];
        for (name, value) in self.flags(instruction, Some(stage), arguments, &known)? {
            match name.as_str() {
                "from" => from = Some(self.source(&value)?),
                "chown" => transfer.owner = Some(value),
                "chmod" => {
                    let mode = u16::from_str_radix(&value, 8).ok().filter(|&mode| mode <= 0o7777);
                    transfer.mode = Some(
                        mode.ok_or_else(|| invalid("--chmod takes an octal mode, such as 755"))?,
                    );
                }
                "parents" => transfer.keeps_parents = value != "false",
                "exclude" => transfer.excluded.push(value),
                "checksum" => transfer.checksum = Some(value),
                _ => {}
            }
        }
        self.expanding(Some(stage), arguments, |expander| {
            let plain =
                || instruction.words(expander.escape).into_iter().map(String::from).collect();
            let mut words: Vec<String> = instruction.json().unwrap_or_else(plain);
            let last = words.pop().filter(|_| !words.is_empty());
            transfer.destination =
                expander.word(&last.ok_or("name a source and a destination")?)?;
            let mut heredocs = instruction.heredocs.iter().peekable();
            for word in words {
                transfer.sources.push(match heredocs.next_if(|it| it.word == word) {
                    Some(it) if it.expands => {
                        Source::Text(it.name.clone(), expander.heredoc(&it.content)?)
                    }
                    Some(it) => Source::Text(it.name.clone(), it.content.clone()),
                    None => Source::Path(expander.word(&word)?),
                });
            }
            Ok(())
        })?;
        let view = from.as_ref().map(|it| it.stack.view()).transpose().map_err(vm_error)?;
        transfer.apply(stage, view.as_ref().map_or(self.context as &dyn Files, |view| view))
    }
}

/// The pairs of an `ENV`, in either of its forms.
fn variables(
    instruction: &Instruction,
    expander: Expander<'_>,
) -> Result<Vec<(String, String)>, String> {
    let words = instruction.words(expander.escape);
    let pairs: Option<Vec<_>> = match instruction.text.split_once(char::is_whitespace) {
        Some((name, value)) if !name.contains('=') => Some(vec![(name, value.trim_start())]),
        _ => words
            .iter()
            .map(|word| word.split_once('=').filter(|(name, _)| !name.is_empty()))
            .collect(),
    };
    let expand = |(name, value)| Ok((expander.word(name)?, expander.word(value)?));
    pairs
        .ok_or("write NAME=VALUE, with a value that has spaces in quotes")?
        .into_iter()
        .map(expand)
        .collect()
}

/// `path` from the stage's working directory.
fn absolute(stage: &Stage<'_>, path: &str) -> String {
    let start = if path.starts_with('/') { "" } else { &stage.settings.directory };
    format!("/{}", super::transfer::names_of(&format!("{start}/{path}")).join("/"))
}

/// One short line, which is safe to print.
pub(crate) fn title(instruction: &Instruction) -> String {
    let text = instruction.text.split_whitespace().collect::<Vec<_>>().join(" ");
    let more = if text.chars().count() > MAX_TITLE { "…" } else { "" };
    sanitize(format_args!("{} {text:.MAX_TITLE$}{more}", instruction.keyword))
}
