//! The grammar. No rule is recursive, so no input can nest deeper than the rules do.

mod cursor;
mod guest;
pub(crate) mod network;
mod runner;
#[cfg(test)]
mod tests;
mod variables;
mod vm;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use clawk_api::{Runner, SandboxName};

use self::cursor::{Cursor, Parsed, repeated, set_once};
use super::diagnostic::Diagnostic;
use super::lexer::{self, Kind, Token};
use super::syntax::{Blocks, NamespaceBlock, SandboxBlock};
use super::tool::{Tool, is_package_name};

const VERSION: u32 = 1;
const TOP: &[&str] = &["sandbox", "policy", "namespace", "runner", "clawk"];
const NAMESPACE: &[&str] = &["network", "files", "shares", "env", "secrets", "agent"];
const SANDBOX: &[&str] = &[
    "includes", "vm", "tools", "packages", "network", "forwards", "files", "shares", "hide",
    "private", "env", "secrets", "on", "agent", "skills",
];

/// The blocks, and warnings.
pub(super) fn parse(text: &str) -> Parsed<(Blocks, Vec<Diagnostic>)> {
    let mut cursor = Cursor::new(lexer::tokens(text)?);
    let mut blocks = Blocks::default();
    let mut version = None;
    loop {
        cursor.skip_blank_lines();
        let next = cursor.peek();
        match (next.kind, next.text.as_str()) {
            (Kind::End, _) => return Ok((blocks, cursor.warnings)),
            (Kind::Close, _) => return Err(next.diagnostic("this `)` closes nothing; remove it")),
            (Kind::Word, word) if word == "name" || SANDBOX.contains(&word) => {
                return Err(next.diagnostic(format_args!(
                    "`{word}` cannot stand alone; wrap the settings in `sandbox NAME ( … )`"
                )));
            }
            _ => {}
        }
        let key = cursor.keyword("a kind of block", TOP)?;
        match key.text.as_str() {
            "sandbox" => set_once(&mut blocks.sandbox, &key, sandbox(&mut cursor)?)?,
            "policy" => named(&mut cursor, &mut blocks.policies, network::policy)?,
            "namespace" => named(&mut cursor, &mut blocks.namespaces, namespace)?,
            "runner" => {
                let name = cursor.peek();
                if name.is_value() && name.text.parse::<Runner>().is_err() {
                    return Err(name.is_not(
                        "a name of letters, digits, `.`, `_` and `-`, other than `shell`",
                    ));
                }
                named(&mut cursor, &mut blocks.runners, runner::runner)?
            }
            _ => set_once(&mut version, &key, format_version(&mut cursor)?)?,
        }
    }
}

fn format_version(cursor: &mut Cursor) -> Parsed<u32> {
    let token = cursor.take();
    match token.text.parse() {
        Ok(VERSION) => Ok(VERSION),
        Ok(newer) if newer > VERSION => Err(token.diagnostic(format_args!(
            "the file has format version {newer}, and this clawk reads {VERSION}; upgrade clawk"
        ))),
        _ => Err(token.is_not("a format version, as in `clawk 1`")),
    }
}

/// The name of a policy or a namespace.
fn name(cursor: &mut Cursor) -> Parsed<Token> {
    let token = cursor.value("a name")?;
    match token.text.parse::<SandboxName>() {
        Ok(_) => Ok(token),
        Err(_) => Err(token.is_not("a name of up to 60 letters, digits, `.`, `_` and `-`")),
    }
}

fn named<T>(
    cursor: &mut Cursor,
    into: &mut BTreeMap<String, T>,
    body: fn(&mut Cursor) -> Parsed<T>,
) -> Parsed {
    let name = name(cursor)?;
    into.insert(name.text.clone(), body(cursor)?).map_or(Ok(()), |_| Err(repeated(&name)))
}

fn namespace(cursor: &mut Cursor) -> Parsed<NamespaceBlock> {
    let mut block = NamespaceBlock::default();
    cursor.block(|cursor| {
        let word = cursor.peek().text.as_str();
        if SANDBOX.contains(&word) && !NAMESPACE.contains(&word) {
            let choices = NAMESPACE.join(", ");
            let message = format!("`{word}` belongs in a `sandbox`; a namespace holds {choices}");
            return Err(cursor.peek().diagnostic(message));
        }
        match cursor.keyword("a directive of `namespace`", NAMESPACE)? {
            key if key.text == "network" => network::network(cursor, &mut block.network),
            key if key.text == "secrets" => {
                cursor.list(|cursor| variables::secret_of_namespace(cursor, &mut block.secrets))
            }
            key => guest::directive(cursor, &key, &mut block.guest),
        }
    })?;
    Ok(block)
}

fn sandbox(cursor: &mut Cursor) -> Parsed<SandboxBlock> {
    let name = cursor.take_if(Token::is_value).map(|token| token.text);
    let mut block = SandboxBlock { name, ..SandboxBlock::default() };
    cursor.block(|cursor| directive(cursor, &mut block))?;
    Ok(block)
}

fn directive(cursor: &mut Cursor, block: &mut SandboxBlock) -> Parsed {
    let next = cursor.peek();
    match next.text.as_str() {
        "name" => return Err(next.diagnostic("the name goes in the header: `sandbox NAME ( … )`")),
        word if vm::SETTINGS.contains(&word) => {
            return Err(next.diagnostic(format_args!("`{word}` belongs in `vm ( … )`")));
        }
        word if network::NETWORK.contains(&word) => {
            return Err(next.diagnostic(format_args!("`{word}` belongs in `network ( … )`")));
        }
        _ => {}
    }
    let key = cursor.keyword("a directive of `sandbox`", SANDBOX)?;
    match key.text.as_str() {
        "includes" => cursor.collect(&mut block.includes, |cursor| {
            Ok(cursor.path("a repository's folder")?.text.into())
        }),
        "vm" => vm::vm(cursor, &mut block.vm),
        "network" => network::network(cursor, &mut block.network),
        "tools" => cursor.list(|cursor| tool(cursor, &mut block.tools)),
        "packages" => cursor.collect(&mut block.packages, package),
        "forwards" => cursor.list(|cursor| match cursor.take_if(|next| next.text == "auto") {
            Some(_) => {
                block.auto_forward = true;
                Ok(())
            }
            None => cursor.parsed("a port").map(|forward| block.forwards.push(forward)),
        }),
        "hide" => cursor.collect(&mut block.hide, hidden),
        "private" => cursor.collect(&mut block.private, private),
        "secrets" => cursor.list(|cursor| variables::secret(cursor, &mut block.secrets)),
        "on" => hooks(cursor, block),
        "skills" => {
            cursor.warn(&key, "`skills` has no effect; put a skill's folder in `shares`");
            cursor.block(|cursor| cursor.value("a skill").map(drop))
        }
        _ => guest::directive(cursor, &key, &mut block.guest),
    }
}

fn tool(cursor: &mut Cursor, tools: &mut Vec<Tool>) -> Parsed {
    let token = cursor.path("a toolchain, such as go or node@22")?;
    if token.text.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(token.diagnostic("join a version to its toolchain with `@`, as in node@22"));
    }
    let tool: Tool = token.text.parse().map_err(|error| token.diagnostic(error))?;
    if tools.iter().any(|other| other.name == tool.name) {
        return Err(token.diagnostic(format_args!("`{}` appears twice; keep one", tool.name)));
    }
    tools.push(tool);
    Ok(())
}

fn package(cursor: &mut Cursor) -> Parsed<String> {
    let token = cursor.path("a package")?;
    if !is_package_name(&token.text) {
        return Err(token.is_not("a package's name, such as libpq-dev"));
    }
    Ok(token.text)
}

fn hooks(cursor: &mut Cursor, block: &mut SandboxBlock) -> Parsed {
    let event = cursor.keyword("an event", &["create", "up", "down", "enter"])?;
    let commands = match event.text.as_str() {
        "create" => &mut block.on_create,
        "up" => &mut block.on_up,
        other => {
            cursor.warn(&event, format_args!("`on {other}` has no effect"));
            &mut Vec::new()
        }
    };
    cursor.collect(commands, |cursor| match cursor.take() {
        Token { kind: Kind::Quoted, text, .. } => Ok(text),
        token => Err(token.is_not("a command in double quotes")),
    })
}

fn hidden(cursor: &mut Cursor) -> Parsed<String> {
    let token = cursor.path("a pattern")?;
    let names = token.text.split('/');
    if token.text.starts_with('!') {
        return Err(
            token.diagnostic("a pattern cannot make an exception; list what is to be hidden")
        );
    }
    if token.text.starts_with("~/")
        || names.clone().any(|name| name == "..")
        || names.clone().all(|name| matches!(name, "" | "." | "**"))
    {
        return Err(token.is_not("a pattern for something inside the repository"));
    }
    match clawk_fs::check_pattern(&token.text) {
        Err(problem) => Err(token.diagnostic(format_args!("this is not a pattern: {problem}"))),
        Ok(()) => Ok(token.text),
    }
}

fn private(cursor: &mut Cursor) -> Parsed<PathBuf> {
    let token = cursor.path("a folder")?;
    let parts = Path::new(&token.text).components().filter(|part| *part != Component::CurDir);
    let path: PathBuf = parts.collect();
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    if is_inside && path.file_name().is_some() && !path.starts_with("~") && !path.ends_with("**") {
        Ok(path)
    } else {
        Err(token
            .is_not("a folder inside the repository, such as web/node_modules or **/node_modules"))
    }
}
