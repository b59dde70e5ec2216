//! `git push` and `fetch` for the workspace's own remotes, with no terminal.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;

use clawk_lab::{HttpsServer, KeyAgent, Lab, Reply, Request, Sshd, TestCa};
use serde_json::{Value, json};

use crate::fixture::{Outcome, Project, assert_contains};
use crate::workspace::on_host;

const PASSWORD: &str = "pw-5c1e9b7a40d2";

fn with_own_user() -> Project {
    let mut project = Project::new();
    project.write("../me/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
    project.env.push(("HOME", project.outside().join("me").into()));
    project.git(&["commit", "-q", "--allow-empty", "-m", "first"]);
    project
}

#[test]
fn ssh_has_the_hosts_alias_and_known_key_and_a_guests_own_remote_stays_shut() {
    let lab = Lab::enter();
    let agent = KeyAgent::start();
    let key = agent.add("work");
    let sshd =
        Sshd::start(lab.name("git.test").name("evil.test").name("private.test"), &key.public);
    let mut project = with_own_user();
    project.env.push(("SSH_AUTH_SOCK", agent.socket().into()));
    project.write(
        "../me/.ssh/config",
        &format!(
            "Host work\n HostName git.test\n User root\n IdentitiesOnly yes\n IdentityFile {}\n",
            key.path.display()
        ),
    );
    project.write(
        "../me/.ssh/known_hosts",
        &(sshd.known_host("git.test") + &sshd.known_host("private.test")),
    );
    let path = sshd.url("git.test").replace("ssh://root@git.test", "");
    on_host(
        &project,
        &format!(
            "ssh-keygen -Hf ../me/.ssh/known_hosts 2>&1; git remote add origin short:{path}
        git config --file ../me/.gitconfig url.work:.insteadOf short:"
        ),
    );

    let known = project
        .sh("git push -q origin main && git fetch -q && cut -d' ' -f1 /run/clawk/git/known_hosts");
    assert_eq!((&*known, sshd.commits()), ("git.test", vec!["first".to_owned()]));

    // The guest's own remote, and one of a repository that it has made.
    let evil = sshd.url("evil.test");
    project.sh(&format!(
        "git remote add mine {evil}; git init -q nested; git -C nested remote add mine {evil}"
    ));
    assert_contains(&project.script("git push mine main").fails_with(128), "blocked evil.test");
    let said =
        project.script("git fetch mine").current_dir(project.repo.join("nested")).fails_with(128);
    assert_contains(&said, "clawk auth remotes --approve");
    assert_contains(&said, "blocked evil.test");

    project.git(&["remote", "add", "later", &sshd.url("private.test")]);
    project.sh("git fetch -q later");
}

/// Like Gitea's, it has the client repeat the request's own login.
fn lfs(request: &Request, objects: &Mutex<HashMap<String, Vec<u8>>>) -> Reply {
    let (start, name) = request.target.rsplit_once('/').unwrap();
    match &*request.method {
        "PUT" => Reply::new(
            200,
            objects.lock().unwrap().insert(name.into(), request.body().into()).unwrap_or_default(),
        ),
        "GET" => Reply::new(200, objects.lock().unwrap()[name].clone()),
        _ if name != "batch" => Reply::new(404, ""),
        _ => {
            let mut batch: Value = serde_json::from_slice(request.body()).unwrap();
            let operation = batch["operation"].as_str().unwrap().to_owned();
            for object in batch["objects"].as_array_mut().unwrap() {
                let href = format!("https://forge.test{start}/{}", object["oid"].as_str().unwrap());
                let header = json!({ "Authorization": request.header("authorization") });
                object["actions"] = json!({ &operation: { "href": href, "header": header } });
            }
            let answer = json!({ "objects": batch["objects"] }).to_string();
            Reply::new(200, answer).header("content-type", "application/vnd.git-lfs+json")
        }
    }
}

#[test]
fn an_https_login_is_lent_after_one_approval_for_that_repository_alone() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let mut project = with_own_user();
    project.env.push(("SSL_CERT_FILE", ca.path().into()));
    let root = project.outside().to_owned();
    let objects = Mutex::default();
    let server = HttpsServer::start(
        lab.name("forge.test").listen(443),
        &ca,
        &["forge.test"],
        move |request| match request.login() {
            _ if request.header("authorization") == Some(&format!("token {PASSWORD}")) => {
                Reply::new(200, "{}")
            }
            Some(login) if login != format!("me:{PASSWORD}") => Reply::new(403, ""),
            Some(_) if request.target.contains("/info/lfs/") => lfs(request, &objects),
            Some(_) => Reply::git(request, &root),
            None => Reply::new(401, "").header("www-authenticate", "Basic"),
        },
    );
    project.write("../me/.git-credentials", &format!("https://me:{PASSWORD}@forge.test\n"));
    on_host(&project, "export HOME=$PWD/../me; git config --global credential.helper store; git lfs install --skip-repo
        for name in app other; do git init -q --bare -b main ../team/$name.git; done
        git remote add origin https://forge.test/team/app.git; echo '*.bin filter=lfs' >.gitattributes");

    assert_contains(
        &project.script("git push origin main").fails_with(128),
        "clawk auth remotes --approve",
    );
    project.clawk(&["auth", "remotes", "--approve", "--yes"]).succeeds();
    let seen = project.sh(r#"set -e; echo large >a.bin; git add .; git commit -qm second; git lfs push origin main >&2; git push -q origin main >&2
        git clone -q https://forge.test/team/app.git /tmp/clone; cat /tmp/clone/a.bin
        gh api --hostname forge.test repos/team/app; echo
        gh api --hostname forge.test repos/team/other 2>/dev/null || echo no-gh
        login=$(printenv | sed -n 's/^CLAWK_GIT_.*_USERNAME=//p'):$(printenv | sed -n 's/^CLAWK_GIT_.*_PASSWORD=//p')
        for path in other.git app.git/../other.git app.git/%2e%2e/other.git app.gitx; do
            curl -so /dev/null -w '%{http_code} ' --path-as-is -u "$login" https://forge.test/team/$path/info/refs
        done
        curl -s -u "$login" -d '{"operation": "download", "objects": [{"oid": "a"}]}' https://forge.test/team/app.git/info/lfs/objects/batch |
            sed 's/.*Basic \([^"]*\)".*/\1/' | base64 -d | grep -c placeholder"#);
    assert_eq!(seen, "large\n{}\nno-gh\n403 403 403 403 1");
    assert_eq!(project.git(&["-C", "../team/app.git", "log", "--format=%s"]), "second\nfirst");
    let is_lent = |it: &&Request| it.login().is_some_and(|login| login.contains(PASSWORD));
    assert!(
        server.requests().iter().filter(is_lent).all(|it| it.target.starts_with("/team/app.git/"))
    );
    assert!(
        !fs::read_to_string(project.home.join("sandboxes/repo/record.json"))
            .unwrap()
            .contains(PASSWORD)
    );

    let placeholder = project.sh("echo $GH_ENTERPRISE_TOKEN");
    project.clawk(&["auth", "remotes", "--forget"]).succeeds();
    project.script("git fetch").fails_with(128);
    project.script(&format!("curl -f -H 'Authorization: token {placeholder}' https://forge.test/api/v3/repos/team/app")).fails_with(22);
}
