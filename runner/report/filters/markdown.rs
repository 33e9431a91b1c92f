//! Keeps text from being read as Markdown or HTML, or as a forge's reference, inside a line or a table's cell.

/// No code span holds these safely both in a table and outside one.
const OUTSIDE_CODE: [char; 3] = ['`', '|', '\\'];

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let marker = block_marker(text);
    let mut at = 0;
    for piece in text.split_inclusive(|c: char| c.is_whitespace() || OUTSIDE_CODE.contains(&c)) {
        let word = piece.trim_end_matches(|c: char| c.is_whitespace() || OUTSIDE_CODE.contains(&c));
        let bare = word.trim_end_matches(['.', ',', ';', ':']);
        // A forge looks for references in the rendered text, where no escape is left. It does not look in code.
        let code = [bare, word].into_iter().find(|word| is_reference(word)).unwrap_or_default();
        if !code.is_empty() {
            escaped.extend(["`", code, "`"]);
        }
        for (offset, c) in piece.char_indices().skip_while(|(offset, _)| *offset < code.len()) {
            match c {
                '\n' | '\r' | '\t' => escaped.push(' '),
                '<' => escaped.push_str("&lt;"),
                '>' => escaped.push_str("&gt;"),
                '&' => escaped.push_str("&amp;"),
                // As an entity it cannot join the backtick of a code span.
                '`' => escaped.push_str("&#96;"),
                '\\' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
                _ if marker == Some(at + offset) => escaped.extend(['\\', c]),
                _ => escaped.push(c),
            }
        }
        at += piece.len();
    }
    escaped
}

/// Where text has the character that would make it a list or a rule, if it started a line.
fn block_marker(text: &str) -> Option<usize> {
    let start = text.trim_start();
    let unnumbered = start.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest =
        unnumbered.strip_prefix(if unnumbered.len() < start.len() { ['.', ')', '.'] } else { ['-', '+', '='] })?;
    let rest = rest.trim_start_matches(['-', '=']);
    (rest.is_empty() || rest.starts_with(char::is_whitespace)).then_some(text.len() - unnumbered.len())
}

/// Whether GitHub or GitLab could make a mention, a link or an emoji of a word.
fn is_reference(word: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '+' | '-');
    let marks_one = |(at, mark): (usize, &str)| {
        let (before, after) = (&word[..at], &word[at + 1..]);
        let is_numbered = after.starts_with(|c: char| c.is_ascii_digit());
        match mark {
            // `@name`, or an address.
            "@" => {
                after.starts_with(is_name)
                    && (!before.ends_with(|c: char| c.is_ascii_alphanumeric()) || after.contains('.'))
            }
            "-" => is_numbered && ["GH", "gh", "Gh", "gH", "GL"].iter().any(|forge| before.ends_with(forge)),
            "." => before.ends_with("www"),
            // An address, or an emoji such as the middle of `std::thread::join`.
            ":" => {
                after.starts_with("//")
                    || after.starts_with(is_name) && after.trim_start_matches(is_name).starts_with(':')
            }
            _ => is_numbered,
        }
    };
    word.match_indices(['@', '-', '.', ':', '#', '!', '%', '&', '~', '$']).any(marks_one)
}
