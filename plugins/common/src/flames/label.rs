//! Fits a frame's name in its width. The script does the same after a zoom.

/// As room runs out, the size of the change goes first, then what qualifies the name, then its end, and the arrow last.
pub fn label(name: &str, short: &str, mark: &str, room: usize) -> String {
    let (arrow, size) = mark.split_once(' ').unwrap_or_default();
    let forms = [format!("{arrow} {name}  {size}"), format!("{arrow} {name}")];
    match forms.iter().map(|form| form.trim()).find(|form| form.chars().count() <= room) {
        Some(form) => form.to_owned(),
        None if room >= 4 => shortened(format!("{arrow} {short}").trim(), room),
        None if room > 0 => arrow.to_owned(),
        None => String::new(),
    }
}

/// A function's name without its package, type and arguments. A closure keeps its function's.
pub fn unqualified(name: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |character: &char| {
        let was_outside = depth == 0;
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    let bare: String = name.chars().filter(is_outside).collect();
    let is_made_up = |part: &str| {
        let stem = part.trim_end_matches(|character: char| character.is_ascii_digit());
        part.starts_with('{') || matches!(stem, "" | "func")
    };
    let own = bare.rsplit([':', '.']).find(|part| !is_made_up(part));
    // An operator's name has brackets of its own, and a JIT's ends in a file and a line.
    let is_plain = !name.contains("operator") && !name.ends_with(|it: char| it.is_ascii_digit() && name.contains(' '));
    own.filter(|_| is_plain).and_then(|own| bare.rfind(own)).map_or(name, |start| bare[start..].trim()).to_owned()
}

pub fn shortened(text: &str, characters: usize) -> String {
    if text.chars().nth(characters).is_none() {
        return text.to_owned();
    }
    text.chars().take(characters - 1).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::unqualified;

    #[test]
    fn a_short_name_is_the_part_that_tells_functions_apart() {
        for (name, short) in [
            ("go/printer.(*printer).stmtList", "stmtList"),
            ("main.run.func4.1", "run.func4.1"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "drop"),
            ("app::parse::{{closure}}", "parse::{{closure}}"),
            ("ns::Map<a::B>::find(a::B const&)", "find"),
            ("main.part", "part"),
            ("vfs_read [kernel]", "vfs_read"),
            ("[libz.so.1]", "[libz.so.1]"),
            ("ns::operator<(A, A)", "ns::operator<(A, A)"),
            ("JS:*fib /app/main.js:1:11", "JS:*fib /app/main.js:1:11"),
        ] {
            assert_eq!(unqualified(name), short);
        }
    }
}
