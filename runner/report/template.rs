//! Renders a template within limits. It can reach nothing but its variables.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Output, State, UndefinedBehavior};
use serde::{Deserialize, Serialize};

use super::{Limits, data, filters, size};
use crate::format::Terminal;
use crate::host::isolate::{self, Outcome, Task};
use crate::problem::{Fault, Location, Problem};
use crate::text;

const SIZE_LIMIT: u64 = 16 << 20;

/// minijinja charges one unit of fuel for a step, or for this many bytes, so fuel bounds both time and memory.
const BYTES_PER_FUEL: u64 = 64;

pub struct Template {
    /// How a sentence names it.
    title: String,
    /// How a location names it.
    file: String,
    source: String,
}

/// Parses a template, and renders it if there is an `input`. Its output is the text.
#[derive(Serialize, Deserialize)]
pub struct RenderTemplate<'a> {
    file: &'a str,
    source: &'a str,
    #[serde(borrow)]
    input: Option<Input<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Input<'a> {
    /// A JSON object, whose keys are the variables.
    data: &'a str,
    terminal: Terminal,
    is_markup: bool,
    memory: u64,
}

/// Why a template could not be parsed or rendered.
#[derive(Serialize, Deserialize)]
pub struct RenderError {
    /// Continues a sentence that starts with the template's title.
    what: String,
    help: Option<String>,
    /// The line, and the offset in bytes.
    place: Option<(usize, usize)>,
}

impl Template {
    /// Reads and parses a user's template.
    pub fn load(path: &Path, limits: Limits) -> Result<Self> {
        let file = path.display().to_string();
        let template = Self { title: format!("the template {file}"), source: text::read(path, SIZE_LIMIT)?, file };
        template.isolated(None, limits, Fault::Input)?;
        Ok(template)
    }

    pub fn of_plugin(name: &str, source: String) -> Self {
        Self { title: format!("the template of plugin `{name}`"), file: format!("{name} (template)"), source }
    }

    /// Renders with the keys of the JSON object `data` as variables. `output` is the file that the text is for.
    pub fn render(&self, data: &str, output: Option<&Path>, terminal: Terminal, limits: Limits) -> Result<String> {
        let is_markup = is_markup(Path::new(&self.file)) || output.is_some_and(is_markup);
        self.isolated(Some(Input { data, terminal, is_markup, memory: limits.memory }), limits, Fault::Run)
    }

    fn isolated(&self, input: Option<Input<'_>>, limits: Limits, fault: Fault) -> Result<String> {
        let task = RenderTemplate { file: &self.file, source: &self.source, input };
        let outcome =
            isolate::run(&task, limits).with_context(|| format!("cannot start a process for {}", self.title))?;
        let RenderError { what, help, place } = match outcome {
            Outcome::Finished(text, Ok(())) => return Ok(String::from_utf8(text)?),
            Outcome::Finished(_, Err(error)) => error,
            Outcome::OutOfTime => RenderError {
                help: Some("if it needs longer, raise --plugin-timeout".into()),
                ..RenderError::new(format!("ran past its time limit of {:?}", limits.time))
            },
            Outcome::TooMuchOutput => {
                RenderError::new(format!("ran past its output limit of {}", size(limits.output as u64)))
            }
            Outcome::Died => Error::from(ErrorKind::OutOfFuel).into(),
        };
        let location = place.map(|(line, offset)| {
            let before = self.source.get(..offset).unwrap_or_default();
            Location::new(&self.file, &self.source, line, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
        });
        Err(Problem { fault, help, ..Problem::run(format!("{} {what}", self.title)).at(location) }.into())
    }
}

impl Task for RenderTemplate<'_> {
    const ARGUMENT: &'static str = "__render-template";
    type Reply = Result<(), RenderError>;

    fn perform(self, text: &mut dyn Write) -> Self::Reply {
        let Some(Input { data, terminal, is_markup, memory }) = self.input else {
            environment(Terminal::default(), false)?.template_from_named_str(self.file, self.source)?;
            return Ok(());
        };
        // A template that only lays out its data takes steps in proportion to it.
        let fuel = memory / BYTES_PER_FUEL + data.len() as u64;
        let data =
            data::parse(data, memory).map_err(|error| RenderError::new(format!("cannot use its data: {error}")))?;
        if !matches!(data.kind(), ValueKind::Map | ValueKind::None) {
            let help = Some("a template's variables are the keys of `data`".to_owned());
            return Err(RenderError {
                help,
                ..RenderError::new("cannot use its data: it is not a JSON object".into())
            });
        }
        let mut environment = environment(Terminal { color: terminal.color && !is_markup, ..terminal }, is_markup)?;
        environment.set_fuel(Some(fuel));
        let template = environment.template_from_named_str(self.file, self.source)?;
        let captured = template.render_captured_to(data.clone(), text).map_err(|error| self.explain(error))?;
        // This child process is about to end, which frees both at once.
        std::mem::forget((captured, data));
        Ok(())
    }
}

impl RenderTemplate<'_> {
    /// minijinja does not say which name is undefined. It is the last that was not found, if the line has it.
    fn explain(&self, error: Error) -> RenderError {
        if error.kind() == ErrorKind::UnknownMethod {
            return RenderError {
                help: Some("values have no methods: use a filter, as in `x | items`".into()),
                ..error.into()
            };
        }
        // An operator or a filter that is given an undefined value fails with another kind, and only its text tells.
        let is_undefined =
            error.kind() == ErrorKind::UndefinedError || error.detail().is_some_and(|it| it.contains("undefined"));
        let line = error.line().and_then(|line| self.source.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
        let Some((name, known)) = data::last_miss().filter(|(name, _)| is_undefined && line.contains(name)) else {
            return error.into();
        };
        let follows_dash = |(at, _)| line[..at].strip_suffix('-').is_some_and(|it| it.ends_with(char::is_alphanumeric));
        let help = if line.match_indices(&name).any(follows_dash) {
            Some("`-` subtracts: write a key such as `wall-time` as `.wall_time` or `[\"wall-time\"]`".into())
        } else {
            Problem::run("").suggest(&name, known.iter().map(|key| key.replace('-', "_"))).help
        };
        RenderError { what: format!("failed: `{name:.100}` is undefined"), help, ..error.into() }
    }
}

impl RenderError {
    fn new(what: String) -> Self {
        Self { what, help: None, place: None }
    }
}

impl From<Error> for RenderError {
    fn from(error: Error) -> Self {
        let place = error.line().map(|line| (line, error.range().map_or(0, |range| range.start)));
        if error.kind() == ErrorKind::OutOfFuel {
            let help = Some("if it needs more, raise --plugin-memory".to_owned());
            return Self { what: "ran past its limit of steps and memory".into(), help, place };
        }
        let detail = error.detail().map_or(String::new(), |detail| format!(": {detail:.300}"));
        Self { what: format!("failed: {}{detail}", error.kind()), help: None, place }
    }
}

fn environment<'source>(terminal: Terminal, markup: bool) -> Result<Environment<'source>, Error> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?;
    environment.set_syntax(syntax);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(move |_| if markup { AutoEscape::Html } else { AutoEscape::None });
    environment.set_formatter(print);
    environment.add_global("terminal", Value::from(Serde(terminal)));
    filters::register(&mut environment, terminal.color);
    Ok(environment)
}

/// Prints values as JSON spells them, and a dash for a figure that does not exist.
fn print(output: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    match value.kind() {
        ValueKind::None => output.write_str(filters::MISSING)?,
        ValueKind::Bool => write!(output, "{}", value.is_true())?,
        ValueKind::Number if !value.is_integer() => match f64::try_from(value.clone())? {
            number if number.is_finite() => write!(output, "{number}")?,
            _ => output.write_str(filters::MISSING)?,
        },
        _ => minijinja::escape_formatter(output, state, value)?,
    }
    Ok(())
}

/// Whether a name such as `report.html` or `chart.svg.j2` stands for HTML or XML.
fn is_markup(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut extensions = name.split('.').skip(1).filter(|part| !matches!(*part, "j2" | "jinja" | "jinja2" | "tmpl"));
    matches!(extensions.by_ref().last(), Some("html" | "htm" | "xhtml" | "xml" | "svg"))
}
