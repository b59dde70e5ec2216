//! A namespace's settings, which its ConfigMap has.

use clawk_api::{Code, Error, Result};
use clawk_message::sanitize;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Api, Kind};

const CONFIG_MAP: &str = "clawk";
/// What the shipped manifest has.
const PLACEHOLDER: &str = "registry.example.com/clawk:VERSION";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Texts {
    image: String,
    kvm_resource: String,
    storage_class: String,
    volume_size: String,
    cpu_request: String,
    memory_request: String,
    pod: String,
    container: String,
}

pub(super) struct Settings {
    pub image: String,
    /// What a device plugin calls `/dev/kvm`.
    pub kvm_resource: Option<String>,
    pub storage_class: Option<String>,
    pub volume_size: String,
    /// How many percent of the guest's vCPUs a pod requests, and of its memory.
    pub cpu_request: u64,
    pub memory_request: u64,
    /// These are merged into the pod's spec, and into its container.
    pub pod: Value,
    pub container: Value,
}

impl Settings {
    pub(super) fn read(api: &Api) -> Result<Self> {
        let namespace = &api.namespace;
        let mut map = api.get(Kind::ConfigMap, CONFIG_MAP)?.ok_or_else(|| {
            Error::new(Code::NotFound, format!("the namespace {namespace} has no ConfigMap named {CONFIG_MAP}"))
                .hint("check the namespace, and apply clawk's manifests there; docs/kubernetes.md shows how")
        })?;
        Self::parse(map["data"].take()).map_err(|why| {
            let message = format_args!("the ConfigMap {CONFIG_MAP} in {namespace} is wrong: {why}");
            Error::new(Code::InvalidConfig, sanitize(message))
                .hint(format!("run `kubectl edit configmap {CONFIG_MAP} -n {namespace}`"))
        })
    }

    pub(super) fn parse(data: Value) -> Result<Self, String> {
        let texts = serde_json::from_value::<Option<Texts>>(data).map_err(|why| why.to_string())?;
        let texts = texts.unwrap_or_default();
        let given = |text: &str| Some(text.trim().to_owned()).filter(|it| !it.is_empty());
        let share = |name: &str, text: &str, usual: u64| {
            let Some(text) = given(text) else { return Ok(usual) };
            let number = text.strip_suffix('%').and_then(|it| it.parse().ok());
            number
                .filter(|it| (1..=100).contains(it))
                .ok_or(format!("{name} must be from 1% to 100%"))
        };
        let object = |name: &str, text: &str| {
            let fields = serde_json::from_str(&given(text).unwrap_or("{}".into()));
            fields.map(Value::Object).map_err(|why| format!("{name} must be a JSON object: {why}"))
        };
        let image = given(&texts.image).filter(|it| it != PLACEHOLDER);
        let volume_size = given(&texts.volume_size).unwrap_or("20Gi".into());
        let unit = volume_size.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        if unit == volume_size || !["Mi", "Gi", "Ti", "M", "G", "T"].contains(&unit) {
            return Err("volumeSize must be a size such as 20Gi".into());
        }
        Ok(Self {
            image: image.ok_or("it names no image of yours")?,
            kvm_resource: given(&texts.kvm_resource),
            storage_class: given(&texts.storage_class),
            volume_size,
            cpu_request: share("cpuRequest", &texts.cpu_request, 25)?,
            memory_request: share("memoryRequest", &texts.memory_request, 100)?,
            pod: object("pod", &texts.pod)?,
            container: object("container", &texts.container)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistake_is_named() {
        for (data, part) in [
            (Value::Null, "no image"),
            (json!({ "image": PLACEHOLDER }), "no image"),
            (json!({ "image": "a", "volumeSize": "20GB" }), "volumeSize must be"),
            (json!({ "image": "a", "kvm": "b" }), "kvmResource"),
            (json!({ "image": "a", "cpuRequest": "0.5" }), "cpuRequest must be from 1%"),
            (json!({ "image": "a", "pod": "nodeSelector: {}" }), "pod must be a JSON object"),
        ] {
            let why = Settings::parse(data).err().unwrap();
            assert!(why.contains(part), "{why}");
        }
    }
}
