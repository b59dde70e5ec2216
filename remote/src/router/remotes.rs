//! Adding and removing remotes.

use clawk_api::{Call, Code, Error, Result, SandboxName, SystemInfo};

use super::Router;
use crate::protocol::Request;
use crate::registry::{LOCAL, RemoteInfo};
use crate::site::{Site, Transport};

impl Router {
    /// Stores it once it is known to work. Only with `force` can a name get another address.
    pub fn add_remote(&self, call: &Call, name: &str, url: &str, force: bool) -> Result<()> {
        if name == LOCAL || name.parse::<SandboxName>().is_err() {
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{name:?} cannot name a remote"),
            )
            .hint("give a short word other than `local`, and then the address"));
        }
        if let Some(old) =
            self.0.remotes.list()?.iter().find(|it| it.name == name && it.url != url && !force)
        {
            return Err(Error::new(
                Code::AlreadyExists,
                format!("the remote {name} is {}", old.url),
            )
            .hint("pick another name, or pass --force if it has a new address"));
        }
        let site = Site::new(
            &self.0.local,
            RemoteInfo { name: name.into(), url: url.into(), ..RemoteInfo::default() },
        )?;
        match &site.transport {
            Transport::Cluster(cluster) => cluster.check(call)?,
            Transport::Ssh(ssh) => {
                ssh.check(call)?;
                let SystemInfo { version, os, arch, provider, provider_problem, .. } =
                    self.ask_host(call, &site, Request::SystemInfo)?;
                let mut line = format!("{name} has clawk {version} for {os} on {arch}, and ");
                line += &provider
                    .map_or("cannot run guests yet".into(), |it| format!("runs guests on {it}"));
                call.notice(
                    line + &provider_problem.map(|why| format!(": {why}")).unwrap_or_default(),
                );
            }
        }
        self.0.remotes.put(name, url)
    }

    /// It refuses while a sandbox of this home is there, and deletes the workspaces that it has kept.
    pub fn remove_remote(&self, call: &Call, name: &str) -> Result<()> {
        let name = self.0.remotes.get(name)?.name;
        let all = self.0.local.all_owned(call)?;
        if let Some(sandbox) = all.iter().find(|it| it.location().remote.as_ref() == Some(&name)) {
            let sandbox = sandbox.name();
            return Err(Error::new(Code::Conflict, format!("{sandbox} is on {name}")).hint(
                format!("run `clawk move {sandbox} --to local` or `clawk destroy {sandbox}` first"),
            ));
        }
        if let Some(site) = self.site(&name).ok().filter(|site| site.cluster().is_none()) {
            match self.ask_host::<Option<String>>(call, &site, Request::Vacate) {
                Ok(None) => {}
                Ok(Some(folder)) => call.notice(format_args!(
                    "{name} keeps conversations or sandboxes of yours in {folder}"
                )),
                Err(error) => call.notice(format_args!(
                    "{name} keeps copies of your workspaces, in `hosted` in clawk's home there: {}",
                    error.message
                )),
            }
        }
        self.0.remotes.remove(&name)
    }
}
