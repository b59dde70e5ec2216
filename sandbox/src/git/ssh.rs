//! The host's ssh aliases and known keys, as far as a workspace's remotes need them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use url::Url;

use super::guest_files::FOLDER;
use super::settings::Settings;
use super::urls::{for_guest, is_plain};
use crate::store::{Home, Remote, SshHost};
use crate::sys;

const MAX_IDENTITIES: usize = 8;

/// The options that the host's git gives ssh. Any other program in ssh's place is not run.
fn options(home: &Home, settings: &Settings) -> Vec<String> {
    let caller = home.caller();
    let own =
        caller.text("GIT_SSH_COMMAND").or(settings.get("core.sshcommand").map(|it| &*it.value));
    let mut words = own.and_then(shlex::split).unwrap_or_default();
    if words.first().is_some_and(|program| Path::new(program).ends_with("ssh")) {
        return words
            .split_off(1)
            .iter()
            .map(|word| expand(home, word).display().to_string())
            .collect();
    }
    // ssh pays no heed to $HOME, but all of clawk does.
    let moved =
        caller.user_home.as_ref().filter(|folder| Some(*folder) != sys::account_home().as_ref());
    let config = moved.map(|folder| folder.join(".ssh/config")).filter(|file| file.exists());
    config.map(|file| vec!["-F".into(), file.display().to_string()]).unwrap_or_default()
}

fn expand(home: &Home, path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), &home.caller().user_home) {
        (Some(rest), Some(folder)) => folder.join(rest),
        _ => path.into(),
    }
}

/// Asks the host's ssh. The files that it goes by are added to `sources`.
pub(super) fn resolve(
    home: &Home,
    settings: &Settings,
    url: &Url,
    sources: &mut BTreeSet<PathBuf>,
) -> Option<SshHost> {
    let alias = url.host_str()?;
    let options = options(home, settings);
    sources.extend(options.iter().map(PathBuf::from).filter(|path| path.is_absolute()));
    sources.extend([expand(home, "~/.ssh/config"), "/etc/ssh/ssh_config".into()]);
    let mut command = home.host_command("ssh");
    command.args(options).arg("-G").args(url.port().map(|port| format!("-p{port}")));
    if !url.username().is_empty() {
        command.args(["-l", Some(url.username()).filter(|user| is_plain(user))?]);
    }
    // With no ssh on the host, a name stands for itself.
    let output = command.args(["--", alias]).output().map(|it| it.stdout).unwrap_or_default();
    let output = String::from_utf8_lossy(&output);
    let all = |key: &'static str| {
        output.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    };
    let get = |key| all(key).next();

    let name = get("hostname").unwrap_or(alias);
    let port = get("port").and_then(|port| port.parse().ok()).or(url.port()).unwrap_or(22);
    let known_as = match get("hostkeyalias") {
        Some(other) => other.into(),
        None if port == 22 => name.into(),
        None => format!("[{name}]:{port}"),
    };
    let lists =
        all("userknownhostsfile").chain(all("globalknownhostsfile")).flat_map(|it| it.split(' '));
    let lists: BTreeSet<_> =
        lists.chain(["~/.ssh/known_hosts"]).map(|path| expand(home, path)).collect();
    let keys = lists
        .iter()
        .filter(|list| list.is_file())
        .flat_map(|list| known_keys(home, list, &known_as))
        .collect();
    sources.extend(lists);
    let identities = all("identityfile").filter_map(|path| {
        let file = expand(home, path.trim_end_matches(".pub")).with_added_extension("pub");
        let text = std::fs::read_to_string(file).ok()?;
        Some(key_of(&mut text.split_whitespace())).filter(|key| key.contains(" AAAA"))
    });
    let identities: Vec<_> = identities.take(MAX_IDENTITIES).collect();
    Some(SshHost {
        alias: alias.into(),
        name: Some(for_guest(name)).filter(|name| is_plain(name))?.into(),
        port,
        user: get("user").filter(|user| is_plain(user)).unwrap_or("git").into(),
        key_name: get("hostkeyalias")
            .into_iter()
            .chain([name, alias])
            .find(|it| is_plain(it))?
            .into(),
        accepts_new: matches!(get("stricthostkeychecking"), Some("accept-new" | "false")),
        keys,
        identities_only: get("identitiesonly") == Some("yes") && !identities.is_empty(),
        identities,
    })
}

/// Its type and its data, without the comment.
fn key_of<'a>(words: &mut impl Iterator<Item = &'a str>) -> String {
    words.take(2).collect::<Vec<_>>().join(" ")
}

/// Only ssh-keygen can tell whose a line is, since the names may be hashed.
fn known_keys(home: &Home, list: &Path, name: &str) -> Vec<(String, String)> {
    let found = home.host_command("ssh-keygen").args(["-F", name, "-f"]).arg(list).output();
    let found = found.map(|it| it.stdout).unwrap_or_default();
    let key = |line: &str| {
        let mut words = line.split_whitespace().peekable();
        let marker = words.next_if(|word| word.starts_with('@')).unwrap_or_default();
        (marker.into(), key_of(&mut words.skip(1)))
    };
    String::from_utf8_lossy(&found).lines().filter(|line| !line.starts_with('#')).map(key).collect()
}

/// Each with its path. They tell of no other host.
pub(super) fn guest_files(remotes: &[Remote], stand_ins: &str) -> Vec<(String, String)> {
    let mut files = Vec::new();
    let mut config = String::new();
    let mut known = String::from(stand_ins);
    for host in remotes.iter().filter_map(|remote| remote.ssh.as_ref()) {
        let SshHost { alias, name, port, user, key_name, .. } = host;
        config += &format!(
            "Host {alias}\n  HostName {name}\n  Port {port}\n  User {user}\n  HostKeyAlias {key_name}\n  \
             GlobalKnownHostsFile {FOLDER}/known_hosts\n"
        );
        config += if host.accepts_new { "  StrictHostKeyChecking accept-new\n" } else { "" };
        config += if host.identities_only { "  IdentitiesOnly yes\n" } else { "" };
        for identity in &host.identities {
            // ssh names this file only if the agent lacks its key.
            let path = format!("{FOLDER}/key{}-needs-ssh-add-on-the-host.pub", files.len());
            config += &format!("  IdentityFile {path}\n");
            files.push((path, format!("{identity}\n")));
        }
        for (marker, key) in &host.keys {
            known += format!("{marker} {key_name} {key}\n").trim_start();
        }
    }
    if !config.is_empty() {
        files.push((format!("{FOLDER}/ssh_config"), config));
        files.push((format!("{FOLDER}/known_hosts"), known));
        files.push((
            "/etc/ssh/ssh_config.d/00-clawk.conf".into(),
            format!("Include {FOLDER}/ssh_config\n"),
        ));
    }
    files
}
