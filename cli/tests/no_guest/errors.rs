//! Failures under `--json`, and the help.

use serde_json::json;

use crate::desk::Desk;

#[test]
fn a_failure_is_one_document_on_stdout_and_the_usual_text_on_stderr() {
    let desk = Desk::new();
    desk.says(
        "clawk status --json shop",
        1,
        &["clawk: there is no sandbox named shop; `clawk list`"],
    );
    let error = json!({
        "code": "no_such_sandbox",
        "message": "there is no sandbox named shop",
        "hint": "`clawk list` shows those that exist",
    });
    assert_eq!(desk.json("! clawk status --json shop"), json!({ "schema": "1", "error": error }));
    assert_eq!(desk.sh("! clawk status shop; ! clawk run nonsense -- --json"), "");
}

#[test]
fn each_kind_of_failure_has_its_code() {
    let desk = Desk::new();
    desk.sh("cd api; clawk work T --bare; clawk work U --bare; echo { >\"$CLAWK_HOME\"/sandboxes/U/record.json");
    desk.write("bad.mod", "sandbox ( nonsense )");
    for (command, code) in [
        ("list --nonsense", "usage"),
        ("network list", "no_such_sandbox"),
        ("mod check bad.mod", "invalid_config"),
        ("mod check missing.mod", "not_found"),
        ("image pull ./missing.tar", "not_found"),
        ("policy show ../x", "invalid_argument"),
        ("diff T", "wrong_state"),
        ("status U", "unreadable_data"),
        ("debug dump T -o bad.mod", "host_error"),
    ] {
        assert_eq!(
            desk.json(&format!("! clawk {command} --json"))["error"]["code"],
            code,
            "{command}"
        );
    }
}

#[test]
fn the_help_groups_commands_by_task() {
    let desk = Desk::new();
    let help = desk.sh("clawk --help");
    assert!(help.contains("Review and undo:\n  diff ") && help.contains("--provider"), "{help}");
    assert_eq!(help.matches("\n  rollback ").count(), 1, "{help}");
    assert_eq!(desk.sh("clawk help"), help);
    assert!(desk.sh("clawk network --help").contains("\n  denials "));
}

#[test]
fn usual_slips_get_a_pointer() {
    let desk = Desk::new();
    desk.says("clawk rollbak", 2, &["'rollback'"]);
    desk.sh("cd api; clawk work T --bare");
    desk.says("clawk network allow T localhost:5432", 0, &["host.clawk.internal:5432"]);
    desk.says("clawk network deny T a.test", 0, &["blocked a.test"]);
}
