//! The entries of `env` and `secrets`.

use std::collections::BTreeMap;

use clawk_scope::Methods;
use clawk_vmm::Rule;

use super::cursor::{Cursor, Parsed, set_once};
use super::network;
use crate::lexer::{Kind, Token};
use crate::{Fallback, NamespaceSecret, Value, Variable};

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}

pub(super) fn name(cursor: &mut Cursor) -> Parsed<Token> {
    let wanted = "a variable's name, of letters, digits and `_`, with no digit first";
    let token = cursor.take_if(|token| token.kind == Kind::Word && is_name(&token.text));
    token.ok_or_else(|| cursor.peek().is_not(wanted))
}

pub(super) fn variable(cursor: &mut Cursor) -> Parsed<Variable> {
    let name = name(cursor)?.text;
    let value = if cursor.skip(Kind::Equals) {
        value(cursor)?
    } else {
        Value::Host { name: name.clone(), fallback: Fallback::Unset, empty_is_unset: false }
    };
    Ok(Variable { name, value })
}

fn value(cursor: &mut Cursor) -> Parsed<Value> {
    let token = cursor.take();
    let inner = token.text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    match (token.kind, inner) {
        (Kind::Word, Some(inner)) => reference(inner).ok_or_else(|| {
            token.is_not("${NAME}, ${NAME:-default}, ${NAME-default}, ${NAME:?why} or ${NAME?why}")
        }),
        (Kind::Word | Kind::Quoted, _) => {
            if token.kind == Kind::Word && token.text.contains('$') {
                cursor.warn(&token, "this is taken literally; only a whole ${NAME} reads the host");
            }
            Ok(Value::Literal(token.text))
        }
        _ => Err(token.is_not("a value (an empty one is \"\")")),
    }
}

/// What stands between `${` and `}`.
fn reference(text: &str) -> Option<Value> {
    let (name, rest) = text.split_at(text.find(|c| !is_name_char(c)).unwrap_or(text.len()));
    let operation = rest.strip_prefix(':');
    let fallback = match operation.unwrap_or(rest).split_at_checked(1) {
        _ if rest.is_empty() => Fallback::Unset,
        Some(("-", default)) => Fallback::Default(default.into()),
        Some(("?", message)) => Fallback::Required(message.into()),
        _ => return None,
    };
    let empty_is_unset = operation.is_some();
    is_name(name).then(|| Value::Host { name: name.into(), fallback, empty_is_unset })
}

type Secrets = BTreeMap<String, Vec<String>>;

pub(super) fn secret(cursor: &mut Cursor, secrets: &mut Secrets) -> Parsed {
    secret_with(cursor, secrets, scoped_host)?;
    refuse_command(cursor)
}

/// A secret, and after `from` the command that prints its value.
pub(super) fn secret_of_namespace(
    cursor: &mut Cursor,
    secrets: &mut BTreeMap<String, NamespaceSecret>,
) -> Parsed {
    let name = cursor.peek().text.clone();
    let mut hosts = Secrets::new();
    secret_with(cursor, &mut hosts, scoped_host)?;
    let secret = secrets.entry(name).or_default();
    secret.hosts.extend(hosts.into_values().flatten());
    let Some(key) = cursor.take_if(is_from) else { return Ok(()) };
    match cursor.take() {
        Token { kind: Kind::Quoted, text, .. } if !text.trim().is_empty() => {
            set_once(&mut secret.from, &key, text)
        }
        token => Err(token.is_not("a command in double quotes")),
    }
}

fn is_from(token: &Token) -> bool {
    token.kind == Kind::Word && token.text == "from"
}

fn refuse_command(cursor: &mut Cursor) -> Parsed {
    cursor.take_if(is_from).map_or(Ok(()), |key| {
        Err(key.diagnostic(
            "`from` runs a command on your machine, so only a `namespace` can have it; write one in \
             a file of your own, and store it with `clawk apply -f FILE`",
        ))
    })
}

/// `HOST [METHODS] [PATH]`. A word such as `SEARCH` that has a host after it is the next secret.
fn scoped_host(cursor: &mut Cursor) -> Parsed<String> {
    let host = host(cursor)?;
    let after = cursor.ahead(1).clone();
    let is_followed = after.is_value() && !is_from(&after);
    let is_methods = |next: &Token| {
        next.kind == Kind::Word
            && (next.text.contains(',') && !next.text.contains('.')
                || !next.text.contains('.') && network::is_path(&after)
                || !is_followed && next.text.parse::<Methods>().is_ok())
    };
    Ok(network::scope(cursor, is_methods)?.map_or(host.clone(), |scope| format!("{host} {scope}")))
}

/// Its hosts may have `{region}`, which stands for the user's AWS region.
pub(super) fn secret_of_runner(cursor: &mut Cursor, secrets: &mut Secrets) -> Parsed {
    secret_with(cursor, secrets, |cursor| {
        let token = cursor.value("a host")?;
        let example = Token { text: token.text.replace("{region}", "region"), ..token.clone() };
        checked_host(&example)
            .map(|host| if example.text == token.text { host } else { token.text })
    })?;
    refuse_command(cursor)
}

/// `NAME HOST…`. The hosts end with the line, or at a name in capitals.
fn secret_with(
    cursor: &mut Cursor,
    secrets: &mut Secrets,
    host: fn(&mut Cursor) -> Parsed<String>,
) -> Parsed {
    let name = name(cursor)?;
    let is_host = |next: &Token| {
        next.is_value()
            && !is_from(next)
            && (!is_name(&next.text) || next.text.contains(char::is_lowercase))
    };
    if !is_host(cursor.peek()) {
        let name = &name.text;
        return Err(cursor.peek().is_not(&format!("a host that {name} may be sent to")));
    }
    let hosts = secrets.entry(name.text).or_default();
    while is_host(cursor.peek()) {
        hosts.push(host(cursor)?);
    }
    Ok(())
}

pub(super) fn host(cursor: &mut Cursor) -> Parsed<String> {
    checked_host(&cursor.value("a host")?)
}

fn checked_host(token: &Token) -> Parsed<String> {
    let host = token.text.parse::<Rule>().map_err(|error| token.diagnostic(error))?.to_string();
    if token.text.contains([':', '/', ' ']) || !host.contains(char::is_alphabetic) {
        return Err(token.is_not("a host's name, such as api.example.com or *.example.com"));
    }
    Ok(host)
}
