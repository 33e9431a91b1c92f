//! Fills in `{{ }}` from the params.

mod bounds;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use indexmap::IndexMap;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

pub use self::bounds::{ParseValue, RenderValue};
use crate::format::Map;
use crate::problem::Problem;
use crate::scenario::{Field, FromText, Origin, Text, is_template};
use crate::units;

/// The names that the runner defines everywhere, and that no param may take.
pub const RESERVED: [&str; 3] = ["scenario_dir", "tmp", "env"];

/// Stands for `{{ tmp }}` in a preview.
pub const NO_SCRATCH: &str = "/nonexistent/tmp";

/// Stands on both sides of each value in marked text. No argument of a process can hold it.
const MARK: char = '\0';
const FUEL: u64 = 100_000;
const LONGEST_TEXT: usize = 1 << 20;
/// The most bytes that one scope may fill in.
const MOST_TEXT: usize = 16 << 20;
/// The most bytes of results that are cached.
const MOST_CACHED: usize = 16 << 20;
const LONGEST_CHAIN: usize = 64;

/// The params by name, still as templates.
pub type Params = IndexMap<String, Text>;

/// What all of a scenario's templates share.
pub struct Templates {
    plain: Environment<'static>,
    marked: Environment<'static>,
    scenario_dir: Value,
    env: Value,
    /// The names of the scenario's services.
    services: Vec<String>,
    /// The templates that have been parsed, by their text, since each case fills in the same ones.
    known: RefCell<HashMap<String, Rc<Template>>>,
    /// The results of templates that need a child process, by their text and inputs. A job is bound several times,
    /// and most cases share most values.
    cache: RefCell<HashMap<String, String>>,
    /// The bytes in `cache`.
    cached_bytes: Cell<usize>,
}

/// What is known of a template before it is filled in.
struct Template {
    /// The names that it reads, each with the attributes that follow it.
    paths: BTreeSet<String>,
    /// Fuel alone limits its time and memory, so it needs no child process.
    is_simple: bool,
}

/// The names that one template can see.
pub struct Scope<'a> {
    templates: &'a Templates,
    params: &'a Params,
    site: Option<Site<'a>>,
    /// `{{ port }}`, in the fields of a service.
    port: Option<u16>,
    /// `{{ file }}`, in the fields of a diagnostic that the workload writes.
    file: Option<Value>,
    /// Each param that has been asked for. `None` while it is being filled in.
    resolved: RefCell<BTreeMap<String, Option<Value>>>,
    /// The bytes that it has filled in.
    filled: Cell<usize>,
}

/// The scratch folder and the ports that a case and variant get when they are about to run.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub tmp: &'a Path,
    /// One for each service.
    pub ports: &'a [u16],
}

/// A stretch of a filled-in template.
#[derive(Debug, PartialEq)]
pub enum Piece {
    /// Text of the template itself.
    Written(String),
    /// What a `{{ }}` gave.
    Value(String),
}

impl Templates {
    pub fn new(scenario_dir: &Path, env: &Map<String>, services: Vec<String>) -> Self {
        Self {
            services,
            known: RefCell::default(),
            cache: RefCell::default(),
            cached_bytes: Cell::new(0),
            plain: environment(false),
            marked: environment(true),
            scenario_dir: scenario_dir.to_string_lossy().as_ref().into(),
            env: Value::from_pairs(env.iter().map(|(name, text)| (name.as_str(), typed(text)))),
        }
    }

    /// The scope of some params. `tmp` and `services` are defined only with a `site`.
    pub fn scope<'a>(&'a self, params: &'a Params, site: Option<Site<'a>>) -> Scope<'a> {
        Scope {
            templates: self,
            params,
            site,
            port: None,
            file: None,
            resolved: RefCell::default(),
            filled: Cell::new(0),
        }
    }

    /// The names that a template reads. One that is broken reads none.
    pub fn names(&self, text: &str) -> Vec<String> {
        let template = self.template(text);
        template.iter().flat_map(|template| &template.paths).map(|path| root(path).to_owned()).collect()
    }

    fn template(&self, text: &str) -> Result<Rc<Template>, Problem> {
        if let Some(known) = self.known.borrow().get(text) {
            return Ok(known.clone());
        }
        let paths = variables(text)?;
        let is_simple = bounds::is_simple(text) && !paths.iter().any(|path| self.is_function(root(path)));
        let template = Rc::new(Template { paths, is_simple });
        self.known.borrow_mut().insert(text.to_owned(), template.clone());
        Ok(template)
    }

    /// The inner error is the template's own, as [`cause`] gives it.
    fn fill(
        &self,
        text: &str,
        is_simple: bool,
        is_marked: bool,
        context: Vec<(&str, Value)>,
    ) -> Result<Result<String, Option<String>>, Problem> {
        // `env` never changes, so it is no part of the cache's key.
        let inputs = || Vec::from_iter(context.iter().filter(|(name, _)| *name != "env"));
        let key = (!is_simple).then(|| format!("{:?}", (text, is_marked, inputs())));
        if let Some(known) = key.as_ref().and_then(|key| self.cache.borrow().get(key).cloned()) {
            return Ok(Ok(known));
        }
        let environment = if is_marked { &self.marked } else { &self.plain };
        let context = Value::from_pairs(context);
        let result = match is_simple {
            true => environment.render_str(text, context).map_err(|error| cause(&error)),
            false => bounds::isolated(&RenderValue::new(text, is_marked, &context))?,
        };
        if let (Some(key), Ok(filled)) = (key, &result)
            && self.cached_bytes.get() < MOST_CACHED
        {
            self.cached_bytes.update(|bytes| bytes + key.len() + filled.len());
            self.cache.borrow_mut().insert(key, filled.clone());
        }
        Ok(result)
    }

    fn is_function(&self, name: &str) -> bool {
        self.plain.globals().any(|(global, _)| global == name)
    }
}

impl Scope<'_> {
    /// This scope with `port` added.
    pub fn of_service(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// This scope with `file` added.
    pub fn with_file(self, file: &Path) -> Result<Self, Problem> {
        if let Some(param) = self.params.get("file") {
            let problem = param.origin.problem("for a diagnostic's `args` and `env`, the runner defines `file` itself");
            return Err(problem.help("give the param another name"));
        }
        Ok(Self { file: Some(file.to_string_lossy().as_ref().into()), ..self })
    }

    /// The service that an observer's `target` names.
    pub fn target(&self, field: &Option<Text>) -> Result<Option<String>, Problem> {
        let (Some(field), services) = (field, &self.templates.services) else { return Ok(None) };
        let name = self.get(field)?;
        if !services.contains(&name) {
            let problem = field.origin.problem(format!("there is no service `{name}`"));
            return Err(problem.help("name one under `services`, or leave `target` out").suggest(&name, services));
        }
        Ok(Some(name))
    }

    pub fn get<T: FromText>(&self, field: &Field<T>) -> Result<T, Problem> {
        self.parse(&field.text, &field.origin)
    }

    pub fn optional<T: FromText>(&self, field: &Option<Field<T>>) -> Result<Option<T>, Problem> {
        field.as_ref().map(|field| self.get(field)).transpose()
    }

    pub fn parse<T: FromText>(&self, text: &str, origin: &Origin) -> Result<T, Problem> {
        T::from_text(&self.render(text, origin, false)?).map_err(|problem| problem.at(origin.location()))
    }

    /// Fills in a template, keeping its values apart so that a command can treat each as one word.
    pub fn pieces(&self, field: &Text) -> Result<Vec<Piece>, Problem> {
        let marked = self.render(&field.text, &field.origin, true)?;
        let piece = |(index, text): (usize, &str)| match index % 2 {
            0 => Piece::Written(text.to_owned()),
            _ => Piece::Value(text.to_owned()),
        };
        Ok(marked.split(MARK).enumerate().map(piece).collect())
    }

    fn render(&self, text: &str, origin: &Origin, is_marked: bool) -> Result<String, Problem> {
        if text.contains(MARK) {
            return Err(origin.problem("a value cannot hold a NUL character"));
        }
        if !is_template(text) {
            return Ok(text.to_owned());
        }
        let placed = |problem: Problem| problem.at(origin.location());
        let template = self.templates.template(text).map_err(placed)?;
        let mut context = Vec::new();
        for name in template.paths.iter().map(|path| root(path)) {
            context.extend(self.value(name)?.map(|value| (name, value)));
        }
        let filled = self.templates.fill(text, template.is_simple, is_marked, context).map_err(placed)?;
        let rendered = filled.map_err(|cause| {
            placed(template.paths.iter().find_map(|path| self.undefined(path)).unwrap_or_else(|| broken(cause, text)))
        })?;
        self.filled.update(|bytes| bytes + rendered.len());
        if rendered.len() > LONGEST_TEXT {
            return Err(origin.problem("this value grows past 1 MiB when it is filled in"));
        }
        if self.filled.get() > MOST_TEXT {
            return Err(
                origin.problem("with this one, the values of a variant grow past 16 MiB when they are filled in")
            );
        }
        Ok(rendered)
    }

    fn value(&self, name: &str) -> Result<Option<Value>, Problem> {
        let Some(param) = self.params.get(name) else { return Ok(self.predefined(name)) };
        match self.resolved.borrow().get(name) {
            Some(Some(value)) => return Ok(Some(value.clone())),
            Some(None) => {
                let problem = param.origin.problem(format!("the param `{name}` is defined in terms of itself"));
                return Err(problem.help("give one of the params in the cycle a plain value"));
            }
            None => {}
        }
        if self.resolved.borrow().values().filter(|value| value.is_none()).count() >= LONGEST_CHAIN {
            return Err(param.origin.problem(format!("params refer to one another more than {LONGEST_CHAIN} deep")));
        }
        self.resolved.borrow_mut().insert(name.to_owned(), None);
        let value = typed(&self.get(param)?);
        self.resolved.borrow_mut().insert(name.to_owned(), Some(value.clone()));
        Ok(Some(value))
    }

    /// The value of a name that the runner defines.
    fn predefined(&self, name: &str) -> Option<Value> {
        match name {
            "scenario_dir" => Some(self.templates.scenario_dir.clone()),
            "env" => Some(self.templates.env.clone()),
            "tmp" => self.site.map(|site| site.tmp.to_string_lossy().as_ref().into()),
            "file" => self.file.clone(),
            "port" => self.port.map(Value::from),
            "services" if !self.templates.services.is_empty() => {
                let ports = self.site?.ports.iter().map(|port| Value::from_pairs([("port", Value::from(*port))]));
                Some(Value::from_pairs(self.templates.services.iter().map(String::as_str).zip(ports)))
            }
            _ => None,
        }
    }

    /// The problem with a dotted name, if it has no value.
    fn undefined(&self, path: &str) -> Option<Problem> {
        let mut parts = path.split('.');
        let name = parts.next()?;
        if let ("env", Some(variable)) = (name, parts.next()) {
            let is_set = self.templates.env.get_attr(variable).is_ok_and(|value| !value.is_undefined());
            return (!is_set).then(|| {
                Problem::input(format!("the environment variable `{variable}` is not set"))
                    .help(format!("set it, or write `env.{variable} | default(\"\")`; sudo drops most variables"))
            });
        }
        let services = &self.templates.services;
        if let Some(first) = services.first().filter(|_| self.site.is_some()) {
            let how = |name: &str| match name.contains('-') {
                true => format!("write `services[\"{name}\"].port`"),
                false => format!("write `services.{name}.port`"),
            };
            match (name, path.split('.').nth(1), parts.next()) {
                ("port", ..) if self.port.is_none() => {
                    return Some(Problem::input("`port` is defined only within a service").help(how(first)));
                }
                ("services", Some(service), _) if !services.iter().any(|known| known == service) => {
                    let problem = Problem::input(format!("there is no service `{service}`"));
                    return Some(match services.iter().find(|known| known.starts_with(&format!("{service}-"))) {
                        Some(meant) => problem.help(how(meant)),
                        None => problem.suggest(service, services),
                    });
                }
                ("services", Some(service), Some(key)) if key != "port" => {
                    return Some(Problem::input(format!("a service has no `{key}`")).help(how(service)));
                }
                _ => {}
            }
        }
        if self.templates.is_function(name) || self.params.contains_key(name) || self.predefined(name).is_some() {
            return None;
        }
        let predefined = RESERVED.into_iter().filter(|name| self.predefined(name).is_some());
        let known = self.params.keys().map(String::as_str).chain(predefined);
        let problem = Problem::input(format!("`{name}` is not defined here"));
        if name == "source_dir" {
            return Some(
                problem.help("each variant has one once the scenario has a `source`, such as `source: {build: make}`"),
            );
        }
        Some(problem.suggest(name, known))
    }
}

/// The names that a template reads, each with the attributes that follow it: `env.HOME`.
pub fn variables(text: &str) -> Result<BTreeSet<String>, Problem> {
    let parsed = if bounds::is_simple(text) { parse_variables(text) } else { bounds::isolated(&ParseValue(text))? };
    parsed.map_err(|cause| broken(cause, text))
}

fn parse_variables(text: &str) -> Result<BTreeSet<String>, Option<String>> {
    static PLAIN: LazyLock<Environment<'static>> = LazyLock::new(|| environment(false));
    let plain = &*PLAIN;
    let template = plain.template_from_str(text).map_err(|error| cause(&error))?;
    Ok(BTreeSet::from_iter(template.undeclared_variables(true)))
}

fn root(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

fn environment(marked: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    // A shell's `${#name}` must not open a comment, so comments get delimiters that no scenario can hold.
    let syntax = SyntaxConfig::builder().comment_delimiters("\0#", "#\0").keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are distinct"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_formatter(move |output, _, value| {
        let text = printed(value);
        if value.is_undefined() || value.is_none() || text.contains(MARK) {
            return Err(Error::new(ErrorKind::UndefinedError, "it has no value to print"));
        }
        let mark = if marked && !value.is_safe() { "\0" } else { "" };
        Ok(write!(output, "{mark}{text}{mark}")?)
    });
    environment
}

fn printed(value: &Value) -> String {
    match value.kind() {
        minijinja::value::ValueKind::Bool => value.is_true().to_string(),
        _ => value.to_string(),
    }
}

/// Types the text only if a template would print it back the same.
fn typed(text: &str) -> Value {
    let value = Value::from(minijinja::value::Serde(units::typed(text)));
    if printed(&value) == text { value } else { text.into() }
}

/// The message of a template's error, or `None` if it ran out of fuel.
fn cause(error: &Error) -> Option<String> {
    (error.kind() != ErrorKind::OutOfFuel)
        .then(|| error.detail().map_or_else(|| error.kind().to_string(), str::to_owned))
}

fn broken(cause: Option<String>, text: &str) -> Problem {
    let Some(cause) = cause else { return bounds::too_costly() };
    Problem::input(format!("cannot fill in `{}`: {cause}", text.trim()))
        .help("templates are minijinja; put braces that are meant as text between `{% raw %}` and `{% endraw %}`")
}
