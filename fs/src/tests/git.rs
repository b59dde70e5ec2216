//! The git guard against raw requests, and its config editor against git's own parser.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rustix::io::Errno;

use super::client::{AGENT, Client, Host, READ_WRITE, fingerprint};
use crate::git::config::{Config, Section};
use crate::name::fold;
use crate::tests::seeded;
use crate::{Fs, abi};

#[test]
fn a_hook_that_the_guest_has_open_and_removes_stays_out_of_reach() {
    let host = Host::new();
    host.write(".git/hooks/pre-commit", "host");
    let before = fingerprint(&host.path(".git"));
    let mut guest = host.client();
    let top = guest.top;
    let hooks = guest.walk(".git/hooks").unwrap();
    let hook = guest.walk(".git/hooks/pre-commit").unwrap();
    guest.open(hook, 0).unwrap();
    guest.unlink(hooks, "pre-commit").unwrap();
    assert_eq!(guest.write(hook, 0, "evil"), Err(Errno::STALE));
    assert_eq!(guest.link(hook, top, "handle"), Err(Errno::STALE));
    assert_eq!(guest.chmod(hook, 0o777).err(), Some(Errno::STALE));
    assert_eq!(fingerprint(&host.path(".git")), before);
}

#[test]
fn the_lock_that_the_hosts_git_is_about_to_commit_cannot_be_written() {
    let host = Host::new();
    host.write(".git/config.lock", "host");
    let mut guest = host.client();
    let lock = guest.walk(".git/config.lock").unwrap();
    guest.open(lock, READ_WRITE).unwrap();
    guest.write(lock, 0, "evil").unwrap();
    assert_eq!(host.read(".git/config.lock"), "host");
}

#[test]
fn folders_cannot_be_exchanged_into_a_git_folder() {
    let host = Host::new();
    host.write(".git/hooks/pre-commit", "host");
    host.write("decoy/pre-commit", "evil");
    let mut guest = host.client();
    let decoy = (guest.top, "decoy");
    let hooks = (guest.walk(".git").unwrap(), "hooks");
    for (from, to) in [(decoy, hooks), (hooks, decoy)] {
        assert_eq!(guest.rename(from, to, abi::RENAME_EXCHANGE), Err(Errno::XDEV));
    }
}

#[test]
fn spellings_that_a_case_blind_host_confuses_are_guarded_too() {
    let host = Host::new();
    let mut guest = host.client();
    for (folder, name) in
        [(".GIT", "CONFIG"), (".g\u{200c}it", "con\u{fb01}g"), (".git.", "config.")]
    {
        let node = guest.mkdir(guest.top, folder, 0o755).unwrap();
        guest.create(node, name, 0o644).unwrap();
        assert_eq!(host.path(folder).read_dir().unwrap().count(), 0, "{folder}/{name}");
    }
    assert_eq!(fold("CAFE\u{301}".as_bytes()), fold("caf\u{e9}".as_bytes()));
}

#[test]
fn the_copies_are_hidden_if_they_lie_in_the_share() {
    let host = Host::new();
    host.write(".git/HEAD", "");
    let mut guest = host.client();
    let fs = Fs::new(vec![host.export()], AGENT).unwrap();
    guest.fs = fs.keep_git_copies_in(&host.path("copies")).unwrap();
    guest.top = guest.lookup(1, "share").unwrap().node;
    let git = guest.walk(".git").unwrap();
    guest.create(git, "config", 0o644).unwrap();
    assert!(host.path("copies").exists());
    assert_eq!(guest.list(guest.top), [".git"]);
}

/// Each key with its values, as git reads `text`. `None` if git refuses it.
fn read_by_git(text: &[u8]) -> Option<BTreeMap<Vec<u8>, Vec<Vec<u8>>>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let mut git = Command::new("git");
    let output =
        git.args(["config", "-zl", "-f"]).arg(file.path()).output().expect("git is needed");
    let mut settings = BTreeMap::<_, Vec<_>>::new();
    for entry in output.stdout.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()) {
        let mut parts = entry.splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
        settings.entry(parts.next()?).or_default().push(parts.next().unwrap_or(b"true".into()));
    }
    output.status.success().then_some(settings)
}

fn read_by_us(config: &Config) -> BTreeMap<Vec<u8>, Vec<Vec<u8>>> {
    let flatten = |((section, name), values): ((Section, String), _)| {
        let parts = [Some(section.name.into_bytes()), section.subsection, Some(name.into_bytes())];
        (parts.into_iter().flatten().collect::<Vec<_>>().join(&b'.'), values)
    };
    config.settings().into_iter().map(flatten).collect()
}

fn config_text() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "\n[core]",
        "\n[Branch \"a\"]\n",
        "\n[branch \"\\\"]\\\\\"]",
        "\n[branch.A]\n",
        "\nmerge = x",
        "\n\tHooks-Path=",
        "\nflag\n",
        "\"a ; b\"",
        "\\\n",
        "\\\"",
        "\\n",
        "y z",
        " ",
        "# c",
        "\r\n",
        "\"",
        "\\",
    ];
    vec(select(pieces.to_vec()), 0..10)
        .prop_map(|pieces| ["[a]\nb=", &pieces.concat()].concat().into())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn config_is_read_and_edited_as_git_reads_it(
        text in config_text(),
        subsection in "[a\"\\\\\\]\\[ ;#]{1,4}",
        values in vec("[a\"\\\\\n ;#\\[]{0,4}".prop_map(String::into_bytes), 0..3),
    ) {
        let config = Config::parse(&text);
        prop_assert_eq!(config.as_ref().map(read_by_us), read_by_git(&text));
        if let Some(mut config) = config {
            let section = Section { name: "branch".into(), subsection: Some(subsection.into()) };
            config.set(&(section, "merge".into()), &values);
            prop_assert_eq!(Some(read_by_us(&config)), read_by_git(&config.text()));
        }
    }

    #[test]
    fn no_bytes_upset_the_config_parser(text in vec(any::<u8>(), 0..64)) {
        if let Some(config) = Config::parse(&text) {
            prop_assert_eq!(Config::parse(&config.text()).unwrap().settings(), config.settings());
        }
    }
}

/// Makes the change numbered `verb` at the path `to`.
fn play(guest: &mut Client, (verb, from, to): (u8, &str, &str)) -> crate::Result<()> {
    let mut place = |path: &str| match path.rsplit_once('/') {
        Some((folder, name)) => guest.walk(folder).map(|folder| (folder, name.to_owned())),
        None => Ok((guest.top, path.to_owned())),
    };
    let source = place(from);
    let (folder, name) = place(to)?;
    match verb {
        0 => guest.mkdir(folder, &name, 0o755).map(drop),
        1 => {
            let file = guest.walk(to).or_else(|_| guest.create(folder, &name, 0o755))?;
            guest.write(file, 0, "[core]\nfsmonitor=evil\n")
        }
        2 => guest.symlink(folder, &name, from).map(drop),
        3 => guest.walk(from).and_then(|file| guest.link(file, folder, &name)).map(drop),
        4 => guest.unlink(folder, &name).or_else(|_| guest.rmdir(folder, &name)),
        _ => source.and_then(|(old_folder, old_name)| {
            let flags = if verb == 5 { 0 } else { abi::RENAME_EXCHANGE };
            guest.rename((old_folder, &old_name), (folder, &name), flags)
        }),
    }
}

fn git_path() -> impl Strategy<Value = &'static str> {
    select(vec![
        ".git",
        ".git/config",
        ".git/commondir",
        ".git/hooks",
        ".git/hooks/h",
        "x",
        "x/config",
        "x/hooks",
        "x/hooks/h",
        "x/h",
        "y",
    ])
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn no_sequence_of_changes_alters_the_hosts_hooks_or_config(
        steps in vec((0..7u8, git_path(), git_path()), 60),
    ) {
        let host = Host::new();
        host.write(".git/config", "[user]\nname=host\n");
        host.write(".git/hooks/h", "host");
        let mut guest = host.client();
        for step in steps {
            let _ = play(&mut guest, step);
            prop_assert_eq!(host.read(".git/config"), "[user]\nname=host\n");
            prop_assert_eq!(host.read(".git/hooks/h"), "host");
            let commondir = host.path(".git/commondir").symlink_metadata();
            prop_assert!(!commondir.is_ok_and(|meta| !meta.is_dir()));
        }
    }
}

#[test]
fn a_repository_that_keeps_moving_ends_all_changes_and_not_the_hosts_memory() {
    let host = Host::new();
    host.write("0/.git/HEAD", "");
    let mut guest = host.client();
    let top = guest.top;
    let repository = guest.walk("0").unwrap();
    guest.fs.server.guard.room = 4096;
    let moves = (0..100).try_for_each(|n: u32| {
        guest.rename((top, &n.to_string()), (top, &(n + 1).to_string()), 0)?;
        guest.create(repository, format!("file{n}"), 0o644).map(drop)
    });
    assert_eq!(moves, Err(Errno::NOSPC));
}
