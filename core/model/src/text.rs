//! Outside text on its way to a terminal, a log or a record.

use slipway_types::Name;

/// Text from a request can be of any length.
const MAX_NAME_LENGTH: usize = 256;

/// Makes text from requests and backends safe for a terminal or a log. Line ends are left to the caller.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if is_disruptive(c) { c.escape_default().collect() } else { c.to_string() };
    if text.contains(is_disruptive) { text.chars().map(escape).collect() } else { text.to_owned() }
}

/// Whether it is a control character, or one that changes the direction of the text after it.
fn is_disruptive(c: char) -> bool {
    (c.is_control() && c != '\n')
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// As [`printable`], and keeps a line end in the text from passing for one of ours.
pub fn line(text: &str) -> String {
    printable(text).replace('\n', r"\n")
}

/// Cuts an overlong name short.
pub fn short(name: &str) -> Name {
    name.char_indices().nth(MAX_NAME_LENGTH).map_or(name, |(end, _)| &name[..end]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_moves_the_cursor_or_turns_a_line_around() {
        assert_eq!(line("a\u{1b}[2J\u{202e}b\nבדיקה"), r"a\u{1b}[2J\u{202e}b\nבדיקה");
    }
}
