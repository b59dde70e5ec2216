//! Another machine, behind a real sshd and a wire that can be cut.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use clawk_lab::{Server, SshKey};
use tempfile::TempDir;

use crate::fixture::{Outcome, Project, program};

pub const ADDRESS: &str = "ssh://far";
/// It has its own home for root, and sees nothing of the project.
const START: &str = r#"mount --bind "$1/passwd" /etc/passwd && mount -t tmpfs none "$2" &&
    exec /usr/sbin/sshd -iq -f "$1/sshd_config""#;

#[derive(Default)]
struct Wire {
    /// In both directions.
    bytes: AtomicU64,
    /// From this count on, nothing gets through. Zero is no limit.
    limit: AtomicU64,
    streams: Mutex<Vec<TcpStream>>,
}

/// Dropping it destroys its sandboxes.
pub struct Far {
    pub user_home: PathBuf,
    wire: Arc<Wire>,
    _server: Server,
    _keys: [SshKey; 2],
    _root: TempDir,
}

impl Wire {
    fn cut(&self) {
        self.streams.lock().unwrap().drain(..).for_each(|it| _ = it.shutdown(Shutdown::Both));
    }

    fn carry(&self, mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let len @ 1.. = from.read(&mut buffer)? {
            let count = self.bytes.fetch_add(len as u64, SeqCst) + len as u64;
            if (1..count).contains(&self.limit.load(SeqCst)) {
                self.cut();
                break;
            }
            to.write_all(&buffer[..len])?;
        }
        Ok(())
    }
}

impl Far {
    /// It has clawk, and is the remote `far` of `project`.
    pub fn added_to(project: &mut Project) -> Self {
        let far = Self::without_clawk(project);
        std::os::unix::fs::symlink(program("clawk"), far.program()).unwrap();
        project.clawk(&["remote", "add", "far", ADDRESS]).succeeds();
        far
    }

    pub fn without_clawk(project: &mut Project) -> Self {
        let root = tempfile::Builder::new().prefix("clawk-far").tempdir_in("/var/tmp").unwrap();
        let user_home = root.path().join("user");
        fs::create_dir_all(user_home.join(".local/bin")).unwrap();
        fs::create_dir_all("/run/sshd").unwrap();
        let [key, host_key] = ["user", "host"].map(|it| SshKey::generate("ed25519", it));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let write = |name: &str, text: String| {
            let path = root.path().join(name);
            fs::write(&path, text).map(|()| path).unwrap()
        };
        let accounts = format!(
            "root:x:0:0::{}:/bin/sh\nsshd:x:100:100::/run/sshd:/bin/false\n",
            user_home.display()
        );
        write("passwd", accounts);
        let cache = clawk_vmm::Cache::from_env().unwrap();
        let authorities = project.env.iter().find(|(name, _)| *name == "SSL_CERT_FILE");
        let authorities = authorities.map(|(name, path)| format!(" {name}={}", path.display()));
        let settings = format!(
            "HostKey {:?}\nAuthorizedKeysFile {:?}\nStrictModes no\nSetEnv CLAWK_PROVIDER=qemu CLAWK_CACHE={}{}\n",
            host_key.path,
            write("keys", key.public.clone()),
            cache.path().display(),
            authorities.unwrap_or_default()
        );
        write("sshd_config", settings);
        let config = format!(
            "Host far\nHostName 127.0.0.1\nPort {}\nUser root\nIdentityFile {:?}\nHostKeyAlias far\nUserKnownHostsFile {:?}\n",
            listener.local_addr().unwrap().port(),
            key.path,
            write("known_hosts", format!("far {}\n", host_key.public)),
        );
        // ssh looks for its config in the account's home, whatever `$HOME` says.
        let script = format!(
            "#!/bin/sh\nexec {:?} -F {:?} \"$@\"\n",
            program("ssh"),
            write("config", config)
        );
        project.host_program("ssh", &script);

        let wire = Arc::<Wire>::default();
        let (own, near, shared) =
            (root.path().to_owned(), project.outside().to_owned(), wire.clone());
        let server = Server::start(listener, move |stream| serve(&shared, &stream, &own, &near));
        Self { user_home, wire, _server: server, _keys: [key, host_key], _root: root }
    }

    /// Where its user would install clawk.
    pub fn program(&self) -> PathBuf {
        self.user_home.join(".local/bin/clawk")
    }

    /// Makes `script` its clawk.
    pub fn install(&self, script: &str) {
        let _ = fs::remove_file(self.program());
        fs::write(self.program(), script).unwrap();
        fs::set_permissions(self.program(), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// The clawk home that it keeps for the project's user.
    pub fn home(&self) -> PathBuf {
        self.homes().next().unwrap()
    }

    fn homes(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let hosted = fs::read_dir(self.user_home.join(".local/share/clawk/hosted"));
        hosted.into_iter().flatten().map(|entry| entry.unwrap().path())
    }

    /// The folders of the sandboxes that it has, whole or not.
    pub fn sandboxes(&self) -> Vec<PathBuf> {
        let all = self
            .homes()
            .flat_map(|home| fs::read_dir(home.join("sandboxes")).into_iter().flatten());
        all.map(|entry| entry.unwrap().path()).collect()
    }

    /// How many bytes cross the wire during `work`.
    pub fn bytes_of(&self, work: impl FnOnce()) -> u64 {
        let before = self.wire.bytes.load(SeqCst);
        work();
        self.wire.bytes.load(SeqCst) - before
    }

    /// Ends the connections that it has now.
    pub fn cut(&self) {
        self.wire.cut();
    }

    /// The wire breaks after this many more bytes, until it is [mended](Self::mend).
    pub fn break_after(&self, bytes: u64) {
        self.wire.limit.store(self.wire.bytes.load(SeqCst) + bytes, SeqCst);
    }

    pub fn mend(&self) {
        self.wire.limit.store(0, SeqCst);
    }
}

fn serve(wire: &Wire, stream: &TcpStream, own: &Path, near: &Path) -> io::Result<()> {
    stream.set_nodelay(true)?;
    wire.streams.lock().unwrap().push(stream.try_clone()?);
    let (ours, theirs) = UnixStream::pair()?;
    let mut sshd = Command::new("unshare")
        .args(["--mount", "sh", "-c", START, "sh"])
        .args([own, near])
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .spawn()?;
    thread::scope(|scope| {
        scope.spawn(|| (wire.carry(stream, &ours), ours.shutdown(Shutdown::Both)));
        scope.spawn(|| (wire.carry(&ours, stream), stream.shutdown(Shutdown::Both)));
    });
    sshd.wait().map(drop)
}

impl Drop for Far {
    fn drop(&mut self) {
        for home in self.homes() {
            for folder in self.sandboxes() {
                if thread::panicking() {
                    let log = fs::read_to_string(folder.join("log")).unwrap_or_default();
                    eprintln!("The remote's log of {folder:?}:\n{log}");
                }
                let mut destroy = Command::new(program("clawk"));
                destroy.args(["destroy", "--force"]).arg(folder.file_name().unwrap());
                let _ = destroy.env("CLAWK_HOME", &home).output();
            }
            let _ = fs::File::open(home.join("background.log")).and_then(|log| log.lock());
        }
    }
}
