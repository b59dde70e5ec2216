//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clawk_api::Error;
use clawk_message::{Context, sanitize};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The version of every JSON payload. Fields are only ever added.
const SCHEMA: &str = "1";

/// Stdout holds one document at most.
static HAS_PRINTED_JSON: AtomicBool = AtomicBool::new(false);

pub fn notice(message: impl Display) {
    let _ = writeln!(io::stderr(), "clawk: {message}");
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn write(bytes: &[u8]) -> Result<(), Error> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Ok(Err(cause).context("write the result")?)
        }
        _ => Ok(()),
    }
}

pub fn line(text: impl Display) -> Result<(), Error> {
    write(format!("{text}\n").as_bytes())
}

/// The object `payload`, with `schema` as its first field.
pub fn with_schema(payload: impl Serialize) -> Value {
    let mut object = Map::from_iter([("schema".into(), SCHEMA.into())]);
    if let Value::Object(fields) = json!(payload) {
        object.extend(fields);
    }
    Value::Object(object)
}

pub fn json(payload: impl Serialize) -> Result<(), Error> {
    HAS_PRINTED_JSON.store(true, Ordering::Relaxed);
    line(format_args!("{:#}", with_schema(payload)))
}

pub fn json_error(error: &Error) {
    if !HAS_PRINTED_JSON.load(Ordering::Relaxed) {
        let _ = json(json!({ "error": error }));
    }
}

/// What a variant is called in JSON.
pub fn name_of(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

/// Prints aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Error> {
    table_of_columns([true; N], rows)
}

/// Likewise, with only some of the columns.
pub fn table_of_columns<const N: usize>(
    is_shown: [bool; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Error> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(sanitize)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let shown = (0..N).filter(|&column| is_shown[column]);
        let cells: String = shown.map(|it| format!("{:1$}  ", row[it], widths[it])).collect();
        line(cells.trim_end())
    })
}

pub fn table_with_header<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Error> {
    table([header.map(String::from)].into_iter().chain(rows))
}
