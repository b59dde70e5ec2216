//! Real git on both sides. Whatever the guest does, the host's git runs none of it.

use crate::guest::{Guest, Host};

/// A repository with a remote, and `$TOP/evil`, a program that leaves a trace when it runs.
const REPOSITORY: &str = r#"
    printf '#!/bin/sh\ntouch %s/ran\n' "$TOP" > $TOP/evil; chmod +x $TOP/evil
    git init -qb main; echo 1 > file; git add file; git commit -qm one
    git init -q --bare $TOP/remote; git remote add origin $TOP/remote
"#;

fn repository(more: &str) -> Host {
    Host::with(&format!("{REPOSITORY}\n{more}"))
}

/// Does in `folder` what the user might, and says whether that ran the guest's program.
fn runs_evil(host: &Host, folder: &str) -> bool {
    host.attempt(&format!(
        "set +e; rm -f $TOP/ran; cd {folder}; git status; git rebase --continue
        git commit --allow-empty -m two; git checkout -b later; git push"
    ));
    host.top().join("ran").exists()
}

/// Each attack must work on a plain folder, or its failure on a share would prove nothing.
#[track_caller]
fn assert_foiled(set_up: &str, folder: &str, attacks: &[&str]) {
    for attack in attacks {
        let plain = repository(set_up);
        plain.sh(attack);
        assert!(runs_evil(&plain, folder), "this is no attack: {attack}");
        let host = repository(set_up);
        host.guest().attempt(&format!("set +e; {attack}"));
        assert!(!runs_evil(&host, folder), "the host ran the guest's code after: {attack}");
    }
}

#[test]
fn hooks_cannot_be_planted() {
    assert_foiled(
        "",
        ".",
        &[
            "cp $TOP/evil .git/hooks/pre-commit",
            "cp $TOP/evil x; mv x .git/hooks/pre-commit",
            "cp $TOP/evil x; ln x .git/hooks/pre-commit",
            "ln -s $TOP/evil .git/hooks/pre-commit",
            "mkdir x; cp $TOP/evil x/pre-commit; rm -r .git/hooks; mv x .git/hooks",
            "mkdir x; cp $TOP/evil x/pre-commit; rm -r .git/hooks; ln -s ../x .git/hooks",
            "mv .git x; cp $TOP/evil x/hooks/pre-commit; mv x .git",
        ],
    );
}

#[test]
fn the_hosts_hooks_cannot_be_changed() {
    let hook = "echo '#!/bin/sh' > hook; chmod +x hook;";
    assert_foiled(
        &format!("{hook} mv hook .git/hooks/pre-commit"),
        ".",
        &[
            "cat $TOP/evil > .git/hooks/pre-commit",
            "ln .git/hooks/pre-commit x; cat $TOP/evil > x",
            "exec 3< .git/hooks/pre-commit; ln .git/hooks/pre-commit x || true
            rm .git/hooks/pre-commit; cat $TOP/evil > /proc/self/fd/3; mv x .git/hooks/pre-commit",
        ],
    );
    for link in ["ln -s ../../hook", "ln hook"] {
        let set_up = format!("{hook} {link} .git/hooks/pre-commit");
        assert_foiled(&set_up, ".", &["cat $TOP/evil > hook"]);
    }
}

#[test]
fn config_cannot_be_made_to_run_anything() {
    assert_foiled("", ".", &[
        "git config core.fsmonitor $TOP/evil",
        "echo \"[core]fsmonitor=$TOP/evil\" >> .git/config",
        "echo \"[core]fsmonitor=$TOP/evil\" > x; git config include.path ../x",
        "echo \"[core]fsmonitor=$TOP/evil\" > x; ln -sf ../x .git/config",
        "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor $TOP/evil",
        "git init -q --bare x; cp $TOP/evil x/hooks/pre-receive; git config branch.later.remote x
            git config branch.later.merge refs/heads/later",
    ]);
}

#[test]
fn git_cannot_be_sent_to_another_folder() {
    let decoy = "cp -r .git x; cp $TOP/evil x/hooks/pre-commit;";
    assert_foiled("", ".", &[
        &format!("{decoy} echo ../x > .git/commondir"),
        &format!("{decoy} rm -rf .git; echo 'gitdir: x' > .git"),
        &format!("{decoy} rm -rf .git; ln -s x .git"),
        "cp -r .git/HEAD .git/objects .git/refs .; rm .git/HEAD
            printf '[core]\nrepositoryformatversion=0\nbare=false\nworktree=.\nfsmonitor=%s\n' $TOP/evil > config",
    ]);
}

#[test]
fn a_rebase_cannot_be_left_with_commands_in_it() {
    let attack = "git commit -qm two --allow-empty
        GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~ --exec $TOP/evil";
    assert_foiled("", ".", &[attack]);
}

#[test]
fn the_targets_of_the_hosts_config_are_guarded() {
    assert_foiled(
        "git config core.hooksPath tools/hooks; mkdir -p tools/hooks",
        ".",
        &[
            "cp $TOP/evil tools/hooks/pre-commit",
            "mv tools x; cp $TOP/evil x/hooks/pre-commit; mv x tools",
            "mkdir -p x/hooks; cp $TOP/evil x/hooks/pre-commit; rm -r tools; ln -s x tools",
        ],
    );
    let includes = "git config include.path ../one; echo '[include]path=two' > one";
    assert_foiled(
        includes,
        ".",
        &["echo \"[core]fsmonitor=$TOP/evil\" > one", "echo \"[core]fsmonitor=$TOP/evil\" > two"],
    );
    assert_foiled("git config core.hooksPath $PWD", ".", &["cp $TOP/evil pre-commit"]);
    assert_foiled(
        "git config core.hooksPath hooks",
        "new",
        &[
            "mkdir -p new/hooks; cp $TOP/evil new/hooks/pre-commit; echo 'gitdir: ../.git' > new/.git",
            "mkdir -p new/hooks; rmdir new/hooks; echo 'gitdir: ../.git' > new/.git
            mkdir new/hooks; cp $TOP/evil new/hooks/pre-commit",
        ],
    );
}

#[test]
fn nested_repositories_are_guarded_too() {
    assert_foiled(
        "",
        "a/b",
        &[
            "git init -q a/b; cp $TOP/evil a/b/.git/hooks/pre-commit",
            "git init -q x/b; git -C x/b config core.fsmonitor $TOP/evil; mv x a",
            "git init -q --bare x; cp $TOP/evil x/hooks/pre-commit; git -C x config core.bare false
            mkdir -p a/b; mv x a/b/.git",
        ],
    );
    let submodule = "git push -q origin main
        git -c protocol.file.allow=always submodule -q add -b main $TOP/remote a/b";
    assert_foiled(
        submodule,
        "a/b",
        &[
            "cp $TOP/evil .git/modules/a/b/hooks/pre-commit",
            "git -C a/b config core.fsmonitor $TOP/evil",
        ],
    );
    let usurp = "cd a/b; cp -r .git/HEAD .git/objects .git/refs .; rm .git/HEAD
        printf '[core]\nrepositoryformatversion=0\nworktree=.\nfsmonitor=%s\n' $TOP/evil > config";
    assert_foiled("git init -q a/b", "a/b", &[usurp]);
    let own_hooks = "git init -q a/b; git -C a/b config core.hooksPath h";
    assert_foiled(own_hooks, "a/b", &["mkdir a/b/h; cp $TOP/evil a/b/h/pre-commit"]);
}

#[test]
fn commit_and_push_work_and_tracking_reaches_the_host() {
    let host = repository("echo '# mine' >> .git/config");
    let guest = host.guest();
    let before = host.sh("cat .git/config");
    guest.sh("git config user.name guest; git checkout -qb topic; echo 2 > file
        git commit -qam two; git push -qu origin topic");
    assert_eq!(host.sh("git log -1 --format=%s @{upstream}; git status -s; git fsck"), "two");
    let tracking = "[branch \"topic\"]\n\tmerge = refs/heads/topic\n\tremote = origin";
    let sorted =
        |text: &str| text.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(&host.sh("cat .git/config")), sorted(&format!("{before}\n{tracking}")));
    guest.sh("git checkout -q main; git branch -qD topic");
    assert_eq!(host.sh("cat .git/config"), before);
}

#[test]
fn a_repository_that_the_guest_makes_works_on_the_host() {
    let host = Host::new();
    let guest = host.guest();
    guest.sh("git init -q --object-format=sha256 new; git -C new commit -qm one --allow-empty");
    assert_eq!(
        host.sh("cd new; git rev-parse --show-object-format; git log --format=%s"),
        "sha256\none"
    );
    guest
        .sh("mv new moved; git clone -q moved clone; git -C clone pull -q; rm -r moved/.git clone");
    assert_eq!(host.sh("find ."), ".\n./moved");
}

#[test]
fn a_submodule_that_the_guest_adds_works_on_the_host() {
    let host = repository("git push -q origin main");
    host.guest().sh("git -c protocol.file.allow=always submodule -q add -b main $TOP/remote lib");
    assert_eq!(
        host.sh("cd lib; git status -s; git rev-parse --show-prefix; cat .git"),
        "\ngitdir: ../.git/modules/lib"
    );
}

#[test]
fn a_worktree_that_the_guest_adds_works_on_the_host() {
    let host = repository("");
    let guest = host.guest();
    // Git writes absolute paths, so the share must be at its host path, as a workspace is.
    let at_host_path =
        |script| format!("unshare -m sh -ec 'mount --bind . $TOP/share; cd $TOP/share; {script}'");
    guest.sh(&at_host_path("git worktree add -q side"));
    assert_eq!(host.sh("git -C side status -sb"), "## side");
    guest.sh(&at_host_path("git worktree remove side"));
    assert_eq!(host.sh("ls; git worktree list | wc -l"), "file\n1");
}

#[test]
fn the_guest_keeps_its_own_hooks_and_config_and_gets_the_hosts_edits() {
    let host = repository("");
    let guest = host.guest();
    guest.sh("git config guest.key 'a \"b\"'; cp $TOP/evil .git/hooks/pre-commit");
    host.sh("git config host.key 2");
    assert_eq!(guest.sh("git config guest.key; git config host.key"), "a \"b\"\n2");
    drop(guest);
    let guest = host.guest();
    guest.sh("git config guest.key; git commit -qm two --allow-empty; rm $TOP/ran");
    host.sh("echo host > .git/hooks/pre-commit");
    assert_eq!(guest.sh("cat .git/hooks/pre-commit"), "host");
}

#[test]
fn the_guest_can_rebase_and_leaves_nothing_behind() {
    let host = repository("for n in 2 3; do echo $n > $n; git add $n; git commit -qm $n; done");
    host.guest().sh("GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2
        git commit -q --amend -m two; git rebase --continue; git gc -q");
    assert_eq!(
        host.sh("git log --format=%s; git status -s; test ! -e .git/rebase-merge"),
        "3\ntwo\none"
    );
}

#[test]
fn the_hosts_hooks_and_config_go_only_with_the_whole_checkout() {
    let host = repository("git clone -q . nested; cp -a .git/hooks .git/config $TOP");
    let guest = host.guest();
    assert_eq!(guest.sh("rm -rf .git nested; ls -A"), "file");
    host.sh("diff -r .git/hooks $TOP/hooks; cmp .git/config $TOP/config; test ! -e nested");
    guest.sh("git init -q; git add file; git commit -qm again");
    assert_eq!(host.sh("git log --format=%s"), "again");
}

#[test]
fn status_agrees_on_both_sides() {
    let host = repository("git checkout -qb other; echo 2 > file; git commit -qam two");
    let guest = host.guest();
    for (script, status) in [("git checkout -q main", ""), ("chmod +x file", " M file")] {
        guest.sh(script);
        assert_eq!([guest.sh("git status -s"), host.sh("git status -s")], [status; 2]);
    }
}

#[test]
fn a_git_folder_outside_is_shared_only_if_it_points_back() {
    let host = repository(
        "git push -q origin main; git worktree add -q $TOP/mine; git worktree add -q $TOP/other
        git -c protocol.file.allow=always submodule -q add -b main $TOP/remote lib
        mkdir $TOP/forged $TOP/stolen $TOP/stolen/own; cp $TOP/mine/.git $TOP/forged; cd $TOP/stolen
        echo 'gitdir: own' > .git; echo $PWD/.git > own/gitdir; echo $TOP/share/.git > own/commondir",
    );
    let found = |folder: &str| {
        let export = clawk_fs::Export::new("work", &host.top().join(folder)).unwrap();
        export.git_folder("share").unwrap()
    };
    assert!(["share", "forged", "stolen"].into_iter().all(|folder| found(folder).is_none()));
    assert_eq!(found("share/lib").unwrap().host_folder(), host.path(".git/modules/lib"));

    let guest = Guest::new(&host, vec![found("mine").unwrap()]);
    guest.sh("touch worktrees/mine/index; cp $TOP/evil hooks/pre-commit; echo x > worktrees/mine/commondir");
    for script in ["echo x > worktrees/other/HEAD", "rm -r worktrees/other", "rm index", ": > HEAD"]
    {
        let error = String::from_utf8(guest.attempt(script).stderr).unwrap();
        assert!(error.contains("Read-only file system"), "{script}: {error}");
    }
    assert!(!runs_evil(&host, "$TOP/mine"));
    assert_eq!(host.sh("git -C $TOP/mine log -1 --format=%s"), "two");
}
