//! What a session's terminal shows, kept so that it can be drawn on another.

use std::panic::{AssertUnwindSafe, catch_unwind};

use clawk_guest::protocol::TerminalSize;
use vt100::Parser;

use crate::init::reports::Reports;

const ENTER_ALTERNATE_SCREEN: &[u8] = b"\x1b[?1049h";
/// Rows and columns. A terminal may claim none, or 65,535.
const SIDES: (u16, u16) = (2, 1000);
/// How many lines are kept once they have scrolled off.
const SCROLLBACK: usize = 5000;

pub struct Screen(Parser<Reports>);

fn bounded(size: TerminalSize) -> (u16, u16) {
    (size.rows.clamp(SIDES.0, SIDES.1), size.columns.clamp(SIDES.0, SIDES.1))
}

fn parser((rows, columns): (u16, u16)) -> Parser<Reports> {
    Parser::new_with_callbacks(rows, columns, SCROLLBACK, Reports::default())
}

/// Calls `each` with the screen scrolled so that its top row is a line of the scrollback, from the
/// oldest line on.
fn walk_scrollback(screen: &mut vt100::Screen, mut each: impl FnMut(&vt100::Screen)) {
    screen.set_scrollback(usize::MAX);
    for offset in (1..=screen.scrollback()).rev() {
        screen.set_scrollback(offset);
        each(screen);
    }
    screen.set_scrollback(0);
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        Self(parser(bounded(size)))
    }

    pub fn show(&mut self, output: &[u8]) {
        self.guarded(|parser| parser.process(output));
    }

    pub fn reports(&mut self) -> &mut Reports {
        self.0.callbacks_mut()
    }

    pub fn is_blank(&mut self) -> bool {
        self.guarded(|parser| parser.screen().contents().trim().is_empty())
    }

    pub fn resize(&mut self, size: TerminalSize) {
        let (rows, columns) = bounded(size);
        self.guarded(|parser| {
            // The parser would drop the bottom rows, where a terminal scrolls the top ones off.
            let (row, column) = parser.screen().cursor_position();
            if row >= rows && !parser.screen().alternate_screen() {
                let excess = row - rows + 1;
                parser.process(format!("\x1b[{excess}S\x1b[{rows};{}H", column + 1).as_bytes());
            }
            parser.screen_mut().set_size(rows, columns)
        });
    }

    /// What gives a terminal the same scrollback, contents, cursor and input modes.
    pub fn redraw(&mut self) -> Vec<u8> {
        self.guarded(|parser| {
            let screen = parser.screen_mut();
            let mut drawing = Vec::new();
            if screen.alternate_screen() {
                drawing.extend(ENTER_ALTERNATE_SCREEN);
            } else {
                walk_scrollback(screen, |screen| draw_top_row(screen, &mut drawing));
                if drawing.last().is_some_and(|&byte| byte != b'\n') {
                    drawing.extend(b"\r\n");
                }
                // What the terminal shows is scrolled off, since the picture begins by erasing it.
                drawing.extend(b"\r\n".repeat(usize::from(screen.size().0) - 1));
            }
            drawing.extend(screen.state_formatted());
            drawing
        })
    }

    /// The scrollback and the screen, without colours or the empty rows at the end.
    pub fn text(&mut self) -> String {
        self.guarded(|parser| {
            let screen = parser.screen_mut();
            let mut text = String::new();
            walk_scrollback(screen, |screen| {
                text.extend(screen.rows(0, SIDES.1).next());
                text.extend((!screen.row_wrapped(0)).then_some('\n'));
            });
            text += &screen.contents();
            text.trim_end().to_owned()
        })
    }

    /// A fault in the parser costs the picture; in init it would otherwise cost the machine.
    fn guarded<T: Default>(&mut self, work: impl FnOnce(&mut Parser<Reports>) -> T) -> T {
        let size = self.0.screen().size();
        catch_unwind(AssertUnwindSafe(|| work(&mut self.0))).unwrap_or_else(|_| {
            self.0 = parser(size);
            T::default()
        })
    }
}

/// Draws it as a line of text, with no cursor movement, so that it fits any width.
fn draw_top_row(screen: &vt100::Screen, drawing: &mut Vec<u8>) {
    let cells: Vec<_> = (0..).map_while(|column| screen.cell(0, column)).collect();
    let len = cells.iter().rposition(|cell| cell.has_contents()).map_or(0, |last| last + 1);
    let mut current = String::new();
    for cell in cells[..len].iter().filter(|cell| !cell.is_wide_continuation()) {
        let style = style_of(cell);
        if style != current {
            drawing.extend(format!("\x1b[0{style}m").bytes());
            current = style;
        }
        drawing.extend(if cell.has_contents() { cell.contents() } else { " " }.bytes());
    }
    if !current.is_empty() {
        drawing.extend(b"\x1b[m");
    }
    if !screen.row_wrapped(0) {
        drawing.extend(b"\r\n");
    }
}

/// Its parameters of SGR, each after a semicolon.
fn style_of(cell: &vt100::Cell) -> String {
    let flags = [
        (cell.bold(), ";1"),
        (cell.dim(), ";2"),
        (cell.italic(), ";3"),
        (cell.underline(), ";4"),
        (cell.inverse(), ";7"),
    ];
    let mut style: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    for (layer, colour) in [(38, cell.fgcolor()), (48, cell.bgcolor())] {
        match colour {
            vt100::Color::Default => {}
            vt100::Color::Idx(index) => style += &format!(";{layer};5;{index}"),
            vt100::Color::Rgb(r, g, b) => style += &format!(";{layer};2;{r};{g};{b}"),
        }
    }
    style
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: TerminalSize = TerminalSize { rows: 5, columns: 20 };

    #[test]
    fn a_redraw_has_the_picture_and_the_modes_but_no_old_queries() {
        let mut screen = Screen::new(SMALL);
        screen.show(b"\x1b[?1049h\x1b[?2004h\x1b[6ngone\r\x1b[Kkept");
        let redraw = screen.redraw();
        assert!(!redraw.windows(4).any(|part| part == b"\x1b[6n"));
        let mut other = Parser::new(5, 20, 0);
        other.process(&redraw);
        let other = other.screen();
        assert_eq!(other.contents(), "kept");
        assert!(other.alternate_screen() && other.bracketed_paste());
    }

    #[test]
    fn every_line_reaches_a_smaller_terminal_once_and_what_that_showed_stays() {
        let mut screen = Screen::new(TerminalSize { rows: 12, ..SMALL });
        let lines: Vec<_> = (0..40).map(|n| format!("{n} {}", "x".repeat(n))).collect();
        screen.show(format!("\x1b[1;31m{}", lines.join("\r\n")).as_bytes());
        screen.resize(SMALL);
        let mut other = Screen::new(SMALL);
        other.show(b"$ clawk attach\r\n");
        other.show(&screen.redraw());
        let words = |text: &str| text.split_whitespace().collect::<String>();
        assert_eq!(words(&other.text()), words(&format!("$ clawk attach {}", lines.concat())));
    }
}
