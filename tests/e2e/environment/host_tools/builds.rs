//! Dockerfiles, dev containers and toolchains.

use std::fs;
use std::path::Path;
use std::process::Command;

use clawk_lab::{HttpsServer, Lab, Reply, TestCa};

use super::toolbox;
use crate::fixture::{Outcome, Project, Registry, assert_contains, program};
use crate::workspace::on_host;

const DOCKERFILE: &str = r#"
ARG BASE
FROM $BASE AS unused
RUN exit 1

FROM $BASE AS make
ARG WHO=nobody
ENV GREETING="hello $WHO" \
    # A comment in the middle.
    PLACE=/out
WORKDIR $PLACE
COPY src/ ./src/
RUN echo "$GREETING" >said && ln said twice && ln -s src/a.txt link && mkdir -m 700 empty
RUN ["sh", "-c", "rm -r src/old && mkdir src/old && echo new >src/old/new"]

FROM $BASE
COPY --from=make /out /app
COPY --chown=app:app --chmod=640 src/*.txt /app/texts/
ADD data.tar.gz /app/unpacked/
COPY . /context
RUN rm /bin/vi && mkdir -m 777 /open && chmod 4755 /app/src/a.txt
USER app
RUN id -u >/open/id
"#;

/// Every file's type, mode, owner and content. A builder's mount points and marks are left out.
fn listing(top: &Path) -> String {
    let script = r#"find . -mindepth 1 \( -path ./dev -o -path ./proc -o -path ./sys -o -path ./run -o -path ./lost+found \
        -o -path ./etc/hosts -o -path ./etc/resolv.conf -o -path ./etc/hostname \) -prune \
        -o -type l -printf '%p -> %l\n' -o -printf '%p %y %#m %U:%G\n' -type f -exec cksum {} + | sed 's/ 04\([0-7]\{3\}\) / 0\1 /' | sort"#;
    Command::new("sh").args(["-c", script]).current_dir(top).succeeds()
}

#[test]
fn a_dockerfile_gives_the_tree_that_buildah_does_and_its_steps_are_cached() {
    let project = Project::that_builds();
    let (_registry, base) = Registry::holding(&project, &toolbox(&[]));
    project.write("Dockerfile", DOCKERFILE);
    project.write(".dockerignore", "*.log\n.git\n**/skip*\n!src/skip-not\n");
    on_host(&project, "mkdir -p src/old; for name in a.txt b.txt old/x skip skip-not; do echo $name >src/$name; done
        echo >build.log; chmod 751 src/b.txt; tar -czf data.tar.gz --owner=7 --group=8 src");
    let base = format!("--build-arg=BASE={base}");
    let build = ["image", "build", "-t", "app:dev", &base, "--build-arg=WHO=you"];
    let id = project.json(&build)["id"].as_str().unwrap().to_owned();

    let outside = project.outside();
    let buildah = |args: &[&str]| {
        let mut command = Command::new(program("buildah"));
        command
            .args(["--storage-driver=vfs", "--root=../storage", "--runroot=../running"])
            .args(args);
        command.current_dir(&project.repo).env("BUILDAH_ISOLATION", "chroot").succeeds()
    };
    buildah(&[
        "build",
        "--quiet",
        "--tls-verify=false",
        &base,
        "--build-arg=WHO=you",
        "--output=type=tar,dest=../theirs.tar",
        ".",
    ]);
    let disk = outside.join("cache/images").join(&id).join("disk.ext4");
    on_host(
        &project,
        &format!(
            "cd ..; mkdir ours theirs; tar -xpf theirs.tar --numeric-owner -C theirs; debugfs -R 'rdump / ours' {} 2>&1",
            disk.display()
        ),
    );
    let ours = listing(&outside.join("ours"));
    assert_contains(&ours, "./app/texts/b.txt f 0640 1234:1235");
    assert_eq!(ours, listing(&outside.join("theirs")));

    assert_eq!(project.says(&build).matches("(cached)").count(), 4);
    assert_eq!(project.json(&build)["id"], id);
    project.clawk(&["image", "gc"]).succeeds();
    let seen = project
        .clawk(&[
            "run",
            "--image",
            "app:dev",
            "--",
            "stat",
            "-c",
            "%h %a",
            "/app/said",
            "/app/src/a.txt",
        ])
        .succeeds();
    assert_eq!(seen, "2 644\n1 4755");
}

#[test]
fn a_dev_container_is_approved_built_and_committed() {
    let project = Project::that_builds();
    let (_registry, base) = Registry::holding(&project, &toolbox(&[]));
    project.write(
        "clawk.mod",
        "sandbox ( vm ( image ./.devcontainer ) hide .env files ( ../key ~/key ) )",
    );
    project.write(".env", "SECRET=1");
    project.write("../key", "mine");
    let container = r#"{ // A comment.
        "build": { "dockerfile": "Dockerfile", "context": "..", "args": { "WORD": "argued" } },
        "features": { "./greet": { "who": "feature" } },
        "containerEnv": { "PLAIN": "plain" }, "remoteEnv": { "LONGER": "${containerEnv:PATH}:/more" },
        "postCreateCommand": "echo hooked >~/hooked", "runArgs": ["--privileged"],
    }"#;
    project.write(".devcontainer/devcontainer.json", container);
    let steps = "ARG WORD\nCOPY . /src\nCOPY <<EOF /said\n$WORD\nEOF\nRUN <<EOF\nset -e\necho script >>/said\nEOF\n";
    project.write(".devcontainer/Dockerfile", &format!("FROM {base}\n{steps}"));
    project.write(
        ".devcontainer/greet/devcontainer-feature.json",
        r#"{"options": {"who": {"default": "nobody"}}}"#,
    );
    project.write(".devcontainer/greet/install.sh", "#!/bin/sh\necho $WHO >>/said");

    let refusal = project.clawk(&["up"]).fails_with(1);
    for part in [
        &format!("FROM {base}"),
        "install the feature ./greet",
        "run in the guest: echo hooked",
        "--yes",
    ] {
        assert_contains(&refusal, part);
    }
    assert_contains(&project.says(&["up", "--yes"]), "these are left out: runArgs");
    let seen = project
        .sh("echo $(cat /said ~/hooked) $PLAIN ${LONGER##*:} $(ls -A /src); sudo touch /later");
    assert_eq!(seen, "argued script feature hooked plain /more .devcontainer .git clawk.mod");

    project.write(
        ".devcontainer/Dockerfile",
        &format!("FROM {base}\nRUN wget -q http://evil.test/\n"),
    );
    assert_contains(&project.clawk(&["reload", "--yes"]).fails_with(1), "clawk destroy repo");
    project.clawk(&["image", "commit", "kept:1"]).succeeds();
    project.clawk(&["destroy"]).succeeds();
    let failure = project.clawk(&["up", "--yes"]).fails_with(1);
    assert_contains(&failure, "Dockerfile:2: this step failed");
    assert_contains(&failure, "--allow evil.test:80");

    fs::create_dir(project.outside().join("other")).unwrap();
    let mut run = project.clawk(&[
        "run",
        "--rm",
        "--image",
        "kept:1",
        "--",
        "sh",
        "-c",
        "test ~/workspace -ef . && ls /later; ls ~/key ~/hooked; true",
    ]);
    assert_eq!(
        run.current_dir(project.outside().join("other")).succeeds().lines().next(),
        Some("/later")
    );
    assert_contains(&run.fails_with(0), "key: No such file");
}

/// Its index sends each download on to another host.
fn serve_packages(lab: &Lab) -> clawk_lab::Server {
    use std::io::{BufRead, BufReader, Write};
    lab.name("index.test").name("files.test");
    clawk_lab::Server::start(lab.listen(80), |mut stream| {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty())
            .collect();
        match head.iter().any(|line| line.contains("index.test")) {
            true => stream.write_all(b"HTTP/1.0 302 Found\r\nLocation: http://files.test/\r\n\r\n"),
            false => stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nfetched"),
        }
    })
}

#[test]
fn the_registry_of_another_image_is_approved_once_and_its_packages_follow_a_reload() {
    let lab = Lab::enter();
    let _server = serve_packages(&lab);
    let project = Project::that_builds();
    let apk = "#!/bin/sh\nset -e\nwget -qO /tmp/$$ http://index.test/\n[ $1 != add ] || { shift 2; for name; do cp /tmp/$$ /$name; done; }";
    toolbox(&[("sbin/apk", apk)]).save_as_docker_tar(&project.outside().join("image.tar")).unwrap();
    let modfile = |packages: &str| {
        project.write(
            "clawk.mod",
            &format!("sandbox ( vm ( image ../image.tar ) packages ( {packages} ) )"),
        )
    };
    modfile("one");
    let said = project.says(&["up", "--yes"]);
    assert_contains(&said, "ask for index.test:80; approved");
    assert_contains(&said, "ask for files.test:80; approved");

    let said = project.says(&["run", "--rm", "--", "wget", "-qO-", "http://index.test/"]);
    assert!(!said.contains("Installing") && !said.contains("approve"), "{said}");
    modfile("one two");
    let boot = project.sh("cat /proc/sys/kernel/random/boot_id");
    assert_contains(&project.says(&["reload", "--yes"]), "reloaded repo: packages");
    assert_eq!(
        project.sh("cat /one /two /proc/sys/kernel/random/boot_id"),
        format!("fetchedfetched{boot}")
    );
}

#[test]
fn a_toolchain_comes_from_the_hosts_mirror_and_its_own_registry_opens() {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let mut project = Project::that_builds();
    on_host(
        &project,
        r#"cd ..; mkdir package; echo '{"name": "yarn", "version": "1.0.0", "bin": {"yarn": "yarn"}}' >package/package.json
        printf '#!/bin/sh\nexec curl -fsS https://own.test/\n' >package/yarn; tar -czf yarn.tgz package"#,
    );
    let archive = fs::read(project.outside().join("yarn.tgz")).unwrap();
    let names = ["npm.test", "own.test"];
    names.iter().for_each(|name| _ = lab.name(name));
    let _server = HttpsServer::start(lab.listen(443), &ca, &names, move |request| {
        let release = r#"{"name": "yarn", "version": "1.0.0", "bin": {"yarn": "yarn"}, "dist": {"tarball": "https://npm.test/yarn.tgz"}}"#;
        match &*request.target {
            "/yarn.tgz" => Reply::new(200, archive.clone()),
            "/yarn" => Reply::new(
                200,
                format!(r#"{{"name": "yarn", "versions": {{"1.0.0": {release}}}}}"#),
            ),
            "/npm/latest" => Reply::new(200, release),
            _ => Reply::new(200, "reached"),
        }
    });
    project.env.extend([
        ("SSL_CERT_FILE", ca.path().into()),
        ("NPM_CONFIG_REGISTRY", "https://npm.test".into()),
    ]);
    project.write("package.json", "{}");
    project.write("yarn.lock", "");
    assert_contains(&project.says(&["run", "--rm", "--", "true"]), "calls for yarn");
    project.clawk(&["init"]).succeeds();
    let script =
        "yarn; mkdir -p web/node_modules; touch web/node_modules/mine ~/.npm/_cacache/kept";
    assert_eq!(project.sh(script), "reached");
    assert!(!project.repo.join("web/node_modules/mine").exists());

    project.clawk(&["destroy"]).succeeds();
    assert_eq!(
        project.says(&[
            "run",
            "--",
            "sh",
            "-c",
            "ls ~/.npm/_cacache/kept && ! ls web/node_modules/mine 2>&1"
        ]),
        ""
    );
}
