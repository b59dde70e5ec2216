//! OpenSSH's clients and rsync, against an image that has none of their servers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use clawk_lab::{Lab, Server};

use super::toolbox;
use crate::fixture::{Outcome, Project, Pty, assert_contains, eventually};

#[test]
fn ssh_wakes_any_image_and_carries_terminals_files_and_ports() {
    let lab = Lab::enter();
    let project = Project::that_builds();
    toolbox(&[]).save_as_docker_tar(&project.outside().join("image.tar")).unwrap();
    project.clawk(&["up", "--image", "../image.tar", "--memory", "512MiB"]).succeeds();
    project.write("../config", &project.clawk(&["ssh-config"]).succeeds());
    project.clawk(&["snapshot"]).succeeds();
    let host = |script: &str| {
        let mut command = project.command_of("sh", &["-ec", script]);
        // An editor has none of the shell's variables.
        command.env_remove("CLAWK_HOME").env_remove("CLAWK_CACHE").current_dir(project.outside());
        command
    };
    let ssh = |args: &[&str]| -> Command {
        project.command_of("ssh", &[&["-F", "../config"], args].concat())
    };
    assert_eq!(host("echo in | ssh -F config repo.clawk 'cat; pwd'").succeeds(), "in\n/home/agent");
    assert_eq!(ssh(&["repo.clawk", "echo wrong >&2; exit 9"]).fails_with(9), "wrong\n");
    assert_eq!(project.clawk(&["ssh", "--", "pwd"]).succeeds(), project.repo.to_str().unwrap());
    assert_contains(&ssh(&["other.clawk", "true"]).fails_with(255), "no sandbox named other");

    let mut pty = Pty::new(24, 80);
    let mut shell = pty.spawn(ssh(&["repo.clawk"]));
    pty.press("echo $TERM-$(stty size)\r");
    pty.expect("xterm-256color-24 80");
    pty.resize(30, 100);
    pty.press("until [ \"$(stty size)\" = '30 100' ]; do :; done; exit 4\r");
    assert_eq!(shell.wait().unwrap().code(), Some(4));

    host("mkdir -p up/deep; head -c 3000000 /dev/urandom >up/deep/large; ln -s deep up/link; echo small >up/small
        scp -qF config up/deep/large repo.clawk:copied
        printf 'mkdir made\nrename copied made/large\nchmod 600 made/large\nsymlink large made/link\nls -l made\nget made/link back\n' |
            sftp -qF config -b - repo.clawk | grep -e '-rw------- .* 3000000'
        cmp up/deep/large back
        rsync -ae 'ssh -F config' up/ repo.clawk:synced/; rsync -ae 'ssh -F config' repo.clawk:synced/ down/
        diff -r --no-dereference up down").succeeds();

    let _own = Server::echo(lab.own().listen(([127, 0, 0, 1], 7001).into()));
    let forwards = [
        "-oExitOnForwardFailure=yes",
        "-R7002:127.0.0.1:7001",
        "-L7003:localhost:7002",
        "repo.clawk",
        "echo up; cat",
    ];
    let mut tunnel = Project::start(ssh(&forwards));
    eventually("the port is open", || TcpStream::connect("127.0.0.1:7003").is_ok());
    let mut there_and_back = TcpStream::connect("127.0.0.1:7003").unwrap();
    there_and_back.write_all(b"echo").unwrap();
    there_and_back.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = String::new();
    there_and_back.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "echo");
    assert!(tunnel.wait().unwrap().success());
}
