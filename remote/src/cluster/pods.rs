//! Getting a sandbox a pod, or the cluster's reason why it has none.

use std::time::{Duration, Instant};

use clawk_api::{Call, Code, Error, Event, Result, SandboxName};
use clawk_message::sanitize;
use serde_json::Value;

use super::Kubernetes;
use super::api::{Api, Kind};
use super::objects::{self, is_deleted, object_name, selector};
use super::settings::Settings;
use crate::link::Link;
use crate::site::Shape;

/// A node may have to be added, and to pull the image.
const START_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A pod that has just ended may still count against a node.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(10);
/// A provisioner that has failed tries again.
const PROVISIONING_TIMEOUT: Duration = Duration::from_secs(90);
const EXEC_TIMEOUT: Duration = Duration::from_secs(25);
/// A node that has just come back takes a moment to say what has become of its pods.
const NODE_TIMEOUT: Duration = Duration::from_secs(15);
const SILENT_WAIT: Duration = Duration::from_secs(5);
const LOOK: Duration = Duration::from_secs(3);
/// The events of the cluster autoscaler and of Karpenter, when a node is on its way.
const NODE_IS_COMING: [&str; 2] = ["TriggeredScaleUp", "Nominated"];
/// The reasons for a container to wait that will not pass by themselves.
const HOPELESS: [&str; 5] = [
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

fn text(value: &Value) -> String {
    sanitize(format_args!("{:.1000}", value.as_str().unwrap_or_default().trim()))
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    let all = object["status"]["conditions"].as_array()?;
    all.iter().find(|it| it["type"] == kind && it["status"] == status)
}

fn container(pod: &Value) -> &Value {
    let all = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    all.into_iter().find(|it| it["name"] == objects::CONTAINER).unwrap_or(&Value::Null)
}

fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

pub(super) fn is_running(pod: &Value) -> bool {
    container(pod)["state"]["running"].is_object() && !has_ended(pod) && !is_deleted(pod)
}

/// The control plane has marked it as not ready, over the last word of its node.
pub(super) fn is_on_lost_node(pod: &Value) -> bool {
    container(pod)["ready"] == true && condition(pod, "Ready", "False").is_some()
}

/// One attempt to reach a sandbox.
pub(super) struct Waking<'a> {
    cluster: &'a Kubernetes,
    api: Api,
    call: &'a Call,
    name: &'a SandboxName,
    shape: Option<Shape>,
    /// The job to create, once that is known.
    job: Option<Value>,
    jobs_created: u32,
    /// The last word of a pod that has ended.
    last_word: String,
    /// Since when the same thing has been in the way.
    obstacle: Option<(&'static str, Instant)>,
}

impl<'a> Waking<'a> {
    pub(super) fn new(
        cluster: &'a Kubernetes,
        call: &'a Call,
        name: &'a SandboxName,
        shape: Option<Shape>,
    ) -> Result<Self> {
        let api = cluster.api()?;
        Ok(Self {
            cluster,
            api,
            call,
            name,
            shape,
            job: None,
            jobs_created: 0,
            last_word: String::new(),
            obstacle: None,
        })
    }

    pub(super) fn run(mut self) -> Result<Link> {
        let began = Instant::now();
        let mut is_shown = false;
        let outcome = loop {
            let detail = match self.step() {
                Ok(Ok(link)) => break Ok(link),
                Ok(Err(detail)) => detail,
                Err(error) => break Err(error),
            };
            if self.call.is_cancelled() {
                break Err(Error::new(Code::Cancelled, "the request was cancelled"));
            }
            if began.elapsed() > START_TIMEOUT {
                break Err(self.no_pod(Code::TimedOut, &detail));
            }
            if began.elapsed() > SILENT_WAIT && !std::mem::replace(&mut is_shown, true) {
                let name = format!("Waiting for the pod of {}", self.name);
                self.call.send(Event::TaskStarted { name, total_bytes: None });
            }
            self.call.send(Event::TaskDetail(detail));
        };
        if is_shown {
            self.call.send(Event::TaskFinished);
        }
        outcome
    }

    fn no_pod(&self, code: Code, why: &str) -> Error {
        Error::new(code, format!("{} has no pod on {}: {why}", self.name, self.cluster.name))
    }

    /// A job that is left would start a pod that nobody waits for.
    fn give_up(&self, code: Code, why: &str) -> Error {
        let _ = self.api.delete(Kind::Job, &object_name(self.name));
        self.no_pod(code, why)
    }

    /// For how long `what` has been in the way.
    fn held_up_by(&mut self, what: &'static str) -> Duration {
        self.obstacle.take_if(|it| it.0 != what);
        self.obstacle.get_or_insert((what, Instant::now())).1.elapsed()
    }

    /// Looks once, and then waits a little for a change. Gives the link, or else what it waits for.
    fn step(&mut self) -> Result<Result<Link, String>> {
        let query = selector(self.name);
        let (pods, version) = self.api.list(Kind::Pod, &query)?;
        let mut limit = LOOK;
        let detail = match pods.iter().find(|pod| !has_ended(pod)) {
            Some(pod) if is_on_lost_node(pod) && self.held_up_by("node") > NODE_TIMEOUT => {
                return Err(self.lost_node(pod, "it is not ready"));
            }
            Some(pod) if is_on_lost_node(pod) => "its node does not answer".into(),
            Some(pod) if is_running(pod) => match self.cluster.connect(&self.api, self.name, pod) {
                Ok(link) => return Ok(Ok(link)),
                Err(error) if error.code != Code::Unreachable => return Err(error),
                Err(error) if self.held_up_by("exec") > EXEC_TIMEOUT => {
                    return Err(self.lost_node(pod, &error.message));
                }
                Err(error) => {
                    limit /= 6;
                    error.message
                }
            },
            Some(pod) if is_deleted(pod) => "its last pod is ending".into(),
            Some(pod) => self.diagnose(pod)?,
            None if self.start_job()? => "its pod is being created".into(),
            None => {
                limit /= 10;
                "its last job is ending".into()
            }
        };
        let changed = self
            .api
            .watch(Kind::Pod, (&query, &version), limit, |pod| is_running(pod) || has_ended(pod));
        for pod in pods.iter().chain(&changed).filter(|pod| has_ended(pod)) {
            let ended = &container(pod)["state"]["terminated"];
            let words = [&pod["status"]["message"], &ended["message"], &ended["reason"]];
            self.last_word =
                words.map(text).into_iter().find(|it| !it.is_empty()).unwrap_or_default();
        }
        Ok(Err(detail))
    }

    fn lost_node(&self, pod: &Value, why: &str) -> Error {
        let node = text(&pod["spec"]["nodeName"]);
        Error::new(
            Code::Unreachable,
            format!("the node {node}, which has {}, does not answer: {why}", self.name),
        )
        .hint("its volume keeps what was synced, so try again when the node is back")
    }

    fn events_of(&self, object: &Value) -> Result<Vec<Value>> {
        let query =
            format!("fieldSelector=involvedObject.uid%3D{}", text(&object["metadata"]["uid"]));
        self.api.list(Kind::Event, &query).map(|(events, _)| events)
    }

    /// False while an earlier job is in the way.
    fn start_job(&mut self) -> Result<bool> {
        let name = object_name(self.name);
        let job = match self.job.take() {
            Some(job) => job,
            None => {
                let about = self.cluster.about(&self.api, self.name)?;
                let shape = self.shape.unwrap_or((about.info.cpus, about.info.memory_bytes));
                objects::job(&Settings::read(&self.api)?, &about, shape)
            }
        };
        if self.api.create(Kind::Job, self.job.insert(job))?.is_some() {
            self.jobs_created += 1;
            if self.jobs_created > 2 {
                return Err(self.give_up(
                    Code::BootFailed,
                    &format!("each one ends at once: {}", self.last_word),
                ));
            }
            return Ok(true);
        }
        let Some(job) = self.api.get(Kind::Job, &name)? else { return Ok(false) };
        let is_over = ["Complete", "Failed"].iter().any(|it| condition(&job, it, "True").is_some());
        if is_deleted(&job)
            || is_over
            || job["status"]["succeeded"].is_number()
            || job["status"]["failed"].is_number()
        {
            return Ok(false);
        }
        // Such as a full quota, or the namespace's security level.
        match self.events_of(&job)?.iter().find(|event| event["reason"] == "FailedCreate") {
            Some(event) => {
                let why = text(&event["message"]);
                let code =
                    if why.contains("quota") { Code::LimitExceeded } else { Code::Forbidden };
                Err(self.give_up(code, &why))
            }
            None => Ok(false),
        }
    }

    /// What a pending pod waits for, unless that is in vain.
    fn diagnose(&mut self, pod: &Value) -> Result<String> {
        let waiting = &container(pod)["state"]["waiting"];
        if HOPELESS.iter().any(|reason| waiting["reason"] == *reason) {
            return Err(self.give_up(Code::BootFailed, &text(&waiting["message"])));
        }
        let Some(unscheduled) = condition(pod, "PodScheduled", "False") else {
            let events = self.events_of(pod)?;
            return Ok(events
                .last()
                .map_or("its pod is starting".into(), |it| text(&it["message"])));
        };
        let why = text(&unscheduled["message"]);
        let is_coming =
            |event: &Value| NODE_IS_COMING.iter().any(|reason| event["reason"] == *reason);
        let waited = self.held_up_by("scheduling");
        if waited < SCHEDULING_TIMEOUT {
            return Ok(why);
        }
        if why.contains("unbound immediate PersistentVolumeClaims") {
            return self.diagnose_claim(waited).map(|detail| detail.unwrap_or(why));
        }
        if !self.events_of(pod)?.iter().any(is_coming) {
            return Err(self.give_up(Code::LimitExceeded, &why));
        }
        Ok(why)
    }

    /// Likewise for a claim that has had no volume for this long.
    fn diagnose_claim(&self, waited: Duration) -> Result<Option<String>> {
        let claim = self.api.get(Kind::Claim, &object_name(self.name))?.unwrap_or_default();
        let Some(last) = self.events_of(&claim)?.pop() else { return Ok(None) };
        let why = text(&last["message"]);
        let has_no_class = last["reason"] == "FailedBinding" || why.ends_with("not found");
        if has_no_class || last["type"] == "Warning" && waited > PROVISIONING_TIMEOUT {
            return Err(self.give_up(Code::InvalidConfig, &format!("it gets no volume: {why}")));
        }
        Ok(Some(why))
    }
}
