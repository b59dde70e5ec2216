//! Dockerfiles, as BuildKit reads them. What each instruction does is for the builder to say.

mod lines;
#[cfg(test)]
mod tests;
mod words;

use std::path::Path;

use clawk_api::{Code, Error};
use clawk_message::sanitize;

pub use self::words::Expander;
use crate::suggest;

const KEYWORDS: [&str; 18] = [
    "add",
    "arg",
    "cmd",
    "copy",
    "entrypoint",
    "env",
    "expose",
    "from",
    "healthcheck",
    "label",
    "maintainer",
    "onbuild",
    "run",
    "shell",
    "stopsignal",
    "user",
    "volume",
    "workdir",
];
/// Stages are built by recursion.
const MAX_STAGES: usize = 128;

/// A whole file.
#[derive(Debug)]
pub struct Dockerfile {
    /// What takes the meaning from the next character.
    pub escape: char,
    /// The `ARG` instructions before the first stage.
    pub arguments: Vec<Instruction>,
    /// There is at least one.
    pub stages: Vec<Stage>,
}

/// A `FROM`, and what follows it.
#[derive(Debug)]
pub struct Stage {
    /// Its `text` is the image alone.
    pub from: Instruction,
    /// In lower case.
    pub name: Option<String>,
    /// The rest.
    pub instructions: Vec<Instruction>,
}

/// One instruction, with no variable expanded yet.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    /// The number of its first line.
    pub line: usize,
    /// In upper case.
    pub keyword: String,
    /// Each name without its dashes, and its value.
    pub flags: Vec<(String, String)>,
    /// What follows the flags, with its lines joined.
    pub text: String,
    /// In the order in which `text` names them.
    pub heredocs: Vec<Heredoc>,
}

/// The lines that follow an instruction with `<<NAME`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Heredoc {
    /// The word that announces it.
    pub word: String,
    /// The line that ends it.
    pub name: String,
    /// Its name was not quoted.
    pub expands: bool,
    /// As it was written.
    pub raw: String,
    /// Without the leading tabs, after `<<-`.
    pub content: String,
}

impl Instruction {
    /// The text as a JSON list of strings, if it is one.
    pub fn json(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.text).ok()
    }

    /// The text, split at the spaces that are not quoted. The quotes stay.
    pub fn words(&self, escape: char) -> Vec<&str> {
        lines::split_words(&self.text, escape)
    }
}

/// An error about a line of the file at `path`.
pub fn error_at(path: &Path, line: usize, message: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidConfig, sanitize(format_args!("{}:{line}: {message}", path.display())))
}

impl Dockerfile {
    /// `path` only names the file in messages.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let at = |(line, message)| error_at(path, line, message);
        let (escape, instructions) = lines::read(text).map_err(at)?;
        let mut file = Self { escape, arguments: Vec::new(), stages: Vec::new() };
        for instruction in instructions {
            let line = instruction.line;
            file.add(instruction).map_err(|message| at((line, message)))?;
        }
        if file.stages.is_empty() {
            return Err(error_at(path, 1, "it has no FROM; `FROM default` is clawk's own image"));
        }
        Ok(file)
    }

    fn add(&mut self, mut instruction: Instruction) -> Result<(), String> {
        let keyword = instruction.keyword.to_lowercase();
        if !KEYWORDS.contains(&keyword.as_str()) {
            let hint = suggest(&keyword, &KEYWORDS);
            return Err(format!(
                "`{:.40}` is not an instruction, or the line above lacks its `{}`; {hint}",
                instruction.keyword, self.escape
            ));
        }
        if instruction.text.is_empty() && !["cmd", "entrypoint"].contains(&keyword.as_str()) {
            return Err(format!("{} needs an argument", instruction.keyword));
        }
        if keyword == "from" {
            let (image, name) = match instruction.words(self.escape)[..] {
                [image] => (image.to_owned(), None),
                [image, word, name] if word.eq_ignore_ascii_case("as") => {
                    (image.to_owned(), Some(name.to_lowercase()))
                }
                _ => return Err("write `FROM IMAGE` or `FROM IMAGE AS NAME`".into()),
            };
            if self.stages.len() == MAX_STAGES {
                return Err(format!("a file can have at most {MAX_STAGES} stages"));
            }
            instruction.text = image;
            self.stages.push(Stage { from: instruction, name, instructions: Vec::new() });
            return Ok(());
        }
        match self.stages.last_mut() {
            Some(stage) => stage.instructions.push(instruction),
            None if keyword == "arg" => self.arguments.push(instruction),
            None => return Err("only ARG can come before the first FROM".into()),
        }
        Ok(())
    }
}
