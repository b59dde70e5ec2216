//! Hidden paths and mount points.

use std::path::Path;

use clawk_fs::Export;

use crate::guest::{Guest, Host};

const SECRETS: &str = "mkdir -p secrets app/conf; echo ok > app/conf/plain
    for file in .env app/.env secrets/key app/conf/a.pem; do echo SECRET > $file; done";

fn hiding(host: &Host) -> Export {
    let patterns = [".env", "secrets/**", "app/conf/*.pem"];
    patterns.into_iter().try_fold(host.export(), Export::hide).unwrap()
}

#[test]
fn hidden_paths_are_absent_by_any_route() {
    let host = Host::with(SECRETS);
    let guest = Guest::new(&host, vec![hiding(&host)]);
    assert_eq!(guest.sh("find . | sort"), ".\n./app\n./app/conf\n./app/conf/plain");
    let routes = "set +e; cat .env app/.env secrets/key app/conf/a.pem
        ln .env a; ln -s .env b; mv .env c; mv secrets d; cat a b c d/key
        mv app/conf e; cat e/a.pem; mv app f; cat f/conf/a.pem f/.env; grep -r SECRET .
        for name in .env .ENV .env. secrets \u{17f}ecrets; do echo x > $name; echo x > g; mv g $name; done
        rm -rf ./* ./.e*";
    let output = guest.attempt(routes);
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    assert_eq!(
        host.sh("find . -type f | wc -l; cat .env app/.env secrets/key app/conf/a.pem | uniq"),
        "4\nSECRET"
    );
}

#[test]
fn a_folder_moves_freely_where_the_same_paths_stay_hidden() {
    let host = Host::with("mkdir old; echo SECRET > old/.env");
    let guest = Guest::new(&host, vec![hiding(&host)]);
    std::fs::rename(guest.path("old"), guest.path("new")).unwrap();
    assert_eq!([guest.sh("ls -A new"), host.sh("ls -A new")], ["", ".env"]);
}

#[test]
fn what_the_host_moves_to_a_hidden_name_goes_away() {
    let host = Host::with("echo SECRET > draft");
    let guest = Guest::new(&host, vec![hiding(&host)]);
    assert_eq!(guest.sh("ls -A"), "draft");
    host.sh("mv draft .env");
    assert_eq!(guest.sh("ls -A; test ! -e draft; test ! -e .env"), "");
}

#[test]
fn a_hidden_path_stays_hidden_in_a_share_that_overlaps() {
    let host = Host::with(SECRETS);
    let guest =
        Guest::new(&host, vec![hiding(&host), Export::new("app", &host.path("app")).unwrap()]);
    assert_eq!(guest.sh("cd ../app; find . -type f"), "./conf/plain");
    guest.sh("echo changed > app/conf/plain");
    assert_eq!(guest.sh("cat ../app/conf/plain"), "changed");
}

#[test]
fn a_mount_point_is_an_empty_folder_whatever_the_host_has() {
    let host = Host::with("mkdir node_modules; touch node_modules/theirs");
    let points = ["node_modules", "target"].map(Path::new);
    let export = points.into_iter().try_fold(host.export(), Export::mount_point).unwrap();
    let guest = Guest::new(&host, vec![export]);
    assert_eq!(guest.sh("find . | sort"), ".\n./node_modules\n./target");
    guest.sh("mount -t tmpfs own node_modules; touch node_modules/ours");
    assert_eq!(host.sh("find . | sort"), ".\n./node_modules\n./node_modules/theirs");
    host.sh("rm -r node_modules");
    assert_eq!(guest.sh("ls node_modules; umount node_modules"), "ours");
}

#[test]
fn bad_patterns_and_paths_are_refused_with_the_reason() {
    let host = Host::new();
    for (pattern, reason) in
        [("!x", "exception"), ("../x", "inside"), ("", "inside"), ("[x", "range")]
    {
        let error = host.export().hide(pattern).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    for path in ["", "/etc", "a/../b"] {
        let error = host.export().mount_point(Path::new(path)).unwrap_err().to_string();
        assert!(error.contains("relative path"), "{error}");
    }
}

#[test]
fn a_pattern_hides_all_that_git_would_ignore_by_it() {
    let host = Host::with(
        "mkdir -p a/b/c logs/x; touch .env .env.example .env.prod '#1' '!x' 'a b' '[k]' 'x*' 7.key Z.pem
        touch a/.env.prod a/b/key a/b/c/key a/logs logs/x/y; git init -q $TOP/git",
    );
    let files = "find . -type f | cut -c3- | sort";
    for pattern in [
        ".env.[^e]*",
        ".env.[!e]*",
        "[[:digit:]].key",
        "[A-Z].*",
        r"\#1",
        r"\!x",
        r"a\ b",
        r"\[k]",
        r"x\*",
        "a/**/key",
        "**/c",
        "a/**",
        "a/*/key",
        "/a/.env*",
        "a/b**",
        "logs",
        "?.???",
        "[]7].key",
    ] {
        std::fs::write(host.top().join("git/.git/info/exclude"), pattern).unwrap();
        let shown = host.sh("git -c core.ignoreCase=true --git-dir=$TOP/git/.git ls-files -oz --exclude-standard | tr '\\0' '\\n' | sort");
        assert_ne!(shown, host.sh(files), "{pattern} matches nothing");
        let guest = Guest::new(&host, vec![host.export().hide(pattern).unwrap()]);
        assert_eq!(guest.sh(files), shown, "{pattern}");
    }
}
