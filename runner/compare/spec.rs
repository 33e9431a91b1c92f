//! An input as it is typed: `[label=]path[#variant]`.

use std::path::Path;

use super::distinct;
use crate::problem::Problem;

#[derive(Clone)]
pub struct Spec {
    /// What was typed before `=`, or else the whole argument. No two inputs have the same.
    pub label: String,
    pub labelled: bool,
    pub path: String,
    pub variant: Option<String>,
}

pub fn parse_all(arguments: &[String]) -> Result<Vec<Spec>, Problem> {
    let mut specs: Vec<Spec> = arguments.iter().map(|argument| parse(argument)).collect();
    for (index, spec) in specs.iter().enumerate().filter(|(_, spec)| spec.labelled) {
        if specs[..index].iter().any(|other| other.labelled && other.label == spec.label) {
            return Err(Problem::input(format!("two inputs have the label `{}`", spec.label)).help(
                "give each its own; to pool files of Go benchmark text, join them with `cat`, and put those of \
                 other harnesses in one folder",
            ));
        }
    }
    let labels = distinct(specs.iter().map(|spec| spec.label.clone()).collect());
    for (spec, label) in specs.iter_mut().zip(labels) {
        spec.label = label;
    }
    Ok(specs)
}

/// Paths and variants may hold `=` and `#` themselves, so the reading whose path exists wins, the longest first.
fn parse(argument: &str) -> Spec {
    let labelled = argument.split_once('=').filter(|(label, path)| !label.is_empty() && !path.is_empty());
    let mut readings = Vec::new();
    for (label, rest) in [(None, argument)].into_iter().chain(labelled.map(|(label, rest)| (Some(label), rest))) {
        readings.push((label, rest, None));
        readings.extend(rest.rmatch_indices('#').map(|(at, _)| (label, &rest[..at], Some(&rest[at + 1..]))));
    }
    let found = readings.iter().find(|(_, path, _)| *path == "-" || Path::new(path).exists());
    // With no such file, the error should name the barest path.
    let (label, path, variant) = *found.unwrap_or(&readings[readings.len() - 1]);
    Spec {
        label: label.unwrap_or(if argument == "-" { "stdin" } else { argument }).to_owned(),
        labelled: label.is_some(),
        path: path.to_owned(),
        variant: variant.map(str::to_owned),
    }
}
