//! From lines to instructions.

use super::{Heredoc, Instruction};

/// A line's number, and what is wrong there.
type Problem = (usize, String);

/// Returns the escape character too.
pub(super) fn read(text: &str) -> Result<(char, Vec<Instruction>), Problem> {
    let escape = escape_character(text)?;
    let is_blank = |line: &str| line.trim_start().starts_with('#') || line.trim().is_empty();
    let mut lines = (1..).zip(text.lines());
    let mut instructions = Vec::new();
    while let Some((number, mut line)) = lines.find(|(_, line)| !is_blank(line)) {
        let mut joined = String::new();
        while let Some(start) = line.trim_end_matches([' ', '\t']).strip_suffix(escape) {
            joined += start;
            line = lines.find(|(_, line)| !is_blank(line)).map_or("", |(_, line)| line);
        }
        joined += line;
        let mut instruction = split(number, joined.trim(), escape);
        if ["RUN", "COPY", "ADD"].contains(&instruction.keyword.as_str())
            && instruction.json().is_none()
        {
            for word in split_words(&instruction.text, escape) {
                let heredoc = heredoc(word, &mut lines).map_err(|message| (number, message))?;
                instruction.heredocs.extend(heredoc);
            }
        }
        let is_binary = |text: &str| text.contains(['\0', '\u{fffd}']);
        if is_binary(&joined) || instruction.heredocs.iter().any(|it| is_binary(&it.raw)) {
            return Err((number, "this is not text; save the file as UTF-8".into()));
        }
        instructions.push(instruction);
    }
    Ok((escape, instructions))
}

/// Directives are the comments of the form `# name=value` at the very top.
fn escape_character(text: &str) -> Result<char, Problem> {
    let directives = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    for (number, (name, value)) in (1..).zip(directives) {
        if name.trim().eq_ignore_ascii_case("escape") {
            return match value.trim() {
                "\\" => Ok('\\'),
                "`" => Ok('`'),
                _ => Err((number, "the escape character is \\ or `".into())),
            };
        }
    }
    Ok('\\')
}

fn split(line: usize, text: &str, escape: char) -> Instruction {
    let (keyword, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let mut rest = rest.trim_start();
    let mut flags = Vec::new();
    while rest.starts_with("--") {
        let (word, tail) = rest.split_at(word_len(rest, escape));
        let (name, value) = word[2..].split_once('=').unwrap_or((&word[2..], ""));
        rest = tail.trim_start();
        if name.is_empty() {
            break;
        }
        flags.push((name.into(), value.into()));
    }
    Instruction {
        line,
        keyword: keyword.to_uppercase(),
        flags,
        text: rest.into(),
        heredocs: Vec::new(),
    }
}

fn word_len(text: &str, escape: char) -> usize {
    let mut quote = None;
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (c, quote) {
            _ if c == escape && quote != Some('\'') => _ = chars.next(),
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            (_, None) if c.is_whitespace() => return at,
            _ => {}
        }
    }
    text.len()
}

pub(super) fn split_words(mut text: &str, escape: char) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        text = text.trim_start();
        if text.is_empty() {
            return words;
        }
        let (word, rest) = text.split_at(word_len(text, escape));
        words.push(word);
        text = rest;
    }
}

/// Takes a heredoc from `lines`, if `word` announces one.
fn heredoc<'a>(
    word: &str,
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Result<Option<Heredoc>, String> {
    let announced = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<");
    let Some(rest) = announced.filter(|rest| !rest.contains('<')) else { return Ok(None) };
    let drops_tabs = rest.starts_with('-');
    let quoted = rest.strip_prefix('-').unwrap_or(rest);
    let name = quoted.replace(['"', '\'', '\\'], "");
    if name.is_empty() {
        return Ok(None);
    }
    let mut heredoc =
        Heredoc { word: word.into(), expands: name == quoted, name, ..Heredoc::default() };
    for (_, line) in lines {
        let trimmed = if drops_tabs { line.trim_start_matches('\t') } else { line };
        if trimmed == heredoc.name {
            return Ok(Some(heredoc));
        }
        heredoc.raw.extend([line, "\n"]);
        heredoc.content.extend([trimmed, "\n"]);
    }
    Err(format!("no line holds just {:.40}, which would end this heredoc", heredoc.name))
}
