//! Finding control keys and pastes in what a terminal sends. Everything else passes unchanged.

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// A longer paste is no list of files.
const MAX_PASTE: usize = 16 << 10;
const MAX_SEQUENCE: usize = 32;

/// A piece of what the terminal has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Input {
    /// Text, and any other key or reply.
    Other(Vec<u8>),
    /// The byte that the key has on a plain terminal, and how this one has sent it.
    Control(u8, Vec<u8>),
    /// Without its brackets.
    Paste(Vec<u8>),
}

/// `text` as a terminal pastes it.
pub fn bracketed(text: &[u8]) -> Vec<u8> {
    [PASTE_START, text, PASTE_END].concat()
}

/// `ctrl-X`, as the byte that it sends.
pub fn control_key(name: &str) -> Option<u8> {
    match name.to_ascii_uppercase().strip_prefix("CTRL-")?.as_bytes() {
        // Tab, Enter and Escape send these too.
        [b'I' | b'J' | b'M' | b'['] => None,
        [key @ b'@'..=b'_'] => Some(key & 0x1f),
        _ => None,
    }
}

/// A press of a key with Ctrl alone, in kitty's protocol or xterm's `modifyOtherKeys`.
fn extended_control(parameters: &[u8], action: u8) -> Option<u8> {
    let fields: Vec<&str> = str::from_utf8(parameters).ok()?.split(';').collect();
    let (key, modifiers) = match (&fields[..], action) {
        ([key, modifiers, ..], b'u') | (["27", modifiers, key], b'~') => (key, modifiers),
        _ => return None,
    };
    let (modifiers, event) = modifiers.split_once(':').unwrap_or((modifiers, "1"));
    // The two highest bits are Caps Lock and Num Lock.
    let is_ctrl = modifiers.parse::<u8>().ok()?.checked_sub(1)? & 0x3f == 4;
    let key: u8 = key.split(':').next()?.parse().ok()?;
    (is_ctrl && event == "1" && key.is_ascii() && key >= b'@').then_some(key & 0x1f)
}

/// Holds back a sequence until its end has come.
#[derive(Default)]
pub struct Decoder {
    pending: Vec<u8>,
    /// The start of a paste that is too long has been passed on.
    is_in_long_paste: bool,
}

impl Decoder {
    /// Returns what is complete now.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Input> {
        self.pending.extend(bytes);
        std::iter::from_fn(|| self.next()).collect()
    }

    fn take(&mut self, len: usize) -> Vec<u8> {
        self.pending.drain(..len).collect()
    }

    fn next(&mut self) -> Option<Input> {
        if self.is_in_long_paste || self.pending.starts_with(PASTE_START) {
            return self.next_of_paste();
        }
        match self.pending[..] {
            [] => None,
            // Escape and Alt-[ are keys too, so these two bytes alone are not held back.
            [0x1b, b'[', _, ..] => {
                let rest = &self.pending[2..];
                let len = rest.iter().take_while(|byte| (b' '..=b'?').contains(byte)).count();
                match rest.get(len).filter(|action| (b'@'..=b'~').contains(action)) {
                    None if len == rest.len() && len < MAX_SEQUENCE => None,
                    None => Some(Input::Other(self.take(2))),
                    Some(&action) => Some(match extended_control(&rest[..len], action) {
                        Some(key) => Input::Control(key, self.take(len + 3)),
                        None => Input::Other(self.take(len + 3)),
                    }),
                }
            }
            [key @ 0..0x20, ..] if key != 0x1b => Some(Input::Control(key, self.take(1))),
            _ => {
                let len = 1 + self.pending[1..].iter().take_while(|&&byte| byte >= 0x20).count();
                Some(Input::Other(self.take(len)))
            }
        }
    }

    fn next_of_paste(&mut self) -> Option<Input> {
        match self.pending.windows(PASTE_END.len()).position(|part| part == PASTE_END) {
            Some(end) => {
                let all = self.take(end + PASTE_END.len());
                Some(match std::mem::take(&mut self.is_in_long_paste) {
                    true => Input::Other(all),
                    false => Input::Paste(all[PASTE_START.len()..end].into()),
                })
            }
            None if self.pending.len() > MAX_PASTE => {
                self.is_in_long_paste = true;
                Some(Input::Other(self.take(self.pending.len() - PASTE_END.len())))
            }
            None => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn controls(text: &str) -> Vec<u8> {
        let key = |input| if let Input::Control(key, _) = input { Some(key) } else { None };
        Decoder::default().feed(text.as_bytes()).into_iter().filter_map(key).collect()
    }

    #[test]
    fn a_control_key_is_known_in_each_protocol_but_not_inside_a_paste() {
        let key = control_key("Ctrl-\\").unwrap();
        assert_eq!(controls("a\x1c\x1b[92;5u\x1b[92;133:1u\x1b[27;5;92~"), [key; 4]);
        assert_eq!(controls("\x1b[92;5:3u\x1b[92;6u\x1b[1;5C\x1b[200~\x1c\x1b[201~"), b"");
        assert_eq!(controls(&format!("\x1b[200~{}\x1c", "a".repeat(MAX_PASTE))), b"");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(18),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_byte_is_lost_however_the_input_is_cut(
            text in r"(\x1b\[20[01]~|\x1b\[92;5u|\x1b\[?|[\x00-\x1f]|[0-9;a-zé]){0,24}",
            size in 1_usize..9,
        ) {
            let text = [text.as_bytes(), b"x", PASTE_END].concat();
            let mut decoder = Decoder::default();
            let mut passed = Vec::new();
            for input in text.chunks(size).flat_map(|chunk| decoder.feed(chunk)) {
                passed.extend(match input {
                    Input::Other(bytes) | Input::Control(_, bytes) => bytes,
                    Input::Paste(text) => bracketed(&text),
                });
            }
            prop_assert_eq!(passed, text);
        }
    }
}
