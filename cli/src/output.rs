//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::SystemTime;

use clawk_sandbox::Error;
use serde_json::{Map, Value};

/// The version of every JSON payload. Fields are only ever added.
const SCHEMA: &str = "1";

pub fn notice(message: impl Display) {
    let _ = writeln!(io::stderr(), "clawk: {message}");
}

/// Whether there is a person to [`ask`].
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Whether the answer is yes.
pub fn ask(question: &str) -> Result<bool, Error> {
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .map_err(|cause| Error::Host { action: "ask for approval".into(), cause })?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn write(bytes: &[u8]) -> Result<(), Error> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Host { action: "write the result".into(), cause })
        }
        _ => Ok(()),
    }
}

pub fn line(text: impl Display) -> Result<(), Error> {
    write(format!("{text}\n").as_bytes())
}

/// Prints the object `payload`, with `schema` as its first field.
pub fn json(payload: Value) -> Result<(), Error> {
    let mut object = Map::from_iter([("schema".into(), SCHEMA.into())]);
    if let Value::Object(fields) = payload {
        object.extend(fields);
    }
    line(format_args!("{:#}", Value::Object(object)))
}

/// Prints aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Error> {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| cell.replace(char::is_control, "?"))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        line(cells.trim_end())
    })
}

pub fn table_with_header<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Error> {
    table([header.map(String::from)].into_iter().chain(rows))
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
