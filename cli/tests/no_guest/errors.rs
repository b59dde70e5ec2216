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

#[test]
fn a_line_of_the_go_tool_works_or_says_what_to_type() {
    let desk = Desk::with_workspace();
    desk.sh("clawk work T --bare --yes; clawk net allow-ip T 10.0.0.1; clawk net rm T 10.0.0.1");
    desk.sh("clawk fwd add T 45871; clawk fwd rm T 45871");
    assert_eq!(desk.json("clawk status T --json")["kind"], "run");
    desk.says("clawk sessions merge T", 1, &["left out", "--resume"]);
    desk.says("clawk work U --profile ci", 1, &["left out", "clawk work FILE TICKET"]);
}

#[test]
fn a_slip_gets_the_line_to_type() {
    let desk = Desk::with_workspace();
    desk.says("clawk stauts", 2, &["'status'"]);
    desk.says("clawk shell", 2, &["`clawk run shell`"]);
    desk.says("clawk --isolated", 2, &["`clawk run --isolated`"]);
    desk.sh("clawk work T --bare --yes");
    desk.says(
        "clawk network allow T localhost:3000",
        0,
        &["no effect", "host.clawk.internal:3000"],
    );
}

#[test]
fn a_wait_for_another_command_is_announced() {
    let desk = Desk::new();
    let hold = r#"mkdir -p "$CLAWK_HOME"; exec 9>"$CLAWK_HOME/lock"; flock 9"#;
    let prune = "clawk system prune --dry-run 2>said 9>&- & pruning=$!";
    let release = "timeout 60 sh -c 'until [ -s said ]; do sleep 0.1; done'; exec 9>&-";
    let said = desk.sh(&format!("{hold}; {prune}; {release}; wait $pruning >&2; cat said"));
    assert!(said.contains("waiting for another clawk"), "{said}");
}
