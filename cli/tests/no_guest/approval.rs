//! A repository's file has no effect until the user has approved that content.

use crate::desk::Desk;

const TRY: &str = "clawk destroy -f T; cd api; clawk work T --bare";
const REFUSED: &str = "no terminal to ask on; run the command in one, or pass --yes";

#[test]
fn everything_that_widens_is_shown_and_waits() {
    let desk = Desk::new();
    desk.write("../me/.ssh/key", "");
    desk.sh("ln -s ~/.ssh api/docs");
    for (body, shown) in [
        ("shares ( docs /docs rw )", "share, WRITABLE, ROOT/me/.ssh as /docs"),
        ("files ( docs/key /key )", "copy in ROOT/me/.ssh/key"),
        ("agent ( instructions docs/key )", "the text of ROOT/me/.ssh/key"),
        ("env A = ${AWS_KEY:-none}", "read your $AWS_KEY"),
        ("secrets ( A a.test )", "$A to a.test"),
        ("network ( allow a.test )", "allow a.test"),
        ("network ( use default )", "use default"),
        ("network ( dns open )", "dns open"),
        ("network ( deny source \"https://a.test/\u{1b}[2K\" )", r"https://a.test/\u{1b}[2K"),
        (") policy p ( allow a.test", "policy p: allow a.test"),
        ("forwards 22", "port 22"),
        ("vm ( image docs/a.tar )", "image ROOT/me/.ssh/a.tar"),
        ("vm ( kernel stock )", "kernel stock"),
        ("vm ( nested )", "nested"),
        ("vm ( provider qemu )", "provider qemu"),
        ("includes ../web", "repository ROOT/code/web"),
    ] {
        desk.write("api/clawk.mod", &format!("sandbox ( {body} )"));
        desk.says(TRY, 1, &[shown, REFUSED]);
    }
    desk.says("cd api; clawk run --rm -- true", 125, &[REFUSED]);
    assert_eq!(desk.sh(r#"ls -A "$CLAWK_HOME/sandboxes" || true"#), "");
}

#[test]
fn a_file_that_leaves_the_boundary_alone_is_never_asked_about() {
    let desk = Desk::new();
    for body in ["vm ( cpu 1 )", "env A = b on up \"true\" agent ( memory first )", "hide .env"] {
        desk.write("api/clawk.mod", &format!("sandbox ( {body} )"));
        desk.sh(TRY);
    }
}

#[test]
fn approval_outlives_the_sandbox_but_not_a_change() {
    let desk = Desk::new();
    desk.write("api/clawk.mod", "sandbox ( network ( allow a.test ) shares ( data /data ) )");
    desk.sh(&format!("mkdir api/data; {TRY} --yes"));
    assert!(!desk.says(TRY, 0, &[]).contains("a.test"));
    desk.says("cp api/clawk.mod web; mkdir web/data; cd web; clawk work U --bare", 1, &[REFUSED]);

    desk.says(
        &format!("rmdir api/data; ln -s ~ api/data; {TRY}"),
        1,
        &["+ share, read-only, ROOT/me as"],
    );
    desk.sh(&format!("rm api/data; mkdir api/data; {TRY}"));
    desk.says(&format!("echo '# new' >> api/clawk.mod; {TRY}"), 1, &["has changed", REFUSED]);
}

#[test]
fn losing_a_limit_needs_approval_though_gaining_it_did_not() {
    let desk = Desk::new();
    let original = "sandbox ( hide .env network ( deny a.test ) agent ( memory notes ) )";
    for (change, shown) in [
        ("sed -i 's/hide .env//' clawk.mod", "- hide .env"),
        ("sed -i 's/deny a.test//' clawk.mod", "- deny a.test"),
        ("rm clawk.mod", "has been deleted"),
        ("touch .env; ln -sf .env notes", "+ read ROOT/code/api/.env"),
    ] {
        desk.write("api/clawk.mod", original);
        desk.sh(&format!("touch api/notes; {TRY}"));
        desk.says(&format!("(cd api; {change}); {TRY}"), 1, &[shown, REFUSED]);
    }
    desk.sh(&format!("rm api/clawk.mod; {TRY} --yes"));
    desk.sh(TRY);
}

#[test]
fn a_workspace_cannot_shed_its_limits_by_falling_apart() {
    let desk = Desk::new();
    desk.write("clawk.mod", "sandbox ( includes ( api web ) network ( deny a.test ) )");
    desk.write("web/clawk.mod", "sandbox ( hide .env )");
    desk.sh(&format!("{TRY} --yes"));
    desk.says("rm web/clawk.mod; cd web; clawk up", 1, &["- hide .env", REFUSED]);
    desk.says(&format!("rm clawk.mod; {TRY}"), 1, &["- deny a.test", REFUSED]);
}
