//! Asking apt, pip, npm, go and cargo where they fetch from.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Output;
use std::time::SystemTime;
use std::{fs, thread};

use clawk_api::Caller;
use clawk_vmm::Cache;
use serde_json::Value;

use super::{Registries, is_rentable};
use crate::address;
use crate::address::Address;
use crate::download;
use crate::store::Home;

/// Runs `env` with these arguments, on the machine that is being asked.
type Run<'a> = &'a (dyn Fn(&[&str]) -> Option<Output> + Sync);

struct Discovery<'a> {
    run: Run<'a>,
    cache: &'a Cache,
    found: Registries,
}

pub(super) fn ask_host(home: &Home) -> Registries {
    let mut found = ask(&home.cache, &|args| home.host_command("env").args(args).output().ok());
    found.hosts.extend(cargo_hosts(home.caller()));
    found
}

/// A client that is missing just has no answer.
pub(super) fn ask(cache: &Cache, run: Run<'_>) -> Registries {
    let clients: [fn(&mut Discovery<'_>) -> Option<()>; 4] = [apt, pip, npm, go];
    // One progress bar cannot show four downloads, and these are small.
    let cache = &Cache::new(cache.path());
    thread::scope(|scope| {
        let discover = |client: fn(&mut Discovery<'_>) -> Option<()>| {
            scope.spawn(move || {
                let mut discovery = Discovery { run, cache, found: Registries::default() };
                client(&mut discovery);
                discovery.found
            })
        };
        let answers = clients.map(discover).into_iter().flat_map(|discovery| discovery.join());
        answers.fold(Registries::default(), |mut all, one| {
            all.hosts.extend(one.hosts);
            all.stores.extend(one.stores);
            all.mirrors.extend(one.mirrors);
            Registries {
                npm: all.npm.or(one.npm),
                incomplete: all.incomplete.or(one.incomplete),
                ..all
            }
        })
    })
}

impl Discovery<'_> {
    /// `line` is split at spaces.
    fn output(&self, line: &str) -> Option<String> {
        let output = (self.run)(&line.split(' ').collect::<Vec<_>>())
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn allow_all_in(&mut self, text: &str) {
        for host in address::all_in(text).filter_map(|url| url.rule()) {
            let Registries { hosts, stores, .. } = &mut self.found;
            if is_rentable(&host) { stores } else { hosts }.insert(host);
        }
    }

    /// Allows the hosts that the download of a package is sent on to. It takes none of the package.
    fn follow(&mut self, url: &str) {
        let asked = RefCell::new(Vec::new());
        let note = |host: &str, port: u16| {
            let scheme = if port == 80 { "http" } else { "https" };
            let url = format!("{scheme}://{host}:{port}");
            let is_fit = Address::parse(&url).and_then(|it| it.rule()).is_some();
            asked.borrow_mut().push(url);
            is_fit
        };
        if let Ok(file) = tempfile::tempfile() {
            let _ = clawk_image::download_within(self.cache, "a package", url, 0, &file, &note);
        }
        self.allow_all_in(&asked.take().join(" "));
    }

    /// Allows an index, and returns a page of it if that needs no credentials.
    fn open_index(&mut self, index: &Address, page: &str) -> Option<String> {
        self.found.hosts.insert(index.rule()?);
        let text = download::text(self.cache, "an index", &format!("{index}/{page}"));
        text.inspect_err(|_| self.found.incomplete = Some(SystemTime::now())).ok()
    }

    fn mirror(&mut self, path: &str, text: String) {
        self.found.mirrors.push((path.into(), text));
    }
}

fn apt(discovery: &mut Discovery<'_>) -> Option<()> {
    let targets =
        discovery.output("apt-get indextargets --no-release-info --format $(REPO_URI)")?;
    discovery.allow_all_in(&targets);
    // Debian's cloud images name a file that lists mirrors.
    let mut lists: Vec<_> =
        targets.lines().filter_map(|line| line.strip_prefix("mirror+file:")).collect();
    lists.dedup();
    for list in lists {
        discovery.allow_all_in(&discovery.output(&format!("cat {}", list.trim_end_matches('/')))?);
    }
    Some(())
}

/// Only pip's help tells its built-in default.
fn pip(discovery: &mut Discovery<'_>) -> Option<()> {
    let help = discovery.output("COLUMNS=2000 python3 -m pip install --help")?;
    let index = address::all_in(help.split_once("--index-url <")?.1).next()?;
    let settings = discovery.output("python3 -m pip config list").unwrap_or_default();
    let setting = |name| settings.lines().filter(move |line| line.contains(name));

    let mut open = Vec::new();
    for index in
        [index.clone()].into_iter().chain(setting(".extra-index-url=").flat_map(address::all_in))
    {
        if let Some(page) = discovery.open_index(&index, "pip/") {
            let links = page.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next());
            let last = links.inspect(|link| discovery.allow_all_in(link)).last();
            let page = url::Url::parse(&format!("{index}/pip/")).ok();
            if let Some(file) = page.zip(last).and_then(|(page, link)| page.join(link).ok()) {
                discovery.follow(file.as_str());
            }
            open.push(index);
        }
    }
    if setting("index-url=").next().is_some() && open.first() == Some(&index) {
        let list = |urls: &[Address]| urls.iter().map(|url| format!(" {url}")).collect::<String>();
        let plain: String = open
            .iter()
            .filter(|url| !url.is_secure())
            .map(|url| format!(" {}", url.authority()))
            .collect();
        let text = format!(
            "[global]\nindex-url = {index}\nextra-index-url ={}\ntrusted-host ={plain}\n",
            list(&open[1..])
        );
        discovery.mirror("/etc/pip.conf", text);
        // uv reads none of pip's settings. A JSON string is a TOML one too.
        let urls = Value::from_iter(open[1..].iter().map(Address::to_string));
        let text =
            format!("index-url = {}\nextra-index-url = {urls}\n", Value::from(index.to_string()));
        discovery.mirror("/etc/uv/uv.toml", text);
    }
    Some(())
}

fn npm(discovery: &mut Discovery<'_>) -> Option<()> {
    let npm = "NPM_CONFIG_UPDATE_NOTIFIER=false npm config";
    let setting = discovery.output(&format!("{npm} get registry"))?;
    let registry = address::all_in(&setting).next()?;
    discovery.found.npm = Some(registry.to_string());
    let release: Value =
        serde_json::from_str(&discovery.open_index(&registry, "npm/latest")?).ok()?;
    discovery.follow(release["dist"]["tarball"].as_str()?);
    // The short list leaves out defaults.
    if discovery.output(&format!("{npm} list"))?.lines().any(|line| line.starts_with("registry = "))
    {
        discovery.mirror("/home/agent/.npmrc", format!("registry={registry}/\n"));
    }
    Some(())
}

fn go(discovery: &mut Discovery<'_>) -> Option<()> {
    let settings = discovery.output("GOTOOLCHAIN=local go env GOPROXY GOSUMDB")?;
    let (proxies, checksums) = settings.split_once('\n')?;
    discovery.allow_all_in(&settings);
    let checksums = checksums.split(['+', ' ', '\n']).next().filter(|host| host.contains('.'));
    discovery.found.hosts.extend(checksums.map(String::from));
    let changed = discovery.output("GOTOOLCHAIN=local go env -changed GOPROXY")?;
    if !changed.trim().is_empty()
        && !proxies.contains('@')
        && address::all_in(proxies).all(|url| url.rule().is_some())
    {
        discovery.mirror("/home/agent/.config/go/env", format!("GOPROXY={proxies}\n"));
    }
    Some(())
}

/// Cargo has no stable way to be asked, but it keeps a folder `HOST-HASH` for each index that it
/// has used, with that index's own settings. Their `api` is left out: it is for publishing.
fn cargo_hosts(caller: &Caller) -> Vec<String> {
    let cargo = caller
        .variable("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(caller.user_home.as_ref()?.join(".cargo")));
    let indexes = cargo.and_then(|cargo| fs::read_dir(cargo.join("registry/index")).ok());
    let hosts = |index: fs::DirEntry| {
        let settings: Value =
            serde_json::from_slice(&fs::read(index.path().join("config.json")).ok()?).ok()?;
        let both = format!(
            "https://{} {}",
            index.file_name().to_str()?.rsplit_once('-')?.0,
            settings["dl"].as_str()?
        );
        Some(address::all_in(&both).filter_map(|url| url.rule()).collect::<Vec<_>>())
    };
    indexes.into_iter().flatten().flatten().filter_map(hosts).flatten().collect()
}
