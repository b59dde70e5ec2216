//! Stand-ins for the providers' APIs. Each has the agent write `notes.txt`, and then says which of
//! the [`MARKS`] it has been shown.

use clawk_lab::{Reply, Request};
use serde_json::{Value, json};

use crate::fixture::text;

const MARKS: [&str; 4] = ["a clawk sandbox", "Prefer pnpm", "first-prompt", "second-prompt"];
const EDIT: &str = "echo edited >notes.txt";

pub fn answer(request: &Request) -> Reply {
    let body = text(request.body());
    let seen = MARKS.into_iter().filter(|mark| body.contains(mark)).collect::<Vec<_>>().join(", ");
    let path = request.target.split('?').next().unwrap();
    match path.rsplit(['/', ':']).next().unwrap() {
        _ if request.header("upgrade").is_some() => Reply::new(426, ""),
        "messages" => anthropic(&body, &seen),
        "responses" => openai(&body, &seen),
        "streamGenerateContent" => google(&body, &seen),
        _ => Reply::new(404, "{}"),
    }
}

fn events<const N: usize>(events: [Value; N]) -> Reply {
    Reply::events(
        events.map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap())),
    )
}

fn anthropic(body: &str, seen: &str) -> Reply {
    let shell =
        ["Bash", "bash"].into_iter().find(|name| body.contains(&format!(r#""name":"{name}""#)));
    let (block, delta, stop_reason) = match shell.filter(|_| !body.contains(r#""tool_use_id""#)) {
        Some(name) => (
            json!({ "type": "tool_use", "id": "toolu_1", "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": json!({ "command": EDIT }).to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": seen }),
            "end_turn",
        ),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let start = json!({ "id": format!("msg_{stop_reason}"), "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage });
    events([
        json!({ "type": "message_start", "message": start }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ])
}

fn openai(body: &str, seen: &str) -> Reply {
    let item = match body.contains("function_call_output") {
        false => {
            json!({ "type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": json!({ "cmd": EDIT }).to_string() })
        }
        true => {
            json!({ "type": "message", "role": "assistant", "id": "msg_1", "content": [{ "type": "output_text", "text": seen }] })
        }
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1, "total_tokens": 2 });
    events([
        json!({ "type": "response.created", "response": { "id": "resp_1" } }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": "resp_1", "usage": usage } }),
    ])
}

fn google(body: &str, seen: &str) -> Reply {
    let part = match body.contains(r#""functionResponse""#) {
        false => {
            json!({ "functionCall": { "name": "write_file", "args": { "file_path": "notes.txt", "content": "edited\n" } } })
        }
        true => json!({ "text": seen }),
    };
    let candidate =
        json!({ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" });
    Reply::events([format!("data: {}\n\n", json!({ "candidates": [candidate] }))])
}
