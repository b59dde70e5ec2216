//! Errors and warnings that point into a file, safe to print whatever the file holds.

use std::fmt::Display;
use std::path::Path;

use clawk_message::sanitize;

/// How many characters of a long line are shown on each side of the caret.
const WINDOW: usize = 70;

#[derive(Debug)]
pub(super) struct Diagnostic {
    /// The offset in the text, in bytes.
    pub at: usize,
    pub message: String,
}

impl Diagnostic {
    pub fn new(at: usize, message: impl Display) -> Self {
        Self { at, message: message.to_string() }
    }

    /// `file:line:column: message`.
    pub fn headline(&self, path: &Path, text: &str) -> String {
        let line = text[..self.at].matches('\n').count() + 1;
        let column = self.halves(text).0.chars().count() + 1;
        sanitize(format_args!("{}:{line}:{column}: {}", path.display(), self.message))
    }

    /// The headline, and under it the line with a caret.
    pub fn in_full(&self, path: &Path, text: &str) -> String {
        let (before, after) = self.halves(text);
        let show = |part: &str, skip| {
            sanitize(part.replace('\t', " ").chars().skip(skip).take(WINDOW).collect::<String>())
        };
        let before = show(before, before.chars().count().saturating_sub(WINDOW));
        let indent = " ".repeat(before.chars().count());
        format!("{}\n  | {before}{}\n  | {indent}^", self.headline(path, text), show(after, 0))
    }

    fn halves<'a>(&self, text: &'a str) -> (&'a str, &'a str) {
        let (before, after) = text.split_at(self.at);
        (before.rsplit('\n').next().unwrap_or(before), after.split('\n').next().unwrap_or(after))
    }
}

/// What to write in place of `word`: the choice that it resembles, or else all of them.
pub fn suggest(word: &str, choices: &[&str]) -> String {
    let word: String = word.chars().take(WINDOW).flat_map(char::to_lowercase).collect();
    let scored = choices.iter().map(|choice| (strsim::jaro(&word, choice), choice));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, choice)) if score > 0.75 => format!("did you mean `{choice}`?"),
        _ => format!("write one of: {}", choices.join(", ")),
    }
}
