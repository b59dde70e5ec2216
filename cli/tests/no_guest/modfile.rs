//! From `clawk.mod` to a sandbox's settings.

use serde_json::json;

use crate::desk::Desk;

const MAKE: &str = "cd api; clawk work T --bare --yes";

#[test]
fn check_reads_the_file_alone_and_points_at_mistakes() {
    let desk = Desk::new();
    desk.write(
        "api/clawk.mod",
        "sandbox ( shares ( /no/such ) network ( use nil ) env A = ${B?} )",
    );
    let parsed = desk.json("mkdir api/src; cd api/src; clawk mod check --json");
    assert_eq!(
        (&parsed["schema"], &parsed["sandbox"]["shares"][0]["host"]),
        (&json!("1"), &json!("/no/such"))
    );

    desk.write("bad.mod", "sandbox (\r\n\tfowards 80\r\n)");
    let parts = ["bad.mod:2:2: ", "did you mean `forwards`?", "|  fowards 80\n  |  ^"];
    desk.says("clawk mod check bad.mod", 1, &parts);
    desk.says("clawk mod check web", 1, &["no file web/clawk.mod"]);
    desk.says("clawk mod migrate", 1, &["left out"]);
    desk.says("clawk mod tidy -v", 1, &["left out"]);
}

#[test]
fn only_a_regular_file_of_the_repository_is_read() {
    let desk = Desk::new();
    desk.write("../me/private", "password");
    for (make, why) in [
        ("ln -s ~/private clawk.mod", "leads out of its repository"),
        ("ln -s /dev/null clawk.mod", "leads out of its repository"),
        ("ln -s nowhere clawk.mod", "cannot follow"),
        ("mkfifo clawk.mod", "not a regular file"),
        ("truncate -s 10G clawk.mod", "1 MiB"),
    ] {
        let said = desk.says(&format!("cd api; rm -f clawk.mod; {make}; clawk up -y"), 1, &[why]);
        assert!(!said.contains("password"));
    }
    desk.sh("cd api; echo 'sandbox ( )' > real; ln -sf real clawk.mod; clawk mod check");
}

#[test]
fn the_file_becomes_the_record_and_flags_beat_it() {
    let desk = Desk::new();
    desk.write("../me/real/netrc", "");
    desk.write("api/AGENTS.md", "Be brief.\r\n");
    desk.write(
        "api/clawk.mod",
        r#"sandbox (
            vm ( provider qemu cpu 3 memory 1G memory_max 2G idle_timeout off nested image ./gone.tar )
            network ( use default own allow a.test )
            forwards 8080:80
            files ( ~/link/netrc 0600 )
            shares ( ~/link ~/there rw )
            hide ( .env first ) private target
            secrets ( TOKEN a.test ) on up "true"
            agent ( instructions ( AGENTS.md "Use tabs." ) )
        )
        policy own ( deny b.test )"#,
    );
    let script = format!("ln -s real ~/link; {MAKE} --cpus 1 --image default");
    desk.says(&script, 0, &["api/first is hidden but tracked by git"]);
    let record = desk.record("T");
    for (pointer, value) in [
        ("/provider", json!("qemu")),
        ("/cpus", json!(1)),
        ("/memory", json!(2_u64 << 30)),
        ("/idle_timeout", json!(null)),
        ("/nested", json!(true)),
        ("/declared/allow", json!(["a.test"])),
        ("/policies/own/deny", json!(["b.test"])),
        ("/secrets", json!({ "TOKEN": ["a.test"] })),
        (
            "/trees",
            json!([{ "path": "ROOT/clawk/work/T/api", "hide": [".env", "first"], "private": ["target"] }]),
        ),
        ("/on_up", json!([{ "command": "true", "directory": "ROOT/clawk/work/T/api" }])),
        (
            "/furnishing/files",
            json!([{ "host": "ROOT/me/real/netrc", "guest": "/home/agent/link/netrc", "mode": 0o600 }]),
        ),
        (
            "/furnishing/shares",
            json!([{ "host": "ROOT/me/real", "guest": "/home/agent/there", "read_only": false }]),
        ),
        ("/furnishing/instructions", json!(["Be brief.\n", "Use tabs."])),
    ] {
        assert_eq!(record.pointer(pointer), Some(&value), "{pointer}");
    }

    let status = desk.json("clawk status T --json");
    assert_eq!(status["forwards"], json!([{ "host_port": 8080, "guest_port": 80 }]));
    assert_eq!(status["mod_changed"], false);
    assert!(desk.sh("echo '#' >> api/clawk.mod; clawk status T").contains("clawk.mod has changed"));
    assert_eq!(desk.json("rm api/clawk.mod; clawk status T --json")["mod_changed"], true);
}

#[test]
fn what_cannot_be_given_makes_no_sandbox() {
    let desk = Desk::new();
    desk.write("../clawk/token", "");
    for (body, why) in [
        ("env A = ${UNSET:?ask the team}", "ask the team"),
        ("network ( use default nil )", "`use nil` names no policy"),
        ("shares ( ~ rw )", "everything in your home"),
        ("shares ( / /host )", "clawk's own"),
        ("shares ( ../../clawk )", "clawk's own"),
        ("files ( ../../clawk/token /token )", "clawk's own"),
        ("agent ( memory ../../clawk/token )", "clawk's own"),
        ("files ( /dev/null )", "not a regular file"),
        ("shares ( ~/missing )", "create it"),
        ("forwards ( 80:1 80:2 )", "port 80"),
        ("includes ~", "no git repository"),
    ] {
        desk.write("api/clawk.mod", &format!("sandbox ( {body} )"));
        desk.says(MAKE, 1, &[why]);
    }
    desk.says(&format!("rm api/clawk.mod; {MAKE} --namespace nil"), 1, &["no namespace named nil"]);
    assert_eq!(desk.json("clawk list --json")["sandboxes"], json!([]));
    assert_eq!(desk.sh("git -C api branch"), "* main");
}

#[test]
fn included_files_unite_and_the_root_settles_scalars() {
    let desk = Desk::new();
    let root = |vm| {
        let rest =
            "network ( allow root.test ) hide ( .env web/keys/* ) private api/target env A = root";
        desk.write("clawk.mod", &format!("sandbox ( includes ( api web ) vm ( {vm} ) {rest} )"));
    };
    desk.write("api/clawk.mod", "sandbox ( vm ( cpu 1 memory 1G ) forwards 80 env A = api )");
    desk.write(
        "web/clawk.mod",
        "sandbox ( vm ( cpu 3 ) forwards ( 80 81 ) network ( allow web.test ) )",
    );
    root("");
    desk.says(MAKE, 1, &["api/clawk.mod and ROOT/code/web/clawk.mod disagree on `cpu`"]);
    root("cpu 4");
    desk.sh(MAKE);

    let record = desk.record("T");
    assert_eq!((&record["cpus"], &record["memory"]), (&json!(4), &json!(1 << 30)));
    assert_eq!(record["declared"]["allow"], json!(["web.test", "root.test"]));
    assert_eq!(
        record["forwards"],
        json!([{ "host": 80, "guest": 80 }, { "host": 81, "guest": 81 }])
    );
    assert_eq!(
        record["furnishing"]["env"],
        json!([{ "name": "A", "value": { "literal": "root" } }])
    );
    let trees = json!([
        { "path": "ROOT/clawk/work/T/api", "hide": [".env"], "private": ["target"] },
        { "path": "ROOT/clawk/work/T/web", "hide": [".env", "./keys/*"], "private": [] },
    ]);
    assert_eq!(record["trees"], trees);
}
