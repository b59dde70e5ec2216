//! A namespace of the cluster that `scripts/cluster` runs, with a project that may use it.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::{Value, json};

use crate::fixture::{Outcome, Project, eventually};
use crate::remote::host_tools::journey;

static CLUSTER: RwLock<()> = RwLock::new(());

pub fn script(args: &[&str]) -> String {
    assert!(std::env::var_os("CLAWK_CLUSTER").is_some(), "run this with `scripts/test cluster`");
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/cluster")).args(args).succeeds()
}

/// As the administrator.
pub fn kubectl(line: &str) -> Command {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(line.split(' '));
    kubectl
}

pub fn create(manifests: &str) {
    let mut kubectl = kubectl("create -f -").stdin(Stdio::piped()).spawn().unwrap();
    kubectl.stdin.take().unwrap().write_all(manifests.as_bytes()).unwrap();
    assert!(kubectl.wait().unwrap().success());
}

pub struct Namespace {
    /// Its remote `far` is the namespace, where it has only the role that clawk ships.
    pub project: Project,
    pub name: &'static str,
    _turn: (Option<RwLockReadGuard<'static, ()>>, Option<RwLockWriteGuard<'static, ()>>),
}

impl Namespace {
    pub fn new(name: &'static str) -> Self {
        let turn = CLUSTER.read().unwrap_or_else(PoisonError::into_inner);
        Self { project: project_in(name), name, _turn: (Some(turn), None) }
    }

    /// No other test runs beside it.
    pub fn alone(name: &'static str) -> Self {
        let turn = CLUSTER.write().unwrap_or_else(PoisonError::into_inner);
        Self { project: project_in(name), name, _turn: (None, Some(turn)) }
    }

    pub fn kubectl(&self, line: &str) -> Command {
        kubectl(&format!("--namespace {} {line}", self.name))
    }

    pub fn configure(&self, key: &str, value: &str) {
        let patch = json!({ "data": { key: value } }).to_string();
        self.kubectl("patch configmap clawk --patch").arg(patch).succeeds();
    }

    pub fn pods(&self) -> Vec<Value> {
        let mut list: Value = self.kubectl("get pods -o json").succeeds().parse().unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// The name and the node of a sandbox's pod.
    #[track_caller]
    pub fn pod_of(&self, sandbox: &str) -> [String; 2] {
        let pods = self.pods();
        let pod = pods.iter().find(|it| it["metadata"]["annotations"]["clawk/name"] == sandbox);
        ["/metadata/name", "/spec/nodeName"]
            .map(|it| pod.unwrap().pointer(it).unwrap().as_str().unwrap().into())
    }

    pub fn objects(&self) -> String {
        self.kubectl("get pods,jobs,persistentvolumeclaims,secrets -o name").succeeds()
    }

    pub fn wait_until_no_pod(&self) {
        eventually("no pod is left", || !self.objects().contains("pod/"));
    }
}

fn project_in(namespace: &str) -> Project {
    let mut project = journey::project();
    project.env.push(("KUBECONFIG", script(&["namespace", namespace]).into()));
    project.clawk(&["remote", "add", "far", &format!("k8s://test/{namespace}")]).succeeds();
    project
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.kubectl("get pods,jobs,persistentvolumeclaims").status();
        }
    }
}
