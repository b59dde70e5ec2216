use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Push;
use super::lines::{FLUSH, line};

const BRANCHES: &[u8] = b"1234 HEAD\0multi_ack symref=HEAD:refs/heads/trunk agent=git\n";

fn git(folder: &Path, args: &str, input: &str) -> Vec<u8> {
    let mut command = Command::new("git");
    command.current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    command.args(["-c", "user.name=a", "-c", "user.email=a@a.test"]).args(args.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "git {args}");
    output.stdout
}

fn check(commands: &[String], pack: &[u8]) -> Result<(), String> {
    let mut bytes: Vec<u8> = commands.iter().flat_map(|it| line(it.as_bytes())).collect();
    bytes.extend([FLUSH, pack].concat());
    let input = &mut &bytes[..];
    Push::read(input).map_err(|_| "unreadable")?.check(Some(BRANCHES), input, |_| None)
}

#[test]
fn a_fast_forward_is_proved_from_a_real_pack_and_nothing_else_is() {
    for format in ["sha1", "sha256"] {
        let folder = tempfile::tempdir().unwrap();
        let git = |args: &str, input: &str| git(folder.path(), args, input);
        let text = |args: &str, input: &str| {
            String::from_utf8(git(args, input)).unwrap().trim().to_owned()
        };
        git(&format!("init -q --object-format={format}"), "");
        let tree = text("mktree", "");
        // Long messages that are alike make git store commits as deltas.
        let commit = |parent: Option<&str>, message: &str| {
            let parent = parent.map(|id| format!(" -p {id}")).unwrap_or_default();
            text(
                &format!("commit-tree {tree}{parent}"),
                &format!("{message}\n{}", "filler ".repeat(300)),
            )
        };
        let root = commit(None, "root");
        let old = commit(Some(&root), "old");
        let new = (0..6).fold(old.clone(), |parent, n| commit(Some(&parent), &n.to_string()));
        let rewritten = commit(Some(&root), &format!("parent {old}"));
        for flags in ["", " --delta-base-offset"] {
            let pack = |id| {
                git(&format!("pack-objects -q --revs --stdout{flags}"), &format!("{id}\n^{old}\n"))
            };
            let update = |id| [format!("{old} {id} refs/heads/work\0 report-status")];
            assert_eq!(check(&update(&new), &pack(&new)), Ok(()));
            for (id, pack) in
                [(&rewritten, pack(&rewritten)), (&rewritten, pack(&new)), (&root, pack(&root))]
            {
                assert!(check(&update(id), &pack).unwrap_err().contains("force push"));
            }
        }
    }
}

#[test]
fn only_new_branches_and_tags_pass_without_a_pack() {
    let [none, id] = ["0", "1"].map(|digit| digit.repeat(40));
    let create = |name: &str| format!("{none} {id} {name}");
    assert_eq!(check(&[], b""), Ok(()));
    assert_eq!(check(&[create("refs/heads/main"), create("refs/tags/v1")], b""), Ok(()));
    for (commands, word) in [
        (vec![create("refs/heads/a"), create("refs/heads/TRUNK")], "default branch"),
        (vec![format!("{id} {none} refs/heads/a")], "deletes"),
        (vec![format!("{id} {id} refs/tags/v1")], "moves the tag"),
        (vec![create("HEAD")], "no branch"),
        (vec![create("refs/for/trunk")], "no branch"),
        (vec![create("refs/heads/a\0 push-options")], "push options"),
        (vec![create("refs/heads/a"), create("refs/heads/b\0 push-options")], "unreadable"),
        (vec![create("refs/heads//trunk")], "unreadable"),
        (vec![create("refs/heads/trunk ")], "unreadable"),
        (vec!["push-cert\0 report-status".into()], "unreadable"),
    ] {
        assert!(check(&commands, b"").unwrap_err().contains(word), "{commands:?}");
    }
}
