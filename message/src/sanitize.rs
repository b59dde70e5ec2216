//! Text from a guest, an image or a repository, made safe for a terminal.

use std::fmt::Display;

/// `text` on one line, with an escape such as `\n` or `\u{1b}` for every character that a terminal
/// would obey, reorder or not show. Sanitizing twice changes nothing more.
pub fn sanitize(text: impl Display) -> String {
    escape_except(text, &[])
}

/// Like [`sanitize`], but line feeds and tabs stay.
pub fn sanitize_lines(text: impl Display) -> String {
    escape_except(text, &['\n', '\t'])
}

fn escape_except(text: impl Display, kept: &[char]) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if matches!(c, '"' | '\'' | '\\') || kept.contains(&c) || is_visible(c) {
            shown.push(c);
        } else {
            shown.extend(c.escape_debug());
        }
    }
    shown
}

/// Whether `c` shows, alone or as a mark on the letter before it, as in Hindi or a decomposed `é`.
fn is_visible(c: char) -> bool {
    if c.is_ascii() {
        return !c.is_ascii_control();
    }
    let invisible_mark = matches!(
        c,
        '\u{34f}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}'
    );
    // `escape_debug` leaves a mark as it is only if a letter comes first.
    !invisible_mark && format!("a{c}").escape_debug().count() == 2
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn escapes_and_reordering_marks_become_text() {
        let text = "é\x1b[2J\u{9b}\u{202e}\"a\\b\"\r\n\t";
        assert_eq!(sanitize(text), r#"é\u{1b}[2J\u{9b}\u{202e}"a\b"\r\n\t"#);
        assert_eq!(sanitize_lines(text), "é\\u{1b}[2J\\u{9b}\\u{202e}\"a\\b\"\\r\n\t");
    }

    #[test]
    fn marks_stay_if_they_show() {
        let names = "cafe\u{301} हिन्दी ที่นี่";
        assert_eq!(sanitize(names), names);
        assert_eq!(sanitize("a\u{fe0f}\u{200c}\u{e0041}"), r"a\u{fe0f}\u{200c}\u{e0041}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_control_character_is_left_and_a_second_pass_changes_nothing(text in "(?s).*") {
            let shown = sanitize(text);
            prop_assert!(!shown.contains(char::is_control));
            prop_assert_eq!(sanitize(&shown), shown);
        }
    }
}
