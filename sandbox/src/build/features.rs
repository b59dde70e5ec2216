//! A dev container's features (containers.dev, "Dev Container Features reference").

use std::path::Path;

use clawk_api::Error;
use clawk_config::devcontainer::{self, DevContainer, Feature, plain_text};
use clawk_config::dockerfile::Expander;
use clawk_image::stack::Stack;
use clawk_message::sanitize;
use serde_json::{Map, Value};

use super::files::{Files, invalid};
use super::stage::{Command, Mount, MountSource, Stage};
use super::{Context, transfer};
use crate::error::vm_error;

const MANIFEST: &str = "devcontainer-feature.json";
const FOLDER: &str = "/tmp/dev-container-feature";
const MAX_FEATURES: usize = 64;
const MAX_DOWNLOAD: u64 = 256 << 20;
/// What a feature may ask of its container, and does not get.
const LEFT_OUT: [&str; 9] = [
    "capAdd",
    "entrypoint",
    "mounts",
    "onCreateCommand",
    "postAttachCommand",
    "postCreateCommand",
    "postStartCommand",
    "securityOpt",
    "updateContentCommand",
];

struct Fetched {
    feature: Feature,
    manifest: Map<String, Value>,
    files: MountSource,
}

/// Installs the features of `container`, and sets its variables that depend on the image.
/// `folder` is that of its file.
pub(crate) fn add_features(
    stage: &mut Stage<'_>,
    container: &DevContainer,
    folder: &Context,
) -> Result<(), Error> {
    let mut wanted = container.features.clone();
    let mut waiting: Vec<Fetched> = Vec::new();
    while let Some(feature) = wanted.get(waiting.len()).cloned() {
        if waiting.len() == MAX_FEATURES {
            return Err(invalid(format_args!(
                "a container can have at most {MAX_FEATURES} features"
            )));
        }
        let fetched = fetch(stage, feature, folder)?;
        for needed in devcontainer::features(fetched.manifest.get("dependsOn")) {
            if !wanted.iter().any(|other| unversioned(&other.id) == unversioned(&needed.id)) {
                wanted.push(needed);
            }
        }
        waiting.push(fetched);
    }
    while !waiting.is_empty() {
        let is_ready = |it: &Fetched| !waiting.iter().any(|other| it.comes_after(&other.feature));
        let next = waiting.iter().position(is_ready).unwrap_or(0);
        install(stage, waiting.remove(next), container.user.as_deref())?;
    }
    container.image_env.iter().try_for_each(|(name, word)| set_variable(stage, name, word))
}

fn unversioned(id: &str) -> &str {
    let start = id.rfind('/').unwrap_or(0);
    id[start..].find([':', '@']).map_or(id, |end| &id[..start + end])
}

impl Fetched {
    fn comes_after(&self, other: &Feature) -> bool {
        let needed =
            devcontainer::features(self.manifest.get("dependsOn")).into_iter().map(|it| it.id);
        let earlier =
            self.manifest.get("installsAfter").and_then(Value::as_array).into_iter().flatten();
        needed.chain(earlier.map(plain_text)).any(|id| unversioned(&id) == unversioned(&other.id))
    }
}

fn fetch(stage: &Stage<'_>, feature: Feature, folder: &Context) -> Result<Fetched, Error> {
    let cache = &stage.site.home.cache;
    let id = feature.id.as_str();
    let mut stack = Stack::empty(cache);
    if id.starts_with("https://") {
        let policy = (stage.site.policy)(stage.base.as_ref(), &[])?;
        stack.push(transfer::download(cache, id, &policy, MAX_DOWNLOAD)?).map_err(vm_error)?;
    } else if !id.contains('/') {
        return Err(invalid(format_args!(
            "the feature {id} has a short name, which is no longer in use"
        ))
        .hint("write its whole name, with its registry"));
    } else if !id.starts_with('.') {
        stack = Stack::of_artifact(cache, id).map_err(vm_error)?;
    }
    let view = stack.view().map_err(vm_error)?;
    let (files, top): (&dyn Files, _) =
        if id.starts_with('.') { (folder, id) } else { (&view, ".") };
    let text = files.text(&format!("{top}/{MANIFEST}"));
    let text = text.ok_or_else(|| invalid(format_args!("the feature {id} has no {MANIFEST}")))?;
    let manifest = devcontainer::parse_object(&Path::new(id).join(MANIFEST), &text)?;
    let path = files.resolve(&[], top)?;
    let files = stage.mountable(|writer, top| writer.copy(files, &path, top))?;
    Ok(Fetched { feature, manifest, files })
}

fn install(stage: &mut Stage<'_>, fetched: Fetched, user: Option<&str>) -> Result<(), Error> {
    let Fetched { feature, manifest, files } = fetched;
    let entries = |name: &str| manifest.get(name).and_then(Value::as_object).into_iter().flatten();
    for (name, value) in entries("containerEnv") {
        set_variable(stage, name, &format!("\"{}\"", plain_text(value).replace('"', "\\\"")))?;
    }
    let defaults = entries("options")
        .filter_map(|(name, it)| Some((name.clone(), plain_text(it.get("default")?))));
    // As arguments of `env`, so that they win over the image's own variables.
    let mut words = vec![String::from("env")];
    for (name, value) in defaults.chain(feature.options) {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
        words.push(format!("{name}={value}"));
    }
    let user = user
        .or(stage.settings.user.split(':').next())
        .filter(|it| !it.is_empty())
        .unwrap_or("root");
    let passwd = stage.stack.view().map_err(vm_error)?.text("/etc/passwd").unwrap_or_default();
    let entry = passwd.lines().find(|line| line.split(':').next() == Some(user));
    let home =
        entry.and_then(|line| line.split(':').nth(5)).map_or(format!("/home/{user}"), String::from);
    for kind in ["REMOTE", "CONTAINER"] {
        words.extend([format!("_{kind}_USER={user}"), format!("_{kind}_USER_HOME={home}")]);
    }
    words.extend([
        "sh".into(),
        "-c".into(),
        format!("cd {FOLDER} && chmod +x install.sh && ./install.sh"),
    ]);
    let mounts = vec![Mount { target: FOLDER.into(), source: files }];
    let id = sanitize(&feature.id);
    stage.run(
        &format!("Installing the feature {id}"),
        &Command { words, user: Some("root".into()), mounts, ..Command::default() },
    )?;
    let left_out: Vec<_> =
        LEFT_OUT.into_iter().filter(|name| manifest.contains_key(*name)).collect();
    if !left_out.is_empty() {
        stage
            .site
            .home
            .notice(format_args!("left out of the feature {id}: {}", left_out.join(", ")));
    }
    Ok(())
}

fn set_variable(stage: &mut Stage<'_>, name: &str, word: &str) -> Result<(), Error> {
    let value = Expander { escape: '\\', lookup: &|name| stage.variable(name) }.word(word);
    let value = value.map_err(|why| invalid(format_args!("in the variable {name}: {why}")))?;
    stage.set_variable(name, &value.replace('\0', ""));
    Ok(())
}
