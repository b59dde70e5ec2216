//! What a program does with the API.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::Value::Null;
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::stream::MaybeTlsStream;
use tungstenite::{Message, WebSocket};

use super::{Client, Served, answer_to};
use crate::fixture::{Outcome, Project, assert_contains, eventually, text};

type Socket = WebSocket<MaybeTlsStream<TcpStream>>;

fn open_stream(client: &Client, name: &str, start: Value) -> Socket {
    let url = format!("{}/v1/sandboxes/{name}/stream", client.url.replace("http", "ws"));
    let mut request = url.into_client_request().unwrap();
    request
        .headers_mut()
        .insert("authorization", format!("Bearer {}", client.token).parse().unwrap());
    let (mut socket, _) = tungstenite::connect(request).unwrap();
    socket.send(start.to_string().into()).unwrap();
    socket
}

/// Returns the two streams up to the next text message, and that.
fn read_on(socket: &mut Socket) -> ([String; 2], Value) {
    let mut streams = [String::new(), String::new()];
    loop {
        match socket.read().unwrap() {
            Message::Binary(bytes) => streams[usize::from(bytes[0]) - 1] += &text(&bytes[1..]),
            Message::Text(message) => return (streams, serde_json::from_str(&message).unwrap()),
            _ => {}
        }
    }
}

#[test]
fn a_sandbox_with_no_workspace_runs_commands_streams_and_files_and_outlives_the_server() {
    let project = Project::new();
    let served = Served::start(&project, &[]);
    let client = &served.client;
    let mut events =
        client.curl("GET /v1/events").arg("-N").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(events.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "event: overview");
    assert_eq!(client.ok("POST /v1/sandboxes", json!({ "name": "bare" }))["no_workspace"], true);
    assert_eq!(client.sh("bare", &format!("pwd; test ! -e {:?}", project.repo)), "/home/agent");
    assert!(
        lines.any(
            |line| line.contains(r#""sandbox":"bare""#) && line.contains(r#""event":"exited""#)
        )
    );
    events.kill().and_then(|()| events.wait()).unwrap();

    let exec = |body| client.ok("POST bare/exec", body);
    let reply = exec(
        json!({ "command": ["sh", "-c", "cat; echo $A >&2; exit 3"], "stdin": "in", "env": { "A": "é" } }),
    );
    assert_eq!(
        [&reply["exit_code"], &reply["stdout"], &reply["stderr"]],
        [&json!(3), &json!("in"), &json!("é\n")]
    );
    let reply = exec(json!({ "command": ["sh", "-c", "head -c 5M /dev/zero | tr '\\0' a"] }));
    assert_eq!(
        (reply["stdout"].as_str().unwrap().len(), &reply["truncated"]),
        (4 << 20, &json!(true))
    );
    assert_eq!(
        exec(json!({ "command": ["sleep", "600"], "timeout_seconds": 1 }))["timed_out"],
        true
    );
    assert_eq!(
        client.ask("POST bare/exec", json!({ "command": ["nope"] })).1["error"]["code"],
        "command_not_found"
    );
    assert_contains(
        &client.ask("POST bare/exec", json!({ "cmd": "true" })).1.to_string(),
        "unknown field `cmd`",
    );
    for (line, body, part) in [
        ("POST bare/exec", json!({ "command": "ls -l" }), "a list of strings, such as"),
        ("POST bare/down?dry_run=true", Null, "a POST takes no query"),
        ("POST bare/down", json!({ "dry_run": true }), "unknown field `dry_run`"),
        ("DELETE bare?dry_run=true", Null, "unknown field `dry_run`"),
        ("GET bare/diff?sinse=1", Null, "unknown field `sinse`"),
        ("PUT bare/files?path=/tmp", json!("text"), "/tmp is a folder"),
    ] {
        let (status, reply) = client.ask(line, body);
        assert_eq!(status, 422, "{line}");
        assert_contains(&reply.to_string(), part);
    }
    let abandoned = json!({ "command": ["sleep", "601"] }).to_string();
    client.curl("POST bare/exec").args(["-m", "2", "--json", &abandoned]).fails_with(28);
    eventually("a command ends with its client", || {
        client.sh("bare", "pgrep -cx sleep || true") == "0"
    });

    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let file = project.outside().join("data");
    fs::write(&file, &bytes).unwrap();
    assert_eq!(
        answer_to(client.curl("PUT bare/files?path=new/a%20b").arg("-T").arg(&file)).1["bytes"],
        bytes.len()
    );
    let mut slow = client.curl("PUT bare/files?path=new/a%20b");
    slow.args(["-m", "3", "--limit-rate", "100k", "-T"]).arg(&file).fails_with(28);
    eventually("a broken upload ends", || client.sh("bare", "pgrep -cx cat || true") == "0");
    assert!(client.curl("GET bare/files?path=~/new/a%20b").output().unwrap().stdout == bytes);
    assert_eq!(client.ask("GET bare/files?path=none", Null).0, 404);
    assert_contains(
        &answer_to(client.curl("PUT bare/files?path=/etc/x").arg("-T").arg(&file)).1.to_string(),
        "ermission denied",
    );

    let mut socket =
        open_stream(client, "bare", json!({ "command": ["sh", "-c", "tr a b; echo err >&2"] }));
    assert_eq!(read_on(&mut socket).1["type"], "started");
    socket
        .send(Message::Binary("aa".into()))
        .and(socket.send(r#"{"type": "close_stdin"}"#.into()))
        .unwrap();
    let (streams, last) = read_on(&mut socket);
    assert_eq!((streams, &last["exit_code"]), (["bb", "err\n"].map(String::from), &json!(0)));

    client.ok(
        "POST bare/sessions",
        json!({ "label": "mine", "command": ["sh", "-c", "read line; stty size; exit 4"] }),
    );
    let attach = || {
        open_stream(
            client,
            "bare",
            json!({ "session": "mine", "terminal": { "rows": 11, "columns": 22 } }),
        )
    };
    read_on(&mut attach());
    eventually("a hang-up detaches", || {
        client.ok("GET bare/sessions/mine", Null)["session"]["attached"] == false
    });
    let mut socket = attach();
    read_on(&mut socket);
    socket.send(Message::Binary("\r".into())).unwrap();
    let ([screen, _], last) = read_on(&mut socket);
    assert_contains(&screen, "11 22");
    assert_eq!(last["exit_code"], 4);

    assert_contains(
        client.ok("GET /metrics", Null).as_str().unwrap(),
        "clawk_guest_memory_bytes{sandbox=\"bare\"} ",
    );
    assert_eq!(client.ok("POST bare/snapshot", Null)["stop_reason"], "snapshot");
    drop(served);
    assert_eq!(project.clawk(&["run", "--name", "bare", "--", "ls", "new"]).succeeds(), "a b");
    project.clawk(&["reload", "bare"]).succeeds();
}

#[test]
fn a_fork_at_a_checkpoint_has_the_files_and_the_disk_of_then_and_leaves_the_original_alone() {
    let project = Project::new();
    project.write("kept/a", "old");
    project.write("gone/b", "old");
    project.sh("echo old >~/disk; ln -s kept/a link; git add .; git -c user.name=a -c user.email=a@a.test commit -qm old");
    project.clawk(&["checkpoint", "--tag", "then"]).succeeds();
    project.sh("echo new | tee ~/disk kept/a >fresh; rm -r gone link; mkdir link; chmod 700 kept
        git add .; git -c user.name=a -c user.email=a@a.test commit -qm new");
    let served = Served::start(&project, &[]);
    let client = &served.client;
    assert_eq!(client.ask("POST repo/fork", json!({ "at": "never" })).0, 404);
    assert_eq!(
        client.ok("POST repo/fork", json!({ "name": "past", "at": "then" }))["notices"],
        json!([])
    );

    let look = "cat ~/disk; git log --format=%s; git status --short; stat -c %a kept; ls";
    assert_eq!(client.sh("past", look), "old\nold\n755\ngone\nkept\nlink");
    assert_eq!(client.sh("repo", look), "new\nnew\nold\n700\nfresh\nkept\nlink");
    assert_eq!(client.ok("GET past/diff?path=kept", Null)["changes"], json!([]));
}

#[test]
fn a_server_keeps_a_standby_for_as_long_as_it_runs() {
    let project = Project::new();
    let served = Served::of(project.clawk(&["serve"]).env_remove("CLAWK_STANDBY"));
    let standby = || project.json(&["system", "df"])["standby"].clone();
    let create = |name| served.client.ok("POST /v1/sandboxes", json!({ "name": name }));
    assert_eq!(create("first")["from_standby"], false);
    eventually("a standby is ready", || standby()["ready"] == true);
    assert_eq!(create("second")["from_standby"], true);
    drop(served);
    eventually("it has gone", || standby().is_null());
}
