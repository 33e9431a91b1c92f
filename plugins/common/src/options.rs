//! Reads a plugin's options, and refuses those that it does not know.

use runner_sdk::serde_json::Value;
use runner_sdk::{Map, Request, Result};

pub struct Options<'a>(&'a Map<Value>);

impl<'a> Options<'a> {
    pub fn new(options: &'a Map<Value>, known: &[&str]) -> Result<Self> {
        match options.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(format!("there is no option `{name}`; the options are {}", list(known)).into()),
            None => Ok(Self(options)),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.0.get(name).map_or(Ok(false), |value| value.as_bool().ok_or_else(|| wrong(name, "true or false")))
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        let count = |value: &Value| usize::try_from(value.as_u64()?).ok();
        self.0.get(name).map(|value| count(value).ok_or_else(|| wrong(name, "a whole number"))).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        self.0.get(name).map(|value| text(value).ok_or_else(|| wrong(name, "one value"))).transpose()
    }

    /// A list, or text with commas. Empty when the option is not given.
    pub fn list(&self, name: &str) -> Result<Vec<String>> {
        match self.0.get(name) {
            Some(Value::Array(items)) => {
                items.iter().map(|item| text(item).ok_or_else(|| wrong(name, "a list of names"))).collect()
            }
            _ => Ok(self.text(name)?.iter().flat_map(|text| text.split(',')).map(|item| item.trim().into()).collect()),
        }
    }

    /// The columns to fit: the option `width`, else the terminal's, else 100.
    pub fn width(&self, request: &Request) -> Result<usize> {
        const NARROWEST: u64 = 40;
        match self.0.get("width").map(Value::as_u64) {
            Some(Some(width @ NARROWEST..=10_000)) => Ok(width as usize),
            Some(_) => Err(wrong("width", "a number of columns from 40 to 10000")),
            None => Ok(request.terminal.width.unwrap_or(100).max(NARROWEST as usize)),
        }
    }
}

/// Refuses a name that an option gave and the record lacks. An empty record has nothing to hold it against.
pub fn require(kind: &str, name: &str, known: &[&str]) -> Result<()> {
    if known.is_empty() || known.contains(&name) {
        return Ok(());
    }
    Err(format!("the record has no {kind} `{name}`; it has {}", list(known)).into())
}

/// The runner shows only the end of a long message.
fn list(names: &[&str]) -> String {
    const MOST: usize = 40;
    let (shown, others) = names.split_at(names.len().min(MOST));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    format!("`{}`{more}", shown.join("`, `"))
}

/// A name such as `1.5` or `true` arrives typed.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn wrong(name: &str, expected: &str) -> Box<dyn std::error::Error> {
    format!("the option `{name}` takes {expected}").into()
}
