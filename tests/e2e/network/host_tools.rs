//! The built-in policies, against a company's mirrors that only the host's own clients know of.

use std::fs;
use std::process::Command;

use clawk_lab::{HttpsServer, Lab, Reply, TestCa};

use crate::fixture::{Outcome, Project, assert_contains};

/// One package for each client. The indexes of pip and npm point at other hosts.
const PUBLISH: &str = r#"set -e
mkdir -p deb/DEBIAN deb/opt simple/pip simple/greet greet-1.dist-info package npm
echo apt > deb/opt/greet
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: greets\n' > deb/DEBIAN/control
dpkg-deb --build deb greet.deb
(cat deb/DEBIAN/control; echo "Filename: greet.deb"; echo "Size: $(wc -c < greet.deb)"; echo "SHA256: $(sha256sum greet.deb | cut -c-64)") > Packages

echo 'print("pip")' > greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' > greet-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > greet-1.dist-info/WHEEL
touch greet-1.dist-info/RECORD
python3 -m zipfile -c greet-1-py3-none-any.whl greet.py greet-1.dist-info
echo '<a href="https://wheels.test/greet-1-py3-none-any.whl">greet</a>' | tee simple/pip/index > simple/greet/index

echo npm > package/text
echo '{"name": "greet", "version": "1.0.0"}' > package/package.json
tar czf greet.tgz package
echo '{"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://tarballs.test/greet.tgz"}}' > npm/latest
echo "{\"name\": \"greet\", \"dist-tags\": {\"latest\": \"1.0.0\"}, \"versions\": {\"1.0.0\": $(cat npm/latest)}}" > greet

mkdir -p greet-1.0.0/src gr/ee
echo cargo > greet-1.0.0/src/lib.rs
printf '[package]\nname = "greet"\nversion = "1.0.0"\n' > greet-1.0.0/Cargo.toml
tar czf greet.crate greet-1.0.0
echo '{"dl": "https://wheels.test/{crate}.crate"}' > config.json
echo "{\"name\": \"greet\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sha256sum greet.crate | cut -c-64)\"}" > gr/ee/greet

echo 'deb [trusted=yes] https://apt.test/ ./' > sources.list
echo "Dir::Etc::SourceList \"$PWD/sources.list\";" > apt.conf"#;

const WITH_APT_PIP_AND_NPM: &str = "set -e; cd /tmp; exec 3>&1 >&2
    echo 'deb [trusted=yes] https://apt.test/ ./' | sudo tee /etc/apt/sources.list
    sudo rm -rf /etc/apt/sources.list.d /var/lib/apt/lists/*_*
    (sudo apt-get update && sudo apt-get install -y greet) &
    pip install --no-compile --disable-pip-version-check --target . greet &
    npm install --no-audit --no-fund --no-update-notifier greet
    wait
    (cat /opt/greet node_modules/greet/text; python3 -m greet) >&3";

const WITH_UV_PNPM_AND_CARGO: &str = r#"set -e; mkdir /tmp/more; cd /tmp/more; exec 3>&1 >&2
    echo {} >package.json; pnpm add greet &
    uv pip install --target . greet
    export PATH=/rust/bin:$PATH CARGO_HOME=$PWD/cargo CARGO_REGISTRIES_LAB_INDEX=sparse+https://pip.test/
    cargo init -q --vcs none --lib
    echo 'greet = { version = "1", registry = "lab" }' >>Cargo.toml
    cargo fetch
    wait
    cat greet.py node_modules/greet/text cargo/registry/src/*/greet-1.0.0/src/lib.rs >&3"#;

#[test]
fn apt_pip_and_npm_install_with_no_rule_added() {
    with_mirrors(|project| {
        assert_eq!(project.sh(WITH_APT_PIP_AND_NPM), "apt\nnpm\npip");
        assert_contains(
            &project.script("curl -sS https://repo.test/").fails_with(7),
            "blocked repo.test",
        );
    });
}

#[test]
fn under_strict_six_clients_install_and_no_registry_takes_an_upload() {
    with_mirrors(|project| {
        let rust = Command::new("rustc").args(["--print", "sysroot"]).succeeds();
        project.up_with(&format!("sandbox ( network ( use strict ) shares ( {rust:?} /rust ) )"));
        assert_eq!(project.sh(WITH_APT_PIP_AND_NPM), "apt\nnpm\npip");
        assert_eq!(project.sh(WITH_UV_PNPM_AND_CARGO), "print(\"pip\")\nnpm\ncargo");
        assert_eq!(project.json(&["network", "denials"])["denials"], serde_json::json!([]));
        let uploads = "for host in apt pip wheels npm tarballs; do for method in POST PUT; do
            curl -so /dev/null -w '%{http_code} ' -X $method -d x https://$host.test/greet; done; done";
        assert_eq!(project.sh(uploads), ["403"; 10].join(" "));
    });
}

fn with_mirrors(test: impl FnOnce(&Project)) {
    let lab = Lab::enter();
    let ca = TestCa::generate();
    let mut project = Project::new();
    let site = project.outside().join("site");
    fs::create_dir(&site).unwrap();
    Command::new("sh").args(["-c", PUBLISH]).current_dir(&site).succeeds();
    project.env = vec![
        ("SSL_CERT_FILE", ca.path().into()),
        ("APT_CONFIG", site.join("apt.conf").into()),
        ("PIP_INDEX_URL", "https://pip.test/simple".into()),
        ("NPM_CONFIG_REGISTRY", "https://npm.test".into()),
    ];
    let names = ["apt.test", "pip.test", "wheels.test", "npm.test", "tarballs.test", "repo.test"];
    names.iter().for_each(|name| _ = lab.name(name));
    let _server = HttpsServer::start(lab.listen(443), &ca, &names, move |request| {
        let path = site.join(request.target.trim_start_matches('/'));
        match fs::read(&path).or_else(|_| fs::read(path.join("index"))) {
            Ok(file) if request.method == "HEAD" => {
                Reply::new(200, "").header("content-length", &file.len().to_string())
            }
            Ok(file) => Reply::new(200, file).header("content-type", "text/html"),
            Err(_) => Reply::new(404, ""),
        }
    });
    fs::write(project.repo.join(".npmrc"), "registry=https://repo.test/").unwrap();
    test(&project);
}
