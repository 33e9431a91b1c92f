//! Why code in a profile has no name, and what would give it one.

use std::path::Path;

use super::finder::Absence;
use crate::symbols::{Unresolved, debuginfod, how_to_unhide};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Unnamed {
    pub reason: String,
    pub advice: Option<String>,
    pub is_generated: bool,
}

impl Unnamed {
    pub fn unmapped() -> Self {
        Self::new("the kernel told of no code at their addresses".to_owned(), None)
    }

    pub fn in_kernel(why: Unresolved) -> Self {
        Self::new(format!("in the kernel, {why}"), (why == Unresolved::Hidden).then(how_to_unhide))
    }

    pub fn generated(why: Unresolved) -> Self {
        let advice = Some("let its JIT write a perf map".to_owned());
        Self { is_generated: true, ..Self::new(format!("in generated code, {why}"), advice) }
    }

    pub fn absent(binary: &Path, why: Absence) -> Self {
        Self::new(format!("{} {}", binary.display(), why.reason()), Some(why.advice().to_owned()))
    }

    pub fn in_binary(binary: &Path, why: Unresolved) -> Self {
        let advice = matches!(why, Unresolved::Stripped | Unresolved::Outside).then(|| {
            let failure = debuginfod::failure().map(|why| format!("; {why}")).unwrap_or_default();
            format!("keep the binary's symbols or install its debug package{failure}")
        });
        Self::new(format!("in {}, {why}", binary.display()), advice)
    }

    fn new(reason: String, advice: Option<String>) -> Self {
        Self { reason, advice, is_generated: false }
    }
}
