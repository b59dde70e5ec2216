//! The shapes that all directives share: blocks, lists, keywords and values.

use std::fmt::Display;
use std::str::FromStr;

use crate::diagnostic::{Diagnostic, suggest};
use crate::lexer::{Kind, Token};

pub(super) type Parsed<T = ()> = Result<T, Diagnostic>;

/// More would bury the first, and each costs a pass over the text.
const MAX_WARNINGS: usize = 20;

pub(super) struct Cursor {
    tokens: Vec<Token>,
    position: usize,
    pub warnings: Vec<Diagnostic>,
}

impl Cursor {
    pub fn new(tokens: Vec<Token>) -> Self {
        Self { tokens, position: 0, warnings: Vec::new() }
    }

    /// The token that lies `distance` after the next.
    pub fn ahead(&self, distance: usize) -> &Token {
        &self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> &Token {
        self.ahead(0)
    }

    pub fn take(&mut self) -> Token {
        let token = self.peek().clone();
        self.position += 1;
        token
    }

    pub fn take_if(&mut self, wanted: impl FnOnce(&Token) -> bool) -> Option<Token> {
        wanted(self.peek()).then(|| self.take())
    }

    pub fn skip(&mut self, kind: Kind) -> bool {
        self.take_if(|token| token.kind == kind).is_some()
    }

    pub fn skip_blank_lines(&mut self) {
        while self.skip(Kind::Newline) {}
    }

    pub fn warn(&mut self, token: &Token, message: impl Display) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(token.diagnostic(message));
        }
    }

    /// A word or a string.
    pub fn value(&mut self, wanted: &str) -> Parsed<Token> {
        let token = self.take_if(|token| token.is_value() && !token.text.is_empty());
        token.ok_or_else(|| self.peek().is_not(wanted))
    }

    /// A value that no check of its own would save from the habits of other formats.
    pub fn path(&mut self, wanted: &str) -> Parsed<Token> {
        let token = self.value(wanted)?;
        if token.kind == Kind::Word && token.text.ends_with([',', ';']) {
            Err(token
                .diagnostic("only spaces and new lines separate entries; drop the last character"))
        } else if token.kind == Kind::Word && token.text.starts_with(['\'', '‘']) {
            Err(token.diagnostic("single quotes do not quote; use double quotes"))
        } else {
            Ok(token)
        }
    }

    pub fn parsed<T: FromStr<Err: Display>>(&mut self, wanted: &str) -> Parsed<T> {
        let token = self.value(wanted)?;
        token.text.parse().map_err(|error| token.diagnostic(error))
    }

    /// One of `choices`. `what` completes "this is not ...".
    pub fn keyword(&mut self, what: &str, choices: &[&str]) -> Parsed<Token> {
        let token = self.take();
        match token.kind {
            Kind::Word if choices.contains(&token.text.as_str()) => Ok(token),
            Kind::Word => {
                let word = &token.text;
                let hint = suggest(word, choices);
                Err(token.diagnostic(format_args!("`{word:.60}` is not {what}; {hint}")))
            }
            _ => Err(token.is_not(&format!("{what} ({})", choices.join(", ")))),
        }
    }

    /// `( ENTRY… )`. Each call of `entry` takes at least one token.
    pub fn block(&mut self, mut entry: impl FnMut(&mut Self) -> Parsed) -> Parsed {
        let open = self.take_if(|token| token.kind == Kind::Open);
        let open = open.ok_or_else(|| self.peek().is_not("`(`"))?;
        loop {
            self.skip_blank_lines();
            if self.skip(Kind::Close) {
                return Ok(());
            }
            match self.peek().kind {
                Kind::End => return Err(open.diagnostic("this `(` is never closed; add a `)`")),
                Kind::Open => {
                    let message = "no block can open here; is a `)` missing above? Blocks nest at most 3 deep";
                    return Err(self.peek().diagnostic(message));
                }
                _ => entry(self)?,
            }
        }
    }

    /// A block, or one entry without parentheses.
    pub fn list(&mut self, mut entry: impl FnMut(&mut Self) -> Parsed) -> Parsed {
        if self.peek().kind == Kind::Open { self.block(entry) } else { entry(self) }
    }

    /// A list whose entries go into `into`.
    pub fn collect<T>(
        &mut self,
        into: &mut Vec<T>,
        mut entry: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed {
        self.list(|cursor| entry(cursor).map(|entry| into.push(entry)))
    }
}

/// Fills `slot` with the setting that `key` introduces.
pub(super) fn set_once<T>(slot: &mut Option<T>, key: &Token, value: T) -> Parsed {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(repeated(key)),
    }
}

pub(super) fn repeated(key: &Token) -> Diagnostic {
    key.diagnostic(format_args!("`{}` appears twice; keep one", key.text))
}
