//! The OpenAPI description, in the hands of other people's tools.

use std::process::Command;

use super::Served;
use crate::fixture::{Outcome, Project, tool};

const PROGRAM: &str = r#"import io, sys
from generated import AuthenticatedClient
from generated.api.default import create_sandbox, destroy_sandbox, get_diff, list_events, read_file, run_command, write_file
from generated.models import Command, NewSandbox
from generated.types import File

url, token, workspace = sys.argv[1:]
client = AuthenticatedClient(url, token, httpx_args={"trust_env": False})
print(create_sandbox.sync(client=client, body=NewSandbox(name="made", workspace=workspace)).vm_state)
write_file.sync("made", client=client, path="in", body=File(io.BytesIO(b"hello")))
print(run_command.sync("made", client=client, body=Command(["sh", "-c", "tr a-z A-Z <in | tee out"])).stdout)
print(read_file.sync("made", client=client, path="out").payload.read().decode())
print(*[change.path for change in get_diff.sync("made", client=client).changes])
print(list_events.sync("made", client=client).events[0].event)
print(destroy_sandbox.sync("made", client=client).sandbox)"#;

/// A valid shape can hold a rule, a tag or a path that means nothing, which gets a 422.
const SETTINGS: &str = r#"
[parameters]
"path.name" = "repo"
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "403", "404", "409", "422", "429"]
"#;
/// The first three never end. The others end or restart the guest, which takes seconds each time.
const LEFT_OUT: &str =
    "follow_events|watch_network|open_stream|destroy_sandbox|down|snapshot|roll_back";

#[test]
fn a_generated_python_client_drives_a_guest() {
    let project = Project::new();
    let served = Served::start(&project, &[]);
    let client = &served.client;
    project.write("../openapi.json", &client.curl("GET /v1/openapi.json").succeeds());
    project.write("../generator.yml", "post_hooks: []");
    let mut generate = Command::new(tool("python/bin/openapi-python-client"));
    generate.args("generate --path openapi.json --config generator.yml --meta none --output-path generated --fail-on-warning".split(' '));
    generate.current_dir(project.outside()).succeeds();
    let mut python = Command::new(tool("python/bin/python"));
    python
        .args(["-c", PROGRAM, &client.url, &client.token])
        .arg(&project.repo)
        .current_dir(project.outside());
    assert_eq!(python.succeeds(), "running\nHELLO\nHELLO\nin out\nstarted\nmade");
}

#[test]
fn schemathesis_finds_nothing() {
    let project = Project::new();
    project.sh("true");
    let served = Served::start(&project, &["--max-sandboxes", "1"]);
    let client = &served.client;
    let run = |settings: &str, choice: [&str; 2]| {
        project.write("../schemathesis.toml", settings);
        let mut schemathesis = project.command_of(
            tool("python/bin/schemathesis"),
            &["run", "--checks=all", "--seed=1", "--max-examples=25"],
        );
        schemathesis.args([
            "--phases=coverage,fuzzing",
            "--request-timeout=120",
            "--suppress-health-check=all",
            "--no-color",
        ]);
        schemathesis.args(choice).args(["-H", &format!("Authorization: Bearer {}", client.token)]);
        schemathesis
            .arg(format!("{}/v1/openapi.json", client.url))
            .current_dir(project.outside())
            .succeeds();
    };
    run(SETTINGS, ["--exclude-operation-id-regex", &format!("^({LEFT_OUT})$")]);
    // Those get names of no sandbox.
    let others = LEFT_OUT.split_once('|').unwrap().1;
    run(
        &SETTINGS.replace("repo", "none"),
        ["--include-operation-id-regex", &format!("^({others})$")],
    );
}
