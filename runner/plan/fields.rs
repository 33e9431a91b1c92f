//! Fills in the fields that workloads, services and diagnostics have in common.

use super::command::{Command, check_length};
use super::scope::Scope;
use crate::format::Map;
use crate::problem::Problem;
use crate::scenario::{self, Named, Origin, Short, Text};

pub fn user(field: &Option<Text>, scope: &Scope<'_>) -> Result<Option<(String, Origin)>, Problem> {
    field.as_ref().map(|user| Ok((scope.get(user)?, user.origin.clone()))).transpose()
}

pub fn environment(variables: &Named<Text>, scope: &Scope<'_>) -> Result<Map<String>, Problem> {
    if let Some(name) = variables.keys().find(|name| name.text.contains('=')) {
        return Err(name.origin.problem("a variable's name cannot hold `=`").help("write `NAME: value`"));
    }
    let variable = |(name, value): (&scenario::Name, &Text)| {
        let text = scope.get(value)?;
        check_length("a variable", name.text.len() + 1 + text.len(), &value.origin)?;
        Ok((name.text.clone(), text))
    };
    variables.iter().map(variable).collect()
}

/// A list of words, or a line that is split as a command is.
pub fn words(field: &Option<scenario::Command>, scope: &Scope<'_>) -> Result<Vec<String>, Problem> {
    match field {
        None => Ok(Vec::new()),
        Some(Short::Long(words, _)) => words.iter().map(|word| scope.get(word)).collect(),
        Some(line) => Command::new(line, false, scope).map(|command| command.words),
    }
}

/// Compiles a pattern with `build`, and gives its error in one line.
pub fn regex<R>(field: &Text, scope: &Scope<'_>, build: fn(&str) -> Result<R, regex::Error>) -> Result<R, Problem> {
    let pattern = scope.get(field)?;
    build(&pattern).map_err(|error| {
        let cause = match regex_syntax::parse(&pattern) {
            Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
            Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
            _ => error.to_string(),
        };
        field.origin.problem(format!("this is not a regular expression: {cause}"))
    })
}
