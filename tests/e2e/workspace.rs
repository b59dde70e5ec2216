//! The live workspace under a real guest. The server's own tests cover the many variants.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use clawk_vmm::{Builder, Share, Vm};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::fixture::{Outcome, Project, assert_contains, text};

pub fn on_host(project: &Project, script: &str) -> String {
    Command::new("sh").args(["-euc", script]).current_dir(&project.repo).succeeds()
}

fn builder() -> Builder {
    Vm::builder().provider(std::env::var("CLAWK_PROVIDER").unwrap().parse().unwrap())
}

/// Reads the output of `child` up to and including the line `wanted`.
#[track_caller]
fn await_line(child: &mut Child, wanted: &str) {
    let mut seen = Vec::new();
    for line in BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).lines() {
        seen.push(line.unwrap());
        if seen.last().is_some_and(|line| line == wanted) {
            return;
        }
    }
    panic!("{wanted:?} did not follow {seen:?}");
}

const WATCHER: &str = r#"
import ctypes, os, struct
libc = ctypes.CDLL(None)
events = libc.inotify_init()
kinds = {0x2: "write", 0x40: "from", 0x80: "to", 0x100: "create", 0x200: "delete"}
libc.inotify_add_watch(events, b"src", sum(kinds))
print("ready", flush=True)
stream = os.fdopen(events, "rb")
while True:
    _, mask, _, length = struct.unpack("iIII", stream.read(16))
    print(kinds[mask & 0xfff], stream.read(length).rstrip(b"\0").decode(), flush=True)
"#;

#[test]
fn host_changes_reach_a_watcher_as_that_kind_of_event() {
    let project = Project::new();
    on_host(&project, "mkdir src");
    let watch = ["run", "--", "timeout", "180", "python3", "-c", WATCHER];
    let mut watcher = Project::start(project.clawk(&watch));
    for (script, events) in [
        (": > src/a", &["create a"][..]),
        ("echo text > src/a", &["write a"]),
        ("mv src/a src/b", &["from a", "to b"]),
        ("rm src/b", &["delete b"]),
    ] {
        on_host(&project, script);
        events.iter().for_each(|event| await_line(&mut watcher, event));
    }
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
}

#[test]
fn node_reloads_when_the_host_saves() {
    let project = Project::new();
    on_host(&project, "echo 'console.log(1); setInterval(() => {}, 1e6)' > app.js");
    let watch = ["run", "--", "timeout", "400", "node", "--watch", "app.js"];
    let mut node = Project::start(project.clawk(&watch));
    // Node starts to watch a file a moment after it has run it, so the host saves until it reacts.
    std::thread::scope(|scope| {
        let reloaded = scope.spawn(|| await_line(&mut node, "saved"));
        while !reloaded.is_finished() {
            fs::write(project.repo.join("app.js"), "console.log('saved')").unwrap();
            for _ in 0..300 {
                if !reloaded.is_finished() {
                    std::thread::sleep(std::time::Duration::from_millis(100));
                }
            }
        }
    });
    node.kill().and_then(|()| node.wait()).unwrap();
}

#[test]
fn the_next_command_sees_what_the_host_grew_replaced_or_deleted() {
    let project = Project::new();
    let look = "grep -rs '' tree | sort; find tree -type f -printf '%p %s %m\n' | sort
        [ ! -e tree/d/later ] || echo later";
    for script in [
        "mkdir -p tree/d; echo one > tree/d/file; touch -d @5 tree/d/file",
        "echo two > tree/d/file; touch -d @5 tree/d/file",
        "echo grown >> tree/d/file; echo now > tree/d/later",
        "echo x > new; mv new tree/d/file; chmod +x tree/d/later",
        "mv tree/d tree/e; echo y >> tree/e/file",
        "rm -r tree; mkdir -p tree/e; echo z > tree/e/file",
    ] {
        on_host(&project, script);
        assert_eq!(project.sh(look), on_host(&project, look), "after {script}");
    }
}

#[test]
fn a_write_is_on_the_host_once_it_is_closed_and_an_open_file_outlives_the_hosts_removal() {
    let project = Project::new();
    on_host(&project, "echo old > kept");
    let script = "exec 3< kept; echo text > file; echo ready; read _; cat <&3";
    let mut guest = Project::start(project.script(script));
    assert_eq!(on_host(&project, "cat file; rm kept"), "text");
    guest.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(text(&guest.wait_with_output().unwrap().stdout), "old\n");
}

#[test]
fn the_guest_holds_and_makes_more_files_than_the_host_has_descriptors() {
    let project = Project::new();
    let script = "import os
files = [os.open(str(n), os.O_CREAT | os.O_RDWR) for n in range(300)]
print(sum(os.write(file, b'x') for file in files), sum(os.stat(str(n)).st_size for n in range(300)))";
    let mut command = project.clawk(&["run", "--", "python3", "-c", script]);
    let limit = Rlimit { current: Some(256), maximum: Some(256) };
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    assert_eq!(command.succeeds(), "300 300");
}

#[test]
fn sparse_files_closed_modes_and_archives_behave_as_on_a_disk() {
    let project = Project::new();
    let script = "set -e; truncate -s 8M sparse
        for block in 3 700 3; do
            head -c 5000 /dev/urandom | dd of=sparse bs=4096 seek=$block conv=notrunc status=none
            cp sparse copy; cmp sparse copy; tar -cSf - sparse | tar -xOf - | cmp sparse
        done
        mkdir -p a/b; ln -s ../../copy a/b/link; (umask 777; echo 1 > a/none; umask 577; echo 2 > a/write)
        sudo tar -cf /tmp/a.tar a; mkdir out; sudo tar -C out -xf /tmp/a.tar; sudo cp -a a again; sync . out";
    project.sh(script);
    let describe = |folder| format!("cd {folder}; find . -printf '%p %m %s %l\n' | sort");
    let original = on_host(&project, &describe("a"));
    assert_contains(&original, "./none 0 2");
    assert_eq!(on_host(&project, &describe("out/a")), original);
    assert_eq!(on_host(&project, &describe("again")), original);
    assert!(on_host(&project, "du -k copy | cut -f1").parse::<u32>().unwrap() < 500);
}

const WRITERS: &str = r#"
import os, sqlite3
connect = lambda: sqlite3.connect("db", timeout=170, isolation_level=None)
db = connect()
db.executescript("pragma journal_mode=wal; create table t(x)")
db.close()
for writer in range(4):
    if os.fork() == 0:
        db = connect()
        db.execute("pragma synchronous=off")
        for row in range(50):
            db.execute("insert into t values(randomblob(3000))")
        os._exit(0)
assert not any(os.wait()[1] for writer in range(4))
print(connect().execute("select * from pragma_integrity_check, (select count(*) from t)").fetchall())
"#;

#[test]
fn four_sqlite_writers_leave_a_sound_database() {
    let project = Project::new();
    assert_eq!(project.clawk(&["run", "--", "python3", "-c", WRITERS]).succeeds(), "[('ok', 200)]");
}

#[test]
fn hidden_read_only_and_private_paths_hold_against_root() {
    let project = Project::new();
    on_host(
        &project,
        "mkdir -p secrets node_modules ../data; echo SECRET | tee .env secrets/key node_modules/host
        echo kept > ../data/file",
    );
    let boot = || {
        let repo = Share::new(&project.repo, "/src").hide(".env").hide("secrets/**");
        builder()
            .disk(project.outside().join("disk"))
            .mount(repo.private("node_modules").private("target"))
            .mount(Share::new(project.outside().join("data"), "/src/data").read_only(true))
            .workspace("/src")
            .boot()
            .unwrap()
    };
    let vm = boot();
    let install =
        vm.shell().args(["-c", "echo guest > node_modules/own; touch target/own"]).output();
    assert!(install.unwrap().status.success());
    let attack = "mount -o remount,rw data; echo x > data/file; rm /run/clawk/exports/all/*/file
        umount node_modules; echo x > .env; mv secrets s; grep -r SECRET /src /run/clawk/exports";
    let output = vm.shell().as_root().args(["-c", attack]).output().unwrap();
    assert_eq!(text(&output.stdout), "");
    assert_eq!(text(&output.stderr).matches("Read-only file system").count(), 2, "{output:?}");
    vm.shutdown();

    let host = "cat .env ../data/file; ls node_modules; test ! -e target";
    assert_eq!(on_host(&project, host), "SECRET\nkept\nhost");
    let output = boot().command("cat").arg("node_modules/own").output().unwrap();
    assert_eq!(text(&output.stdout), "guest\n");
}

#[test]
fn tools_can_remove_rename_and_remake_a_private_folder() {
    let project = Project::new();
    on_host(&project, "mkdir node_modules; echo host >node_modules/lib");
    project.up_with("sandbox ( private ( node_modules ) )");
    project.sh("set -e; touch node_modules/a; rm -rf node_modules; test ! -e node_modules
        mkdir node_modules; echo one >node_modules/b; mv node_modules old; test ! -e node_modules
        python3 -c 'import os, shutil; os.mkdir(\"node_modules\"); shutil.copy(\"old/b\", \"node_modules/c\"); shutil.rmtree(\"old\")'
        sudo rm -r node_modules/ && mkdir -p node_modules/deep; echo two >node_modules/deep/d");
    project.clawk(&["down"]).succeeds();
    assert_eq!(
        project.sh("ls; cat node_modules/*/*; stat -fc %T node_modules"),
        "clawk.mod\nnode_modules\ntwo\next2/ext3"
    );
    assert_eq!(on_host(&project, "find * -type f | sort"), "clawk.mod\nnode_modules/lib");
}
