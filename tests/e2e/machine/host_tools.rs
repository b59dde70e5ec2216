//! Debian's Docker and PostgreSQL, from the image that `scripts/services-image` makes.

use std::process::Command;

use clawk_lab::Lab;

use crate::fixture::{Outcome, Project, assert_contains, program};

const START_DOCKER: &str = "set -e; sudo sh -c 'dockerd >/tmp/log 2>&1 & echo $! >/tmp/pid'
    until grep -q 'API listen' /tmp/log; do
        test -d /proc/$(cat /tmp/pid) || { cat /tmp/log; exit 1; }
        sleep 0.5
    done
    tar -C /usr/bin -c busybox | sudo docker import - small";

fn up(kernel: &str) -> Project {
    let image = std::env::var("CLAWK_TEST_SERVICES").expect("run the tests through scripts/test");
    let project = Project::new();
    project
        .clawk(&["up", "--image", &image, "--kernel", kernel, "--allow", "good.test"])
        .succeeds();
    project
}

fn a_container_reaches_only_allowed_hosts(kernel: &str) {
    let lab = Lab::enter();
    let server = lab.name("good.test").name("evil.test").serve_http(80, "hello");
    let project = up(kernel);
    project.sh(START_DOCKER);
    let fetch = "/busybox wget -qO- good.test; ! /busybox wget -qO- evil.test";
    assert_eq!(
        project.sh(&format!("sudo docker run --rm small /busybox sh -ec '{fetch}'")),
        "hello"
    );
    assert_eq!(server.connections(), 1);
    assert_contains(&project.clawk(&["network", "denials"]).succeeds(), "evil.test");
}

#[test]
fn docker_runs_under_the_policy_on_the_fast_kernel() {
    a_container_reaches_only_allowed_hosts("fast");
}

#[test]
fn docker_runs_under_the_policy_on_the_stock_kernel() {
    a_container_reaches_only_allowed_hosts("stock");
}

#[test]
fn postgresql_outlives_its_starter_and_answers_through_a_forward() {
    let _lab = Lab::enter();
    let project = up("fast");
    project.sh(r#"set -e; sudo service postgresql start
        sudo -u postgres psql -c "alter user postgres password 'test'""#);
    project.clawk(&["forward", "add", "5432"]).succeeds();
    let mut psql = Command::new(program("psql"));
    psql.args(["-XAt", "postgresql://postgres:test@localhost", "-c", "select 6 * 7"]);
    assert_eq!(psql.succeeds(), "42");
}
