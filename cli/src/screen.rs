//! The user's screen while a guest draws on it, and how to hand it back clean.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const ESCAPE: u8 = 0x1b;
const CANCEL: u8 = 0x18;
const MAX_SEQUENCE: usize = 64;
const ALTERNATE_SCREENS: [u16; 3] = [47, 1047, 1049];
/// The private modes that are off at a shell's prompt: cursor keys, reverse video, origin, mouse and
/// focus reports, bracketed paste, held drawing, and reports of the theme and the size.
const USUALLY_OFF: [u16; 16] =
    [1, 5, 6, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048];
/// Wrapping, and the cursor.
const USUALLY_ON: [u16; 2] = [7, 25];
/// How long a suspension waits for the output before it.
const CATCH_UP: Duration = Duration::from_secs(5);

/// What a program has changed in a terminal.
#[derive(Default)]
struct Modes {
    /// What has come of a sequence since its escape.
    partial: Option<Vec<u8>>,
    /// The private modes that are not as usual.
    flipped: BTreeSet<u16>,
    /// The sequences that asked for extended keys, in kitty's way and in xterm's.
    key_stack: Vec<Vec<u8>>,
    other_keys: Option<Vec<u8>>,
    has_keypad: bool,
    has_margins: bool,
    has_colours: bool,
    has_cursor_shape: bool,
    /// It has flipped a mode at some time, so it does more than print lines.
    is_interactive: bool,
}

impl Modes {
    fn see(&mut self, output: &[u8]) {
        for &byte in output {
            match (byte, self.partial.as_mut()) {
                (ESCAPE, _) => self.partial = Some(Vec::new()),
                (_, None) => {}
                (b'[', Some(partial)) if partial.is_empty() => partial.push(byte),
                (_, Some(partial)) if partial.is_empty() => {
                    self.partial = None;
                    match byte {
                        b'=' | b'>' => self.has_keypad = byte == b'=',
                        b'c' => *self = Self::default(),
                        _ => {}
                    }
                }
                (b' '..=b'?', Some(partial)) if partial.len() < MAX_SEQUENCE => partial.push(byte),
                (_, Some(_)) => {
                    let partial = self.partial.take().unwrap_or_default();
                    self.obey(&String::from_utf8_lossy(&partial[1..]), byte);
                }
            }
        }
    }

    fn obey(&mut self, parameters: &str, action: u8) {
        let whole = || [b"\x1b[", parameters.as_bytes(), &[action]].concat();
        match (parameters.as_bytes(), action) {
            ([b'?', ..], b'h' | b'l') => {
                for mode in parameters[1..].split(';').filter_map(|mode| mode.parse().ok()) {
                    if USUALLY_ON.contains(&mode) == (action == b'h') {
                        self.flipped.remove(&mode);
                    } else if [&USUALLY_ON[..], &USUALLY_OFF, &ALTERNATE_SCREENS]
                        .iter()
                        .any(|it| it.contains(&mode))
                    {
                        self.flipped.insert(mode);
                        // A progress bar hides the cursor too.
                        self.is_interactive |= !USUALLY_ON.contains(&mode);
                    }
                }
            }
            ([b'>', ..], b'u') if self.key_stack.len() < MAX_SEQUENCE => {
                self.key_stack.push(whole())
            }
            ([b'<', ..], b'u') => {
                let popped = parameters[1..].parse().unwrap_or(1);
                self.key_stack.truncate(self.key_stack.len().saturating_sub(popped));
            }
            (b">4" | b">4;" | b">4;0", b'm') => self.other_keys = None,
            ([b'>', b'4', b';', ..], b'm') => self.other_keys = Some(whole()),
            ([] | [b'0'..=b';', ..], b'm') => {
                self.has_colours = !matches!(parameters, "" | "0" | "00")
            }
            ([] | [b'0'..=b';', ..], b'r') => self.has_margins = !parameters.is_empty(),
            ([.., b' '], b'q') => self.has_cursor_shape = !matches!(parameters, " " | "0 "),
            _ => {}
        }
    }

    fn set_flipped(&self, as_usual: bool) -> Vec<u8> {
        let letter = |mode| if USUALLY_ON.contains(mode) == as_usual { 'h' } else { 'l' };
        self.flipped
            .iter()
            .flat_map(|mode| format!("\x1b[?{mode}{}", letter(mode)).into_bytes())
            .collect()
    }

    /// Nothing, after a program that has cleaned up.
    fn undo(&self) -> Vec<u8> {
        let pop = format!("\x1b[<{}u", self.key_stack.len());
        let steps: [(bool, &[u8]); 7] = [
            (self.partial.is_some(), &[CANCEL]),
            (!self.key_stack.is_empty(), pop.as_bytes()),
            (self.other_keys.is_some(), b"\x1b[>4m"),
            (self.has_keypad, b"\x1b>"),
            // Setting the margins moves the cursor.
            (self.has_margins, b"\x1b7\x1b[r\x1b8"),
            (self.has_colours, b"\x1b[0m"),
            (self.has_cursor_shape, b"\x1b[0 q"),
        ];
        let needed = steps.into_iter().filter(|(is_needed, _)| *is_needed);
        needed.flat_map(|(_, step)| step).copied().chain(self.set_flipped(true)).collect()
    }

    fn redo(&self) -> Vec<u8> {
        let keypad = if self.has_keypad { &b"\x1b="[..] } else { b"" };
        let keys = self.key_stack.iter().chain(&self.other_keys).flatten();
        self.set_flipped(false).iter().chain(keypad).chain(keys).copied().collect()
    }
}

struct State<W> {
    terminal: W,
    modes: Modes,
    written: u64,
    /// The shell has the screen, so nothing may be drawn.
    is_lent: bool,
}

/// Writing to it writes to the terminal.
pub struct Screen<W> {
    state: Mutex<State<W>>,
    changed: Condvar,
}

// Writing to a terminal fails only when it has hung up, and then nothing is left to clean.
impl<W: Write> Screen<W> {
    pub fn new(terminal: W) -> Self {
        let state = State { terminal, modes: Modes::default(), written: 0, is_lent: false };
        Self { state: state.into(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State<W>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_interactive(&self) -> bool {
        self.state().modes.is_interactive
    }

    pub fn wait_until_written(&self, bytes: u64) {
        drop(self.changed.wait_timeout_while(self.state(), CATCH_UP, |it| it.written < bytes));
    }

    /// Leaves the screen as a shell expects it, and holds further output back. A program that
    /// `was_cut_off` may have left the cursor in the midst of its picture.
    pub fn hand_back(&self, was_cut_off: bool) {
        let state = &mut *self.state();
        if std::mem::replace(&mut state.is_lent, true) {
            return;
        }
        let mut steps = state.modes.undo();
        if was_cut_off && !ALTERNATE_SCREENS.iter().any(|it| state.modes.flipped.contains(it)) {
            // The first ends a title or a picture that was cut in two.
            steps.extend(b"\x1b\\\r\n\x1b[J");
        }
        let _ = state.terminal.write_all(&steps);
    }

    /// Lets `work` draw on an empty screen, while the guest's output waits. Says whether that has
    /// erased the guest's picture.
    pub fn aside(&self, work: impl FnOnce(&mut W) -> io::Result<()>) -> bool {
        let state = self.changed.wait_while(self.state(), |state| state.is_lent);
        let state = &mut *state.unwrap_or_else(PoisonError::into_inner);
        // The terminal is reset as far as that keeps its contents, or the guest could hide the text.
        let enter = b"\x1b\\\x1b[?1049h\x1b[0m\x1b(B\x0f\x1b[H\x1b[2J";
        let _ = state.terminal.write_all(&[&state.modes.undo()[..], enter].concat());
        let _ = work(&mut state.terminal);
        let _ = state.terminal.write_all(&[b"\x1b[?1049l", &state.modes.redo()[..]].concat());
        ALTERNATE_SCREENS.iter().any(|it| state.modes.flipped.contains(it))
    }

    pub fn take_again(&self) {
        let state = &mut *self.state();
        if std::mem::take(&mut state.is_lent) {
            let _ = state.terminal.write_all(&state.modes.redo());
            self.changed.notify_all();
        }
    }
}

impl<W: Write> Write for &Screen<W> {
    fn write(&mut self, output: &[u8]) -> io::Result<usize> {
        let state = self.changed.wait_while(self.state(), |state| state.is_lent);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        let len = state.terminal.write(output)?;
        state.modes.see(&output[..len]);
        state.written += len as u64;
        self.changed.notify_all();
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn after(output: &str, was_cut_off: bool) -> String {
        let screen = Screen::new(Vec::new());
        output.bytes().for_each(|byte| (&screen).write_all(&[byte]).unwrap());
        screen.hand_back(was_cut_off);
        String::from_utf8(screen.state().terminal.split_off(output.len())).unwrap()
    }

    #[test]
    fn only_what_a_program_left_set_is_undone() {
        assert_eq!(after("\x1b[?1049;2004h\x1b[1mx\x1b[m\x1b[?2004l\x1b[?1049l", false), "");
        assert_eq!(
            after("\x1b[>1u\x1b[?25l\x1b[?1049h\x1b[?1002h\x1b[>4;2m\x1b[3", true),
            "\x18\x1b[<1u\x1b[>4m\x1b[?25h\x1b[?1002l\x1b[?1049l"
        );
    }

    #[test]
    fn the_prompt_gets_a_clean_line_below_a_program_that_was_cut_off() {
        assert!(after("> typing\r\n footer\x1b[1A", true).ends_with("\r\n\x1b[J"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(16),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn after_any_output_undoing_leaves_nothing_to_undo(
            output in r"(\x1b(\[[?><]?(1|4|7|25|1049|2004|;| ){0,3}[hlmurq]?|[=>c]?)|.){0,30}"
        ) {
            let mut modes = Modes::default();
            modes.see(output.as_bytes());
            modes.see(&modes.undo());
            prop_assert_eq!(modes.undo(), b"");
        }
    }
}
