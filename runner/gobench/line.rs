//! Recognises the kinds of line, each on its own.

/// The values of a result, each with its unit as written.
pub type Values<'a> = smallvec::SmallVec<[(f64, &'a str); 4]>;

/// Go pads the iteration count to this width.
const COUNT_WIDTH: usize = 8;

/// A benchmark's full name and the rest of its line.
pub fn named(line: &str) -> Option<(&str, &str)> {
    let split = |start: usize| line[start..].split_at(line[start..].find([' ', '\t']).unwrap_or(line.len() - start));
    if line.starts_with("Benchmark") {
        return Some(split(0));
    }
    // Output with no final newline pushes the name along its line. A result that is quoted or struck out is none.
    if line.starts_with([' ', '\t', '#', '/', '-', '+', '>']) {
        return None;
    }
    Some(split(line.find("Benchmark")?)).filter(|(_, rest)| rest.trim_start_matches(' ').starts_with('\t'))
}

/// Reads an iteration count and the values that follow it.
pub fn values(text: &str) -> Result<Values<'_>, String> {
    let mut words = text.split_ascii_whitespace();
    let count = words.next().ok_or("there is no iteration count")?;
    if !count.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("`{}` is not an iteration count", excerpt(count)));
    }
    let mut values = Values::new();
    while let Some(word) = words.next() {
        let value = word.parse().map_err(|_| format!("`{}` is not a number", excerpt(word)))?;
        let unit = words.next().filter(|unit| is_unit(unit));
        values.push((value, unit.ok_or_else(|| format!("`{}` has no unit", excerpt(word)))?));
    }
    if values.is_empty() { Err("there is no value after the iteration count".to_owned()) } else { Ok(values) }
}

fn is_unit(word: &str) -> bool {
    !word.starts_with(|first: char| first.is_ascii_digit()) || word.parse::<f64>().is_err()
}

/// Reads the values at the end of a line that starts with a benchmark's own output. Only Go's very layout will do,
/// or a damaged line could pass for a result.
pub fn values_after_output(text: &str) -> Option<Values<'_>> {
    let mut values = Values::new();
    for field in text.rsplit('\t') {
        let pair = field.trim_ascii().split_once(' ').filter(|(_, unit)| !unit.contains(' ') && is_unit(unit));
        if let Some((Ok(value), unit)) = pair.map(|(value, unit)| (value.parse(), unit)) {
            values.push((value, unit));
            continue;
        }
        let count = field.as_bytes().last_chunk::<COUNT_WIDTH>()?.trim_ascii_start();
        values.reverse();
        return (!values.is_empty() && !count.is_empty() && count.iter().all(u8::is_ascii_digit)).then_some(values);
    }
    None
}

/// Reads the numbers of a benchmark whose name is on an earlier line.
pub fn delayed_values(line: &str) -> Option<Values<'_>> {
    // Text that was pasted may have lost its tabs.
    let pasted = || values(line).ok().filter(|values| values.iter().any(|(_, unit)| unit.ends_with("/op")));
    values_after_output(line).or_else(pasted)
}

/// The benchmark that a line reports as failed.
pub fn failure(line: &str) -> Option<&str> {
    line.strip_prefix("--- FAIL: ")?.split_whitespace().next().filter(|name| name.starts_with("Benchmark"))
}

/// A key, which starts in lower case and has no capitals or spaces, and its value. An empty value unsets the key.
pub fn config(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':').filter(|_| line.starts_with(char::is_lowercase))?;
    let valid = !key.contains(|c: char| c.is_uppercase() || c.is_whitespace());
    (valid && (value.is_empty() || value.starts_with([' ', '\t']))).then(|| (key, value.trim()))
}

pub fn ends_package(line: &str) -> bool {
    matches!(line, "PASS" | "FAIL") || line.starts_with("ok  \t") || line.starts_with("FAIL\t")
}

fn excerpt(word: &str) -> String {
    const LONGEST: usize = 40;
    word.char_indices().nth(LONGEST).map_or_else(|| word.to_owned(), |(end, _)| format!("{}…", &word[..end]))
}
