//! The ends of a probe's `region`.

use crate::plan::scope::Scope;
use crate::problem::Problem;
use crate::scenario::{Origin, Text};

#[derive(Clone, Debug)]
pub struct Region {
    pub binary: String,
    pub bounds: Bounds,
    /// Where each end was written.
    pub from: Origin,
    pub to: Origin,
}

/// `to` is the first that is not part of the region.
#[derive(Clone, Debug)]
pub enum Bounds {
    Lines { file: String, from: u64, to: u64 },
    Addresses { from: u64, to: u64 },
}

impl Region {
    pub fn new(binary: String, from: &Text, to: &Text, scope: &Scope<'_>) -> Result<Self, Problem> {
        let refusal = |message: &str, help: &str| Err(to.origin.problem(message).help(help));
        let bounds = match (end(from, scope)?, end(to, scope)?) {
            ((None, from), (None, to)) if from != to => Bounds::Addresses { from, to },
            ((Some(file), from), (Some(other), to)) if file == other && from < to => Bounds::Lines { file, from, to },
            ((file, _), (other, _)) if file == other => {
                return refusal("`to` must come after `from`", "`to` is the first line or address past the region");
            }
            ((Some(_), _), (Some(_), _)) => {
                return refusal("the ends of a region must be in one file", "write its name the same way in both");
            }
            _ => {
                return refusal(
                    "one end of the region is a line and one an address",
                    "give two lines, or two addresses",
                );
            }
        };
        Ok(Self { binary, bounds, from: from.origin.clone(), to: to.origin.clone() })
    }

    /// In one piece, such as `./app:main.c:12..20`.
    pub fn place(&self) -> String {
        match &self.bounds {
            Bounds::Lines { file, from, to } => format!("{}:{file}:{from}..{to}", self.binary),
            Bounds::Addresses { from, to } => format!("{}:{from:#x}..{to:#x}", self.binary),
        }
    }
}

/// A file and a line, or an address.
fn end(field: &Text, scope: &Scope<'_>) -> Result<(Option<String>, u64), Problem> {
    let text = scope.get(field)?;
    let parsed = match text.rsplit_once(':') {
        Some((file, line)) => line.parse().ok().filter(|line| *line > 0 && !file.is_empty()).map(|it| (Some(file), it)),
        None => text.strip_prefix("0x").and_then(|digits| Some((None, u64::from_str_radix(digits, 16).ok()?))),
    };
    let (file, number) = parsed.ok_or_else(|| {
        let problem = field.origin.problem(format!("`{text}` is neither a line nor an address"));
        problem.help("write `FILE:LINE`, as in `main.c:12`, or an address such as `0x1210`")
    })?;
    Ok((file.map(str::to_owned), number))
}
