//! Outside text on its way to a terminal or a log.

/// Makes text from requests and backends safe for a terminal or a log. Line ends are left to the caller.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\n' { c.escape_default().collect() } else { c.to_string() };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text.to_owned() }
}

/// As [`printable`], and keeps a line end in the text from passing for one of ours.
pub fn line(text: &str) -> String {
    printable(text).replace('\n', r"\n")
}
