//! What a guest asks of the user's machine through the terminal, in operating system commands.

const MAX_LEN: usize = 8192;
const CANCEL: u8 = 0x18;
/// Ours, which the guest's `xdg-open` sends.
const OPEN: u32 = 7788;
const CLIPBOARD: u32 = 52;
const KITTY_CLIPBOARD: u32 = 5522;

/// Something that a guest has asked for.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// To open this address, which is unchecked.
    Open(String),
    /// To put something on the clipboard.
    WriteClipboard,
}

/// Follows a guest's output.
pub struct Scanner {
    guards_clipboard: bool,
    previous: u8,
    /// The command's number so far, and its text once that has begun.
    command: Option<(u32, Option<Vec<u8>>)>,
}

impl Scanner {
    /// If it `guards_clipboard`, a request to read that is cut off before the terminal can answer.
    pub fn new(guards_clipboard: bool) -> Self {
        Self { guards_clipboard, previous: 0, command: None }
    }

    /// Returns the requests that end in `output`.
    pub fn scan(&mut self, output: &mut [u8]) -> Vec<Request> {
        output.iter_mut().filter_map(|byte| self.step(byte)).collect()
    }

    fn step(&mut self, byte: &mut u8) -> Option<Request> {
        // Terminals pass over most control characters in the midst of a sequence.
        if matches!(*byte, 0..=6 | 8..=0x17 | 0x19 | 0x1c..=0x1f | 0x7f) {
            return None;
        }
        let previous = std::mem::replace(&mut self.previous, *byte);
        if matches!((previous, *byte), (0x1b, b']') | (0xc2, 0x9d)) {
            self.command = Some((0, None));
            return None;
        }
        match (self.command.as_mut()?, *byte) {
            (_, 0x07 | 0x1b | CANCEL | 0x1a) => match self.command.take()? {
                (OPEN, Some(text)) if text.len() < MAX_LEN => {
                    String::from_utf8(text).ok().map(Request::Open)
                }
                (CLIPBOARD, Some(_)) => Some(Request::WriteClipboard),
                _ => None,
            },
            ((CLIPBOARD, Some(_)), b'?') | ((KITTY_CLIPBOARD, None), b';')
                if self.guards_clipboard =>
            {
                *byte = CANCEL;
                self.command = None;
                None
            }
            ((number, None), digit @ b'0'..=b'9') => {
                *number = number.saturating_mul(10).saturating_add(u32::from(digit - b'0'));
                None
            }
            ((_, text @ None), _) => text.replace(Vec::new()).and(None),
            ((_, Some(text)), byte) => {
                text.extend((text.len() < MAX_LEN).then_some(byte));
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_found_across_writes_and_only_a_read_of_the_clipboard_is_changed() {
        let mut scanner = Scanner::new(true);
        let text =
            "\x1b]0;a?\x07\x1b]7788;https://a.test/?b\x07\x1b]52;c;YQ==\x1b\\\x1b]052;c;?\x07";
        let mut output = Vec::from(text);
        let found: Vec<_> = output.chunks_mut(3).flat_map(|part| scanner.scan(part)).collect();
        assert_eq!(found, [Request::Open("https://a.test/?b".into()), Request::WriteClipboard]);
        assert_eq!(output, text.replace("c;?", "c;\x18").as_bytes());
    }
}
