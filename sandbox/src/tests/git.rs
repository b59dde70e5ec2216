//! Git on both sides of a live workspace.

use clawk_api::{OnConflict, PatchStyle};
use clawk_oracle::{Guest, Kind};

use super::bed::{Scene, alone};

#[test]
fn nothing_that_the_guests_git_does_harms_a_worktree_that_it_cannot_see() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("git worktree add -q ../wt; cd ../wt; echo staged >new; git add new");
        let bed = scene.live();
        for script in [
            "git worktree prune",
            "git -c gc.worktreePruneExpire=now gc -q --prune=now",
            "git worktree remove -ff ../wt",
            "git worktree unlock ../wt; git worktree prune",
            "git worktree repair",
            "git branch -D wt",
            "rm -rf .git/worktrees",
        ] {
            bed.attempt(script);
            let state =
                scene.host.sh("cd ../wt; git status -sb; git show :new; git fsck --no-dangling");
            assert_eq!(state, "## wt\nA  new\nstaged", "{script}");
        }
        assert!(!scene.host.sh("git worktree list").contains("locked"));
    });
}

#[test]
fn the_guest_removes_the_hosts_worktree_whole_if_it_can_see_it() {
    alone(|| {
        let scene = Scene::new(Kind::Husky);
        scene.host.sh("git worktree add -q inside; git worktree add -q ../outside");
        scene.live().sh("git worktree remove inside");
        assert_eq!(
            scene.host.sh("test ! -e inside; ls .git/worktrees; git fsck --no-dangling"),
            "outside"
        );
    });
}

#[test]
fn the_guests_git_gives_the_hosts_answers_and_has_none_of_its_credentials() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh(r#"echo '*.dat -diff' >~/attributes; git config --global core.attributesFile '~/attributes'
            git config --global core.autocrlf input; git config --global init.defaultBranch trunk
            git config --global alias.say '!echo "a\\b"'; git config --global alias.tidy "!$HOME/bin/tidy"
            git config --global credential.helper 'store --file /hidden'
            git config --global http.extraHeader 'Authorization: hidden'
            git config --global url.https://hidden@forge.test/.insteadOf forge:
            printf '[user]\nemail = work@example.com\n' >~/work
            git config --global "includeIf.gitdir:$PWD/.path" '~/work'"#);
        let bed = scene.live();
        let questions =
            "git status -s --ignored; git check-attr diff x.dat; git say; git config user.email
            printf 'a\\r\\n' | git hash-object --stdin --path text 2>/dev/null
            git init -q new; git -C new branch --show-current; rm -rf new";
        assert_eq!(bed.sh(questions), scene.host.sh(questions));
        bed.sh("git clean -fdq; test -e x.log");
        let settings = bed.sh("git config --list");
        assert!(!settings.contains("hidden") && !settings.contains("tidy"), "{settings}");
    });
}

#[test]
fn a_filter_that_the_guest_lacks_fails_the_command() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        scene.host.sh("cp /bin/cat ~/scrub; git config --global filter.outside.clean ~/scrub
            git config filter.own.clean ~/scrub; git config filter.half.clean 'tr a-z A-Z'
            printf 'a filter=outside\\nb filter=own\\nc filter=half\\n' >.git/info/attributes");
        let bed = scene.live();
        for file in ["a", "b"] {
            let output = bed.attempt(&format!("echo more >>{file}; git add {file}"));
            assert!(String::from_utf8_lossy(&output.stderr).contains("filter"), "{output:?}");
        }
        assert_eq!(bed.sh("echo low >c; git add c; rm c; git checkout -q c; cat c"), "LOW");
        assert_eq!(scene.host.sh("git diff --cached --name-only"), "c");
    });
}

#[test]
fn held_files_are_listed_applied_and_rolled_back_and_outlive_the_sandbox() {
    alone(|| {
        let scene = Scene::new(Kind::Husky);
        let bed = scene.live();
        bed.sh(
            "git checkout -q topic; echo generated >.husky/_/post-merge; echo x >.git/hooks/own",
        );
        bed.stop();
        let timeline = bed.timeline();
        bed.sandbox.destroy().unwrap();
        assert_eq!(scene.host.sh("git status -suno"), " M .husky/pre-commit\n D .husky/pre-push");

        let held = timeline.held().unwrap();
        let listed: Vec<_> =
            held.iter().map(|it| (it.path.to_str().unwrap(), it.status())).collect();
        assert_eq!(listed, [(".husky/pre-commit", "modified"), (".husky/pre-push", "added")]);
        let patch = String::from_utf8(held[0].patch(PatchStyle::Sanitized).unwrap()).unwrap();
        assert!(patch.contains("-true main\n+true topic"), "{patch}");

        let undo = timeline.apply_held(&held).unwrap();
        assert_eq!(scene.host.sh("git status -suno; ls .husky/_"), "pre-commit");
        assert_eq!(timeline.held().unwrap(), []);
        let request =
            clawk_api::RollbackOptions { on_conflict: OnConflict::Stop, without_undo: false };
        timeline.roll_back(&undo, request, |_| Ok(())).unwrap();
        assert_eq!(scene.host.sh("cat .husky/pre-*"), "true main");
        assert_eq!(timeline.held().unwrap(), held);
    });
}

#[test]
fn a_folder_of_hooks_that_the_guest_has_removed_is_back_when_the_host_adds_to_it() {
    alone(|| {
        let scene = Scene::new(Kind::Husky);
        let bed = scene.live();
        bed.sh("rm -r .husky; ls -A; test ! -e .husky");
        scene.host.sh("echo new >.husky/pre-push");
        assert_eq!(bed.sh("ls -A | grep husky; cat .husky/pre-push"), ".husky\nnew");
    });
}

#[test]
fn the_guests_submodules_and_partial_clones_work_on_the_host() {
    alone(|| {
        let scene = Scene::new(Kind::Submodules);
        scene.host.sh("git submodule -q deinit -f lib; rm -rf .git/modules
            git -C .git/upstream/lib config uploadpack.allowFilter true");
        scene
            .live()
            .sh("git submodule -q update --init; git submodule -q add ./.git/upstream/lib added
            git clone -q --filter=blob:none --no-checkout file://$PWD/.git/upstream/lib partial");
        let pulled = scene.host.sh("(cd ../lib; echo 4 >>l; git commit -qam more; git push -q ../repo/.git/upstream/lib main)
            git -C lib pull -q origin main; git -C added pull -q; git -C partial checkout -q main
            tail -qn1 lib/l added/l partial/l");
        assert_eq!(pulled, "4\n4\n3");
    });
}

#[test]
fn a_hidden_tracked_file_does_not_look_deleted() {
    alone(|| {
        for is_isolated in [false, true] {
            let scene = Scene::new(Kind::Plain);
            let bed = scene.sandbox("hiding", |record| {
                record.isolated = is_isolated;
                record.trees[0].hide = vec!["b".into(), "/d/e".into()];
            });
            assert_eq!(
                bed.sh("test ! -e b; git status -suno; echo more >>a; git add -u; git save"),
                ""
            );
            if is_isolated {
                bed.timeline().accept(false, None).unwrap();
            }
            let state =
                "git show --format= --name-status; git status -suno; git ls-files -t b; wc -l <b";
            assert_eq!(scene.host.sh(state), "M\ta\nH b\n20");
        }
    });
}

#[test]
fn relative_worktrees_do_not_make_an_older_git_refuse_the_repository() {
    alone(|| {
        let scene = Scene::new(Kind::Plain);
        let bed = scene.live();
        scene.host.sh("git config core.repositoryFormatVersion 1; git config extensions.relativeWorktrees true");
        assert_eq!(bed.sh("git switch -qc new --track main; git config --get-regexp ^extensions || git status -suno"), "");
        let kept = "git config -f .git/config --get-regexp '^(extensions|branch.new.merge)'";
        assert_eq!(
            scene.host.sh(kept),
            "extensions.relativeworktrees true\nbranch.new.merge refs/heads/main"
        );
    });
}
