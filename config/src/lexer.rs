//! From text to tokens.

use clawk_scope::Methods;

use super::diagnostic::Diagnostic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Quoted,
    Open,
    Close,
    Equals,
    Newline,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    /// Without quotes and escapes.
    pub text: String,
    pub at: usize,
}

impl Token {
    pub fn is_value(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted)
    }

    pub fn diagnostic(&self, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(self.at, message)
    }

    pub fn is_not(&self, wanted: &str) -> Diagnostic {
        let text: String = self.text.chars().take(60).collect();
        let found = match self.kind {
            Kind::Newline => "the end of the line".into(),
            Kind::End => "the end of the file".into(),
            Kind::Quoted => format!("\"{text}\""),
            Kind::Equals => "`=`; put a value that holds one in double quotes".into(),
            _ => format!("`{text}`"),
        };
        self.diagnostic(format_args!("expected {wanted}, but found {found}"))
    }
}

/// The last token is always [`Kind::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<Token>, Diagnostic> {
    let mut tokens = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let scanned = match first {
            '\n' => Ok((Some(Kind::Newline), 1)),
            '(' => Ok((Some(Kind::Open), 1)),
            ')' => Ok((Some(Kind::Close), 1)),
            '=' => Ok((Some(Kind::Equals), 1)),
            '"' => quoted_len(rest).map(|len| (Some(Kind::Quoted), len)),
            '“' | '”' | '„' => {
                Err(Diagnostic::new(0, "this quote is curly; write a plain \""))
            }
            _ if first.is_whitespace() => Ok((None, first.len_utf8())),
            _ if first == '#' || rest.starts_with("//") => {
                Ok((None, rest.find('\n').unwrap_or(rest.len())))
            }
            _ if rest.starts_with("/*") && !is_path(rest, &tokens) => {
                comment_len(rest).map(|len| (None, len))
            }
            _ => word_len(rest).map(|len| (Some(Kind::Word), len)),
        };
        let (kind, len) =
            scanned.map_err(|diagnostic| Diagnostic { at: at + diagnostic.at, ..diagnostic })?;
        if let Some(kind) = kind {
            let raw = &rest[..len];
            if let Some(offset) = raw.find(['\0', '\u{fffd}']) {
                return Err(Diagnostic::new(
                    at + offset,
                    "this is not text; save the file as UTF-8",
                ));
            }
            let text = if kind == Kind::Quoted { unescape(&raw[1..len - 1]) } else { raw.into() };
            tokens.push(Token { kind, text, at });
        }
        at += len;
    }
    tokens.push(Token { kind: Kind::End, text: String::new(), at });
    Ok(tokens)
}

/// Whether `text`, which starts like a comment, is the path of a request rule, such as `/**`.
fn is_path(text: &str, before: &[Token]) -> bool {
    let is_host = |token: &Token| token.is_value() && token.text.contains('.');
    match before {
        [.., host, methods] if is_host(host) && methods.text.parse::<Methods>().is_ok() => {
            !is_comment(text)
        }
        [.., key, host] if ["allow", "deny"].contains(&&*key.text) && is_host(host) => {
            (text.starts_with("/**") || text.starts_with("/*/")) && !is_comment(text)
        }
        _ => false,
    }
}

/// A later path may hold a `*/` too, but a comment's ends a word.
fn is_comment(text: &str) -> bool {
    text[2..].split_once("*/").is_some_and(|(inside, after)| {
        !inside.contains("/*") && !after.starts_with(|c: char| !c.is_whitespace() && c != ')')
    })
}

fn comment_len(text: &str) -> Result<usize, Diagnostic> {
    let unclosed =
        "this comment is never closed; add `*/`, or quote a pattern that begins with `/*`";
    text[2..].find("*/").map(|len| len + 4).ok_or_else(|| Diagnostic::new(0, unclosed))
}

fn quoted_len(text: &str) -> Result<usize, Diagnostic> {
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        match c {
            '"' => return Ok(at + 1),
            '\n' => break,
            '\\' if !matches!(chars.next(), Some((_, '"' | '\\' | 'n' | 't'))) => {
                let message = r#"unknown escape; there are \", \n, \t, and \\ for a backslash"#;
                return Err(Diagnostic::new(at, message));
            }
            _ => {}
        }
    }
    Err(Diagnostic::new(0, r#"this string is never closed; end it with " on the same line"#))
}

fn unescape(text: &str) -> String {
    let mut chars = text.chars();
    let next = || match chars.next()? {
        '\\' => chars.next().map(|escaped| match escaped {
            'n' => '\n',
            't' => '\t',
            _ => escaped,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

/// Nothing but the end of the line interrupts a `${…}`.
fn word_len(text: &str) -> Result<usize, Diagnostic> {
    let mut depth = 0_usize;
    let mut len = 0;
    for c in text.chars().take_while(|&c| c != '\n') {
        match c {
            '{' if depth > 0 || text[..len].ends_with('$') => depth += 1,
            '}' if depth > 0 => depth -= 1,
            _ if depth == 0 && (c.is_whitespace() || "()#\"=".contains(c)) => break,
            _ => {}
        }
        len += c.len_utf8();
    }
    if depth == 0 { Ok(len) } else { Err(Diagnostic::new(0, "this `${` is never closed; add `}`")) }
}
