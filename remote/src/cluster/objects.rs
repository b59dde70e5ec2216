//! A sandbox's objects, which all have one name.
//!
//! The claim is the sandbox: it has the volume, and its annotation says what `list` shows. The job
//! exists while the sandbox has a pod. It makes sure that there is only one, lets a node be drained,
//! and is deleted with the pod when that ends. A secret holds the note of a server's client.

use clawk_api::{SandboxInfo, SandboxName};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::settings::Settings;
use crate::client::cleaned;
use crate::host::pod;
use crate::site::Shape;

pub(super) const CONTAINER: &str = "clawk";
pub(super) const ALL: &str = "labelSelector=clawk%2Fsandbox";
pub(super) const LABEL: &str = "clawk/sandbox";
pub(super) const NAME: &str = "clawk/name";
const ABOUT: &str = "clawk/about";
const VERSION: u32 = 1;
const USER: u32 = 1000;
/// In seconds. The guest's memory must be written within it.
const GRACE: u32 = 180;
/// In MiB, for clawk's own processes. QEMU also keeps the code that it has translated.
const OVERHEAD: u64 = 256;
const EMULATOR: u64 = 768;

/// What a claim says of its sandbox.
#[derive(Serialize, Deserialize)]
pub(super) struct About {
    version: u32,
    pub stamp: String,
    /// That of its pods. The base of its disk is in there, so it never changes.
    pub image: String,
    pub info: SandboxInfo,
}

impl About {
    pub(super) fn new(stamp: &str, image: String, info: &SandboxInfo) -> Self {
        Self { version: VERSION, stamp: stamp.into(), image, info: info.clone() }
    }

    /// `None` if the claim is being deleted, or is not one that this clawk can read.
    pub(super) fn of(claim: &Value) -> Option<Self> {
        let text =
            claim["metadata"]["annotations"][ABOUT].as_str().filter(|_| !is_deleted(claim))?;
        let about: Self = cleaned(serde_json::from_str(text).ok()?).ok()?;
        let is_its_own = claim["metadata"]["name"] == object_name(&about.info.name);
        Some(about).filter(|it| it.version == VERSION && is_its_own)
    }

    pub(super) fn annotations(&self) -> Value {
        json!({ ABOUT: json!(self).to_string(), NAME: self.info.name })
    }
}

pub(super) fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// A sandbox's name may have letters that an object's may not.
pub(super) fn object_name(name: &SandboxName) -> String {
    let stem = name.hostname().to_lowercase();
    let digest = Sha256::digest(name.as_str());
    let suffix: String = digest[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("clawk-{stem:.40}-{suffix}")
}

pub(super) fn selector(name: &SandboxName) -> String {
    format!("{ALL}%3D{}", object_name(name))
}

pub(super) fn metadata(name: &SandboxName) -> Value {
    let object = object_name(name);
    let labels = json!({ LABEL: object, "app.kubernetes.io/managed-by": "clawk" });
    json!({ "name": object, "labels": labels, "annotations": { NAME: name } })
}

pub(super) fn claim(settings: &Settings, about: &About) -> Value {
    let mut metadata = metadata(&about.info.name);
    metadata["annotations"] = about.annotations();
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": settings.storage_class,
        "resources": { "requests": { "storage": settings.volume_size } },
    });
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec })
}

fn resources(settings: &Settings, (cpus, memory): Shape) -> Value {
    let overhead = OVERHEAD + if settings.kvm_resource.is_some() { 0 } else { EMULATOR };
    let mebibytes = memory.div_ceil(1 << 20) + overhead;
    let cpus = u64::from(cpus);
    let mut resources = json!({
        "requests": {
            "cpu": format!("{}m", cpus * 10 * settings.cpu_request),
            "memory": format!("{}Mi", (mebibytes * settings.memory_request).div_ceil(100)),
        },
        // One more is for the devices.
        "limits": { "cpu": (cpus + 1).to_string(), "memory": format!("{mebibytes}Mi") },
    });
    settings.kvm_resource.iter().for_each(|name| resources["limits"][name] = "1".into());
    resources
}

/// Objects are merged, lists are added to, `null` removes a field, and anything else replaces it.
fn merge(into: &mut Value, patch: &Value) {
    match (into, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                merge(fields.entry(name).or_insert(Value::Null), change);
            }
        }
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (into, _) => *into = patch.clone(),
    }
}

/// Its pod meets the `restricted` level of the Pod Security Standards, and gets no token.
pub(super) fn job(settings: &Settings, about: &About, shape: Shape) -> Value {
    let mut own = metadata(&about.info.name);
    let mut container = json!({
        "name": CONTAINER,
        "image": about.image,
        "command": ["clawk", pod::ARGUMENT],
        "resources": resources(settings, shape),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }, { "name": "tmp", "mountPath": "/tmp" }],
    });
    merge(&mut container, &settings.container);
    let mut pod = json!({
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            // Otherwise each start would change the mode of every file in the workspace.
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": { "type": "RuntimeDefault" },
        },
        "volumes": [
            { "name": "data", "persistentVolumeClaim": { "claimName": own["name"] } },
            { "name": "tmp", "emptyDir": {} },
        ],
    });
    merge(&mut pod, &settings.pod);
    let labels = json!({ "labels": own["labels"], "annotations": own["annotations"] });
    let spec = json!({ "backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": { "metadata": labels, "spec": pod } });
    json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": own.take(), "spec": spec })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As it is in users' clusters. It must be read by every later release.
    const VERSION_1: &str = r#"{"version": 1, "stamp": "5f", "image": "clawk:1", "info": {
        "name": "Café", "vm_state": "stopped", "provider": "auto", "image": "default", "kernel": "fast",
        "workspace": "/src", "cpus": 2, "memory_bytes": 1073741824, "created": "2027-01-01T00:00:00Z",
        "ephemeral": false, "namespace": "default", "mode": "cwd", "forwards": [], "branches": [],
        "mod_changed": false, "changed_files": [], "isolated": true, "allow_rules": 0, "block_rules": 0}}"#;

    #[test]
    fn a_pod_has_the_claims_image_the_shape_the_device_and_the_teams_additions() {
        let name = object_name(&"Café".parse().unwrap());
        assert_eq!(name, "clawk-caf-73473dcc");
        let about = About::of(
            &json!({ "metadata": { "name": name, "annotations": { ABOUT: VERSION_1 } } }),
        );
        let settings = Settings::parse(json!({
            "image": "clawk:2",
            "kvmResource": "devices.test/kvm",
            "pod": r#"{"volumes": [{"name": "ca"}], "securityContext": {"runAsUser": null}}"#,
        }));
        let job = job(&settings.unwrap(), &about.unwrap(), (2, 1 << 30));
        let pod = &job["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], "clawk:1");
        let expected = json!({
            "requests": { "cpu": "500m", "memory": "1280Mi" },
            "limits": { "cpu": "3", "memory": "1280Mi", "devices.test/kvm": "1" },
        });
        assert_eq!(pod["containers"][0]["resources"], expected);
        assert_eq!(pod["volumes"].as_array().unwrap().len(), 3);
        assert!(pod["securityContext"]["runAsUser"].is_null());
    }
}
