//! The directives that a `sandbox` and a `namespace` have in common, apart from `network`.

use std::path::{Component, Path, PathBuf};

use super::cursor::{Cursor, Parsed, set_once};
use super::variables;
use crate::lexer::{Kind, Token};
use crate::syntax::{Document, FileEntry, GuestEntries, Route, ShareEntry};

pub(super) fn directive(cursor: &mut Cursor, key: &Token, guest: &mut GuestEntries) -> Parsed {
    match key.text.as_str() {
        "files" => cursor.collect(&mut guest.files, |cursor| {
            let (route, mode) = route(cursor, "a mode such as 0600", mode)?;
            Ok(FileEntry { route, mode })
        }),
        "shares" => cursor.collect(&mut guest.shares, |cursor| {
            let (route, read_only) = route(cursor, "`ro` or `rw`", is_read_only)?;
            Ok(ShareEntry { route, read_only: read_only.unwrap_or(true) })
        }),
        "env" => cursor.collect(&mut guest.env, variables::variable),
        _ => cursor.block(|cursor| {
            let key =
                cursor.keyword("a directive of `agent`", &["instructions", "memory", "default"])?;
            if key.text == "default" {
                return set_once(&mut guest.default_runner, &key, cursor.parsed("a runner")?);
            }
            let GuestEntries { instructions, memory, .. } = guest;
            cursor.collect(if key.text == "memory" { memory } else { instructions }, document)
        }),
    }
}

fn document(cursor: &mut Cursor) -> Parsed<Document> {
    match cursor.take_if(|token| token.kind == Kind::Quoted) {
        Some(token) => Ok(Document::Text(token.text)),
        None => Ok(Document::File(cursor.path("a file, or text in double quotes")?.text.into())),
    }
}

fn mode(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777 && text.len() >= 3)
}

fn is_read_only(text: &str) -> Option<bool> {
    matches!(text, "ro" | "rw").then_some(text == "ro")
}

/// `HOST [GUEST] [OPTION]`, or a line of `HOST OPTION GUEST`. Another entry can share the line only
/// after an option, since a list of bare paths would be read in pairs.
fn route<T>(
    cursor: &mut Cursor,
    wanted: &str,
    parse: fn(&str) -> Option<T>,
) -> Parsed<(Route, Option<T>)> {
    let option = |cursor: &mut Cursor| {
        cursor.take_if(|token| parse(&token.text).is_some()).and_then(|token| parse(&token.text))
    };
    let host = cursor.path("a path on the host")?.text.into();
    let early = option(cursor);
    let has_guest = cursor.peek().is_value() && (early.is_none() || !cursor.ahead(1).is_value());
    let guest = has_guest.then(|| guest_path(cursor, wanted)).transpose()?;
    let option = early.or_else(|| option(cursor));
    if option.is_none() && cursor.peek().is_value() {
        return Err(cursor.peek().is_not(&format!("{wanted}, or a new line for the next entry")));
    }
    Ok((Route { host, guest }, option))
}

fn guest_path(cursor: &mut Cursor, option: &str) -> Parsed<PathBuf> {
    let token = cursor.path("a path in the guest")?;
    let path = Path::new(&token.text);
    if (path.starts_with("~") || (path.is_absolute() && path.parent().is_some()))
        && path.components().all(|part| part != Component::ParentDir)
    {
        Ok(path.into())
    } else {
        Err(token.is_not(&format!("{option}, or a guest path below / or ~ with no `..`")))
    }
}
