//! Stored policies and namespaces.

use serde_json::json;

use crate::desk::Desk;

#[test]
fn a_folder_is_applied_file_by_file() {
    let desk = Desk::new();
    desk.write("rules/a", "policy lost ( allow a.test ) namespace n ( shares ( ./missing ) )");
    desk.write("rules/b", "policy (");
    desk.write("rules/c", "policy corp ( allow a.test )");
    desk.write("rules/.swap", "?");
    assert_eq!(desk.sh("clawk apply -f rules/c --dry-run"), "policy corp would be created");
    desk.sh(r#"test ! -e "$CLAWK_HOME/policies""#);

    desk.says(
        "clawk apply -f rules",
        1,
        &["rules/a: cannot use ./missing", "rules/b:1:8", "2 of 3"],
    );
    assert_eq!(desk.sh(r#"ls "$CLAWK_HOME/policies""#), "corp");
    assert_eq!(desk.sh("clawk apply -f rules/c"), "policy corp is unchanged");
    assert_eq!(
        desk.sh("sed -i s/a.test/b.test/ rules/c; clawk apply -f rules/c"),
        "policy corp is updated"
    );
}

#[test]
fn a_namespace_furnishes_its_sandboxes_and_no_repository_replaces_it() {
    let desk = Desk::new();
    desk.write("rules/notes.md", "House rules.");
    desk.write(
        "rules/all",
        "policy corp ( deny a.test )
        namespace work ( network ( use corp ) env ( A = 1 B = 1 ) agent ( instructions notes.md ) )",
    );
    desk.write(
        "api/clawk.mod",
        "sandbox ( env B = 2 ) policy corp ( allow a.test ) policy default ( allow a.test )
        namespace work ( env A = 3 ) namespace other ( )",
    );
    let stored = r#"cd "$CLAWK_HOME"; cat policies/*/* namespaces/*/*"#;
    let before = desk.sh(&format!("clawk apply -f rules/all >&2; {stored}"));
    let ignored =
        ["`policy corp` is ignored", "`policy default` is ignored", "`namespace` block is ignored"];
    desk.says("cd api; clawk work T --bare --yes --namespace work", 0, &ignored);
    assert_eq!(desk.sh(stored), before);

    let record = desk.record("T");
    let literal = |name, text| json!({ "name": name, "value": { "literal": text } });
    assert_eq!(record["furnishing"]["env"], json!([literal("A", "1"), literal("B", "2")]));
    assert_eq!(record["furnishing"]["instructions"], json!(["House rules."]));
    assert!(record["policies"].get("default").is_none());
    assert_eq!(desk.json("clawk status T --json")["namespace"], "work");
    desk.says("clawk up T --namespace default", 1, &["is in the namespace work"]);
}
