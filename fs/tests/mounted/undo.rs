//! The journal, and rolling back from it.

use std::collections::BTreeSet;

use clawk_fs::Journal;
use clawk_fs::{Change, History};

use crate::guest::{Guest, Host};

const REPO: &str = "git init -q -b main; mkdir -p src/deep empty; echo a >a; echo b >src/b
    echo c >src/deep/c; echo ignored >.gitignore; git add .; git commit -qm one
    echo i >ignored; echo u >untracked; chmod 751 a; ln -s src/b link; ln .gitignore twin; mkfifo pipe
    truncate -s 64M sparse; git init -q src/nested; chmod 500 src/deep";

/// Every name, kind, mode, link and byte, but git's objects and its cache of file times.
const PICTURE: &str = r"find . -path '*.git/objects' -prune -o -name index -o -printf '%p %y %m %l\n' \
    -type f -printf '%p %n %s\n' -size -1024 -exec cksum {} + | sort";

struct Scene {
    guest: Guest,
    host: Host,
    journal: Journal,
}

impl Scene {
    fn new(script: &str, limit: u64) -> Self {
        let host = Host::with(script);
        let journal = host.journal(limit);
        let guest = Guest::with_journal(&host, vec![host.export()], journal.clone());
        Self { guest, host, journal }
    }

    fn checkpoint(&self) -> u64 {
        self.journal.checkpoint().unwrap()
    }

    /// A change of the guest's, after which the journal has heard that its files are closed.
    fn guest(&self, script: &str) {
        self.guest.sh(&format!("{script}\nmkdir .done; rmdir .done"));
    }

    fn history(&self, since: u64) -> History {
        History::read(&self.journal, vec![self.host.export()], since).unwrap()
    }

    fn paths(&self, since: u64, wanted: fn(&Change) -> bool) -> Vec<String> {
        let changes = self.history(since).changes().unwrap();
        let top = self.host.path("");
        let name = |change: Change| change.path.strip_prefix(&top).unwrap().display().to_string();
        changes.into_iter().filter(wanted).map(name).collect()
    }

    #[track_caller]
    fn looks_like(&self, picture: &str, context: &str) {
        let now = self.host.sh(PICTURE);
        let now: BTreeSet<_> = now.lines().collect();
        let then: BTreeSet<_> = picture.lines().collect();
        assert_eq!(now.symmetric_difference(&then).collect::<Vec<_>>(), [&""; 0], "{context}");
    }

    /// Returns the checkpoint that undoes it.
    fn roll_back(&self, since: u64, keep_mine: bool) -> u64 {
        let undo = self.checkpoint();
        assert_eq!(
            self.history(since).roll_back(keep_mine).unwrap(),
            [""; 0].map(std::path::PathBuf::from)
        );
        undo
    }
}

#[test]
fn each_kind_of_damage_is_rolled_back_and_so_is_the_rollback() {
    for damage in [
        "rm -rf * .git .gitignore",
        "echo x >>a; echo y >>twin; truncate -s 1 sparse; chmod 0 src; chmod 700 .; ln -sf a link",
        "mv src lib; echo x >lib/b; rm lib/deep/c; mkdir src; mv a src/b; mv lib/deep a",
        "mv a t; mv untracked a; mv t untracked; rm -r src; ln -s \"$TOP\" src",
        "cp -p a t; echo z >a; touch -r t a; rm t",
        "exec 3>>a; rm a; echo late >&3; ln ignored more; echo x >more",
        "echo n >new; git add new; git commit -qm two; git gc -q; git clone -q . copy",
        "git remote add origin https://a.test/r; git checkout -qb other",
    ] {
        let scene = Scene::new(REPO, u64::MAX);
        let before = scene.host.sh(PICTURE);
        scene.guest(damage);
        let after = scene.host.sh(PICTURE);
        assert_ne!(before, after, "{damage}");
        assert_eq!(scene.paths(1, Change::blocks_rollback), [""; 0], "{damage}");

        let undo = scene.roll_back(1, true);
        scene.looks_like(&before, damage);
        scene.host.sh("git fsck --full; git diff --cached --quiet");
        scene.roll_back(undo, true);
        scene.looks_like(&after, damage);
    }
}

#[test]
fn each_checkpoint_has_its_own_past_even_of_a_file_that_stays_open() {
    let scene = Scene::new("echo 0 >log; mkdir d; echo f >d/f", u64::MAX);
    let mut log = std::fs::File::options().append(true).open(scene.guest.path("log")).unwrap();
    let mut write = |text: &str| std::io::Write::write_all(&mut log, text.as_bytes()).unwrap();
    write("1\n");
    scene.guest("mv d e");
    let second = scene.checkpoint();
    write("2\n");
    scene.guest("echo g >e/f");
    scene.roll_back(second, true);
    assert_eq!(scene.host.sh("cat log e/f"), "0\n1\nf");
    scene.roll_back(1, true);
    assert_eq!(scene.host.sh("cat log d/f; ls"), "0\nf\nd\nlog");
}

#[test]
fn the_hosts_edits_are_conflicts_and_are_kept_or_not_as_asked() {
    for (keep_mine, expected) in
        [(true, "mine mine 0 mine mine mine"), (false, "0 0 0 mine mine mine")]
    {
        let scene =
            Scene::new("for f in after between guest host early; do echo 0 >$f; done", u64::MAX);
        scene.host.sh("echo mine >early");
        scene.guest("for f in after between guest early; do echo 1 >$f; done; mkdir new");
        scene.host.sh("for f in after between host new/file; do echo mine >$f; done");
        scene.guest("rm between");
        assert_eq!(scene.paths(1, Change::blocks_rollback), ["after", "between"]);
        scene.roll_back(1, keep_mine);
        assert_eq!(scene.host.sh("echo $(cat after between guest host early new/file)"), expected);
    }
}

#[test]
fn a_refreshed_index_is_no_change_but_a_staged_file_is() {
    let scene = Scene::new(REPO, u64::MAX);
    scene.guest("touch src/b; git status");
    assert_eq!(scene.paths(1, |_| true), [""; 0]);
    scene.guest("git add untracked; git commit -qm two");
    let commit = scene.host.sh("touch -d yesterday .gitignore; git status >&2; git rev-parse HEAD");
    assert_eq!(scene.paths(1, Change::blocks_rollback), [""; 0]);
    scene.host.sh("git add -f ignored");
    assert_eq!(scene.paths(1, Change::blocks_rollback), [".git/index"]);
    scene.roll_back(1, false);
    assert_eq!(
        scene.host.sh(&format!("git log --format=%s; git cat-file -t {commit}")),
        "one\ncommit"
    );
}

#[test]
fn a_full_or_broken_journal_fails_the_write_and_the_old_data_stays() {
    let scene = Scene::new("head -c 1M /dev/urandom >big; mkdir d; cp big d", 256 << 10);
    let before = scene.host.sh(PICTURE);
    for change in ["echo x >big", "echo x >>big", "truncate -s 1 d/big"] {
        let said = String::from_utf8(scene.guest.attempt(change).stderr).unwrap();
        assert!(!said.is_empty(), "{change}");
    }
    scene.guest("mv d e; chmod 600 big; chmod 644 big; mv e d; cp big new; rm new");
    scene.guest("mv d/big big; rm -r big d");
    scene.roll_back(1, true);
    scene.host.sh("rm -r $TOP/journal");
    assert!(!scene.guest.attempt("rm big").status.success());
    assert_eq!(scene.host.sh(PICTURE), before);
}

#[test]
fn nothing_is_restored_through_a_symlink() {
    let scene = Scene::new("mkdir d $TOP/outside; echo f >d/f", u64::MAX);
    scene.guest("rm d/f");
    scene.host.sh("rmdir d; ln -s $TOP/outside d");
    scene.checkpoint();
    assert_eq!(scene.history(1).roll_back(false).unwrap(), [scene.host.path("d/f")]);
    assert_eq!(scene.host.sh("ls $TOP/outside"), "");
}
