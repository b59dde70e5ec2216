//! Text within a bound.

use std::collections::VecDeque;

/// How much of each stream a client gets.
pub const MAX_OUTPUT: usize = 64 << 10;

/// The start and the end of a stream.
#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub omitted: usize,
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(MAX_OUTPUT / 2 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.omitted += self.tail.drain(..self.tail.len().saturating_sub(MAX_OUTPUT / 2)).len();
    }

    /// The text, and if it is full, how many bytes that is: a character that is cut in two is left
    /// for the next page.
    pub fn into_page(mut self) -> (String, Option<usize>) {
        self.head.extend(self.tail);
        let is_full = self.head.len() == MAX_OUTPUT;
        let cut =
            self.head.utf8_chunks().last().filter(|_| is_full).map_or(0, |end| end.invalid().len());
        self.head.truncate(self.head.len() - cut);
        (String::from_utf8_lossy(&self.head).into_owned(), is_full.then_some(self.head.len()))
    }

    pub fn text(mut self) -> String {
        if self.omitted > 0 {
            self.head.extend(format!("\n[{} bytes omitted]\n", self.omitted).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
