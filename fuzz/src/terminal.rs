//! What passes between a guest and the user's terminal.

use clawk_terminal::{Decoder, Input, Scanner, bracketed};

/// The first byte says in which pieces the rest arrives.
pub(crate) fn both_ways(input: &[u8]) {
    let Some((&size, bytes)) = input.split_first() else { return };
    let size = usize::from(size) + 1;

    let mut decoder = Decoder::default();
    let mut passed = Vec::new();
    for input in bytes.chunks(size).flat_map(|piece| decoder.feed(piece)) {
        passed.extend(match input {
            Input::Other(bytes) | Input::Control(_, bytes) => bytes,
            Input::Paste(text) => bracketed(&text),
        });
    }
    assert!(bytes.starts_with(&passed));

    let mut output = bytes.to_vec();
    let mut scanner = Scanner::new(true);
    output.chunks_mut(size).for_each(|piece| _ = scanner.scan(piece));
    assert!(!output.windows(8).any(|part| part == b"\x1b]52;c;?"));
}
