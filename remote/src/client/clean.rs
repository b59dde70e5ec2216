//! Making all the text in a remote's JSON safe for a terminal.

use clawk_api::{Code, Error, Result};
use clawk_message::{sanitize, sanitize_lines};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The fields whose text may have several lines.
const PROSE: [&str; 7] = ["message", "hint", "notice", "hook_output", "report", "warnings", "text"];

pub(super) fn clean(value: &mut Value, is_prose: bool) {
    match value {
        Value::String(text) if is_prose => *text = sanitize_lines(&text),
        Value::String(text) => *text = sanitize(&text),
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, is_prose)),
        Value::Object(fields) => {
            fields
                .iter_mut()
                .for_each(|(name, field)| clean(field, PROSE.contains(&name.as_str())));
        }
        _ => {}
    }
}

pub(crate) fn cleaned<T: DeserializeOwned>(mut value: Value) -> Result<T> {
    clean(&mut value, false);
    serde_json::from_value(value).map_err(|why| {
        let message = format_args!(
            "the remote has sent what this clawk cannot read: {:.300}",
            why.to_string()
        );
        Error::new(Code::UnreadableData, sanitize(message)).hint("it may have a newer clawk")
    })
}

#[cfg(test)]
mod tests {
    use clawk_api::RolledBack;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_prose_keeps_its_lines_and_nothing_keeps_an_escape() {
        let text = "a\n\x1b[2J";
        let reply = json!({ "sandbox": "a", "checkpoint": 1, "conflicts": [text], "report": text });
        let RolledBack { conflicts, report, .. } = cleaned(reply).unwrap();
        assert_eq!([&conflicts[0], &report], [r"a\n\u{1b}[2J", "a\n\\u{1b}[2J"]);
    }
}
