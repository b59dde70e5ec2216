//! The grammars of `clawk.mod`, Dockerfiles and `devcontainer.json`: text in, checked values out.
//! Nothing here reads a file, or looks at a path that one names.

pub mod devcontainer;
mod diagnostic;
pub mod dockerfile;
mod lexer;
mod parser;
mod runner;
mod syntax;
mod tool;
mod variable;

use std::path::Path;

use clawk_api::{Code, Error};

pub use self::diagnostic::suggest;
pub use self::parser::network::void_rule_advice;
pub use self::runner::*;
pub use self::syntax::*;
pub use self::tool::{Tool, is_package_name};
pub use self::variable::{Fallback, Value, Variable};

/// The name under which a workspace keeps its file.
pub const FILE_NAME: &str = "clawk.mod";

/// The text of a file in UTF-8, or in what its byte order mark says. Lines end in `\n`, and what
/// cannot be decoded is U+FFFD, which [`parse`] refuses outside a comment.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The blocks of `text`, and warnings about what has no effect. `path` only names it in messages.
pub fn parse(path: &Path, text: &str) -> Result<(Blocks, Vec<String>), Error> {
    match parser::parse(text) {
        Ok((blocks, warnings)) => {
            Ok((blocks, warnings.iter().map(|warning| warning.headline(path, text)).collect()))
        }
        Err(diagnostic) => Err(Error::new(Code::InvalidConfig, diagnostic.in_full(path, text))),
    }
}
