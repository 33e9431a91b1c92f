//! Bounds what a template can cost.
//!
//! Fuel bounds steps and text, but not lists: one that holds itself twice, sixty times over, is cheap to build and
//! takes forever to print or compare. A very long expression overflows the parser's stack. So all but the simplest
//! templates are handled in a process of their own.

use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::isolate::{self, Limits, Outcome};
use crate::problem::Problem;
use crate::scenario::is_template;

/// The limit that counts is on CPU time, which a busy machine does not use up.
const CPU_TIME: Duration = Duration::from_millis(500);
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

/// `work` must only compute.
pub fn within<T: Serialize + DeserializeOwned>(is_simple: bool, work: impl FnOnce() -> T) -> Result<T, Problem> {
    if is_simple {
        return Ok(work());
    }
    let outcome = isolate::run(LIMITS, |_| {
        isolate::limit_cpu_time(CPU_TIME);
        work()
    });
    match outcome.map_err(|error| Problem::run(format!("cannot start a process for a template: {error}")))? {
        Outcome::Finished(_, result) => Ok(result),
        Outcome::OutOfTime | Outcome::TooMuchOutput | Outcome::Died => Err(too_costly()),
    }
}

pub fn too_costly() -> Problem {
    Problem::input("cannot fill in this value: its template takes too much time or memory")
        .help("make it simpler, or have `setup` write long data to a file")
}
