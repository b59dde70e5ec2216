//! Patterns for paths: `*` stands for any text within a segment, and `**` for any segments.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::ScopeError;

const MAX_LEN: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    text: String,
    /// A `%2F` in it is part of a segment to one server, and ends the segment to another.
    forms: Vec<Vec<Segment>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Segment {
    Any,
    Name(Vec<Token>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Token {
    Any,
    Byte(u8),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Case {
    Exact,
    Ignored,
}

impl Pattern {
    pub(crate) fn everything() -> Self {
        Self { text: "/**".into(), forms: vec![vec![Segment::Any]] }
    }

    pub(crate) fn matches(&self, path: &[Vec<u8>], case: Case) -> bool {
        self.covers(path, |tokens, name| {
            glob(tokens, name, &Token::Any, |token, byte| match (token, case) {
                (Token::Any, _) => false,
                (Token::Byte(own), Case::Exact) => own == byte,
                (Token::Byte(own), Case::Ignored) => own.eq_ignore_ascii_case(byte),
            })
        })
    }

    /// It matches this pattern's own wildcards against those of `other`, so it errs towards no.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.forms.iter().all(|form| {
            other.covers(form, |tokens, segment| match segment {
                Segment::Any => false,
                Segment::Name(own) => glob(tokens, own, &Token::Any, Token::eq),
            })
        })
    }

    fn covers<T>(&self, path: &[T], fits: impl Fn(&[Token], &T) -> bool) -> bool {
        let fits = |own: &Segment, item: &T| matches!(own, Segment::Name(it) if fits(it, item));
        self.forms.iter().any(|form| glob(form, path, &Segment::Any, fits))
    }
}

/// Only the last wildcard is ever retried, so the time is at most the product of the lengths.
fn glob<P: PartialEq, T>(
    mut pattern: &[P],
    mut text: &[T],
    wildcard: &P,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    let mut retry: Option<(&[P], &[T])> = None;
    while let Some((item, after)) = text.split_first() {
        match (pattern.split_first(), retry) {
            (Some((own, rest)), _) if own == wildcard => {
                pattern = rest;
                retry = Some((rest, text));
            }
            (Some((own, rest)), _) if fits(own, item) => {
                pattern = rest;
                text = after;
            }
            (_, Some((rest, [_, later @ ..]))) => {
                pattern = rest;
                text = later;
                retry = Some((rest, later));
            }
            _ => return false,
        }
    }
    pattern.iter().all(|own| own == wildcard)
}

impl FromStr for Pattern {
    type Err = ScopeError;

    fn from_str(text: &str) -> Result<Self, ScopeError> {
        let refuse = |why| Err(ScopeError::Path(why));
        if !text.starts_with('/') {
            return refuse("must start with /, as in /v1/**");
        }
        if text.len() > MAX_LEN {
            return refuse("can have at most 1,024 bytes");
        }
        if text.contains(['?', '#']) {
            return refuse("cannot hold a query; a rule covers its path with any query");
        }
        if text.contains(|c: char| c.is_control() || "{}\\".contains(c)) {
            return refuse(
                "cannot hold braces, backslashes or control characters; * stands for any text",
            );
        }
        let text = text
            .strip_suffix('/')
            .filter(|it| !it.is_empty() && !it.ends_with('/'))
            .unwrap_or(text);
        let mut forms = vec![segments(text)?];
        let split = text.replace("%2f", "/").replace("%2F", "/");
        if split != text {
            forms.push(segments(&split)?);
        }
        Ok(Self { text: text.into(), forms })
    }
}

fn segments(path: &str) -> Result<Vec<Segment>, ScopeError> {
    let segment = |text: &str| match text {
        "**" => Ok(Segment::Any),
        "" | "." | ".." => Err(ScopeError::Path("cannot hold //, /./ or /../")),
        _ if text.contains("**") => {
            Err(ScopeError::Path("can have ** only between slashes, as in /v1/**"))
        }
        _ => {
            let literal = |part| Vec::from_iter(percent_decode_str(part).map(Token::Byte));
            Ok(Segment::Name(text.split('*').map(literal).collect::<Vec<_>>().join(&Token::Any)))
        }
    };
    path.split_terminator('/').skip(1).map(segment).collect()
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
