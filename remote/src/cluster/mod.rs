//! Sandboxes in one namespace of a Kubernetes cluster. Kubernetes schedules and limits them, and
//! all that is known of them is in their `objects`. A link is an exec into the pod.

mod api;
mod notes;
mod objects;
mod pods;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use clawk_api::{Call, Code, Error, Result, SandboxInfo, SandboxName, StopReason, VmState};
use clawk_message::sanitize;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::api::{Api, Kind};
use self::objects::{ALL, About, LABEL, is_deleted, object_name, selector};
use self::pods::{Waking, is_on_lost_node, is_running};
use self::settings::Settings;
use crate::link::{Hello, Link, VERSION, runtime};
use crate::site::{Cluster, Entry, Shape};
use crate::{host, locked};

const HELLO_TIMEOUT: Duration = Duration::from_secs(20);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
/// For this long, one list of the pods tells everyone who only looks.
const FRESH: Duration = Duration::from_secs(1);

pub(crate) struct Kubernetes {
    name: String,
    context: Option<String>,
    namespace: String,
    api: OnceLock<Api>,
    /// Each with its pod's address.
    links: Mutex<BTreeMap<SandboxName, (Link, Option<IpAddr>)>>,
    pods: Mutex<Option<(Instant, Arc<Vec<Value>>)>>,
    /// Those whose claims say why they have stopped.
    stopped: Mutex<BTreeSet<SandboxName>>,
}

impl Kubernetes {
    /// `place` is `CONTEXT/NAMESPACE`. A context's own name may have slashes.
    pub(crate) fn new(name: &str, place: &str) -> Result<Self> {
        let is_namespace = |text: &str| {
            !text.is_empty()
                && text.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let (context, namespace) =
            place.rsplit_once('/').filter(|it| is_namespace(it.1)).ok_or_else(|| {
                Error::new(
                    Code::InvalidArgument,
                    sanitize(format_args!("k8s://{place} names no namespace")),
                )
                .hint("write k8s://CONTEXT/NAMESPACE, or k8s:///NAMESPACE for the current context")
            })?;
        Ok(Self {
            name: name.into(),
            context: (!context.is_empty()).then(|| context.into()),
            namespace: namespace.into(),
            api: OnceLock::new(),
            links: Mutex::default(),
            pods: Mutex::default(),
            stopped: Mutex::default(),
        })
    }

    fn api(&self) -> Result<Api> {
        if let Some(api) = self.api.get() {
            return Ok(api.clone());
        }
        let api = Api::new(&self.name, self.context.as_deref(), &self.namespace)?;
        Ok(self.api.get_or_init(|| api).clone())
    }

    fn about(&self, api: &Api, name: &SandboxName) -> Result<About> {
        let claim = api.get(Kind::Claim, &object_name(name))?;
        let about =
            claim.as_ref().and_then(About::of).ok_or_else(|| Error::no_such_sandbox(name))?;
        if about.info.stop_reason.is_some() {
            locked(&self.stopped).insert(name.clone());
        }
        Ok(about)
    }

    fn change_about(&self, name: &SandboxName, change: impl FnOnce(&mut About)) -> Result<()> {
        let api = self.api()?;
        let mut about = self.about(&api, name)?;
        change(&mut about);
        if about.info.stop_reason.is_some() {
            locked(&self.stopped).insert(name.clone());
        } else {
            locked(&self.stopped).remove(name);
        }
        let patch = json!({ "metadata": { "annotations": about.annotations() } });
        api.patch(Kind::Claim, &object_name(name), &patch).map(drop)
    }

    fn open_link(&self, name: &SandboxName) -> Option<Link> {
        let mut links = locked(&self.links);
        links.retain(|_, (link, _)| link.is_up());
        links.get(name).map(|(link, _)| link.clone())
    }

    fn forget_pod(&self, name: &SandboxName) {
        locked(&self.links).remove(name);
        *locked(&self.pods) = None;
    }

    /// All of the namespace's, as they were a moment ago.
    fn pods(&self) -> Result<Arc<Vec<Value>>> {
        let mut cached = locked(&self.pods);
        if let Some((_, pods)) = cached.as_ref().filter(|(time, _)| time.elapsed() < FRESH) {
            return Ok(pods.clone());
        }
        let (pods, _) = self.api()?.impatient().list(Kind::Pod, ALL)?;
        Ok(cached.insert((Instant::now(), pods.into())).1.clone())
    }

    fn connect(&self, api: &Api, name: &SandboxName, pod: &Value) -> Result<Link> {
        let pod_name = pod["metadata"]["name"].as_str().unwrap_or_default();
        let mut process =
            api.exec(pod_name, objects::CONTAINER, ["clawk", host::ARGUMENT_IN_POD])?;
        let silent =
            || Error::new(Code::Unreachable, format!("no clawk answers in the pod of {name}"));
        let (mut from, to) = process.stdout().zip(process.stdin()).ok_or_else(silent)?;
        let mut ended = Box::pin(async move { drop(process.join().await) });
        let hello = runtime().block_on(async {
            tokio::select! {
                hello = timeout(HELLO_TIMEOUT, Hello::read(&mut from)) => hello.ok()?.ok(),
                () = &mut ended => None,
            }
        });
        let Hello { protocol, version } = hello.ok_or_else(silent)?;
        if protocol != VERSION {
            let message =
                format!("the pod of {name} has clawk {version}, which is too new for this one");
            return Err(Error::new(Code::Unsupported, message).hint("upgrade clawk here"));
        }
        let link = Link::start(from, to, ended);
        let address = pod["status"]["podIP"].as_str().and_then(|it| it.parse().ok());
        locked(&self.links).insert(name.clone(), (link.clone(), address));
        Ok(link)
    }

    /// False if it is still there after a while.
    fn wait_until_gone(&self, api: &Api, kind: Kind, name: &SandboxName) -> Result<bool> {
        let query = selector(name);
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        while let Some(limit) = deadline.checked_duration_since(Instant::now()) {
            let (left, version) = api.list(kind, &query)?;
            if !left.iter().any(is_deleted)
                || api.watch(kind, (&query, &version), limit, |_| false).is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn mention_emulation(&self, call: &Call, settings: &Settings) {
        if settings.kvm_resource.is_none() {
            call.notice(format_args!(
                "the ConfigMap clawk on {} names no kvmResource, so its pods get no /dev/kvm, and QEMU emulates their guests' CPUs",
                self.name
            ));
        }
    }
}

impl Cluster for Kubernetes {
    fn check(&self, call: &Call) -> Result<()> {
        let api = self.api()?.impatient();
        self.mention_emulation(call, &Settings::read(&api)?);
        api.list(Kind::Claim, &format!("{ALL}&limit=1")).map(drop)
    }

    fn link(&self, name: &SandboxName) -> Result<Option<Link>> {
        if let Some(link) = self.open_link(name) {
            return Ok(Some(link));
        }
        let object = object_name(name);
        let pods = self.pods()?;
        let is_its = |pod: &&Value| pod["metadata"]["labels"][LABEL] == object;
        match pods.iter().filter(is_its).find(|pod| is_running(pod) || is_on_lost_node(pod)) {
            Some(pod) if is_on_lost_node(pod) => Err(Error::new(
                Code::Unreachable,
                format!("the node that has {name} does not answer"),
            )),
            pod => pod.map(|pod| self.connect(&self.api()?, name, pod)).transpose(),
        }
    }

    fn wake(&self, call: &Call, name: &SandboxName, shape: Option<Shape>) -> Result<Link> {
        if let Some(link) = self.open_link(name) {
            return Ok(link);
        }
        let link = Waking::new(self, call, name, shape)?.run()?;
        *locked(&self.pods) = None;
        Ok(link)
    }

    fn is_being_deleted(&self, name: &SandboxName) -> bool {
        let claim = self.api().and_then(|api| api.impatient().get(Kind::Claim, &object_name(name)));
        claim.ok().flatten().is_some_and(|claim| is_deleted(&claim))
    }

    fn address(&self, name: &SandboxName) -> Option<IpAddr> {
        locked(&self.links).get(name)?.1
    }

    fn reserve(&self, info: &SandboxInfo, stamp: &str, like: Option<&SandboxName>) -> Result<()> {
        let api = self.api()?;
        let name = &info.name;
        let settings = Settings::read(&api)?;
        let image =
            like.map_or(Ok(settings.image.clone()), |it| self.about(&api, it).map(|it| it.image))?;
        let claim = objects::claim(&settings, &About::new(stamp, image, info));
        while api.create(Kind::Claim, &claim)?.is_none() {
            let Some(other) = api.get(Kind::Claim, &object_name(name))? else { continue };
            // An earlier try may have made it.
            if About::of(&other).is_some_and(|it| it.stamp == stamp) {
                break;
            }
            if !is_deleted(&other) || !self.wait_until_gone(&api, Kind::Claim, name)? {
                let message = format!("{} has another sandbox named {name}", self.name);
                return Err(Error::new(Code::AlreadyExists, message).hint("pick another name"));
            }
        }
        Ok(())
    }

    fn publish(&self, info: &SandboxInfo) -> Result<()> {
        self.change_about(&info.name, |about| about.info = info.clone())
    }

    fn note_start(&self, name: &SandboxName) -> Result<()> {
        if !locked(&self.stopped).contains(name) {
            return Ok(());
        }
        self.change_about(name, |about| about.info.stop_reason = None)
    }

    fn release(&self, name: &SandboxName) -> Result<()> {
        self.api()?.delete(Kind::Job, &object_name(name))?;
        self.forget_pod(name);
        Ok(())
    }

    fn remove(&self, call: &Call, name: &SandboxName, stamp: Option<&str>) -> Result<()> {
        let api = self.api()?;
        let object = object_name(name);
        let about = api.get(Kind::Claim, &object)?.as_ref().and_then(About::of);
        if about.zip(stamp).is_some_and(|(about, stamp)| about.stamp != stamp) {
            return Ok(());
        }
        // The claim goes first, so that nothing can start another pod.
        api.delete(Kind::Claim, &object)?;
        self.release(name)?;
        // A role without secrets has made none, and the claim owns any that there is.
        let _ = api.delete(Kind::Secret, &object);
        if !(self.wait_until_gone(&api, Kind::Claim, name)?
            && self.wait_until_gone(&api, Kind::Job, name)?)
        {
            call.notice(format_args!(
                "the objects named {object} go once their node has let go of them"
            ));
        }
        Ok(())
    }

    fn entries(&self, only: Option<&SandboxName>) -> Result<Vec<Entry>> {
        let api = self.api()?.impatient();
        let claims = match only {
            Some(name) => Vec::from_iter(api.get(Kind::Claim, &object_name(name))?),
            None => api.list(Kind::Claim, ALL)?.0,
        };
        let pods = if claims.is_empty() { Arc::default() } else { self.pods()? };
        let running = pods.iter().filter(|pod| is_running(pod));
        let running: BTreeSet<_> =
            running.filter_map(|it| it["metadata"]["labels"][LABEL].as_str()).collect();
        let entry = |About { mut info, .. }: About| {
            let has_pod = running.contains(object_name(&info.name).as_str());
            // A guest that has lost its pod unasked was idle, or was evicted.
            let reason = info.stop_reason.or((!has_pod).then_some(StopReason::Idle));
            info.vm_state = if reason.is_some() { VmState::Stopped } else { VmState::Running };
            info.stop_reason = reason;
            Entry { info, has_pod }
        };
        Ok(claims.iter().filter_map(About::of).map(entry).collect())
    }

    fn notes(&self, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Value)>> {
        notes::read(&self.api()?, only)
    }

    fn set_note(&self, name: &SandboxName, note: &Value, old: Option<&Value>) -> Result<bool> {
        notes::write(&self.api()?, name, note, old)
    }
}
