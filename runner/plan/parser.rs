//! The forms of `parse` that name a format, a plugin or a file.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::scope::Scope;
use crate::format::Map;
use crate::problem::{Location, Problem};
use crate::scenario::{self, LongParse, Named, OptionValue, Origin, Short, Workload};
use crate::units;

/// The format that stands for whichever one the results are in.
pub const AUTO: &str = "auto";

/// A parser plugin as a scenario or the command line asks for it.
#[derive(Clone, Debug, Default)]
pub struct ParserSpec {
    /// The path of a user's `.wasm`. With none it is the built-in parser, whose option `format` says what it accepts.
    pub plugin: Option<String>,
    /// What `plugin` is relative to.
    pub base: PathBuf,
    pub sha256: Option<String>,
    pub options: Map<Value>,
    /// Where the scenario named it.
    pub location: Option<Location>,
}

impl ParserSpec {
    pub fn built_in(format: &str) -> Self {
        Self { options: [("format".to_owned(), format.into())].into(), ..Self::default() }
    }

    /// The format that the built-in parser is asked for.
    pub fn format(&self) -> Option<&str> {
        self.options.get("format").and_then(Value::as_str).filter(|_| self.plugin.is_none())
    }

    /// A plugin is loaded once, so `scope` has only the top-level params, as for a report.
    pub(super) fn of_plugin(long: &LongParse, pack: Option<&Path>, scope: &Scope<'_>) -> Result<Option<Self>, Problem> {
        let Some(field) = &long.plugin else { return Ok(None) };
        let path = scope.get(field)?;
        if !scenario::FileKind::Plugin.is_a_path(&path) {
            let help = format!("write `./{path}` for a file, or `format: NAME` for a built-in format");
            return Err(field.origin.problem(format!("`{path}` is not the path of a plugin")).help(help));
        }
        scenario::confine(pack, Path::new(&path), &field.origin)?;
        Ok(Some(Self {
            plugin: Some(path),
            base: field.origin.folder().to_owned(),
            sha256: scope.optional(&long.sha256)?,
            options: scope.options(&long.options)?,
            location: field.origin.location(),
        }))
    }
}

impl Scope<'_> {
    /// A plugin's options, each with the type that its spelling suggests.
    pub fn options(&self, options: &Named<OptionValue>) -> Result<Map<Value>, Problem> {
        options.iter().map(|(name, value)| Ok((name.text.clone(), self.option(value)?))).collect()
    }

    fn option(&self, value: &OptionValue) -> Result<Value, Problem> {
        match value {
            OptionValue::Scalar(text) => Ok(units::typed(&self.get(text)?)),
            OptionValue::List(items) => items.iter().map(|item| self.option(item)).collect(),
            OptionValue::Map(entries) => Ok(self.options(entries)?.into_iter().collect()),
        }
    }
}

/// Refuses keys that do not go together.
pub fn vet(long: &LongParse, origin: &Origin) -> Result<(), Problem> {
    let ways = [long.regex.is_some(), long.format.is_some(), long.plugin.is_some()];
    if ways.into_iter().filter(|is_given| *is_given).count() != 1 {
        let problem = origin.problem("`parse` takes exactly one of `format`, `plugin` and `regex`");
        return Err(
            problem.help("write `{format: auto, file: PATH}`, `{plugin: my.wasm}` or `{regex: {NAME: PATTERN}}`")
        );
    }
    if long.plugin.is_none() && (long.sha256.is_some() || !long.options.is_empty()) {
        return Err(origin.problem("`sha256` and `options` are for a `plugin`").help("remove them"));
    }
    Ok(())
}

/// The file or folder that a workload's results are read from, in place of its standard output.
pub fn file(workload: &Workload, cwd: &Path, scope: &Scope<'_>) -> Result<Option<PathBuf>, Problem> {
    let Some(Short::Long(LongParse { file: Some(field), .. }, _)) = &workload.parse else { return Ok(None) };
    match scope.get(field)?.as_str() {
        "" => Err(field.origin.problem("the file has no name").help("leave `file` out to read standard output")),
        "-" => Ok(None),
        path => Ok(Some(cwd.join(path))),
    }
}
