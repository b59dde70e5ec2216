//! The user's ssh keys, which sign for the guest and never enter it.

use clawk_lab::{KeyAgent, Lab, Sshd};

use crate::fixture::{Outcome, Project, assert_contains};

#[test]
fn the_guest_gets_the_chosen_keys_of_the_last_clients_agent() {
    let first = KeyAgent::start();
    let second = KeyAgent::start();
    let project = Project::new();
    let _old = first.add("old");
    let _home = second.add("home");
    let work = second.add("work");
    let listed = |agent: &KeyAgent| {
        project.script("ssh-add -l | cut -d' ' -f3").env("SSH_AUTH_SOCK", agent.socket()).succeeds()
    };
    assert_eq!(listed(&first), "old");
    assert_eq!(listed(&second), "home\nwork");
    project.script("ssh-add -D").fails_with(1);
    project.clawk(&["ssh-agent", "only", &work.fingerprint]).succeeds();
    assert_eq!(listed(&second), "work");
    project.clawk(&["ssh-agent", "off"]).succeeds();
    assert_contains(&project.sh("ssh-add -l || true"), "no identities");
}

mod host_tools {
    use super::*;

    #[test]
    fn git_pushes_to_sshd_and_the_signature_is_logged() {
        let lab = Lab::enter();
        let agent = KeyAgent::start();
        let mut project = Project::new();
        let key = agent.add("work");
        let sshd = Sshd::start(lab.name("git.test"), &key.public);
        project.env.push(("SSH_AUTH_SOCK", agent.socket().into()));
        project.git(&["commit", "-q", "--allow-empty", "-m", "pushed"]);
        project.clawk(&["up", "--allow", "git.test:22"]).succeeds();
        let known = sshd.known_host("git.test");
        let url = sshd.url("git.test");
        project.sh(&format!(
            "mkdir ~/.ssh; echo '{known}' > ~/.ssh/known_hosts; git push -q {url} main"
        ));

        assert_eq!(sshd.commits(), ["pushed"]);
        assert_contains(
            &project.clawk(&["network", "audit"]).succeeds(),
            &format!("signed an SSH login as \"root\" with {}", key.fingerprint),
        );
    }
}
