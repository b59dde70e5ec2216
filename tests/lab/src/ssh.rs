//! OpenSSH's own server, agent and keys.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{Lab, Server};

/// A key pair in files of its own.
#[non_exhaustive]
pub struct SshKey {
    /// The private key. The public one has `.pub` added.
    pub path: PathBuf,
    /// The line for `authorized_keys`.
    pub public: String,
    /// `SHA256:…`, as OpenSSH prints it.
    pub fingerprint: String,
    _folder: TempDir,
}

impl SshKey {
    /// Makes a key of a `kind` that `ssh-keygen -t` takes.
    pub fn generate(kind: &str, comment: &str) -> Self {
        let folder = folder();
        let path = folder.path().join("key");
        let keygen = || Command::new("ssh-keygen");
        run(keygen().args(["-q", "-N", "", "-t", kind, "-C", comment, "-f"]).arg(&path));
        let public = fs::read_to_string(path.with_extension("pub")).expect("read a public key");
        let listed = run(keygen().arg("-lf").arg(&path));
        let fingerprint = listed.split(' ').nth(1).expect("a fingerprint").to_owned();
        Self { path, public: public.trim_end().to_owned(), fingerprint, _folder: folder }
    }
}

/// An ssh-agent of the test's own. It ends when dropped.
pub struct KeyAgent {
    process: Child,
    folder: TempDir,
}

impl KeyAgent {
    /// Starts one with no keys.
    pub fn start() -> Self {
        let folder = folder();
        let mut agent = Command::new("ssh-agent");
        agent.args(["-D", "-s", "-a"]).arg(folder.path().join("agent"));
        let spawned = agent.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut process = spawned.expect("run ssh-agent (install openssh-client)");
        // It prints its socket's path once it listens.
        let output = BufReader::new(process.stdout.as_mut().expect("stdout is piped"));
        assert!(output.lines().next().is_some(), "ssh-agent did not start");
        Self { process, folder }
    }

    /// The value for `SSH_AUTH_SOCK`.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("agent")
    }

    /// Makes an Ed25519 key, and adds it.
    pub fn add(&self, comment: &str) -> SshKey {
        let key = SshKey::generate("ed25519", comment);
        self.ssh_add([&key.path]);
        key
    }

    /// Runs `ssh-add` on this agent, and returns what it printed.
    pub fn ssh_add(&self, args: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> String {
        run(Command::new("ssh-add").env("SSH_AUTH_SOCK", self.socket()).args(args))
    }
}

impl Drop for KeyAgent {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// sshd on port 22 of the test host. It lets one key in as `root`, to run git and nothing else.
#[must_use = "the server stops when this is dropped"]
pub struct Sshd {
    _server: Server,
    host_key: SshKey,
    repository: PathBuf,
    _folder: TempDir,
}

impl Sshd {
    /// Starts it, with an empty bare repository whose branch is `main`.
    pub fn start(lab: &Lab, public_key: &str) -> Self {
        const SSHD: &str = "/usr/sbin/sshd";
        assert!(Path::new(SSHD).exists(), "install openssh-server");
        fs::create_dir_all("/run/sshd").expect("make sshd's empty folder");
        let folder = folder();
        let host_key = SshKey::generate("ed25519", "");
        let [config, keys, repository] =
            ["config", "keys", "repo.git"].map(|n| folder.path().join(n));
        let settings = format!(
            "HostKey {:?}\nAuthorizedKeysFile {keys:?}\nStrictModes no\nDisableForwarding yes\n\
             AuthenticationMethods publickey\nForceCommand git shell -c \"$SSH_ORIGINAL_COMMAND\"\n",
            host_key.path
        );
        fs::write(&keys, public_key).and(fs::write(&config, settings)).expect("configure sshd");
        run(Command::new("git").args(["init", "--bare", "-b", "main"]).arg(&repository));
        let listener = lab.listen(22);
        // One sshd for each connection, as inetd would run it, leaves no process to wait for or end.
        let server = lab.host().run(|| {
            Server::start(listener, move |stream| {
                let socket = OwnedFd::from(stream);
                let mut sshd = Command::new(SSHD);
                sshd.args(["-iq", "-f"]).arg(&config).stdin(socket.try_clone()?).stdout(socket);
                sshd.status().map(drop)
            })
        });
        Self { _server: server, host_key, repository, _folder: folder }
    }

    /// The repository's URL, given a name of the test host.
    pub fn url(&self, name: &str) -> String {
        format!("ssh://root@{name}{}", self.repository.display())
    }

    /// The line of `known_hosts` for that name.
    pub fn known_host(&self, name: &str) -> String {
        format!("{name} {}\n", self.host_key.public)
    }

    /// The subjects of the commits that have been pushed, newest first.
    pub fn commits(&self) -> Vec<String> {
        let mut git = Command::new("git");
        git.arg("-C").arg(&self.repository).args(["log", "--all", "--format=%s"]);
        run(&mut git).lines().map(str::to_owned).collect()
    }
}

fn folder() -> TempDir {
    tempfile::tempdir().expect("make a temporary folder")
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
