//! A remote, and the way to it.

use std::net::IpAddr;
use std::sync::Arc;

use clawk_api::{Call, Code, Error, Result, SandboxInfo, SandboxName};
use clawk_message::sanitize;
use clawk_sandbox::Local;
use serde_json::Value;

use crate::link::Link;
use crate::registry::RemoteInfo;
use crate::ssh::Ssh;

/// The vCPUs and the bytes of memory.
pub(crate) type Shape = (u8, u64);

pub(crate) struct Site {
    pub name: String,
    pub transport: Transport,
}

pub(crate) enum Transport {
    /// One host has all sandboxes.
    Ssh(Box<Ssh>),
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    Cluster(Arc<dyn Cluster>),
}

/// What a cluster's objects say of a sandbox.
pub(crate) struct Entry {
    pub info: SandboxInfo,
    pub has_pod: bool,
}

/// Each sandbox has a host of its own, while it has a pod.
pub(crate) trait Cluster: Send + Sync {
    /// Fails unless sandboxes can be made there, and says what the user should know.
    fn check(&self, call: &Call) -> Result<()>;
    /// `None` if it has no pod.
    fn link(&self, name: &SandboxName) -> Result<Option<Link>>;
    /// Starts a pod if need be, by default of the shape that it had.
    fn wake(&self, call: &Call, name: &SandboxName, shape: Option<Shape>) -> Result<Link>;
    /// Whether someone has deleted its claim, which then lasts only as long as its pod.
    fn is_being_deleted(&self, name: &SandboxName) -> bool;
    /// That of its pod, in the cluster.
    fn address(&self, name: &SandboxName) -> Option<IpAddr>;
    /// Makes its volume. Its pods get the image of those of the sandbox that it is `like`.
    fn reserve(&self, info: &SandboxInfo, stamp: &str, like: Option<&SandboxName>) -> Result<()>;
    /// Notes what is to be said of it while it has no pod.
    fn publish(&self, info: &SandboxInfo) -> Result<()>;
    /// Takes back a reason for which it had stopped.
    fn note_start(&self, name: &SandboxName) -> Result<()>;
    /// Ends its pod.
    fn release(&self, name: &SandboxName) -> Result<()>;
    /// Deletes all of its objects, if it has this `stamp` or none is given.
    fn remove(&self, call: &Call, name: &SandboxName, stamp: Option<&str>) -> Result<()>;
    fn entries(&self, only: Option<&SandboxName>) -> Result<Vec<Entry>>;
    fn notes(&self, only: Option<&SandboxName>) -> Result<Vec<(SandboxName, Value)>>;
    fn set_note(&self, name: &SandboxName, note: &Value, old: Option<&Value>) -> Result<bool>;
}

impl Site {
    /// It connects to nothing yet.
    pub(crate) fn new(local: &Local, RemoteInfo { name, url, .. }: RemoteInfo) -> Result<Self> {
        let transport = match url.split_once("://") {
            Some(("ssh", _)) => Transport::Ssh(Ssh::new(local, &name, &url)?.into()),
            #[cfg(feature = "kubernetes")]
            Some(("k8s", place)) => {
                Transport::Cluster(Arc::new(crate::cluster::Kubernetes::new(&name, place)?))
            }
            #[cfg(not(feature = "kubernetes"))]
            Some(("k8s", _)) => {
                return Err(Error::new(
                    Code::Unsupported,
                    "this clawk was built without the `kubernetes` feature",
                ));
            }
            _ => {
                return Err(Error::new(
                    Code::InvalidArgument,
                    sanitize(format_args!("{url:?} is not a remote's address")),
                )
                .hint("write ssh://[USER@]HOST[:PORT] or k8s://CONTEXT/NAMESPACE"));
            }
        };
        Ok(Self { name, transport })
    }

    pub(crate) fn cluster(&self) -> Option<&dyn Cluster> {
        match &self.transport {
            Transport::Ssh(_) => None,
            Transport::Cluster(cluster) => Some(&**cluster),
        }
    }
}
