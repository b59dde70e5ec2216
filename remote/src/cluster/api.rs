//! The few requests that clawk makes of Kubernetes, all in one namespace. Objects are plain JSON.

use std::pin::pin;
use std::time::{Duration, Instant};

use clawk_api::{Code, Error, Result};
use clawk_message::sanitize;
use futures_util::StreamExt;
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, WatchEvent};
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::link::runtime;

const TIMEOUT: Duration = Duration::from_secs(10);
/// An API server that restarts is back within this time.
const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const BUFFER: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Claim,
    ConfigMap,
    Event,
    Job,
    Pod,
    Secret,
}

#[derive(Clone)]
pub(super) struct Api {
    client: Client,
    pub namespace: String,
    /// The remote's, for messages.
    name: String,
    /// A request that the cluster does not answer is made again.
    retries: bool,
}

/// Each error's cause says more than the error.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    sanitize(std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error))
}

impl Api {
    /// With no `context`, it is the kubeconfig's current one, or in a pod, that pod's cluster.
    pub(super) fn new(name: &str, context: Option<&str>, namespace: &str) -> Result<Self> {
        let connect = async {
            let mut config = match context {
                Some(context) => {
                    let options =
                        KubeConfigOptions { context: Some(context.into()), ..Default::default() };
                    Config::from_kubeconfig(&options).await.map_err(sanitize)?
                }
                None => Config::infer().await.map_err(sanitize)?,
            };
            config.default_retry = false;
            Client::try_from(config).map_err(|why| cause(&why))
        };
        let client = runtime().block_on(connect).map_err(|why| {
            Error::new(Code::InvalidConfig, format!("cannot use the kubeconfig for {name}: {why}"))
                .hint("`kubectl config get-contexts` shows the contexts that it has")
        })?;
        Ok(Self { client, namespace: namespace.into(), name: name.into(), retries: true })
    }

    /// For a caller that only looks, and would rather know at once.
    pub(super) fn impatient(&self) -> Self {
        Self { retries: false, ..self.clone() }
    }

    fn path(&self, kind: Kind, rest: &str) -> String {
        let (group, plural) = match kind {
            Kind::Claim => ("api", "persistentvolumeclaims"),
            Kind::ConfigMap => ("api", "configmaps"),
            Kind::Event => ("api", "events"),
            Kind::Job => ("apis/batch", "jobs"),
            Kind::Pod => ("api", "pods"),
            Kind::Secret => ("api", "secrets"),
        };
        format!("/{group}/v1/namespaces/{}/{plural}{rest}", self.namespace)
    }

    fn explain(&self, error: &kube::Error) -> Error {
        let name = &self.name;
        let kube::Error::Api(status) = error else {
            return Error::new(Code::Unreachable, format!("cannot reach {name}: {}", cause(error)));
        };
        let code = match status.code {
            401 => Code::Unauthorized,
            403 if status.message.contains("quota") => Code::LimitExceeded,
            403 => Code::Forbidden,
            404 => Code::NotFound,
            409 => Code::Conflict,
            429 | 500.. => Code::Unreachable,
            _ => Code::InvalidConfig,
        };
        Error::new(code, sanitize(format_args!("{name} says: {:.1000}", status.message)))
    }

    fn silence(&self) -> Error {
        Error::new(Code::Unreachable, format!("{} does not answer", self.name))
    }

    /// An API server that is starting has not read the roles yet, and so forbids everything.
    fn may_pass(&self, error: &Error) -> bool {
        let is_ready = || {
            let request = http::Request::get("/readyz").body(Vec::new()).ok()?;
            let answer = async { timeout(TIMEOUT, self.client.request_text(request)).await };
            runtime().block_on(answer).ok()?.ok()
        };
        error.code == Code::Unreachable || error.code == Code::Forbidden && is_ready().is_none()
    }

    fn request(&self, method: &Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let began = Instant::now();
        loop {
            let request =
                http::Request::builder().method(method).uri(path).header("content-type", kind);
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
            let request = request.map_err(|why| Error::new(Code::InvalidArgument, why))?;
            let outcome =
                runtime().block_on(async { timeout(TIMEOUT, self.client.request(request)).await });
            match outcome
                .map_or_else(|_| Err(self.silence()), |it| it.map_err(|why| self.explain(&why)))
            {
                Err(error)
                    if self.retries && began.elapsed() < RETRY_FOR && self.may_pass(&error) =>
                {
                    std::thread::sleep(RETRY_AFTER);
                }
                outcome => return outcome,
            }
        }
    }

    fn about(
        &self,
        method: &Method,
        kind: Kind,
        name: &str,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        match self.request(method, &self.path(kind, &format!("/{name}")), body) {
            Err(Error { code: Code::NotFound, .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub(super) fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        self.about(&Method::GET, kind, name, None)
    }

    /// `None` if there is no such object.
    pub(super) fn patch(&self, kind: Kind, name: &str, patch: &Value) -> Result<Option<Value>> {
        self.about(&Method::PATCH, kind, name, Some(patch))
    }

    /// A job stays until its pod has gone, so that it cannot have a successor before that.
    pub(super) fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        let policy = if matches!(kind, Kind::Job) { "Foreground" } else { "Background" };
        self.about(&Method::DELETE, kind, name, Some(&json!({ "propagationPolicy": policy })))
            .map(drop)
    }

    /// `None` if one of that name exists.
    pub(super) fn create(&self, kind: Kind, object: &Value) -> Result<Option<Value>> {
        match self.request(&Method::POST, &self.path(kind, ""), Some(object)) {
            Err(Error { code: Code::Conflict, .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// `query` selects them. Also returns the version to [watch](Self::watch) from.
    pub(super) fn list(&self, kind: Kind, query: &str) -> Result<(Vec<Value>, String)> {
        let mut list = self.request(&Method::GET, &self.path(kind, &format!("?{query}")), None)?;
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Ok((serde_json::from_value(list["items"].take()).unwrap_or_default(), version))
    }

    /// Waits until an object is deleted, or changes so that it `is_awaited`, and returns that one.
    pub(super) fn watch(
        &self,
        kind: Kind,
        (query, version): (&str, &str),
        limit: Duration,
        is_awaited: impl Fn(&Value) -> bool,
    ) -> Option<Value> {
        let path = self.path(kind, &format!("?watch=1&resourceVersion={version}&{query}"));
        let request = http::Request::get(path).body(Vec::new()).ok()?;
        let watch = async {
            if let Ok(events) = self.client.request_events::<Value>(request).await {
                let mut events = pin!(events);
                while let Some(Ok(event)) = events.next().await {
                    match event {
                        WatchEvent::Deleted(object) => return Some(object),
                        WatchEvent::Added(object) | WatchEvent::Modified(object)
                            if is_awaited(&object) =>
                        {
                            return Some(object);
                        }
                        _ => {}
                    }
                }
            }
            tokio::time::sleep(RETRY_AFTER).await;
            None
        };
        runtime().block_on(async { timeout(limit, watch).await }).ok()?
    }

    pub(super) fn exec(
        &self,
        pod: &str,
        container: &str,
        command: [&str; 2],
    ) -> Result<AttachedProcess> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let streams = AttachParams::default().container(container).stdin(true).stderr(false);
        let streams = streams.max_stdin_buf_size(BUFFER).max_stdout_buf_size(BUFFER);
        let started =
            runtime().block_on(async { timeout(TIMEOUT, pods.exec(pod, command, &streams)).await });
        started.map_err(|_| self.silence())?.map_err(|why| match self.explain(&why) {
            error if error.message.contains("403") => Error::new(Code::Forbidden, error.message)
                .hint("your role needs `get` and `create` on pods/exec"),
            error => error,
        })
    }
}
