//! OpenSSH's own programs, on both sides of the filter.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use clawk_broker::{Keys, Outcome, Purpose, Signature, SshAgent};
use clawk_lab::{KeyAgent, Lab, SshKey, Sshd};
use tempfile::TempDir;

const NO_KEYS: &str = "The agent has no identities.\n";

struct Bed {
    agent: KeyAgent,
    filter: SshAgent,
    signatures: Receiver<Signature>,
    folder: TempDir,
}

impl Bed {
    fn new() -> Self {
        let agent = KeyAgent::start();
        let filter = SshAgent::new();
        filter.set_socket(Some(agent.socket()));
        let (tell, signatures) = mpsc::channel();
        filter.on_signature(move |signature| drop(tell.send(signature)));
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("sock"));
        let served = filter.clone();
        let listener = listener.unwrap();
        thread::spawn(move || {
            for guest in listener.incoming().flatten() {
                let filter = served.clone();
                thread::spawn(move || filter.serve(guest));
            }
        });
        Self { agent, filter, signatures, folder }
    }

    /// Whether a script that has the filter for its agent succeeds, and all that it prints.
    fn run(&self, script: &str) -> (bool, String) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("exec 2>&1; {script}")]).current_dir(&self.folder);
        let output = shell.env("SSH_AUTH_SOCK", self.folder.path().join("sock")).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    fn list(&self) -> String {
        self.run("ssh-add -l").1
    }

    /// `ssh-add -T` asks for a signature without listing first, and verifies it.
    fn can_sign(&self, key: &SshKey) -> bool {
        self.run(&format!("echo '{}' > key.pub; ssh-add -T key.pub", key.public)).0
    }

    fn log(&self) -> Vec<(Purpose, Outcome)> {
        self.signatures.try_iter().map(|it| (it.purpose, it.outcome)).collect()
    }

    fn push(&self, sshd: &Sshd, host: &str) -> (bool, String) {
        self.run(&format!(
            "export GIT_CONFIG_GLOBAL=/dev/null GIT_SSH_COMMAND='ssh -F none -o BatchMode=yes \
                 -o IdentityFile=none -o UserKnownHostsFile=known_hosts'
             git init -q; git -c user.name=lab -c user.email=lab@git.test commit -qm one --allow-empty
             git push -q {} HEAD:refs/heads/main",
            sshd.url(host)
        ))
    }
}

#[test]
fn git_pushes_to_sshd_and_the_login_is_logged() {
    let lab = Lab::enter();
    let bed = Bed::new();
    let key = bed.agent.add("work");
    let sshd = Sshd::start(lab.name("git.test"), &key.public);
    fs::write(bed.folder.path().join("known_hosts"), sshd.known_host("git.test")).unwrap();
    assert_eq!(bed.push(&sshd, "git.test"), (true, String::new()));
    assert_eq!(sshd.commits(), ["one"]);
    let lines: Vec<_> = bed.signatures.try_iter().map(|it| it.to_string()).collect();
    assert_eq!(lines, [format!("signed an SSH login as \"root\" with {} (work)", key.fingerprint)]);
}

#[test]
fn a_key_that_is_limited_to_a_destination_works_there_alone() {
    let lab = Lab::enter();
    let bed = Bed::new();
    let key = SshKey::generate("ed25519", "limited");
    let sshd = Sshd::start(lab.name("git.test"), &key.public);
    let known = bed.folder.path().join("known_hosts");
    let elsewhere = format!("else.test {}\n", SshKey::generate("ed25519", "").public);
    fs::write(&known, sshd.known_host("git.test") + &elsewhere).unwrap();
    for (destination, works) in [("else.test", false), ("git.test", true)] {
        let [known, key] = [&known, &key.path].map(|path| path.to_str().unwrap());
        bed.agent.ssh_add(["-H", known, "-h", destination, key]);
        assert_eq!(bed.push(&sshd, "git.test").0, works, "{destination}");
    }
    assert!(!bed.can_sign(&key));
    let login = (Purpose::Login("root".into()), Outcome::Signed);
    assert_eq!(bed.log(), [login, (Purpose::Unknown, Outcome::Declined)]);
}

#[test]
fn a_signed_file_is_logged_with_its_namespace_as_sanitized_text() {
    let bed = Bed::new();
    let key = bed.agent.add("a\x1b[2Jb");
    let sign = "ssh-add -L > key.pub; echo text | ssh-keygen -Y sign -f key.pub -n 'git\x07' > sig";
    let check = "echo text | ssh-keygen -Y check-novalidate -n 'git\x07' -s sig";
    assert!(bed.run(&format!("{sign}; {check}")).0);
    let line = format!(
        r#"signed data in the namespace "git\\u{{7}}" with {} (a\u{{1b}}[2Jb)"#,
        key.fingerprint
    );
    assert_eq!(bed.signatures.try_recv().unwrap().to_string(), line);
}

#[test]
fn hidden_keys_are_neither_listed_nor_usable() {
    let bed = Bed::new();
    let keys = ["one", "two", "two and more"].map(|comment| bed.agent.add(comment));
    let chosen = Keys::Only(vec![keys[0].fingerprint.clone(), "two".into()]);
    for (setting, count) in [(Keys::All, 3), (chosen, 2), (Keys::Only(vec![]), 0), (Keys::Off, 0)] {
        bed.filter.set_keys(setting);
        let listed = bed.list();
        for (n, key) in keys.iter().enumerate() {
            assert_eq!([listed.contains(&key.fingerprint), bed.can_sign(key)], [n < count; 2]);
            let outcome = if n < count { Outcome::Signed } else { Outcome::Hidden };
            assert_eq!(bed.log(), [(Purpose::Unknown, outcome)]);
        }
    }
}

#[test]
fn a_fingerprint_also_selects_the_keys_certificate() {
    let bed = Bed::new();
    let signer = SshKey::generate("ed25519", "");
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let key = SshKey::generate(kind, kind);
        let signer = signer.path.display();
        let path = key.path.display();
        assert!(bed.run(&format!("ssh-keygen -s {signer} -I lab {path}.pub")).0);
        bed.agent.ssh_add([&key.path]);
        bed.filter.set_keys(Keys::Only(vec![key.fingerprint.clone()]));
        let listed = bed.list();
        assert_eq!((listed.lines().count(), listed.matches(&key.fingerprint).count()), (2, 2));
    }
}

#[test]
fn the_guest_cannot_add_remove_or_lock() {
    let bed = Bed::new();
    let held = bed.agent.add("held");
    let other = SshKey::generate("ed25519", "other");
    let before = bed.agent.ssh_add(["-l"]);
    let held = held.path.display();
    let other = other.path.display();
    for args in [
        format!("{other}"),
        format!("-t 60 {other}"),
        format!("-d {held}"),
        "-D".into(),
        "-x".into(),
    ] {
        let (worked, said) =
            bed.run(&format!("SSH_ASKPASS=/bin/true SSH_ASKPASS_REQUIRE=force ssh-add {args}"));
        assert!(!worked && (said.contains("agent refused") || said.contains("Failed")), "{said}");
    }
    assert_eq!([bed.agent.ssh_add(["-l"]), bed.list()], [&*before; 2]);
}

#[test]
fn it_follows_the_socket_and_a_dead_agent_has_no_keys() {
    let bed = Bed::new();
    let next = KeyAgent::start();
    let _first = bed.agent.add("first");
    let second = next.add("second");
    bed.filter.set_socket(Some(next.socket()));
    assert_eq!(bed.list(), next.ssh_add(["-l"]));
    drop(next);
    assert_eq!((bed.list(), bed.can_sign(&second)), (NO_KEYS.into(), false));
    bed.filter.set_socket(None);
    assert_eq!(bed.list(), NO_KEYS);
}
