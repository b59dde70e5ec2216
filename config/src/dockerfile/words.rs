//! Quotes and variables in the words of an instruction.

use std::str::Chars;

/// A few lines could otherwise double a value until it fills the memory.
const MAX_LEN: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Matching a pattern takes time with the square of this.
const MAX_MATCHED: usize = 1024;

/// Expands words as a shell would, but runs nothing.
#[derive(Clone, Copy)]
pub struct Expander<'a> {
    /// The file's escape character.
    pub escape: char,
    /// Gives a variable's value, if it is set.
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Word,
    Quotes,
    Heredoc,
    /// The word in `${name:-word}`.
    Operand,
}

impl Expander<'_> {
    /// Also removes the quotes.
    pub fn word(&self, text: &str) -> Result<String, String> {
        self.read(&mut text.chars(), Place::Word, 0)
    }

    /// Quotes are ordinary characters here.
    pub fn heredoc(&self, text: &str) -> Result<String, String> {
        self.read(&mut text.chars(), Place::Heredoc, 0)
    }

    fn read(&self, chars: &mut Chars<'_>, place: Place, depth: usize) -> Result<String, String> {
        if depth > MAX_DEPTH {
            return Err(format!("variables nest at most {MAX_DEPTH} deep"));
        }
        let mut text = String::new();
        while let Some(c) = chars.next() {
            match (c, place) {
                ('"', Place::Quotes) | ('}', Place::Operand) => return Ok(text),
                ('"', Place::Word | Place::Operand) => {
                    text += &self.read(chars, Place::Quotes, depth + 1)?
                }
                ('\'', Place::Word | Place::Operand) => {
                    let (inner, rest) =
                        chars.as_str().split_once('\'').ok_or("a ' is never closed")?;
                    text += inner;
                    *chars = rest.chars();
                }
                ('$', _) => text += &self.variable(chars, depth)?,
                _ if c == self.escape => {
                    let next = chars.clone().next();
                    let is_escaped = match place {
                        Place::Word | Place::Operand => true,
                        Place::Quotes => next == Some('"') || next == Some('$') || next == Some(c),
                        Place::Heredoc => next == Some('$') || next == Some(c),
                    };
                    text.extend(if is_escaped { chars.next() } else { Some(c) });
                }
                _ => text.push(c),
            }
            if text.len() > MAX_LEN {
                return Err("a value comes to over 1 MiB".into());
            }
        }
        match place {
            Place::Quotes => Err("a \" is never closed".into()),
            Place::Operand => Err("a ${ is never closed".into()),
            Place::Word | Place::Heredoc => Ok(text),
        }
    }

    /// Reads what follows a `$`.
    fn variable(&self, chars: &mut Chars<'_>, depth: usize) -> Result<String, String> {
        let has_braces = chars.as_str().starts_with('{');
        let rest = &chars.as_str()[usize::from(has_braces)..];
        let len = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let (name, rest) = rest.split_at(len);
        let value = (self.lookup)(name);
        if !has_braces {
            *chars = rest.chars();
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        let operators = ["}", ":-", ":+", ":?", "-", "+", "?", "##", "#", "%%", "%", "//", "/"];
        let operator = operators.into_iter().find(|it| rest.starts_with(it) && !name.is_empty());
        let operator = operator.ok_or("this ${…} is not one that a Dockerfile can have")?;
        *chars = rest[operator.len()..].chars();
        if operator == "}" {
            return Ok(value.unwrap_or_default());
        }
        let operand = self.read(chars, Place::Operand, depth + 1)?;
        let set = value.clone().filter(|value| !(operator.starts_with(':') && value.is_empty()));
        match operator.trim_start_matches(':') {
            "-" => Ok(set.unwrap_or(operand)),
            "+" => Ok(set.map(|_| operand).unwrap_or_default()),
            "?" => set.ok_or_else(|| format!("{name} is not set: {operand:.200}")),
            _ => edit(&value.unwrap_or_default(), operator, &operand),
        }
    }
}

/// `${value#pattern}` and its like.
fn edit(value: &str, operator: &str, operand: &str) -> Result<String, String> {
    if value.len() + operand.len() > MAX_MATCHED {
        return Err(format!("a pattern and its value can have {MAX_MATCHED} bytes together"));
    }
    let mut value: Vec<char> = value.chars().collect();
    if operator.starts_with('/') {
        let (pattern, replacement) = operand.split_once('/').unwrap_or((operand, ""));
        return Ok(replace(
            &value,
            &Vec::from_iter(pattern.chars()),
            replacement,
            operator == "//",
        ));
    }
    let mut pattern: Vec<char> = operand.chars().collect();
    let is_suffix = operator.starts_with('%');
    if is_suffix {
        value.reverse();
        pattern.reverse();
    }
    let lengths = matching_prefixes(&pattern, &value);
    let len = if operator.len() == 1 { lengths.first() } else { lengths.last() };
    let rest = value[len.copied().unwrap_or(0)..].iter();
    Ok(if is_suffix { rest.rev().collect() } else { rest.collect() })
}

fn replace(mut value: &[char], pattern: &[char], replacement: &str, all: bool) -> String {
    let mut text = String::new();
    while let Some(&first) = value.first() {
        match matching_prefixes(pattern, value).last() {
            Some(&len) if len > 0 => {
                text += replacement;
                value = &value[len..];
                if !all {
                    break;
                }
            }
            _ => {
                text.push(first);
                value = &value[1..];
            }
        }
    }
    text.extend(value);
    text
}

/// The lengths of the starts of `text` that match, rising.
fn matching_prefixes(pattern: &[char], text: &[char]) -> Vec<usize> {
    let mut lengths = vec![0];
    for &wanted in pattern {
        let fits = |len: &usize| text.get(*len).is_some_and(|&c| wanted == '?' || wanted == c);
        lengths = match lengths.first() {
            None => break,
            Some(&shortest) if wanted == '*' => (shortest..=text.len()).collect(),
            Some(_) => lengths.into_iter().filter(fits).map(|len| len + 1).collect(),
        };
    }
    lengths
}
