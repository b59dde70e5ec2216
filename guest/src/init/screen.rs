//! What a session's terminal shows, kept so that it can be drawn on another.

use std::panic::{AssertUnwindSafe, catch_unwind};

use clawk_guest::protocol::TerminalSize;
use vt100::Parser;

const ENTER_ALTERNATE_SCREEN: &[u8] = b"\x1b[?1049h";
/// Rows and columns. A terminal may claim none, or 65,535.
const SIDES: (u16, u16) = (2, 1000);

pub struct Screen(Parser);

fn bounded(size: TerminalSize) -> (u16, u16) {
    (size.rows.clamp(SIDES.0, SIDES.1), size.columns.clamp(SIDES.0, SIDES.1))
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        let (rows, columns) = bounded(size);
        Self(Parser::new(rows, columns, 0))
    }

    pub fn show(&mut self, output: &[u8]) {
        self.guarded(|parser| parser.process(output));
    }

    pub fn resize(&mut self, size: TerminalSize) {
        let (rows, columns) = bounded(size);
        self.guarded(|parser| parser.screen_mut().set_size(rows, columns));
    }

    /// What gives a terminal the same contents, cursor and input modes.
    pub fn redraw(&mut self) -> Vec<u8> {
        self.guarded(|parser| {
            let screen = parser.screen();
            let prefix = if screen.alternate_screen() { ENTER_ALTERNATE_SCREEN } else { b"" };
            [prefix, &screen.state_formatted()].concat()
        })
    }

    /// A fault in the parser costs the picture; in init it would otherwise cost the machine.
    fn guarded<T: Default>(&mut self, work: impl FnOnce(&mut Parser) -> T) -> T {
        let (rows, columns) = self.0.screen().size();
        catch_unwind(AssertUnwindSafe(|| work(&mut self.0))).unwrap_or_else(|_| {
            self.0 = Parser::new(rows, columns, 0);
            T::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redraw_has_the_picture_and_the_modes_but_no_old_queries() {
        let mut screen = Screen::new(TerminalSize { rows: 5, columns: 20 });
        screen.show(b"\x1b[?1049h\x1b[?2004h\x1b[6ngone\r\x1b[Kkept");
        let redraw = screen.redraw();
        assert!(!redraw.windows(4).any(|part| part == b"\x1b[6n"));
        let mut other = Parser::new(5, 20, 0);
        other.process(&redraw);
        let other = other.screen();
        assert_eq!(other.contents(), "kept");
        assert!(other.alternate_screen() && other.bracketed_paste());
    }
}
