//! The `clawk-vmm` crate, with no daemon.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use clawk_lab::{HttpsServer, KeyAgent, Lab, Reply, TestCa};
use clawk_vmm::{Builder, ByteSize, Error, GuestFile, Pool, Share, SshAgent, Start, Stdio, Vm};

use crate::fixture::{Project, assert_contains, eventually, text};

fn builder() -> Builder {
    Vm::builder().provider(std::env::var("CLAWK_PROVIDER").unwrap().parse().unwrap())
}

#[test]
fn a_vm_runs_commands_on_shares_and_reaches_what_is_allowed() {
    let lab = Lab::enter();
    let _server = lab.name("good.test").serve_http(80, "hello");
    let project = Project::new();
    let vm = builder()
        .share(&project.repo, "/src")
        .mount(Share::new(&project.repo, "/ro").read_only(true))
        .allow("good.test");
    let vm = vm.boot().unwrap();

    let output = vm
        .command("curl")
        .args(["-sSo", "page", "http://good.test/"])
        .current_dir("/src")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(fs::read_to_string(project.repo.join("page")).unwrap(), "hello");
    let output = vm
        .shell()
        .as_root()
        .args(["-c", "mount -o remount,rw /ro; rm /ro/page; curl -s evil.test"])
        .output()
        .unwrap();
    assert_contains(&text(&output.stderr), "Read-only");
    assert_eq!(vm.denials()[0].host, "evil.test");
}

#[test]
fn children_behave_as_the_standard_librarys_do() {
    let vm = builder().boot().unwrap();
    let mut child = vm.command("rev").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"kwalc\n").unwrap();
    assert_eq!(io::read_to_string(child.stdout.take().unwrap()).unwrap(), "clawk\n");
    assert!(child.wait().unwrap().success());

    let sleeper = || vm.command("sleep").arg("600").stdin(Stdio::null()).spawn().unwrap();
    let mut child = sleeper();
    assert_eq!(child.try_wait().unwrap(), None);
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9));
    assert!(matches!(vm.command("nothing").status(), Err(Error::NotFound(_))));
    assert_contains(
        &vm.command("true").current_dir("/nowhere").status().unwrap_err().to_string(),
        "cannot enter /nowhere",
    );

    let mut child = sleeper();
    let mut late = vm.command("true");
    drop(vm);
    assert!(matches!((child.wait(), late.status()), (Err(Error::Stopped), Err(Error::Stopped))));
}

#[test]
fn dropping_a_vm_releases_its_disk_for_the_next() {
    let project = Project::new();
    let boot = || builder().disk(project.outside().join("disk")).boot();
    let vm = boot().unwrap();
    assert!(vm.shell().args(["-c", "echo kept > note; sync"]).output().unwrap().status.success());
    assert_contains(&boot().unwrap_err().to_string(), "another VM is using it");
    drop(vm);
    assert_eq!(boot().unwrap().command("cat").arg("note").output().unwrap().stdout, b"kept\n");
}

#[test]
fn bad_settings_are_refused_with_the_fix() {
    let cases = [
        (builder().cpus(0), "1 to 64"),
        (builder().memory(ByteSize::mib(1)), "at least 128MiB"),
        (builder().share(".", "src"), "absolute path"),
        (builder().share("/no/such/folder", "/src"), "/no/such/folder"),
        (builder().allow("two words"), "two words"),
    ];
    cases
        .into_iter()
        .for_each(|(builder, fix)| assert_contains(&builder.boot().unwrap_err().to_string(), fix));
}

#[test]
fn an_embedder_lends_credentials_forwards_a_port_and_hibernates() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let keys = KeyAgent::start();
    let project = Project::new();
    let _server = HttpsServer::start(lab.name("api.test").listen(443), &ca, &["api.test"], |_| {
        Reply::new(200, "trusted")
    });
    let agent = SshAgent::new();
    agent.set_socket(Some(keys.socket()));
    keys.add("work");
    let disk = project.outside().join("disk");
    let snapshot = project.outside().join("snapshot");
    let boot = || {
        let machine =
            builder().memory(ByteSize::mib(512)).disk(&disk).resume_from(&snapshot).allow("*.test");
        let builder = machine.secret("TOKEN", "value", ["other.test"]).ssh_agent(agent.clone());
        builder.trust(&fs::read_to_string(ca.path()).unwrap()).boot().unwrap()
    };
    let sh =
        |vm: &Vm, script: &str| text(&vm.shell().args(["-c", script]).output().unwrap().stdout);

    let vm = boot();
    assert!(sh(&vm, "echo $TOKEN").starts_with("clawk-placeholder-"));
    assert_contains(&vm.connect(80).err().unwrap().to_string(), "refused");
    vm.command("perl").args(["-e", crate::snapshots::COUNTING_SERVER]).output().unwrap();
    assert_contains(&vm.hibernate("/nowhere/snapshot").unwrap_err().to_string(), "/nowhere");
    assert_eq!(io::read_to_string(vm.connect(80).unwrap()).unwrap(), "1");
    vm.hibernate(&snapshot).unwrap();

    let vm = boot();
    assert_eq!((vm.start(), vm.boot_notice(), snapshot.exists()), (Start::Resumed, None, false));
    let forward = vm.forward(0, 80).unwrap();
    assert_eq!(
        io::read_to_string(TcpStream::connect(("127.0.0.1", forward.port())).unwrap()).unwrap(),
        "2"
    );
    assert_eq!(sh(&vm, "ssh-add -l | cut -d' ' -f3; curl -s https://api.test/"), "work\ntrusted");
}

#[test]
fn a_pool_hands_out_unused_vms_that_see_their_shares_as_they_are_now() {
    let project = Project::new();
    let repo = project.repo.clone();
    let pool =
        Pool::new(1, Pool::DEFAULT_LIFETIME, move || builder().share(&repo, "/src")).unwrap();
    let mut ids = Vec::new();
    for name in ["one", "two"] {
        eventually("a VM waits", || pool.ready() == 1);
        fs::write(project.repo.join("job"), name).unwrap();
        let vm = pool.take().unwrap();
        vm.personalise(name, vec![GuestFile::new("/tmp/given", name)]).unwrap();
        let script =
            "echo $(hostname) $(cat /src/job /tmp/*); touch /tmp/used; cat /etc/machine-id";
        let seen = text(&vm.shell().args(["-c", script]).output().unwrap().stdout);
        let (names, id) = seen.split_once('\n').unwrap();
        assert_eq!(names, format!("{name} {name}{name}"));
        ids.push(id.to_owned());
        assert_contains(
            &vm.personalise("no good", Vec::new()).unwrap_err().to_string(),
            "hostname",
        );
    }
    assert_ne!(ids[0], ids[1]);
    eventually("a VM waits", || pool.ready() == 1);
    pool.clear();
    assert_eq!(pool.ready(), 0);

    let expired = Pool::new(1, Duration::ZERO, builder).unwrap();
    assert!(expired.take().unwrap().command("true").status().unwrap().success());
    let broken = Pool::new(1, Pool::DEFAULT_LIFETIME, || builder().cpus(0)).unwrap();
    assert_contains(&broken.take().unwrap_err().to_string(), "0 vCPUs");
}
