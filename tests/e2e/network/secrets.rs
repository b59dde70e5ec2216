//! Tokens that the guest uses and never holds.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use clawk_lab::{HttpsServer, Lab, Reply, TestCa};

use crate::fixture::{Outcome, Project, assert_contains};

const VALUE: &str = "tok-9f27c4e1b86d";
const MODFILE: &str =
    "sandbox ( vm ( memory 512MiB ) network ( allow *.test ) secrets ( TOKEN api.test ) )";

/// Whether the memory of a process, a guest's RAM included, holds `text`.
fn memory_holds(pid: &serde_json::Value, text: &str) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let dump = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    let (mut chunk, zeroes, mut end) = (vec![0; 1 << 16], vec![0; 1 << 16], 0);
    for line in maps.lines().filter(|line| line.contains(" rw")) {
        let (from, to) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [from, to] = [from, to].map(|address| u64::from_str_radix(address, 16).unwrap());
        for address in (from..to).step_by(chunk.len()) {
            let len = memory.read_at(&mut chunk, address).unwrap_or(0);
            if chunk[..len] != zeroes[..len] {
                dump.as_file().write_all_at(&chunk[..len], end).unwrap();
                end += len as u64;
            }
        }
    }
    Command::new("grep").args(["-qaF", text]).arg(dump.path()).status().unwrap().success()
}

fn serve(lab: &Lab, ca: &TestCa, project: &mut Project) -> HttpsServer {
    project.env.push(("SSL_CERT_FILE", ca.path().into()));
    let root = project.outside().to_owned();
    let names = ["api.test", "other.test"];
    names.iter().for_each(|name| _ = lab.name(name));
    HttpsServer::start(lab.listen(443), ca, &names, move |request| match request.login() {
        Some(login) if login == format!("me:{VALUE}") => Reply::git(request, &root),
        _ if request.target.contains(".git") => {
            Reply::new(401, "").header("www-authenticate", "Basic")
        }
        _ => Reply::new(200, "ok"),
    })
}

#[test]
fn a_value_reaches_its_host_alone_and_stays_in_the_keeper() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let mut project = Project::new();
    let server = serve(&lab, &ca, &mut project);
    project.up_with(MODFILE);
    let curl = |project: &Project, host: &str| {
        project.script(&format!("curl -fsS -H \"x-api-key: $TOKEN\" https://{host}/"))
    };
    assert_contains(&curl(&project, "api.test").fails_with(22), "clawk: ");
    assert!(server.requests().is_empty());

    project.clawk(&["down"]).succeeds();
    project.env.push(("TOKEN", VALUE.into()));
    let placeholder = project.sh("echo $TOKEN");
    curl(&project, "api.test").succeeds();
    curl(&project, "other.test").succeeds();
    curl(&project, "api.test").env_remove("TOKEN").succeeds();
    let status = project.json(&["status"]);
    assert!(
        memory_holds(&status["keeper_pid"], VALUE) && memory_holds(&status["pid"], &placeholder)
    );
    assert!(!memory_holds(&status["pid"], VALUE));
    curl(&project, "api.test").env("TOKEN", "renewed").succeeds();
    let keys: Vec<_> = server
        .requests()
        .iter()
        .map(|request| request.header("x-api-key").unwrap().to_owned())
        .collect();
    assert_eq!(keys, [VALUE, &placeholder, VALUE, "renewed"]);

    project.clawk(&["down"]).succeeds();
    Command::new("grep").args(["-rqF", VALUE]).arg(project.home.join("sandboxes")).fails_with(1);
}

mod host_tools {
    use super::*;

    #[test]
    fn git_python_and_node_use_a_secret_and_trust_the_hosts_own_authority() {
        let lab = Lab::enter();
        let ca = TestCa::generate();
        let mut project = Project::new();
        let server = serve(&lab, &ca, &mut project);
        project.env.push(("TOKEN", VALUE.into()));
        project.git(&["init", "-q", "--bare", "../served.git"]);
        project.git(&["commit", "-q", "--allow-empty", "-m", "pushed"]);
        project.up_with(MODFILE);
        project.sh(r#"set -e
            git push -q https://me:$TOKEN@api.test/served.git main
            python3 -c 'import os, urllib.request as web
for host in "api", "other":
    web.urlopen(web.Request(f"https://{host}.test/python", headers={"Authorization": "Bearer " + os.environ["TOKEN"]}))'
            node -e 'for (const host of ["api", "other"])
                await fetch(`https://${host}.test/node`, { headers: { authorization: "Bearer " + process.env.TOKEN } })' --input-type=module"#);

        assert_eq!(project.git(&["-C", "../served.git", "log", "--format=%s", "main"]), "pushed");
        let requests = server.requests();
        let bearers = requests.iter().filter_map(|request| {
            Some((
                &*request.target,
                request.header("authorization")?.strip_prefix("Bearer ")? == VALUE,
            ))
        });
        assert_eq!(
            bearers.collect::<Vec<_>>(),
            [("/python", true), ("/python", false), ("/node", true), ("/node", false)]
        );
    }
}

#[test]
fn a_file_of_authorities_that_cannot_be_used_is_named() {
    let mut project = Project::new();
    let file = project.outside().join("ca.der");
    std::fs::write(&file, b"\x30\x82").unwrap();
    project.env.push(("NODE_EXTRA_CA_CERTS", file.into()));
    assert_contains(&project.script("exit 3").fails_with(3), "holds no PEM certificate");
}
