//! What a program tells its terminal about itself, and what it asks of that terminal.

use vt100::{Callbacks, Screen};

/// A program that does not read its replies gets no more.
const MAX_REPLIES: usize = 4096;

#[derive(Default)]
pub struct Reports {
    /// Whether it waits for the user, by the Program Status Protocol (OSC 7501) or by its progress
    /// bar (OSC 9;4).
    pub says_it_waits: Option<bool>,
    /// It has rung the bell or sent a notification since the user's last key.
    pub has_called: bool,
    /// The terminal is there, and answers the usual queries itself.
    pub is_attached: bool,
    pub replies: Vec<u8>,
    has_status: bool,
}

impl Reports {
    fn reply(&mut self, text: &str) {
        if self.replies.len() < MAX_REPLIES {
            self.replies.extend(text.bytes());
        }
    }

    /// `KEY=VALUE` pairs between colons. Those with an `id` are about one of its tasks.
    fn take_status(&mut self, report: &[u8]) {
        let value =
            |key: &[u8]| report.split(|&byte| byte == b':').find_map(|it| it.strip_prefix(key));
        if value(b"id=").is_none() {
            self.says_it_waits = match value(b"state=") {
                Some(b"working") => Some(false),
                Some(b"idle" | b"blocked" | b"done" | b"error") => Some(true),
                _ => None,
            };
            self.has_status = self.says_it_waits.is_some();
        }
    }
}

impl Callbacks for Reports {
    fn audible_bell(&mut self, _: &mut Screen) {
        self.has_called = true;
    }

    fn unhandled_osc(&mut self, _: &mut Screen, parameters: &[&[u8]]) {
        match parameters {
            // Few terminals know this protocol, and a program is silent unless it gets an answer.
            [b"7501", b"?"] => self.reply("\x1b]7501;?\x1b\\"),
            [b"7501", report, ..] => self.take_status(report),
            [b"9", b"4", ..] if self.has_status => {}
            [b"9", b"4", state, ..] => self.says_it_waits = (*state != b"0").then_some(false),
            // iTerm2's, kitty's and rxvt's notifications. Kitty's can be a query.
            [b"99", keys, ..] if keys.ends_with(b"p=?") => {}
            [b"9", _] | [b"99", ..] | [b"777", b"notify", ..] => self.has_called = true,
            _ => {}
        }
    }

    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        match (prefix, parameters, action) {
            _ if self.is_attached => {}
            (None, [[6]], 'n') => {
                let (row, column) = screen.cursor_position();
                self.reply(&format!("\x1b[{};{}R", row + 1, column + 1));
            }
            (None, [] | [[0]], 'c') => self.reply("\x1b[?62;22c"),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(output: &str, is_attached: bool) -> Reports {
        let reports = Reports { is_attached, ..Reports::default() };
        let mut parser = vt100::Parser::new_with_callbacks(5, 20, 0, reports);
        parser.process(output.as_bytes());
        std::mem::take(parser.callbacks_mut())
    }

    #[test]
    fn a_status_outranks_a_progress_bar_and_a_task_says_nothing_of_the_whole() {
        let waits = |output| after(output, true).says_it_waits;
        assert_eq!(waits("\x1b]7501;state=blocked:kind=permission\x07\x1b]9;4;3\x07"), Some(true));
        assert_eq!(waits("\x1b]7501;state=working\x07\x1b]7501;id=a:state=done\x07"), Some(false));
        assert_eq!(waits("\x1b]7501;state=done\x07\x1b]7501;state=clear\x07"), None);
        assert_eq!(waits("\x1b]9;4;3;0\x07"), Some(false));
    }

    #[test]
    fn a_title_is_no_call_and_a_notification_is() {
        assert!(!after("\x1b]0;title\x07\x1b]9;4;0\x07", true).has_called);
        for call in ["\x07", "\x1b]9;done\x07", "\x1b]777;notify;a;b\x1b\\"] {
            assert!(after(call, true).has_called, "{call:?}");
        }
    }

    #[test]
    fn queries_are_answered_only_while_no_terminal_would() {
        assert_eq!(after("ab\x1b[6n\x1b[c", false).replies, b"\x1b[1;3R\x1b[?62;22c");
        assert_eq!(after("ab\x1b[6n\x1b[c", true).replies, b"");
    }
}
