//! Notices a runtime that did not name its functions, and says what would make it.

use indexmap::IndexMap;

use super::generated::Runtime;
use crate::format::{Warning, WarningKind};

pub const PYTHON_VARIABLE: &str = "PYTHONPERFSUPPORT";
pub const NODE_FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
/// The function that runs Python's bytecode, from 3.6 on and before.
const PYTHON_INTERPRETERS: [&str; 2] = ["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"];
const WHEN_TIMED: &str = "the runner adds nothing to a process that is timed, such as a service";

/// What a frame tells of the runtime that its stack is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clue {
    Nothing,
    /// Native code of a runtime.
    Native(Runtime),
    PythonInterpreter,
    /// Generated code, and whether it has a name.
    Generated(bool),
}

/// For each runtime, the samples in a program's functions that have no names, and in those that have.
#[derive(Default)]
pub struct Nameless(IndexMap<Runtime, [u64; 2]>);

impl Clue {
    pub fn of_native(runtime: Option<Runtime>, function: &str) -> Self {
        if PYTHON_INTERPRETERS.contains(&function) {
            Self::PythonInterpreter
        } else {
            runtime.map_or(Self::Nothing, Self::Native)
        }
    }
}

impl Nameless {
    /// `stack` is innermost first.
    pub fn add(&mut self, mut stack: impl Iterator<Item = Clue> + Clone, samples: u64) {
        let is_named =
            stack.clone().find_map(|clue| if let Clue::Generated(named) = clue { Some(named) } else { None });
        let found = stack.find_map(|clue| match clue {
            Clue::PythonInterpreter => Some((Runtime::Python, is_named == Some(true))),
            Clue::Native(runtime @ (Runtime::Node | Runtime::Jvm)) => Some((runtime, is_named?)),
            _ => None,
        });
        if let Some((runtime, is_named)) = found {
            self.0.entry(runtime).or_default()[usize::from(is_named)] += samples;
        }
    }

    /// One for each runtime that has over `least` samples with no function, and more of those than of others.
    pub fn warnings(&self, title: &str, least: u64) -> impl Iterator<Item = Warning> {
        self.0.iter().filter_map(move |(runtime, &[unnamed, named])| {
            let (language, advice) = match runtime {
                Runtime::Python => (
                    "Python",
                    format!(
                        "use Python 3.12 or later, without -E or -I; {WHEN_TIMED}, so there set {PYTHON_VARIABLE}=1"
                    ),
                ),
                Runtime::Node => ("JavaScript", format!("start Node with `{NODE_FLAGS}`; {WHEN_TIMED}")),
                Runtime::Jvm => (
                    "Java",
                    "use HotSpot 11 or later, and let the runner read its memory: run under sudo, or set the sysctl \
                     kernel.yama.ptrace_scope to 1"
                        .to_owned(),
                ),
            };
            let message = format!("{title} lacks the names of {language} functions");
            (unnamed > named.max(least)).then(|| Warning::new(WarningKind::UnnamedCode, message).advice(advice))
        })
    }
}

/// Replaces the `warnings` on the names in a profile whose workload runs only if its runtime is not asked for them.
pub fn blame_failure(title: &str, warnings: &mut Vec<Warning>) {
    warnings.retain(|warning| warning.kind != WarningKind::UnnamedCode || !warning.message.contains(title));
    let message = format!(
        "{title} may lack functions' names: the workload failed when its runtime was asked for them, and ran again without"
    );
    let advice = format!(
        "see whether it minds {PYTHON_VARIABLE}, under which Python recurses less deeply, NODE_OPTIONS or JAVA_TOOL_OPTIONS"
    );
    warnings.push(Warning::new(WarningKind::UnnamedCode, message).advice(advice));
}
