//! The `runner` block.

use std::path::{Component, Path, PathBuf};

use clawk_vmm::Rule;

use super::cursor::{Cursor, Parsed, set_once};
use super::variables;
use crate::lexer::{Kind, Token};
use crate::runner::{Carried, LoginBlock, RunnerBlock, Setting, TokenBlock, Unpack};

const RUNNER: &[&str] = &[
    "npm",
    "pypi",
    "unpack",
    "command",
    "autonomy",
    "prompt",
    "state",
    "secrets",
    "gateway",
    "env",
    "allow",
    "quiet",
    "set",
    "carry",
    "moved",
    "leave_out",
    "login",
];

pub(super) fn runner(cursor: &mut Cursor) -> Parsed<RunnerBlock> {
    let start = cursor.peek().clone();
    let mut block = RunnerBlock::default();
    cursor.block(|cursor| directive(cursor, &mut block))?;
    let problem = match &block {
        RunnerBlock { npm: Some(_), pypi: Some(_), .. } => "it has both `npm` and `pypi`; keep one",
        RunnerBlock { npm: None, unpack: Some(_), .. } => "`unpack` needs `npm`",
        _ if block.command.is_empty() => "it does not say what to run; add `command PROGRAM`",
        _ => return Ok(block),
    };
    Err(start.diagnostic(format_args!("this runner cannot work: {problem}")))
}

fn directive(cursor: &mut Cursor, block: &mut RunnerBlock) -> Parsed {
    let key = cursor.keyword("a directive of `runner`", RUNNER)?;
    match key.text.as_str() {
        "npm" => set_once(&mut block.npm, &key, package(cursor)?),
        "pypi" => set_once(&mut block.pypi, &key, package(cursor)?),
        "unpack" => set_once(&mut block.unpack, &key, unpack(cursor)?),
        "command" => words(cursor, &mut block.command, RUNNER),
        "autonomy" => words(cursor, &mut block.autonomy, RUNNER),
        "prompt" => words(cursor, &mut block.prompt, RUNNER),
        "state" => cursor.collect(&mut block.state, in_home),
        "secrets" => cursor.list(|cursor| variables::secret_of_runner(cursor, &mut block.secrets)),
        "gateway" => {
            let variable = variables::name(cursor)?.text;
            cursor.list(|cursor| {
                block.gateways.insert(variables::name(cursor)?.text, variable.clone());
                Ok(())
            })
        }
        "env" => cursor.collect(&mut block.env, variables::variable),
        "allow" => {
            let rules = line(cursor, RUNNER, |cursor| cursor.parsed::<Rule>("a host"))?;
            block.allow.extend(rules);
            Ok(())
        }
        "quiet" => line(cursor, RUNNER, variables::host).map(|hosts| block.quiet.extend(hosts)),
        "set" => cursor.collect(&mut block.set, setting),
        "carry" => cursor.collect(&mut block.carry, carried),
        "moved" => {
            block.moved.insert(in_home(cursor)?, variables::name(cursor)?.text);
            Ok(())
        }
        "leave_out" => words(cursor, &mut block.leave_out, RUNNER),
        _ => set_once(&mut block.login, &key, login(cursor)?),
    }
}

/// A list in parentheses, or entries up to the end of the line or the next of the `directives`.
fn line<T>(
    cursor: &mut Cursor,
    directives: &[&str],
    entry: impl Fn(&mut Cursor) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let mut entries = Vec::new();
    let is_bare = cursor.peek().kind != Kind::Open;
    cursor.collect(&mut entries, &entry)?;
    let goes_on = |next: &Token| {
        next.kind == Kind::Quoted
            || (next.kind == Kind::Word && !directives.contains(&next.text.as_str()))
    };
    while is_bare && goes_on(cursor.peek()) {
        entries.push(entry(cursor)?);
    }
    Ok(entries)
}

fn words(cursor: &mut Cursor, into: &mut Vec<String>, directives: &[&str]) -> Parsed {
    let word = |cursor: &mut Cursor| {
        let word = cursor.path("a word")?;
        match cursor.peek().kind {
            Kind::Equals => Err(word.diagnostic("put a word that has `=` in double quotes")),
            _ => Ok(word.text),
        }
    };
    into.extend(line(cursor, directives, word)?);
    Ok(())
}

fn package(cursor: &mut Cursor) -> Parsed<String> {
    let token = cursor.path("a package")?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@/._-{}[]=^~<>,".contains(c);
    let starts_well = token.text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '@');
    if starts_well && token.text.chars().all(is_plain) && !token.text.contains("..") {
        Ok(token.text)
    } else {
        Err(token.is_not("a package's name, such as @scope/agent"))
    }
}

fn is_below(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|it| matches!(it, Component::Normal(_)))
}

fn in_home(cursor: &mut Cursor) -> Parsed<PathBuf> {
    let token = cursor.path("a path in the home")?;
    let path = token.text.strip_prefix("~/").map(Path::new).filter(|path| is_below(path));
    let path = path.ok_or_else(|| token.is_not("a path that starts with ~/, and has no `..`"))?;
    Ok(path.components().collect())
}

fn unpack(cursor: &mut Cursor) -> Parsed<Unpack> {
    const UNPACK: &[&str] = &["build", "program", "node", "with"];
    let start = cursor.peek().clone();
    let mut unpack = Unpack::default();
    cursor.block(|cursor| {
        let key = cursor.keyword("a directive of `unpack`", UNPACK)?;
        match key.text.as_str() {
            "build" => set_once(&mut unpack.build, &key, package(cursor)?),
            "program" => cursor.path("a path").map(|path| unpack.program = path.text),
            "with" => line(cursor, UNPACK, package).map(|names| unpack.with.extend(names)),
            _ => {
                let token = cursor.value("a version")?;
                let (major, minor) = token.text.split_once('.').unwrap_or((&token.text, "0"));
                let version = major.parse().ok().zip(minor.parse().ok());
                let version = version.ok_or_else(|| token.is_not("a version such as 22.19"))?;
                set_once(&mut unpack.node, &key, version.into())
            }
        }
    })?;
    if !is_below(unpack.program.as_ref()) {
        return Err(start.diagnostic("`unpack` needs `program PATH`, with a path in the package"));
    }
    Ok(unpack)
}

fn keys(cursor: &mut Cursor) -> Parsed<Vec<String>> {
    let token = cursor.path("the keys of a setting")?;
    let keys = token.text.strip_prefix('/').filter(|keys| keys.split('/').count() <= 16);
    let keys =
        keys.ok_or_else(|| token.is_not("up to 16 keys, each after a slash, as in /ui/theme"))?;
    // As in a JSON pointer (RFC 6901).
    Ok(keys.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect())
}

fn setting(cursor: &mut Cursor) -> Parsed<Setting> {
    let file = in_home(cursor)?;
    let keys = keys(cursor)?;
    let token = cursor.value("a value")?;
    let literal = serde_json::from_str(&token.text).ok().filter(|_| token.kind == Kind::Word);
    Ok(Setting { file, keys, value: literal.unwrap_or(token.text.into()) })
}

/// `HOST [as GUEST] [KEYS…]`.
fn carried(cursor: &mut Cursor) -> Parsed<Carried> {
    let host = in_home(cursor)?;
    let guest = match cursor.take_if(|next| next.text == "as") {
        Some(_) => in_home(cursor)?,
        None => host.clone(),
    };
    let mut only = Vec::new();
    while cursor.peek().text.starts_with('/') {
        only.push(keys(cursor)?);
    }
    Ok(Carried { host, guest, only })
}

fn login(cursor: &mut Cursor) -> Parsed<LoginBlock> {
    const LOGIN: &[&str] = &["arguments", "file", "token"];
    let start = cursor.peek().clone();
    let mut login = LoginBlock::default();
    cursor.block(|cursor| {
        match cursor.keyword("a directive of `login`", LOGIN)?.text.as_str() {
            "arguments" => words(cursor, &mut login.arguments, LOGIN),
            "file" => in_home(cursor).map(|file| login.file = file),
            _ => {
                let key = cursor.value("a key of the file")?.text;
                let hosts = line(cursor, &["refresh", "token"], variables::host)?;
                let mut token = TokenBlock { hosts, refresh: None };
                if cursor.take_if(|next| next.text == "refresh").is_some() {
                    let url = cursor.value("the address that renews it")?;
                    if !url.text.starts_with("https://") {
                        return Err(url.is_not("an address that starts with https://"));
                    }
                    token.refresh = Some((url.text, cursor.value("the client's id")?.text));
                }
                login.tokens.insert(key, token);
                Ok(())
            }
        }
    })?;
    if login.tokens.is_empty() || !is_below(&login.file) {
        return Err(start.diagnostic("`login` needs a `file`, and a `token` in it"));
    }
    Ok(login)
}
