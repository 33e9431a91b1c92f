//! Bounds what a template can cost.
//!
//! Fuel bounds steps and text, but not lists: one that holds itself twice, sixty times over, is cheap to build and
//! takes forever to print or compare. A very long expression overflows the parser's stack. So all but the simplest
//! templates are parsed and rendered in a child process.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use minijinja::Value;
use minijinja::value::Serde;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::{cause, environment};
use crate::host::isolate::{self, Limits, Outcome, Task};
use crate::problem::Problem;
use crate::scenario::is_template;

/// The limit that counts is on CPU time, which a busy machine does not use up.
const CPU_TIME: Duration = Duration::from_millis(500);
/// `memory` is on top of what every child gets, which makes 64 MiB in all.
const LIMITS: Limits = Limits { time: Duration::from_secs(60), memory: 48 << 20, output: 48 << 20 };
/// The most text between the braces of a simple template.
const LONGEST_CODE: usize = 2048;

/// Whether a template is short, and has no way to make a list other than by calling a function.
pub fn is_simple(text: &str) -> bool {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let tokens = [
            r"[-+*/%~<>=!(). \n0-9A-Za-z_]",
            r#""[^"\\{}]*"|'[^'\\{}]*'"#,
            r#"\["[-0-9A-Za-z_]*"\]"#,
            r"\| *(default|safe|upper|lower|trim|int|float|round|length)(?-u:\b)",
        ];
        let code = format!("({})*", tokens.join("|"));
        let tag = format!(r"\{{\{{{code}\}}\}}|\{{%-? *(if|elif|else|endif)(?-u:\b){code}%\}}");
        Regex::new(&tag).expect("the pattern is valid")
    });
    let mut length = 0;
    let rest = TAG.replace_all(text, |tag: &Captures<'_>| {
        length += tag[0].len();
        // A brace that stands before a tag opens another.
        "{_"
    });
    length <= LONGEST_CODE && !is_template(&rest)
}

/// Finds the names that a template reads. The error is the template's own, as [`cause`] gives it.
#[derive(Serialize, Deserialize)]
pub struct ParseValue<'a>(pub &'a str);

impl Task for ParseValue<'_> {
    const ARGUMENT: &'static str = "__parse-value";
    const CPU_TIME: Option<Duration> = Some(CPU_TIME);
    type Reply = Result<BTreeSet<String>, Option<String>>;

    fn perform(self, _: &mut dyn Write) -> Self::Reply {
        super::parse_variables(self.0)
    }
}

/// Fills a template in. The error is the template's own, as [`cause`] gives it.
#[derive(Serialize, Deserialize)]
pub struct RenderValue<'a> {
    text: &'a str,
    is_marked: bool,
    /// The variables, as a JSON object.
    context: String,
}

impl<'a> RenderValue<'a> {
    pub fn new(text: &'a str, is_marked: bool, context: &Value) -> Self {
        Self { text, is_marked, context: serde_json::json!(context).to_string() }
    }
}

impl Task for RenderValue<'_> {
    const ARGUMENT: &'static str = "__render-value";
    const CPU_TIME: Option<Duration> = Some(CPU_TIME);
    type Reply = Result<String, Option<String>>;

    fn perform(self, _: &mut dyn Write) -> Self::Reply {
        let context: serde_json::Value = serde_json::from_str(&self.context).map_err(|error| error.to_string())?;
        environment(self.is_marked).render_str(self.text, Value::from(Serde(context))).map_err(|error| cause(&error))
    }
}

pub fn isolated<T: Task>(task: &T) -> Result<T::Reply, Problem> {
    let outcome = isolate::run(task, LIMITS).context("cannot start a process for a template");
    match outcome.map_err(|error| Problem::of(&error))? {
        Outcome::Finished(_, reply) => Ok(reply),
        Outcome::OutOfTime | Outcome::TooMuchOutput | Outcome::Died => Err(too_costly()),
    }
}

pub fn too_costly() -> Problem {
    Problem::input("cannot fill in this value: its template takes too much time or memory")
        .help("make it simpler, or have `setup` write long data to a file")
}
