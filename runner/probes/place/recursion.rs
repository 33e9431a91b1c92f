//! Notices recursion that the optimizer turned into a loop, whose turns no probe can tell from those of any other.
//!
//! The function's source then has more calls of its own name than its code has.

use std::collections::{BTreeSet, HashMap, HashSet};

use iced_x86::{FlowControl, Instruction};

use super::{source_text, x86};
use crate::format::{Warning, WarningKind};
use crate::problem::listed;
use crate::symbols::{Code, DebugInfo, Declaration, Sections};

pub fn caveat(code: &Code, addresses: &BTreeSet<u64>) -> Option<Warning> {
    let has_loop = |entry: &u64| {
        let is_back = |it: &Instruction| !it.is_call_near() && (*entry..=it.ip()).contains(&it.near_branch_target());
        code.go_source(*entry).is_none() && x86::function_at(code, *entry).unwrap_or_default().iter().any(is_back)
    };
    let looping = Some(BTreeSet::from_iter(addresses.iter().copied().filter(has_loop))).filter(|it| !it.is_empty())?;
    let sections = Sections::of(&code.elf).ok()??;
    let source = DebugInfo::new(&sections).ok()?;
    let (mut texts, mut names) = (HashMap::new(), BTreeSet::new());
    for (entry, function) in source.declarations_at(&looping).ok()? {
        let text = texts.entry(function.file.clone()).or_insert_with(|| source_text::read(&function.file));
        let written = text.as_ref().and_then(|text| written_calls(text, &function)).unwrap_or(0);
        if written > 0 && compiled_calls(code, &source, entry, &function).is_some_and(|calls| calls < written) {
            names.insert(format!("`{}`", function.name));
        }
    }
    let what = format!("misses the recursive calls of {} that became a loop", listed(names.iter().cloned()));
    let advice = "build with `-fno-optimize-sibling-calls`, or in Rust with `opt-level = 1`";
    (!names.is_empty()).then(|| Warning::new(WarningKind::ProbeMissesCalls, what).advice(advice))
}

/// A function's name without a template's arguments.
fn word(function: &Declaration) -> &str {
    function.identifier.split('<').next().unwrap_or_default()
}

/// How often a function's body calls one of its own name.
fn written_calls(text: &str, function: &Declaration) -> Option<usize> {
    let calls = |text: &str| {
        let is_whole = |at: &usize| !text[..*at].ends_with(|it: char| it.is_alphanumeric() || it == '_');
        let ends = text.match_indices(word(function)).map(|(at, _)| at).filter(is_whole);
        Vec::from_iter(
            ends.map(|at| at + word(function).len()).filter(|end| text[*end..].trim_start().starts_with(['(', '<'])),
        )
    };
    let start: usize = text.split_inclusive('\n').take(function.line as usize - 1).map(str::len).sum();
    let line = text[start..].lines().next()?;
    let parameters = &text[start + calls(line).first().filter(|_| !word(function).is_empty())?..];
    let body = &parameters[..source_text::body_end(parameters)?];
    let body = &body[body.find('{')?..];
    Some(calls(body).into_iter().filter(|end| body[*end..].trim_start().starts_with('(')).count())
}

/// At how many places of the source the code calls or inlines what may be a function of its own name.
fn compiled_calls(code: &Code, source: &DebugInfo<'_>, entry: u64, function: &Declaration) -> Option<usize> {
    let body = source.body_at(entry, code).ok()??;
    let all = x86::function_at(code, entry).ok()?;
    let targets = BTreeSet::from_iter(all.iter().filter_map(|it| x86::target(code, it)));
    let namesakes = code.names_among(&targets).filter(|(_, symbol)| symbol.contains(word(function)));
    let namesakes = BTreeSet::from_iter(namesakes.map(|(address, _)| address));
    let may_recurse = |it: &&Instruction| match x86::target(code, it) {
        Some(target) if target == entry => it.is_call_near(),
        Some(target) => {
            namesakes.contains(&target) || code.import_at(target).is_some_and(|it| it.contains(word(function)))
        }
        None if it.is_ip_rel_memory_operand() && it.flow_control() == FlowControl::IndirectCall => {
            code.import_in(it.ip_rel_memory_address()).is_none_or(|it| it.contains(word(function)))
        }
        None => matches!(it.flow_control(), FlowControl::IndirectCall | FlowControl::IndirectBranch),
    };
    let called = all.iter().filter(may_recurse).filter_map(|it| body.position_in(0, it.ip()));
    let is_namesake = |origin| source.declaration(origin).is_ok_and(|it| word(&it) == word(function));
    let inlined = body.scopes.iter().filter(|it| it.parent == Some(0) && it.origin.is_some_and(is_namesake));
    Some(HashSet::<_>::from_iter(called.chain(inlined.map(|scope| scope.call))).len())
}
