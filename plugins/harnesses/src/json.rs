//! Finds the JSON documents in a harness's output, amid whatever else was printed.

use runner_sdk::Result;
use runner_sdk::serde_json::{self, Value};

/// Words by which a document that is damaged is still known as a harness's.
const MARKS: [&str; 6] = [
    "\"benchmarks\"",
    "\"num_cpus\"",
    "\"machine_info\"",
    "\"jmhVersion\"",
    "\"primaryMetric\"",
    "\"benchmark-complete\"",
];
/// What C++ and Python write for a number that is not finite. JSON has no such words.
const NOT_FINITE: [&str; 8] = ["NaN", "-NaN", "Infinity", "-Infinity", "nan", "-nan", "inf", "-inf"];

/// The objects, and the lists of objects, that start a line or follow one another.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let is_marked = |text: &str| MARKS.iter().any(|mark| text.contains(mark));
    let (mut documents, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let opens = |first, second| rest.strip_prefix(first).is_some_and(|it| it.trim_start().starts_with(second));
        let length = if !opens('{', '"') && !opens('[', '{') {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some((json, length)) = first_document(rest) {
            match serde_json::from_str(&json) {
                Ok(document) => documents.push(document),
                Err(error) if is_marked(&json) => {
                    let line = text[..text.len() - rest.len()].matches('\n').count() + error.line();
                    let advice = "if the benchmarks print anything themselves, have the harness write to a file";
                    return Err(format!("its JSON is damaged at line {line}\n{advice}").into());
                }
                Err(_) => {}
            }
            length
        } else if is_marked(rest) {
            return Err("its JSON is cut off\ncheck that the harness ran to its end, and that the disk has room".into());
        } else {
            break;
        };
        rest = rest[length..].trim_start();
    }
    Ok(documents)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// A text that every benchmark of the format has.
pub fn text<'v>(benchmark: &'v Value, key: &str) -> Result<&'v str> {
    benchmark[key].as_str().ok_or_else(|| format!("a benchmark has no `{key}`").into())
}

/// The text up to the bracket that closes its first, with its length. Numbers that are not finite become `null`.
/// pytest-benchmark's `data` is left out: it has a number for every round, which can be hundreds of megabytes.
fn first_document(text: &str) -> Option<(String, usize)> {
    let bytes = text.as_bytes();
    let (mut json, mut copied, mut depth, mut at) = (String::new(), 0, 0_usize, 0);
    loop {
        match *bytes.get(at)? {
            b'"' => {
                at += 1;
                while *bytes.get(at)? != b'"' {
                    at += 1 + usize::from(bytes[at] == b'\\');
                }
            }
            b'[' if text[..at].trim_end().ends_with("\"data\":") => {
                let inside = &bytes[at + 1..];
                let numbers = &inside[..inside.iter().position(|it| matches!(it, b']' | b'[' | b'{' | b'"'))?];
                json += &text[copied..=at];
                json += &"\n".repeat(numbers.iter().filter(|it| **it == b'\n').count());
                (depth, at) = (depth + 1, at + numbers.len());
                copied = at + 1;
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some((json + &text[copied..=at], at + 1)),
            b'}' | b']' => depth -= 1,
            b'-' | b'N' | b'I' | b'n' | b'i' => {
                if let Some(word) = NOT_FINITE.iter().find(|word| text[at..].starts_with(**word)) {
                    json.extend([&text[copied..at], "null"]);
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
}
