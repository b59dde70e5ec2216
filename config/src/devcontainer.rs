//! What a sandbox can take from a `devcontainer.json` (containers.dev, "Dev Container metadata
//! reference").

use std::path::Path;

use clawk_api::{Code, Error, Forward};
use clawk_message::sanitize;
use serde_json::{Map, Value as Json};

use crate::{Fallback, Value, Variable};

const ON_CREATE: [&str; 3] = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
/// They say nothing about the machine.
const DESCRIPTIVE: [&str; 2] = ["$schema", "name"];

/// One file.
#[derive(Debug, Default, PartialEq)]
pub struct DevContainer {
    /// Set unless `build` is.
    pub image: Option<String>,
    /// How to make the image.
    pub build: Option<Build>,
    /// In the order in which they are installed, unless one says otherwise.
    pub features: Vec<Feature>,
    /// The user that features set things up for.
    pub user: Option<String>,
    /// The variables that do not depend on the image.
    pub env: Vec<Variable>,
    /// The others, each with its value as a word of a Dockerfile's `ENV`.
    pub image_env: Vec<(String, String)>,
    /// Shell commands.
    pub on_create: Vec<String>,
    /// Likewise.
    pub on_up: Vec<String>,
    /// The ports.
    pub forwards: Vec<Forward>,
    /// The properties that have no effect.
    pub left_out: Vec<String>,
}

/// The `build` property. Its paths start at the file's folder.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "each field is named after its property")]
pub struct Build {
    pub dockerfile: String,
    pub context: String,
    pub args: Vec<(String, String)>,
    pub target: Option<String>,
}

/// One entry of `features`.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    /// A name in a registry, an `https://` address, or a path that starts with `./`.
    pub id: String,
    /// Each with its value as text.
    pub options: Vec<(String, String)>,
}

/// Reads JSON that may have comments and trailing commas. `path` only names it in messages.
pub fn parse_object(path: &Path, text: &str) -> Result<Map<String, Json>, Error> {
    match jsonc_parser::parse_to_serde_value(text, &Default::default()) {
        Ok(Json::Object(object)) => Ok(object),
        Ok(_) => Err(invalid(path, "it must hold one object, in { }")),
        Err(error) => Err(invalid(path, error)),
    }
}

fn invalid(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidConfig, sanitize(format_args!("{}: {why}", path.display())))
}

/// A string as it is, and anything else as JSON.
pub fn plain_text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// The entries of a `features` or a `dependsOn` property.
pub fn features(value: Option<&Json>) -> Vec<Feature> {
    let feature = |(id, options): (&String, &Json)| {
        let options = match options {
            Json::Object(all) => {
                all.iter().map(|(name, it)| (name.clone(), plain_text(it))).collect()
            }
            Json::String(version) => vec![("version".into(), version.clone())],
            _ => Vec::new(),
        };
        Feature { id: id.clone(), options }
    };
    let entries = value.and_then(Json::as_object).into_iter().flatten();
    entries.filter(|(_, options)| **options != false).map(feature).collect()
}

struct Reader<'a> {
    rest: Map<String, Json>,
    workspace: &'a Path,
    found: DevContainer,
}

impl DevContainer {
    /// `workspace` is the repository's folder, which is the same on the host and in the guest.
    pub fn parse(path: &Path, text: &str, workspace: &Path) -> Result<Self, Error> {
        let mut reader =
            Reader { rest: parse_object(path, text)?, workspace, found: Self::default() };
        reader.read().map_err(|why| invalid(path, why))?;
        let Reader { rest, mut found, .. } = reader;
        let unread = rest.into_iter().map(|(name, _)| name);
        found.left_out.extend(unread.filter(|name| !DESCRIPTIVE.contains(&name.as_str())));
        Ok(found)
    }
}

fn string(name: &str, value: Option<Json>) -> Result<Option<String>, String> {
    match value {
        None | Some(Json::Null) => Ok(None),
        Some(Json::String(text)) => Ok(Some(text)),
        Some(_) => Err(format!("`{name}` must be a string")),
    }
}

fn object(name: &str, value: Option<Json>) -> Result<Map<String, Json>, String> {
    match value {
        None | Some(Json::Null) => Ok(Map::new()),
        Some(Json::Object(object)) => Ok(object),
        Some(_) => Err(format!("`{name}` must be an object, in {{ }}")),
    }
}

/// Replaces each `${NAME}` for which `value` has one.
fn substitute(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let mut parts = text.split("${");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => result.extend([&value, rest]),
            None => result.extend(["${", part]),
        }
    }
    result
}

/// The name and the default in `localEnv:NAME:DEFAULT`.
fn host_variable(reference: &str) -> Option<(&str, &str)> {
    let rest = reference.strip_prefix("localEnv:").or(reference.strip_prefix("env:"))?;
    Some(rest.split_once(':').unwrap_or((rest, "")))
}

impl Reader<'_> {
    fn read(&mut self) -> Result<(), String> {
        if self.rest.contains_key("dockerComposeFile") {
            return Err("Docker Compose is not supported; name the main service's image or Dockerfile in `vm ( image … )`".into());
        }
        self.found.image = string("image", self.rest.remove("image"))?.map(|it| self.expand(&it));
        self.found.build = self.build()?;
        if self.found.image.is_none() && self.found.build.is_none() {
            return Err("it has neither `image` nor `build.dockerfile`".into());
        }
        self.found.features =
            features(Some(&object("features", self.rest.remove("features"))?.into()));
        let order = self.rest.remove("overrideFeatureInstallOrder").unwrap_or_default();
        let order: Vec<_> = order.as_array().into_iter().flatten().map(plain_text).collect();
        let place = |it: &Feature| order.iter().position(|id| it.id.starts_with(id));
        self.found.features.sort_by_key(|it| place(it).unwrap_or(order.len()));
        // Commands still run as `agent`, so these two stay among those that are left out.
        let user = self.rest.get("remoteUser").or(self.rest.get("containerUser"));
        self.found.user = user.map(plain_text);
        for property in ["containerEnv", "remoteEnv"] {
            for (name, value) in object(property, self.rest.remove(property))? {
                self.variable(property, name, &value);
            }
        }
        for property in ON_CREATE {
            let commands = self.commands(property)?;
            self.found.on_create.extend(commands);
        }
        self.found.on_up = self.commands("postStartCommand")?;
        self.ports("forwardPorts");
        self.ports("appPort");
        Ok(())
    }

    /// Fills in the workspace's path. A variable of the host counts as unset, since this text is
    /// stored.
    fn expand(&self, text: &str) -> String {
        substitute(&self.expand_folders(text), |it| {
            host_variable(it).map(|(_, default)| default.into())
        })
    }

    fn expand_folders(&self, text: &str) -> String {
        substitute(text, |name| {
            let rest = name.strip_prefix("local").or(name.strip_prefix("container"))?;
            match rest {
                "WorkspaceFolder" => Some(self.workspace.display().to_string()),
                "WorkspaceFolderBasename" => {
                    Some(self.workspace.file_name()?.display().to_string())
                }
                _ => None,
            }
        })
    }

    fn build(&mut self) -> Result<Option<Build>, String> {
        let mut build = object("build", self.rest.remove("build"))?;
        let mut take =
            |name: &str, older: &str| string(name, build.remove(name).or(self.rest.remove(older)));
        let dockerfile = take("dockerfile", "dockerFile")?;
        let context = take("context", "context")?.unwrap_or(".".into());
        let target = string("target", build.remove("target"))?;
        let args = object("args", build.remove("args"))?;
        self.found.left_out.extend(build.keys().map(|name| format!("build.{name}")));
        Ok(dockerfile.map(|dockerfile| Build {
            dockerfile: self.expand(&dockerfile),
            context: self.expand(&context),
            args: args
                .iter()
                .map(|(name, it)| (name.clone(), self.expand(&plain_text(it))))
                .collect(),
            target,
        }))
    }

    fn variable(&mut self, property: &str, name: String, value: &Json) {
        let text = self.expand_folders(&plain_text(value));
        let whole = text
            .strip_prefix("${")
            .and_then(|it| it.strip_suffix('}'))
            .filter(|it| !it.contains('}'));
        let is_usable = !value.is_null()
            && !name.is_empty()
            && !name.contains(['=', '\0'])
            && !text.contains('\0');
        let value = match whole.and_then(host_variable) {
            Some((host, default)) if is_usable => Value::Host {
                name: host.into(),
                fallback: Fallback::Default(default.into()),
                empty_is_unset: false,
            },
            _ if !is_usable || self.expand(&text) != text => {
                return self.found.left_out.push(format!("{property}.{name}"));
            }
            _ if text.contains("${") => {
                let word = substitute(&text.replace('\\', r"\\").replace('"', "\\\""), |it| {
                    let rest = it.strip_prefix("containerEnv:")?;
                    Some(format!("${{{}}}", rest.replacen(':', ":-", 1)))
                });
                return self.found.image_env.push((name, format!("\"{word}\"")));
            }
            _ => Value::Literal(text),
        };
        self.found.env.retain(|other| other.name != name);
        self.found.env.push(Variable { name, value });
    }

    /// The commands of an object would run at once. Here they run in turn.
    fn commands(&mut self, property: &str) -> Result<Vec<String>, String> {
        let commands = match self.rest.remove(property) {
            None | Some(Json::Null) => Vec::new(),
            Some(Json::Object(named)) => named.into_iter().map(|(_, command)| command).collect(),
            Some(command) => vec![command],
        };
        let expand = |text: &str| {
            substitute(&self.expand(text), |it| {
                Some(format!("${{{}}}", it.strip_prefix("containerEnv:")?.replacen(':', ":-", 1)))
            })
        };
        let line = |command: &Json| match command {
            Json::String(line) => Some(expand(line)),
            Json::Array(words) => {
                let words: Vec<_> = words.iter().map(|word| expand(&plain_text(word))).collect();
                shlex::try_join(words.iter().map(String::as_str)).ok()
            }
            _ => None,
        };
        let lines: Option<Vec<_>> = commands.iter().map(line).collect();
        let mut lines =
            lines.ok_or(format!("`{property}` must be a string, a list or an object of those"))?;
        lines.retain(|line| !line.trim().is_empty());
        Ok(lines)
    }

    fn ports(&mut self, property: &str) {
        let ports = match self.rest.remove(property) {
            None => Vec::new(),
            Some(Json::Array(ports)) => ports,
            Some(port) => vec![port],
        };
        for text in ports.iter().map(plain_text) {
            match text.trim_start_matches("localhost:").trim_start_matches("127.0.0.1:").parse() {
                Ok(forward) => self.found.forwards.push(forward),
                Err(_) => self.found.left_out.push(format!("{property} {text}")),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<DevContainer, Error> {
        DevContainer::parse("devcontainer.json".as_ref(), text, "/src/shop".as_ref())
    }

    #[test]
    fn what_a_sandbox_can_do_is_taken_and_the_rest_is_named() {
        let found = parse(
            r#"{ // A comment.
                "name": "shop", "build": { "dockerfile": "Dockerfile", "args": { "V": 3 }, "cacheFrom": "x" },
                "containerEnv": { "A": "${containerWorkspaceFolder}/a", "B": "${localEnv:TOKEN:none}" },
                "remoteEnv": { "PATH": "${containerEnv:PATH}:/x", "MIXED": "${localEnv:HOME}/x" },
                "postCreateCommand": { "one": ["echo", "a b"] }, "onCreateCommand": "make",
                "postStartCommand": "serve", "initializeCommand": "rm -rf ~",
                "forwardPorts": [3000, "db:5432"], "features": { "./a": { "x": true }, "b": "2" },
            }"#,
        );
        let found = found.unwrap();
        assert_eq!(found.build.unwrap().args, [("V".into(), "3".into())]);
        assert_eq!(found.env[0].value, Value::Literal("/src/shop/a".into()));
        assert!(matches!(&found.env[1].value, Value::Host { name, .. } if name == "TOKEN"));
        assert_eq!(found.image_env, [("PATH".into(), "\"${PATH}:/x\"".into())]);
        assert_eq!(
            (found.on_create, found.on_up),
            (vec!["make".into(), "echo 'a b'".into()], vec!["serve".into()])
        );
        assert_eq!(found.forwards, [Forward { host: 3000, guest: 3000 }]);
        assert_eq!(found.features[1].options, [("version".into(), "2".into())]);
        assert_eq!(
            found.left_out,
            ["build.cacheFrom", "remoteEnv.MIXED", "forwardPorts db:5432", "initializeCommand"]
        );
    }

    #[test]
    fn a_file_that_cannot_be_used_says_why() {
        for (text, expected) in [
            ("", "one object"),
            ("{\n\"image\": }", "line 2"),
            ("{}", "neither `image`"),
            (r#"{ "image": 3 }"#, "`image` must be a string"),
            (r#"{ "dockerComposeFile": "a.yml" }"#, "Compose is not supported"),
            (&"[".repeat(100_000), "depth"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
